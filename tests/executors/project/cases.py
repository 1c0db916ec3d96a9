"""Objectives as users write them. `python cases.py MODE` runs each, and leaves what it gave in results.json."""

import asyncio
import concurrent.futures
import contextlib
import copy
import ctypes
import dataclasses
import decimal
import enum
import functools
import gzip
import importlib
import io
import json
import logging
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import time
import warnings
from random import gauss

import helpers
import models.linear
import numpy as np
import settings
from settings import CONFIG, LOCK

import hone_ray

CASES = []
rng, legacy, plain = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
template, seeds, draw = np.random.RandomState(1), np.random.SeedSequence(0), np.random.default_rng(0).random
log = logging.getLogger("training")
WEIGHTS = {"a": 3}


def case(function):
    CASES.append(function)
    return function


def square(x):
    return x * x


@dataclasses.dataclass
class Layer:
    width: int


class Activation(enum.Enum):
    RELU = 4


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


class Dataset:
    @functools.cached_property
    def items(self):
        return [1, 2, 3]

    def __getitem__(self, index):
        return Layer(self.items[index])


def load_items(dataset, queue):
    for index in range(3):
        queue.put(dataset[index])


def report_twice(trial):
    trial.report(1, 5.0)
    trial.report(2, 4.0)


# Outputs whose names begin with "random" must all differ. The others must be equal everywhere.


@case
def generators_of_the_script(i):
    draws = rng.random(), legacy.rand(), plain.random(), draw(), np.random.default_rng(seeds.spawn(1)[0]).random()
    return {f"random {k}": each for k, each in enumerate(draws)}


@case
def generators_of_modules(i):
    draws = settings.NOISE.random(), helpers.solver.noise.random(), np.random.rand(), gauss(0, 1)  # noqa: NPY002
    return {f"random {k}": each for k, each in enumerate(draws)}


@case
def generators_that_are_only_copied(i):
    return copy.deepcopy(template).rand() + pickle.loads(pickle.dumps(template)).rand()


@case
def generators_that_the_trial_seeds(i, trial):
    random.seed(trial.seed), np.random.seed(trial.seed), legacy.seed(trial.seed)  # noqa: NPY002
    return {"gauss": gauss(0, 1), "global": np.random.rand(), "legacy": legacy.rand()}  # noqa: NPY002


@case
def a_settings_module(i):
    return {"distance": helpers.distance(i), "beside": helpers.OFFSET, "scaled": helpers.scaled(i)}


@case
def a_rebound_preset(i):
    return {"active": settings.ACTIVE["width"], "small": settings.PRESETS["small"]["width"]}


@case
def settings_objects(i):
    return {
        "class": settings.Physics.weight(i),
        "getattr": settings.OPTIONS.tolerance,
        "slots": settings.MATERIAL.density,
    }


@case
def a_shared_dict_and_a_solver_with_a_lock(i):
    with LOCK:
        CONFIG["rate"] = i
    return helpers.solver.run()


@case
def a_patched_function(i):
    return helpers.fit(i)


@case
def data_made_at_import(i):
    return float(settings.DATA.sum() == DATA_SUM)


@case
def lazy_set_up(i):
    return helpers.set_up()


@case
def imports_inside(i):
    from models import linear

    return linear.predict(i) + importlib.import_module(f"models.{'late'}").predict(i)


@case
def the_process(i):
    with open("offset.txt") as relative:
        return {"variable": os.environ["STAGE"], "argument": sys.argv[-1], "file": relative.read()}


@case
def settings_of_libraries(i):
    with raises(FloatingPointError):
        np.float64(1) / 0
    with raises(UserWarning):
        warnings.warn("unstable", stacklevel=1)
    return {"third": str(decimal.Decimal(1) / 3), "depth": sys.getrecursionlimit()}


@case
def classes_of_the_script(i):
    layer = pickle.loads(pickle.dumps(Layer(i)))
    return {"width": layer.width, "same": type(layer) is Layer, "enum": copy.deepcopy(Activation.RELU).value}


@case
def names_that_are_looked_up(i):
    return globals()["WEIGHTS"]["a"] + eval("square(i)")


@case
def caches(i):
    return fibonacci(60 + i) + Dataset()[1].width


@case
def a_pool(i):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return sum(pool.map(square, range(i + 2)))


@case
def a_spawned_pool(i):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(square, i).result() if i == 0 else 0


@case
def loader_workers(i):
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=load_items, args=(Dataset(), queue := context.Queue()), daemon=True)
    worker.start()
    return sum(queue.get().width for _ in range(3))


@case
def threads(i):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(log.info, [f"thread {i}"] * 2))
    return i


@case
def forks_that_leave_the_objective(i):
    if not (pid := os.fork()):
        return sys.exit(3) if i % 2 else 0.0
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@case
def prints(i):
    print("the same line")
    print(f"to stderr {i}", file=sys.stderr)
    return i


@case
def prints_of_c_and_of_programs(i):
    ctypes.CDLL(None).printf(b"from C\n")
    subprocess.run(["sh", "-c", f"echo from a program {i}; echo its error >&2"], check=True)
    return i


@case
def loggers(i):
    log.info("epoch %d", i, extra={"model": Layer(i), "loss": np.float32(i)})
    log.debug("too detailed")
    logging.getLogger("chatty").warning("silenced")
    try:
        1 / 0  # noqa: B018
    except ZeroDivisionError:
        log.exception("caught")
    return i


@case
@helpers.logged
def a_decorator(i):
    with helpers.section(i):
        return i


@case
def open_files(i):
    helpers.table.writerow([i])
    print("note", i, file=NOTES)
    return i


@case
def exit_handlers(i):
    helpers.remember(i)
    return i


@case
async def a_coroutine(i):
    await asyncio.sleep(0.001)
    return {"value": i, "exact": decimal.Decimal(i) / 4}


@case
def a_copied_trial(i, trial):
    report_twice(copy.deepcopy({"callback": trial})["callback"])
    return i


@case
def a_trial_in_a_pool(i, trial):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(report_twice, (trial,))
    return i


@case
def a_trial_in_a_fork(i, trial):
    process = multiprocessing.get_context("fork").Process(target=report_twice, args=(trial,))
    process.start(), process.join()
    return i


@case
def a_run_inside(i):
    space = [hone_ray.RangeParameter("x", 0, 1)]
    return hone_ray.optimize(lambda x: x + i, space, method="random", seed=0, max_evaluations=5).best_value


@case
def views_and_cycles(i):
    simulation.interior[:], simulation.world.gravity = i, i
    return {
        "grid": simulation.grid.sum(),
        "gravity": simulation.ball.world.gravity,
        "layers": simulation.Options().layers,
    }


@case
def what_belongs_to_one_process(i):
    simulation.INPUT.write_text(str(i))
    time.sleep(0.1)
    return {"read": simulation.INPUT.read_text(), "memory": ctypes.string_at(simulation.HANDLE, 4).hex()}


@case
def connections(i):
    return simulation.database.one() + simulation.TABLE.execute("select n from numbers").fetchone()[0]


@case
def a_handler_that_counts(i):
    before = simulation.warnings.count
    simulation.solver_log.warning("slow convergence")
    return simulation.warnings.count - before


@case
def a_plugin(i):
    import plugin

    return plugin.score(i)


def a_notebook_cell():
    """Its code has no file."""
    exec(
        compile("SCALE = 6\ndef cell(i):\n    print('cell', i)\n    return SCALE * square(i)", "<cell 1>", "exec"),
        globals(),
    )
    return globals()["cell"]


@contextlib.contextmanager
def raises(error):
    try:
        yield
    except error:
        return
    raise AssertionError(f"no {error}")


def with_value(objective):
    @functools.wraps(objective)
    def wrapper(**params):
        returned = objective(**params)
        return {"value": 0, **returned} if isinstance(returned, dict) else returned

    return wrapper


def run(objective, options):
    space = [hone_ray.RangeParameter("i", 0, 3, integer=True)]
    df = hone_ray.optimize(with_value(objective), space, method="grid", seed=0, on_error="raise", **options).df
    return json.loads(df.drop(columns=["duration", "start", "worker"]).to_json(double_precision=15))


def main(options):
    results = {}
    for objective in CASES:
        for stream in (sys.stdout, sys.stderr):
            ctypes.CDLL(None).fflush(None)
            print("###", objective.__name__, file=stream, flush=True)
        results[objective.__name__] = run(objective, options)
    with contextlib.redirect_stdout(io.StringIO()) as shown:  # as in a notebook
        results["a_notebook_cell"] = run(a_notebook_cell(), options)
    results["a_notebook_cell"]["shown"] = sorted(shown.getvalue().splitlines())
    print("the script's last note", file=NOTES, flush=True)
    simulation.TRACE.close()
    with gzip.open("trace.gz", "rt") as trace:
        assert trace.read() == "only the script writes here"
    with open("results.json", "w") as file:
        json.dump(results, file)


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        mode = sys.argv[1]
        if "ray" in mode:
            from hone_ray.executors.ray.embedded import embedded

            stack.enter_context(embedded(num_cpus=2))
        logging.basicConfig(level=logging.INFO, filename="run.log", format="%(name)s %(levelname)s %(message)s")
        log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("%(message)s %(loss).2f", defaults={"loss": 0}))
        logging.getLogger("chatty").setLevel(logging.ERROR)
        settings.TARGET, settings.ACTIVE, settings.CONFIG["scale"] = 7, settings.LARGE, 5
        settings.Physics.gravity, settings.OPTIONS._values["tolerance"] = 1.6, 0.01
        settings.MATERIAL = settings.Material(7.8)
        helpers.solver.steps, helpers.loss, models.linear.SLOPE = 10, square, 3
        helpers.set_up()
        settings.SIZE = 9
        import simulation

        simulation.interior[:] = simulation.database.one()
        DATA_SUM, NOTES = settings.DATA.sum(), open("notes.txt", "w")  # noqa: SIM115
        os.environ["STAGE"], decimal.getcontext().prec = "test", 5
        np.seterr(divide="raise"), warnings.filterwarnings("error", "unstable"), sys.setrecursionlimit(4321)
        executor = "processes" if mode == "timeout" else mode.removesuffix("+timeout")
        main({"executor": executor, "workers": 2, "timeout": 100 if "timeout" in mode else None})
