"""Runs in checkpoint format 1, which every release must open and continue, and the scripts that made them.

    python -m tests.storage.stored_runs

stores each run that is missing. It never overwrites one: users hold files like these. For the same reason the scripts
here must not change, since a changed objective or space is refused.
"""

import enum
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import (
    ASHA,
    CMAES,
    ChoiceParameter,
    Constraint,
    EvaluationFailed,
    FixedParameter,
    ObjectiveError,
    Optimizer,
    Output,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from hone_ray.catalog import METHODS
from hone_ray.codec import label

FOLDER = Path(__file__).parent / "format_1"
STORED, BUDGET = 10, 20  # evaluations

x, n = RangeParameter("x", -2, 2, step=0.01), RangeParameter("n", 1, 100, integer=True, log=True)


def bowl(x, n, context=(0,), scale=1):
    return scale * (x - context[0]) ** 2 + n / 100


class Walk(Optimizer):
    def run_step(self, batch_size):
        self.state["n"] = self.state.get("n", 0) + 1
        return [{"x": 0, "n": self.state["n"]}]


class Layer:
    def __init__(self, width):
        self.width = width


class Colour(enum.Enum):
    RED = 1


def small(x, n):
    return x * n - 50


def mixed_space():
    kind = ChoiceParameter("kind", [None, (8,), 1, True, "1", Layer(3), abs])
    subset = ChoiceParameter("subset", ["a", "b", "c"], choose_n=2)
    rate = RangeParameter("rate", 1e-3, 1, log=True)
    constraints = [abs(x) + n / 100 <= 2.5, Constraint.function(small), kind[None] >> (n <= 50), Output("size") <= 30]
    conditions = [kind[None, 1, True] >> subset, (x >= 0) >> rate]
    return SearchSpace([x, n, kind, subset, rate, FixedParameter("colour", Colour.RED)], constraints, conditions)


def with_outputs(x, n, **others):
    return {"value": x, "size": n, "text": f"é{n}", "pair": (n, None)}


def two_sided(x, n):
    return {"cost": x * x, "gain": x + n}


def training(x, n, trial):
    for step in 1, 2, 3:
        trial.report(step, x * x + 1 / step)
    return x * x


def failing(x, n, trial):
    if trial.id == 1:
        raise EvaluationFailed("no mesh")
    return [x, x, float("nan"), x][trial.id % 4] / (trial.id != 3)


def noisy(x, n, trial):
    return x * x + trial.seed % 100 / 50


def search(folder, stop, objective=bowl, space=(x, n), **settings):
    """With two workers, so that a run that is stopped has rows in flight."""
    options = {"executor": VirtualExecutor(2), "callback": lambda result: result.evaluations >= stop}
    return optimize(objective, space, checkpoint=folder, **{"max_evaluations": BUDGET, "seed": 0} | options | settings)


def by_hand(folder, stop):
    optimizer = CMAES([x, n], max_evaluations=BUDGET, seed=0, initial_points={"x": 1, "n": 2})
    with optimizer.checkpoint(folder):
        while optimizer.result().evaluations < stop and not optimizer.done:
            optimizer.ask(max(4 - len(optimizer.pending), 1))
            trial = optimizer.pending[-1]
            optimizer.tell(trial, bowl(**trial.params), variance=0.5)
        return optimizer.result()


def after_an_outage(folder, stop):
    """Rows that were reopened, several segments, and digests."""
    settings = {"objective": failing, "method": "cmaes"}
    if not folder.exists():
        try:
            search(folder, stop, on_error="raise", **settings)
        except ObjectiveError:
            with mock.patch("hone_ray.storage.recorder.DIGEST_EVERY", 3):
                return search(folder, stop, **settings)
    return search(folder, stop, **settings)


def with_finals(folder, stop):
    """It is stored whole, and goes on with a larger budget."""
    return search(folder, stop, noisy, method="cmaes", noise=True, max_evaluations=stop)


CONTEXTS = {"contexts": [-1.0, 0.0, 1.0]}
HISTORY = [{"x": 0.5, "n": 3, "value": 2.0}, {"x": -1, "n": 70, "value": 1.0}]
SCRIPTS = {
    **{
        name: partial(search, method=name, **CONTEXTS if cls.method_class.contextual else {})
        for name, cls in METHODS.items()
    },
    "custom": partial(search, method=Walk),
    "by_hand": by_hand,
    "mixed_space": partial(search, objective=with_outputs, space=mixed_space(), method="random"),
    "objectives": partial(
        search, objective=two_sided, method="genetic", islands=1, objectives={"cost": "minimize", "gain": "maximize"}
    ),
    "pruning": partial(search, objective=training, method="random", pruner=ASHA(max_step=3)),
    "failures": after_an_outage,
    "finals": with_finals,
    "history": partial(search, objective=partial(bowl, scale=-2), method="random", history=HISTORY, maximize=True),
}
SAVED = "mixed_space"  # which is also kept as a file from Result.save


def plain(value):
    return value if isinstance(value, int | float | str | None) else str(label(value))


def rows_of(result):
    """The table in terms that no version of pandas changes. A missing value has no key."""
    df = result.df.assign(
        start=[round(start.timestamp(), 3) if start is not pd.NaT else None for start in result.df.start]
    )
    rows = [{"id": id} for id in df.index.tolist()]
    for name in df:
        for row, value in zip(rows, df[name].tolist(), strict=True):
            if isinstance(value, np.ndarray):
                row[name] = value.tolist()
            elif value is not pd.NA and value == value and (value is not None or name in result.search_space.names):
                row[name] = plain(value)
    return rows


def facts_of(result):
    facts = {"method": result.method, "evaluations": result.evaluations, "stop_reason": result.stop_reason}
    if len(result.objectives) > 1:
        return facts | {"front": sorted(result.front.index.tolist())}
    if "context_0" in result.df:
        return facts | {"policy": result.policy(0.5)}
    if result.study.config.noise:  # a later release may judge the same rows better
        return facts
    return facts | {"best_value": result.best_value}


def store(name):
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("hone_ray.executors.answers.worker_name", lambda: "host:1"),
        mock.patch("socket.gethostname", lambda: "host"),
    ):
        folder = Path(scratch, name)
        result = SCRIPTS[name](folder, STORED)
        (folder / "lock").unlink()
        if name == SAVED:
            result.save(folder / "saved.jsonl")
        lines = facts_of(result), *rows_of(result)
        assert rows_of(Result.load(folder)) == rows_of(result)
        (folder / "expected.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        shutil.copytree(folder, FOLDER / name)


def main():
    missing = [name for name in SCRIPTS if not (FOLDER / name).exists()]
    if not missing:
        sys.exit(f"Every run is already in {FOLDER}, and none is ever overwritten.")
    for name in missing:
        store(name)
        print(f"Stored {name}.")


if __name__ == "__main__":
    main()
