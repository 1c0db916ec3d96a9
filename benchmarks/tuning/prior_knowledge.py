"""What related runs and hints gain when they are right, and cost when they are wrong."""

import numpy as np
import pandas as pd

from benchmarks.harness.pages import headline, publish, table, tables
from benchmarks.harness.statistics import interval, regrets
from benchmarks.harness.studies import SAMPLERS
from benchmarks.tuning import fits, yahpo
from benchmarks.tuning.default import ONE
from benchmarks.tuning.tuners import run, uniform

SEEDS, RELATED, ROWS = range(6), 5, 50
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
        runs = [run(maker, other, tasks[other], 0, ONE[maker][1])[:ROWS] for other in others]
    else:
        draws = fits.redrawn(name, task)
        runs = [run("optuna-tpe", other, each, each.draw, ROWS) for other, each in draws.items()]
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


def measure(tasks):
    """The mean over seeds of log regret, by case or peer and task, in a column for each evaluation."""
    curves = {}
    for number, (name, task) in enumerate(tasks.items()):
        runs = [(peer, run(peer, name, task, seed, ONE[peer][1])) for peer in SAMPLERS for seed in range(ONE[peer][0])]
        rows = pd.concat([each for _, each in runs], ignore_index=True)
        for seed in SEEDS:
            related = related_runs(name, tasks, seed)
            for case in "nothing", *HELPFUL, *MISLEADING:
                rng = np.random.default_rng([number, seed])
                known = knowledge(case, task.space, related, rows.params[rows.loss.idxmin()], rng)
                runs.append((case, run("auto", name, task, seed, 10 if case in HELPFUL else LONG, **known)))
        losses = pd.DataFrame({(case, name, i): each.loss.cummin() for i, (case, each) in enumerate(runs)})
        curves[name] = np.log(regrets(losses, uniform(name, task)))[:LONG].rename(lambda row: row + 1).T
    return pd.concat(curves.values()).groupby(level=[0, 1], sort=False).mean()


def gains(logs):
    peers = logs[20].unstack(0)[list(SAMPLERS)]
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


def write(helped, misled):
    right, wrong = tables(helped)[0], tables(misled)[0]
    publish(
        "tuning.prior_knowledge",
        "Related runs and hints",
        f"The default method, with {len(SEEDS)} seeds and one evaluation at a time. A related run has {ROWS} "
        "evaluations. For YAHPO Gym's tasks it is on another data set, by Optuna's GP, its TPE or uniform draws. For a "
        "real fit it is by TPE, on another draw of rows from the same data. A hint is the best point that a peer found "
        "in any run, with each range moved at random by up to a tenth.",
        helped,
        "Next are five misleading runs. Reversed ones have their values negated, and mirrored ones have each range "
        "turned end for end. A wrong hint lies 0.4 to 0.9 of each range away from the best point, with random choices.",
        misled,
        headlines=[
            headline("Regret at 10 with five runs, over the best peer's at 20", right.loc[HELPFUL[0]].iloc[2], 1),
            headline("Regret at 10 with a hint, over that without", right.loc[HELPFUL[2]].iloc[1], 0.5),
            headline("Misled, with a fifth more evaluations, over not misled; worst", wrong.iloc[:, -1].max(), 1),
        ],
        packages=["scipy", "optuna", "scikit-learn", "lightgbm", "onnxruntime"],
    )


if __name__ == "__main__":
    logs = measure(yahpo.tasks() | fits.KEPT_ASIDE)
    write(gains(logs), costs(logs))
