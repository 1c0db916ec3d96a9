"""Regret under a budget in cost, on XGBoost tasks whose trainings differ 400-fold in time."""

import numpy as np
from sklearn.base import BaseEstimator

from benchmarks.compute.curves import KNOWN, knowledge
from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.statistics import geometric_mean, ratio, regrets
from benchmarks.harness.studies import SAMPLERS, optuna_study, suggest
from benchmarks.harness.virtual_clock import VirtualExecutor
from benchmarks.tuning import yahpo
from hone_ray import ChoiceParameter, optimize
from hone_ray.sklearn import HoneSearchCV

POINTS, SEEDS, MOST = 10, 3, 300  # the whole budget in uniform points' mean costs; and the most evaluations of a run
VARIANTS, PEERS = ["HoneSearchCV, `max_time`", *KNOWN], [*SAMPLERS, "blendsearch"]


def ours(task, seed, budget, **known):
    def objective(**params):
        return dict(zip(("value", "cost"), task.with_seconds(**params), strict=True))

    options = {"callback": lambda result: result.evaluations >= MOST, "progress": False, **known}
    return optimize(objective, task.space, max_total_cost=budget, seed=seed, **options).df[["value", "cost"]].to_numpy()


class _Model(BaseEstimator):
    """A task as an estimator, which notes what its fit would have taken."""

    def __init__(self, task):
        self.task = task

    def __sklearn_clone__(self):
        return self

    def set_params(self, **params):
        self.loss_, self.seconds_ = self.task.with_seconds(**params)
        return self

    def fit(self, X, y=None):
        return self

    def score(self, X, y=None):
        return -self.loss_


def by_search_cv(task, seed, budget):
    """`max_time`, on a simulated clock."""

    class Timed(VirtualExecutor):
        def submit(self, chunk):
            rows.update(
                zip(chunk.ids.tolist(), (task.with_seconds(**p) for p in task.space.decode(chunk.points)), strict=True)
            )
            super().submit(chunk)

    rows, settings = {}, {"callback": lambda result: result.evaluations >= MOST}
    options = {"executor": Timed(1, lambda id: rows[id][1]), "cv": [([0], [1])], "refit": False, "random_state": seed}
    HoneSearchCV(_Model(task), task.space, max_time=budget, settings=settings, **options).fit(np.zeros((2, 1)))
    return np.array(list(rows.values()))


def by_optuna(sampler, task, seed):
    study = optuna_study(sampler, seed)
    while True:
        loss, seconds = task.with_seconds(**suggest(task.space, trial := study.ask()))
        study.tell(trial, loss)
        yield loss, seconds


def by_blendsearch(task, seed, budget):
    """It is told that few rounds are cheap, as its manual asks. It has no conditions."""
    from flaml import BlendSearch, tune

    def domain(each):
        if isinstance(each, ChoiceParameter):
            return tune.choice(each.choices)
        draw = [[tune.uniform, tune.loguniform], [tune.randint, tune.lograndint]][each.integer][each.log]
        return draw(each.minimum, each.maximum + each.integer)

    space = {each.name: domain(each) for each in task.space}
    options = {"low_cost_partial_config": {"nrounds": 7}, "cost_attr": "cost", "cost_budget": budget, "seed": seed}
    search = BlendSearch("loss", "min", space, **options)
    for number in map(str, range(10 * MOST)):
        if config := search.suggest(number):
            loss, seconds = task.with_seconds(**task.space.decode(task.space.from_unit(_unit(task.space, config)))[0])
            search.on_trial_complete(number, {"loss": loss, "cost": seconds, "config": config})
            yield loss, seconds


def _unit(space, config):
    row = [
        each.choices.index(config[each.name]) if isinstance(each, ChoiceParameter) else config[each.name]
        for each in space
    ]
    return space.to_unit(np.array([row], float))


@remember("task", "others")
def run(solver, name, task, others, seed, budget, source):
    """(evaluations, 2) the losses and the costs, up to the first that goes beyond the budget."""
    if solver == "auto":
        return ours(task, seed, budget)
    if solver in KNOWN:
        return ours(task, seed, budget, **knowledge(solver, task, others, seed))
    if solver in VARIANTS:
        return by_search_cv(task, seed, budget)
    rows = []
    for row in by_optuna(SAMPLERS[solver], task, seed) if solver in SAMPLERS else by_blendsearch(task, seed, budget):
        rows.append(row)
        if sum(cost for _, cost in rows) > budget or len(rows) >= MOST:
            break
    return np.array(rows)


def main():
    tasks = yahpo.xgboost()
    entries = [("auto", 0.25), ("auto", 0.5), ("auto", 1), *((each, 0.25) for each in VARIANTS)]
    entries += [(peer, 1) for peer in PEERS]
    found, counts, spent = (np.zeros((len(entries), len(tasks), SEEDS)) for _ in range(3))
    for t, (name, task) in enumerate(tasks.items()):
        uniform = np.array([task.with_seconds(**params) for params in task.space.sample(5000, 0)])
        others = [each for each in tasks.values() if each is not task]
        for e, (solver, share) in enumerate(entries):
            budget = share * POINTS * uniform[:, 1].mean()
            for seed in range(SEEDS):
                losses, costs = run(solver, name, task, others, seed, budget, None if solver in PEERS else SOURCE).T
                paid = costs.cumsum() <= budget
                found[e, t, seed] = losses[paid].min() if paid.any() else np.median(uniform[:, 0])
                counts[e, t, seed], spent[e, t, seed] = paid.sum(), costs.sum() / budget
        found[:, t] = regrets(found[:, t], uniform[:, 0])
    best = min(found[-len(PEERS) :], key=geometric_mean)
    rows = [
        [*entry, geometric_mean(each), ratio(each, best), np.median(count), *np.quantile(share, [0.5, 0.9, 1])]
        for entry, each, count, share in zip(entries, found, counts, spent, strict=True)
    ]
    header = ["Search", "Share of the budget", "Regret", "Over the best peer's", "Evaluations", "Spent, median"]
    publish(
        "compute.costs",
        "A budget in cost",
        f"The {len(tasks)} XGBoost tasks, with {SEEDS} seeds. The whole budget is what {POINTS} uniform points cost on "
        "average. Ours is `max_total_cost`, and is not told which parameters drive the cost; FLAML's BlendSearch is. "
        f"An evaluation that goes beyond the budget does not count, and no run has more than {MOST}. The last columns "
        "give what a run spent, with that evaluation, as a share of its budget.",
        "The rows between ours and the peers' are ours too. `HoneSearchCV` runs on a simulated clock, on which an "
        "evaluation is not stopped. Related runs and hints are as above, and a hint is evaluated whatever it costs.",
        table([*header, "90%", "Most"], rows),
        headlines=[headline("Regret at half the cost, over the best peer's at the whole", rows[1][3], 0.7)],
        packages=["optuna", "flaml", "onnxruntime"],
    )


if __name__ == "__main__":
    main()
