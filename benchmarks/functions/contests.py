"""How the default method and the peers are compared on a suite of test functions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from benchmarks.functions.landscapes import BBOB
from benchmarks.functions.runs import cpu_ms, errors, score
from benchmarks.harness.pages import table
from benchmarks.harness.statistics import geometric_mean

TIE = 1.25
HEADER = ["Suite", "Our error", "CPU ms", "Best peer", "Ratio", "Won : lost", "Without our best three"]


@dataclass
class Contest:
    name: str
    dimension: int
    budget: int
    three: str = ""  # the peers that run instances 1 to 3
    one: str = ""  # and the slow ones, which run instance 1
    functions: range = BBOB
    in_flight: int = 1

    def __str__(self):
        return f"{self.name}, {self.dimension}-D, {self.budget:,}"

    def runs(self, solver, instances):
        return errors(solver, (self.dimension, self.budget), (0,), self.functions, instances, self.in_flight)

    @cached_property
    def ours(self):
        return self.runs("auto", (1, 2, 3) if self.three else (1,))

    @cached_property
    def theirs(self):
        groups = (self.three, (1, 2, 3)), (self.one, (1,))
        return {peer: self.runs(peer, instances) for peers, instances in groups for peer in peers.split()}

    def ratios(self, functions=None):
        """Our geometric-mean error over each peer's, on the instances that it ran. The best peer comes first."""
        found, ours = {}, self.ours[self.ours.function.isin(functions or self.functions)]
        for peer, runs in self.theirs.items():
            both = ours.merge(runs, on=["function", "instance"], suffixes=("", "_peer"))
            found[peer] = geometric_mean(both.error / both.error_peer)
        return pd.Series(found).sort_values(ascending=False)


def standings(contests):
    rows = []
    for each in contests:
        peer, ratio = next(each.ratios().items())
        functions = np.sort([each.ratios([function])[peer] for function in each.functions])
        results = f"{(functions < 1 / TIE).sum()} : {(functions > TIE).sum()}"
        rows.append([each, score(each.ours), cpu_ms(each.ours), peer, ratio, results, geometric_mean(functions[3:])])
    return table(HEADER, rows)
