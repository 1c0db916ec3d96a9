"""The suites on which the default method meets the peers, and how they are compared."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from benchmarks.bbob import errors
from benchmarks.landscapes import ASIDE, BBOB, MIXED, NOISY
from benchmarks.report import geometric_mean


@dataclass
class Contest:
    name: str
    dimension: int
    budget: int
    peers: dict[str, int]  # runs of each function: 1, 3 (instances) or 9 (times three seeds)
    target: float = 1.0  # for our error over the best peer's
    functions: range = BBOB
    in_flight: int = 1
    peers_in_flight: int | None = None  # if not the same

    def __str__(self):
        return f"{self.name}, {self.dimension}-D, {self.budget:,}"

    def runs(self, solver, count, in_flight):
        size, instances = (self.dimension, self.budget), (1, 2, 3)[:count]
        return errors(solver, size, range(max(count // 3, 1)), self.functions, instances, in_flight)

    @cached_property
    def ours(self):
        return self.runs("auto", max(self.peers.values()), self.in_flight)

    @cached_property
    def theirs(self):
        in_flight = self.peers_in_flight or self.in_flight
        return {peer: self.runs(peer, count, in_flight) for peer, count in self.peers.items()}

    def ratios(self, functions=None, measure="error"):
        """Our geometric-mean error over each peer's, on the instances that it ran. The best peer comes first."""
        found, ours = {}, self.ours[self.ours.function.isin(functions or self.functions)]
        for peer, runs in self.theirs.items():
            both = ours.merge(runs, on=["function", "instance"], suffixes=("", "_peer"))
            found[peer] = geometric_mean(both[measure] / both[f"{measure}_peer"])
        return pd.Series(found).sort_values(ascending=False)

    @cached_property
    def by_function(self):
        """Our error over that of whichever peer is best on each function."""
        return pd.Series({function % 100: self.ratios([function]).iloc[0] for function in self.functions})


def _peers(nine="", three="", one=""):
    return {peer: count for count, names in ((9, nine), (3, three), (1, one)) for peer in names.split()}


_CHEAP = "pycma-bipop dual-annealing"
_LOCAL = f"cobyqa pycma-lq {_CHEAP}"
_SMALL = _peers("cobyqa pycma-lq", f"pybads {_CHEAP} optuna-tpe optuna-gp")
_ALL = _peers(three=f"{_LOCAL} optuna-tpe", one="pybads optuna-gp")
_FEW_PARALLEL = _peers(three="pycma-parallel pycma-lq-each cobyqa-each", one="optuna-tpe optuna-gp")
_MANY_PARALLEL = _peers(three="pycma-parallel", one="pycma-lq-each cobyqa-each optuna-cmaes")

MAIN = [
    Contest("BBOB small", 5, 100, _peers(three="cobyqa cobyqa-middle pycma-lq-middle"), 0.1),
    Contest("BBOB medium", 10, 1000, _peers(three="pycma-lq-middle"), 0.1),
    Contest("BBOB large", 10, 10_000, _peers(three="pycma-bipop-middle", one="pycma-lq-middle"), 0.1),
]
OTHERS = [
    Contest("BBOB", 2, 40, _ALL),
    Contest("BBOB", 2, 200, _peers(three=_LOCAL, one="pybads")),
    Contest("BBOB", 20, 400, _peers(one=_LOCAL)),
    Contest("BBOB", 20, 2000, _peers(three=_CHEAP, one="pycma-lq")),
    Contest("BBOB", 40, 800, _peers(three=_CHEAP, one="cobyqa pycma-lq")),
    Contest("BBOB", 40, 4000, _peers(one=_CHEAP)),
    Contest("mixint", 5, 100, _peers(three=f"{_LOCAL} pycma-integer optuna-tpe", one="optuna-gp"), 1, MIXED),
    Contest("mixint", 10, 1000, _peers(three=f"pycma-integer {_CHEAP}", one="pycma-lq optuna-tpe"), 1, MIXED),
    Contest("noisy", 5, 100, _ALL, 1, NOISY),
    Contest("noisy", 5, 250, _peers(three=f"pycma-lq {_CHEAP}", one="cobyqa optuna-tpe"), 1, NOISY),
    Contest("noisy", 5, 1000, _peers(three=_CHEAP, one="pycma-lq optuna-tpe"), 1, NOISY),
    Contest("noisy", 10, 5000, _peers(one=_CHEAP), 1, NOISY),
]
KEPT_ASIDE = [
    Contest("kept aside", 6, 120, _ALL, 1, ASIDE),
    Contest("kept aside", 12, 1200, _peers(three=f"pycma-lq {_CHEAP}", one="cobyqa"), 1, ASIDE),
]
PARALLEL = [
    Contest("8 in flight, peers 1", 5, 100, _SMALL, 0.5, in_flight=8, peers_in_flight=1),
    *(Contest(f"{k} in flight", 5, 100, _FEW_PARALLEL, 0.5, in_flight=k) for k in (8, 32)),
    *(Contest(f"{k} in flight", 10, 1000, _MANY_PARALLEL, 0.5, in_flight=k) for k in (8, 32)),
]
