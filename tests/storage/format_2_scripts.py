"""The scripts behind the runs in format_2/, which release 0.2.0 stored. Neither they nor the runs may change.

A script runs to its budget, unless `store_runs.py` has it killed on the way.
"""

import csv
import os
import shutil
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from click.testing import CliRunner

from hone_ray import ASHA, ChoiceParameter, Output, RangeParameter, Result, SearchSpace, optimize, steer
from hone_ray.cli.main import main
from tests.space import old_runs
from tests.storage import stored_runs

FOLDER = Path(__file__).parent / "format_2"
BUDGET, STEPS = 12, 4  # evaluations, and the steps of a training

x, y, z = (RangeParameter(name, 0, 1) for name in "xyz")


def may_be_killed():
    """The count is in the environment, where it is no part of an objective's fingerprint."""
    if left := os.environ.get("CALLS_UNTIL_KILL"):
        os.environ["CALLS_UNTIL_KILL"] = str(int(left) - 1)
        if left == "1":
            time.sleep(3)  # until logs, curves and uploads are written
            os.kill(os.getpid(), signal.SIGKILL)


def search(place, objective, space=(x, y), **settings):
    options = {"max_evaluations": BUDGET, "seed": 0, "executor": "inline", "on_error": "raise", "progress": False}
    return optimize(objective, space, checkpoint=place, **options | settings)


def bowl(x, y, context=(0.3,), shift=0):
    may_be_killed()
    return (x - context[0]) ** 2 + (y - 0.6) ** 2 + shift


def train(trial, x, y):
    """Its state holds its step, so a wrong state raises."""
    assert trial.step == (int((trial.restored / "step").read_text()) if trial.restored else 0)
    print("from step", trial.step)
    (trial.dir / "plots").mkdir(exist_ok=True)
    (trial.dir / "plots/first plot.txt").write_bytes(b"one\r\ntwo\n")
    for step in range(trial.step + 1, STEPS + 1):
        loss = bowl(x, y) + 1 / step
        trial.report(step, loss, lambda folder, n=step: (folder / "step").write_text(str(n)), accuracy=1 - loss)
    (trial.dir / "model").write_text(repr(x))
    return {"value": loss, "model": stored_runs.Layer(3)}


def train_with_links(trial, x, y):
    """Git could not keep these in a folder, but a bucket has them in a manifest."""
    (trial.dir / "empty").mkdir(exist_ok=True)
    if not (trial.dir / "latest").is_symlink():
        (trial.dir / "latest").symlink_to("model")
    return train(trial, x, y)


def train_without_saving(trial, x, y):
    """After a pause it starts again, and so repeats steps."""
    for step in range(1, STEPS + 1):
        trial.report(step, loss := bowl(x, y) + 1 / step)
    return loss


def in_folds(trial, x, y):
    for fold in range(2):
        for step in 1, 2:
            values = {"loss": x + 1 / step, "size": y}
            trial.report(step, values, fold=fold, seen=10 * step)
    may_be_killed()
    return values


def priced(x, y):
    return {"value": bowl(x, y), "cost": 1 + x}


def limited(x, y):
    return {"value": bowl(x, y), "stress": 1 / (0.1 + x * y)}


def misfit(x, y):
    may_be_killed()
    return {"residuals": np.array([x - 0.3, np.sin(y) - 0.5, x * y])}


def mixture(x, y, z):
    return bowl(x, y) + z


def network(width, size, x):
    return bowl(x, width / 64) + len(size)


def optimizer_choice(x, kind, y=0.0):
    return bowl(x, y) + len(kind)


def trainings(place, **options):
    data = Path(place).parent / "data.txt"
    data.write_text("1 2 3")
    return search(place, train, method="random", max_evaluations=5, save_every=0, depends_on=data, **options)


def ordered(place):
    width = ChoiceParameter("width", [16, 64, 32])
    size = ChoiceParameter("size", ["small", "medium", "large"], ordered=True)
    return search(place, network, SearchSpace([width, size, x], [width * x < 60]))


def widened(place, wide=True):
    kind = ChoiceParameter("kind", ["adam", "sgd", "lion"] if wide else ["sgd", "adam"])
    rate = RangeParameter("x", 0, 2 if wide else 1)
    space = SearchSpace([rate, kind, y], conditions=[kind["lion"] >> y]) if wide else [rate, kind]
    return search(place, optimizer_choice, space, method="random")


def changed(place, shift=2, budget=BUDGET):
    """Its evaluations count as too dear to repeat at each resume."""
    with mock.patch("hone_ray.session.recheck.QUICK", 0):
        return search(place, partial(bowl, shift=shift), method="random", max_evaluations=budget)


def by_sheet(place, n=BUDGET, fill=lambda rows: rows):
    def hone_ray(*arguments):
        outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output

    def ask_and_tell(*options):
        hone_ray("ask", study, "-o", sheet, *options)
        with sheet.open(encoding="utf-8-sig") as file:
            rows = fill([row | {"value": bowl(float(row["x"]), 0)} for row in csv.DictReader(file)])
        tell(rows)
        return rows

    def tell(rows):
        sheet.write_text("id,x,value\n" + "".join("{id},{x},{value}\n".format(**row) for row in rows))
        hone_ray("tell", study, sheet)

    study, sheet = place.parent / "study.toml", place.parent / "sheet.csv"
    settings = f"method = 'random'\nseed = 0\nmax_evaluations = {BUDGET}\ncheckpoint = '{place.name}'\n"
    study.write_text(settings + "[parameters]\nx = { minimum = 0, maximum = 1 }")
    if place.exists():
        ask_and_tell("--pending")
        ask_and_tell("-n", n)
    else:
        tell([ask_and_tell("-n", n)[0] | {"value": 7}])  # a correction
    return Result.load(place)


class Run(NamedTuple):
    """`prepare(place, killed)` leaves the run to store. `killed(script, n)` kills a script at its nth chance."""

    script: Callable
    prepare: Callable


def killed_at(script, *calls):
    def prepare(place, killed):
        for n in calls:
            killed(partial(script, place), n)

    return Run(script, prepare)


def stopped(script):
    return Run(script, lambda place, killed: script(place, callback=lambda result: result.evaluations >= 8))


def prepare_steered(place, killed):
    killed(partial(trainings, place), 7)
    steer(place).stop(1)
    steer(place).add({"x": 0.25, "y": 0.5})
    killed(partial(trainings, place), STEPS + 7)  # the check of the best point comes first
    steer(place).stop(3)
    steer(place).add({"x": 0.75, "y": 0.5})
    steer(place).stop()


def unsaved(place, steps=60, space=(x, y)):
    return search(place, space=space, **IN_STEPS | {"objective": train_without_saving}, max_total_steps=steps)


def prepare_unsaved(place, killed):
    """The wider space has all its rows written again, with their steps."""
    unsaved(place, 30, [RangeParameter("x", 0, 0.9), y])
    killed(partial(unsaved, place), 2 * STEPS)


def prepare_widened(place, killed):
    killed(partial(widened, place, wide=False), 5)
    killed(partial(widened, place), 7)


def prepare_changed(place, killed):
    changed(place, shift=0, budget=3)
    changed(place, shift=1, budget=6)
    killed(partial(changed, place), 3)


def prepare_by_sheet(place, killed):
    def fill(rows):
        added = {"id": "", "x": 0.125, "value": 1}
        return [rows[0], rows[1] | {"x": 0.5}, rows[2] | {"value": "failed"}, rows[3] | {"value": ""}, added]

    by_sheet(place, 4, fill)


def prepare_stored_again(place, killed):
    """Its journal is removed in mid-run, and the user's files have the names that it would take."""

    def remove_journal(result):
        if result.evaluations >= 2 and (journal := place / "journal-000001.jsonl").exists():
            time.sleep(1.5)  # until there is a snapshot
            journal.unlink()

    (place / "trials").mkdir(parents=True)
    for name in "snapshot.json", "trials/notes.txt":
        (place / name).write_text("the user's own")
    killed(partial(trainings, place, callback=remove_journal), 15)


def prepare_format_1(place, killed):
    shutil.copytree(old_runs.FOLDER / "random", place)
    old_runs.SCRIPTS["random"](place, old_runs.STORED + 4)


def in_bucket(place, script):
    return script(f"local://{place}")


def prepare_bucket(place, killed):
    for calls in 7, STEPS + 9:
        killed(partial(RUNS["bucket"].script, place), calls)
    steer(f"local://{place}").add({"x": 0.75, "y": 0.5})


EARLIER = [{"x": a / 3, "y": b / 3, "value": abs(a - 1) + abs(b - 2)} for a in range(4) for b in range(4)]
METHODS = "none", "random", "cmaes", "acmes", "genetic", "tempering", "bayesian", "reps"
CONTEXTUAL = "creps", "ccmaes"  # whose policy is stored when they stop
IN_STEPS = {"objective": train, "steps_per_trial": STEPS, "max_evaluations": None, "save_every": 0}
SIDES = {"objectives": {"loss": "minimize", "size": "maximize"}, "pruner": ASHA(max_step=4)}
STEPPED = [RangeParameter(name, 0, 1, step=0.25) for name in "xy"]
LINEAR = SearchSpace([x, y, z], [x + y + z == 1, x < y])
RUNS = {
    **{name: killed_at(partial(search, objective=bowl, method=name), 9) for name in METHODS},
    **{name: stopped(partial(search, objective=bowl, method=name, contexts=[0.0, 1.0])) for name in CONTEXTUAL},
    "grid": killed_at(partial(search, objective=bowl, method="grid", space=STEPPED), 9),
    "finals": killed_at(partial(search, objective=bowl, method="random", noise=True), BUDGET),
    "unsaved": Run(unsaved, prepare_unsaved),
    "threshold": Run(reached := partial(search, objective=bowl, threshold=0.06), lambda place, killed: reached(place)),
    "trainings": killed_at(trainings, 5, STEPS + 7),  # before a training's first save, and after another's second
    "tracked": Run(trainings, lambda place, killed: trainings(place, track="tensorboard", callback=lambda _: True)),
    "folds": killed_at(partial(search, objective=in_folds, method="random", **SIDES), 5),
    "paused": killed_at(partial(search, **IN_STEPS, max_total_steps=6 * STEPS), 17),
    "pbt": killed_at(partial(search, **IN_STEPS, method="pbt", population=4, interval=1), 14),
    "costs": killed_at(partial(search, objective=priced, max_evaluations=None, max_total_cost=15), 8),
    "related": killed_at(partial(search, objective=bowl, related=[EARLIER]), 8),
    "hints": killed_at(partial(search, objective=bowl, initial_points=[{"x": 0.25}, {"x": 1, "y": 1}]), 8),
    "ordered": killed_at(ordered, 8),
    "equalities": killed_at(partial(search, objective=mixture, space=LINEAR), 8),
    "limits": killed_at(partial(search, objective=limited, space=SearchSpace([x, y], [Output("stress") < 3])), 8),
    "residuals": killed_at(partial(search, objective=misfit), 8),
    "steered": Run(trainings, prepare_steered),
    "widened": Run(widened, prepare_widened),
    "changed": Run(changed, prepare_changed),
    "by_sheet": Run(by_sheet, prepare_by_sheet),
    "stored_again": Run(trainings, prepare_stored_again),
    "from_format_1": Run(partial(old_runs.SCRIPTS["random"], stop=old_runs.BUDGET), prepare_format_1),
    "bucket": Run(
        partial(
            in_bucket,
            script=partial(search, objective=train_with_links, method="random", max_evaluations=5, save_every=0),
        ),
        prepare_bucket,
    ),
}
SAVED = "pbt"  # whose finished run is also kept as a file from Result.save
