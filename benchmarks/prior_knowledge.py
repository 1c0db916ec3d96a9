"""What related runs and hints gain when they are right, and cost when they are wrong.

    python -m benchmarks.prior_knowledge --yahpo PATH

PATH is as for `tuning`, whose tasks and peers' runs this shares.
"""

import argparse
import os

import numpy as np
import pandas as pd

from benchmarks import tuning_tasks, yahpo
from benchmarks.bbob import SOURCE, remember
from benchmarks.regret import FLOOR, interval
from benchmarks.report import publish, table
from benchmarks.tuners import PEERS, kept, run
from benchmarks.tuning import HEBO, ONE

SEEDS, RELATED, ROWS = range(6, 9), 5, 50
MAKERS = ["optuna-gp", "optuna-tpe", "uniform"]  # of the related runs, in turn by seed
MOMENTS, SPARE = [10, 25, 50], 1.2
LONG = round(SPARE * MOMENTS[-1])
HELPFUL = ["five related runs", "one related run", "a hint for all parameters", "a hint for half of them"]
MISLEADING = ["reversed runs", "mirrored runs", "a wrong hint"]


def related_runs(name, tasks, seed):
    """Runs on other data sets or, for a real fit, on other draws of its data."""
    task = tasks[name]
    if isinstance(task, yahpo.Task):
        family = [other for other, each in tasks.items() if each.space is task.space and other != name]
        maker, others = MAKERS[seed % len(MAKERS)], np.random.default_rng(seed).permutation(family)[:RELATED].tolist()
        runs = [kept(maker, other, tasks[other], 0, ONE[maker][1], 1, None)[:ROWS] for other in others]
    else:
        draws = tuning_tasks.redrawn(name, task)
        runs = [kept("optuna-tpe", other, each, each.draw, ROWS, 1, None) for other, each in draws.items()]
    return [[{**params, "value": loss} for params, loss in zip(each.params, each.loss, strict=True)] for each in runs]


def _moved(space, params, move):
    """The point whose row of the unit cube is `move` of that of `params`."""
    return space.decode(space.from_unit(move(space.locate(space.encode(params)[None]))))[0]


def knowledge(case, space, runs, best, rng):
    """The optimizer's keywords. `best` is the best point that a peer has found."""

    def near(unit):
        return unit + rng.uniform(-0.1, 0.1, unit.shape) * ~space.categorical

    def far(unit):
        shifted = unit + np.where(unit < 0.5, 1, -1) * rng.uniform(0.4, 0.9, unit.shape)
        return np.where(space.categorical, rng.random(unit.shape), shifted)

    def mirrored(row):
        params = {name: value for name, value in row.items() if name != "value"}
        return _moved(space, params, lambda unit: np.where(space.categorical, unit, 1 - unit)) | {"value": row["value"]}

    hint = _moved(space, best, far if case == "a wrong hint" else near)
    match case:
        case "nothing":
            return {}
        case "five related runs" | "one related run":
            return {"related": runs[: 1 if case == "one related run" else RELATED]}
        case "reversed runs":
            return {"related": [[row | {"value": -row["value"]} for row in rows] for rows in runs]}
        case "mirrored runs":
            return {"related": [list(map(mirrored, rows)) for rows in runs]}
        case "a hint for half of them":
            hint = {name: hint[name] for name in rng.permutation(list(hint))[: (len(hint) + 1) // 2].tolist()}
    return {"initial_points": hint}


@remember(ignore=["task"])
def guided(name, task, seed, budget, known, source):
    return run("auto", task, seed, budget, **known)


def peer_runs(name, task):
    """HEBO is left out unless it is installed or its runs are kept."""
    for solver in PEERS:
        seeds, budget = (ONE | HEBO)[solver]
        try:
            yield from [(solver, kept(solver, name, task, seed, budget, 1, None)) for seed in range(seeds)]
        except ImportError as error:
            print(f"{solver} is left out: {error}")


def measure(tasks):
    """The mean over seeds of log(regret + FLOOR), by case or peer and task, in a column for each evaluation."""
    curves = {}
    for number, (name, task) in enumerate(tasks.items()):
        runs = list(peer_runs(name, task))
        rows = pd.concat([each for _, each in runs], ignore_index=True)
        for seed in SEEDS:
            related = related_runs(name, tasks, seed)
            for case in "nothing", *HELPFUL, *MISLEADING:
                rng = np.random.default_rng([number, seed])
                known = knowledge(case, task.space, related, rows.params[rows.loss.idxmin()], rng)
                runs.append((case, guided(name, task, seed, 10 if case in HELPFUL else LONG, known, SOURCE)))
        lowest, middle = min(each.loss.min() for _, each in runs), kept("uniform", name, task, 1000, 100, 1, None).loss
        for i, (case, each) in enumerate(runs):
            regrets = (each.loss.cummin()[:LONG] - lowest) / (middle.median() - lowest)
            curves[case, name, i] = np.log(regrets + FLOOR).rename(lambda row: row + 1)
    return pd.DataFrame(curves).T.groupby(level=[0, 1], sort=False).mean()


def gains(logs):
    peers = logs[20].unstack(0).filter(PEERS).dropna(axis=1)  # a peer counts only if it has run every task
    best, plain = peers.mean().idxmin(), logs.loc["nothing", 10]
    rows = [[f"{best} after 20, the best of {', '.join(peers)}", np.exp(peers[best].mean()), "", ""]]
    for case in "nothing", *HELPFUL:
        ours = logs.loc[case, 10]
        rows.append(
            [case, np.exp(ours.mean()), interval(ours - plain) * (case != "nothing"), interval(ours - peers[best])]
        )
    return table(["Given", "Regret after 10", "Over that with nothing", "Over the best peer's after 20"], rows)


def costs(logs):
    rows, plain = [], logs.loc["nothing"]
    for case in MISLEADING:
        misled = logs.loc[case]
        for n in MOMENTS:
            level = misled.columns[misled.mean() <= plain[n].mean()]
            needed = int(level[0]) if len(level) else f"over {LONG}"
            rows.append([case, n, needed, interval(misled[round(SPARE * n)] - plain[n])])
    return table(
        ["Given", "Evaluations with nothing", "Needed for that regret", "Regret after a fifth more, over it"], rows
    )


def page(folder):
    answered = yahpo.tasks(folder, "report")
    logs = measure(answered | tuning_tasks.KEPT_ASIDE)
    real = logs.index.get_level_values(1).isin(tuning_tasks.KEPT_ASIDE)
    publish(
        "prior_knowledge",
        "Related runs and hints",
        f"The default method on the {len(answered) + len(tuning_tasks.KEPT_ASIDE)} [real tuning tasks](tuning.md), on "
        f"which nothing was tuned, with {len(SEEDS)} seeds and one evaluation at a time. Regret, its geometric mean "
        "and the peers' runs are as on that page. A ratio has a 95% interval that is paired by task.",
        f"A related run has {ROWS} evaluations. For YAHPO Gym's tasks it is on another data set, by Optuna's GP, its "
        "TPE or uniform draws. For a real fit it is by TPE, on another draw of rows from the same data. A hint is the "
        "best point that a peer found in any run, with each range moved at random by up to a tenth.",
        "## When they are right",
        "The targets are a ratio of at most 1 to the best peer with five related runs, and of at most 0.5 to nothing "
        "with a hint.",
        gains(logs),
        "YAHPO Gym's tasks alone, whose related runs differ more than those of the real fits:",
        gains(logs[~real]),
        "## When they are wrong",
        "There are five misleading runs. Reversed ones have their values negated. Mirrored ones have each range turned "
        "end for end. A wrong hint lies 0.4 to 0.9 of each range away from the best point, with random choices. The "
        "target is at most a fifth more evaluations, which is a ratio of at most 1.",
        costs(logs),
        packages=["scipy", "optuna", "scikit-learn", "lightgbm", "onnxruntime"],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--yahpo", default=os.environ.get("YAHPO"), required="YAHPO" not in os.environ)
    page(parser.parse_args().yahpo)
