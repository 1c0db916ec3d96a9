"""Our methods and the peers on a tuning task, all through the same loop of ask and tell."""

import heapq
import time

import numpy as np
import pandas as pd

from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.studies import SAMPLERS, optuna_study, suggest
from benchmarks.harness.virtual_clock import lognormal
from hone_ray import ChoiceParameter
from hone_ray.catalog import METHODS
from hone_ray.optuna import HoneSampler

PEERS = [*SAMPLERS, "hebo"]


class _Ours:
    def __init__(self, name, space, seed, budget, **known):
        self._optimizer = METHODS[name](space, max_evaluations=budget, seed=seed, **known)
        self.tell = self._optimizer.tell

    def ask(self, n):
        return [(trial, trial.params) for trial in self._optimizer.ask(n)]


class _Optuna:
    def __init__(self, name, space, seed, budget):
        self._study, self._space = optuna_study(SAMPLERS[name], seed), space
        self.tell = self._study.tell

    def ask(self, n):
        return [(trial, suggest(self._space, trial)) for trial in (self._study.ask() for _ in range(n))]


class _Sampler(_Optuna):
    def __init__(self, name, space, seed, budget):
        super().__init__("uniform", space, seed, budget)
        self._study.sampler = HoneSampler(budget, seed)


class _Hebo:
    """HEBO has no conditions, so it searches every parameter, and those that are off are dropped."""

    def __init__(self, name, space, seed, budget):
        import torch
        from hebo.design_space.design_space import DesignSpace
        from hebo.optimizers.hebo import HEBO

        def described(name):
            each = space[name]
            if isinstance(each, ChoiceParameter):
                return {"name": name, "type": "cat", "categories": list(range(len(each.choices)))}
            kind = [["num", "int"], ["pow", "pow_int"]][each.log][each.integer]
            return {"name": name, "type": kind, "lb": each.minimum, "ub": each.maximum}

        np.random.seed(seed)  # noqa: NPY002 (HEBO draws from the global generator)
        torch.manual_seed(seed)
        self._hebo, self._space = (
            HEBO(DesignSpace().parse(list(map(described, space.names))), scramble_seed=seed),
            space,
        )

    def ask(self, n):
        rows = self._hebo.suggest(n)
        return [(rows.iloc[[i]], suggest(self._space, _Row(row))) for i, row in enumerate(rows.to_dict("records"))]

    def tell(self, row, value):
        self._hebo.observe(row, np.array([[value]]))


class _Row(dict):
    """A row of HEBO's, which answers as an Optuna trial does."""

    def suggest_categorical(self, name, choices):
        return choices[self[name]]

    def suggest_float(self, name, low, high, log):
        return min(max(float(self[name]), low), high)

    def suggest_int(self, name, low, high, log):
        return round(self.suggest_float(name, low, high, log))


@remember("task")
def _run(solver, name, task, seed, budget, in_flight, known, source):
    kind = _Optuna if solver in SAMPLERS else {"hebo": _Hebo, "sampler": _Sampler}.get(solver, _Ours)
    tuner, duration = kind(solver, task.space, seed, budget, **known), lognormal(1.0, 0.5, seed)
    rows, running, now, asked = [], [], 0.0, 0
    while len(rows) < budget:
        began, free = time.process_time(), min(in_flight - len(running), budget - asked)
        for trial, params in tuner.ask(free) if free else ():
            heapq.heappush(running, (now + duration(asked), asked, trial, params))
            asked += 1
        now, _, trial, params = heapq.heappop(running)
        cpu, loss, began = time.process_time() - began, task(**params), time.process_time()
        tuner.tell(trial, loss)
        rows.append((params, loss, cpu + time.process_time() - began))
    return pd.DataFrame(rows, columns=["params", "loss", "cpu"])


def run(solver, name, task, seed, budget, in_flight=1, **known):
    """A row for each evaluation, in the order in which they end: `params`, `loss`, and the solver's `cpu` seconds.

    Durations are lognormal, and a worker that is free gets its next point at once. `known` goes to our optimizer.
    """
    return _run(solver, name, task, seed, budget, in_flight, known, None if solver in PEERS else SOURCE)


def uniform(name, task):
    """The losses of 100 uniform points, which set a task's unit of regret."""
    return run("uniform", name, task, 1000, 100).loss


@remember("task")
def test_loss(name, task, params):
    return task.test(**params)
