"""HoneSearchCV beside RandomizedSearchCV, given the same arguments, on the real tuning tasks."""

import itertools

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.model_selection import RandomizedSearchCV

from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.pages import headline, publish, table
from benchmarks.tuning.fits import KEPT_ASIDE
from hone_ray import ChoiceParameter
from hone_ray.sklearn import HoneSearchCV

THEIRS, OURS, SEEDS = 100, 60, range(4)  # candidates


class Model(BaseEstimator):
    """A task's model, with the parameters of its space."""

    def __init__(self, task):
        self.task = task

    def set_params(self, **params):
        self.model_ = KEPT_ASIDE[self.task].build(**params)
        return self

    def fit(self, X, y):
        self.model_.fit(X, y)
        return self

    def score(self, X, y):
        return -KEPT_ASIDE[self.task].loss(self.model_, X, y)


def distribution(parameter):
    if isinstance(parameter, ChoiceParameter):
        return parameter.choices
    low, high = parameter.minimum, parameter.maximum
    if parameter.integer:
        return np.geomspace(low, high, 16).round().astype(int) if parameter.log else stats.randint(low, high + 1)
    return stats.loguniform(low, high) if parameter.log else stats.uniform(low, high - low)


def distributions(space):
    """A dict for each combination of the choices that conditions test."""
    parents = list(dict.fromkeys(test.name for test in space.tests.values()))
    found = {}
    for values in itertools.product(*(space[name].choices for name in parents)):
        chosen, on = dict(zip(parents, values, strict=True)), []
        for name in space.order:
            test = space.tests.get(name)
            on += [name] * (test is None or (test.name in on and chosen[test.name] in test.values))
        branch = {p.name: [chosen[p.name]] if p.name in chosen else distribution(p) for p in space if p.name in on}
        found[tuple(chosen[name] for name in parents if name in on)] = branch
    return found.values()


@remember()
def run(cls, name, seed, n, source=None):
    """(n,) the lowest loss so far."""
    task = KEPT_ASIDE[name]
    search = cls(Model(name), [*distributions(task.space)], n_iter=n, cv=task.splits, refit=False, random_state=seed)
    return np.fmin.accumulate(-search.fit(*task.data).cv_results_["mean_test_score"])


def main():
    rows, counts = [], []
    for name in KEPT_ASIDE:
        target = np.mean([run(RandomizedSearchCV, name, seed, THEIRS)[-1] for seed in SEEDS])
        ours = np.mean([run(HoneSearchCV, name, seed, OURS, SOURCE) for seed in SEEDS], axis=0)
        counts.append(int(np.argmax(ours <= target)) + 1 if ours[-1] <= target else THEIRS)
        needed = counts[-1] if ours[-1] <= target else f"over {OURS}"
        rows.append([name, f"{target:.4f}", f"{ours[THEIRS // 2 - 1]:.4f}", needed])
    publish(
        "tuning.search_cv",
        "HoneSearchCV",
        "On the real fits, it gets the same `param_distributions` and folds as `RandomizedSearchCV`. A loss is the "
        f"best cross-validated one so far, as a mean over {len(SEEDS)} seeds. In the headline's mean, a task that we "
        f"have not matched within {OURS} candidates counts as {THEIRS}.",
        table(["Task", f"RandomizedSearchCV's loss at {THEIRS}", f"Ours at {THEIRS // 2}", "Candidates we need"], rows),
        headlines=[headline(f"Candidates to match {THEIRS} random ones", float(np.mean(counts)), THEIRS // 2)],
        packages=["scikit-learn", "lightgbm"],
    )


if __name__ == "__main__":
    main()
