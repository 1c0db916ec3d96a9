"""The scripts behind the checkpoints in format_1/, which release 0.1.0 stored with `stop=STORED`.

They use < and >, which it read as <= and >=, and objects, whose attributes it wrote into their labels. Neither they
nor the checkpoints may change.
"""

from functools import partial
from pathlib import Path

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import (
    ChoiceParameter,
    FixedParameter,
    GeneticOptimizer,
    Optimizer,
    OptimizerConfig,
    Output,
    RangeParameter,
    SearchSpace,
    optimize,
)

FOLDER = Path(__file__).parent / "format_1"
STORED, BUDGET = 8, 24
KEY = "made-up-key"

low, high = RangeParameter("low", 1, 9, integer=True), RangeParameter("high", 1, 9, integer=True)
layers, width = RangeParameter("layers", 1, 3, integer=True), RangeParameter("width", 1, 5, integer=True)
ORDERED = SearchSpace([low, high], [low < high])
EDGE = [{"low": 4, "high": 4}, {"low": 1, "high": 9}]


class Client:
    def __init__(self, model, api_key):
        self.model, self.api_key = model, api_key


class WalkConfig(OptimizerConfig):
    judge: object = None


class Walk(Optimizer):
    config_class = WalkConfig

    def run_step(self, batch_size):
        n = self.state["n"] = self.state.get("n", -1) + 1
        return [{"low": 1 + n // 9, "high": 1 + n % 9}]


def gap(low, high):
    return high - low + low / 100


def network(layers, width=0, dropout=0):
    return layers - width / 10 - dropout


def measured(low, high):
    return {"value": -low + high / 100, "size": low // 3}


def two_gaps(low, high):
    return {"gap": high - low, "low": low}


def prompt(client, low):
    return low + len(client.model)


def search(folder, stop, objective=gap, space=ORDERED, **settings):
    """With several workers, so that a run that is stopped has rows in flight."""
    options = {"executor": VirtualExecutor(3), "callback": lambda result: result.evaluations >= stop}
    return optimize(objective, space, checkpoint=folder, **{"max_evaluations": BUDGET, "seed": 1} | options | settings)


def by_hand(folder, stop):
    optimizer = GeneticOptimizer(ORDERED, max_evaluations=BUDGET, seed=0)
    with optimizer.checkpoint(folder):
        while optimizer.result().evaluations < stop and not optimizer.done:
            optimizer.ask(max(12 - len(optimizer.pending), 1))
            trial = optimizer.pending[-1]
            optimizer.tell(trial, gap(**trial.params))
        return optimizer.result()


def clients(*models):
    return [ChoiceParameter("client", [Client(model, KEY) for model in models]), RangeParameter("low", 0, 1)]


CONSTRAINED = {
    "random": partial(search, method="random"),
    "cmaes": partial(search, method="cmaes", initial_points=EDGE),
    "custom": partial(search, method=Walk, judge=Client("judge", KEY)),
    "threshold": partial(search, method="grid", threshold=0.5),
    "noise": partial(search, method="genetic", noise=True, history=[{**each, "value": gap(**each)} for each in EDGE]),
    "by_hand": by_hand,
}
SWITCHED = partial(search, objective=network, method="grid")
SCRIPTS = CONSTRAINED | {
    "front": partial(search, objective=two_gaps, method="random", objectives={"gap": "minimize", "low": "minimize"}),
    "condition": partial(SWITCHED, space=SearchSpace([layers, width], conditions=[(layers > 1) >> width])),
    "fixed": partial(
        SWITCHED, space=SearchSpace([layers, dropout := FixedParameter("dropout", 1.5)], [], [(layers > 1) >> dropout])
    ),
    "limit": partial(search, objective=measured, space=SearchSpace([low, high], [Output("size") < 2]), method="cmaes"),
    "objects": partial(search, objective=prompt, space=clients("large", "mini"), method="random"),
}
