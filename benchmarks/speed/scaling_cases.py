"""Each feature as a run of any size, and the ways to start that run."""

import contextlib
import inspect
import io
import json
import math
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.base import BaseEstimator

from benchmarks.speed.scaling_objectives import bowl, misfit, noisy, pausing, printing, trade_off, training, writing
from hone_ray import (
    ChoiceParameter,
    Constraint,
    FixedParameter,
    MedianPruner,
    RangeParameter,
    Result,
    SearchSpace,
    choose_optimizer,
    optimize,
)
from hone_ray.cli.main import main as command
from hone_ray.sklearn import HoneSearchCV
from hone_ray.space.stored import dump_space

WORKERS = 2
PEER_SECONDS = 1  # that Optuna gets after its random trials
_STARTUP = 10  # Optuna's random trials


class Missing(Exception):
    """The interface or the peer does not have the feature."""


@dataclass
class Case:
    """`settings` are keywords of `optimize`. A history or a related run is a number of rows until `prepare`."""

    space: SearchSpace
    objective: object = bowl
    settings: dict = field(default_factory=dict)

    def prepare(self, budget, folder, **settings):
        self.space, self.folder = SearchSpace.of(self.space), Path(folder)
        self.settings = {"max_evaluations": budget, "seed": 0, **self.settings, **settings}
        if rows := self.settings.get("history"):
            sampled(self, rows).save(self.folder / "history")
            self.settings["history"] = Result.load(self.folder / "history")
        if rows := self.settings.get("related"):
            sampled(self, rows).save(self.folder / "related")
            self.settings["related"] = [str(self.folder / "related")]
        if place := self.settings.get("checkpoint"):
            self.settings["checkpoint"] = f"{'memory:/' * (place == 'bucket')}{self.folder}/run"
        return self

    def lacks(self, *keys):
        if not {*self.settings, *inspect.signature(self.objective).parameters}.isdisjoint(keys):
            raise Missing


def sampled(case, rows, **options):
    options = {"method": "random", "objectives": case.settings.get("objectives"), "executor": "inline", **options}
    return optimize(case.objective, case.space, max_evaluations=rows, seed=1, progress=False, **options)


def box(n):
    return [RangeParameter(f"x{i}", 0, 1) for i in range(n)]


def ranges(n):
    return Case(box(n))


def mixed(n):
    return Case([*box(n // 2), *(ChoiceParameter(f"c{i}", [0.1, 0.3, 0.5, 0.9]) for i in range(n // 2))])


def choices(n):
    return Case([ChoiceParameter("c", np.random.default_rng(0).permutation(n) / n), *box(3)])


def branches(n):
    branch, parts = ChoiceParameter("branch", np.arange(n) / n), box(4 * n)
    conditions = [branch[value] >> parts[4 * i : 4 * i + 4] for i, value in enumerate(branch.choices)]
    return Case(SearchSpace([branch, *parts], conditions=conditions))


def corner(odds, function=False, **settings):
    """One point in `odds` is feasible. The expression is squared, since the odds do not matter to a linear one."""
    parts, most = box(6), (math.factorial(6) / odds) ** (1 / 6)
    rule = Constraint.function(lambda **p: sum(p.values()) - most) if function else sum(parts) ** 2 <= most**2
    return Case(SearchSpace(parts, [rule]), settings=settings)


def chain(n):
    parts = box(n + 1)
    return Case(SearchSpace(parts, [parts[i] + parts[i + 1] >= 0.2 for i in range(n)]))


def objectives(n, **settings):
    return Case(box(n + 3), trade_off, {"objectives": {f"f{i}": "minimize" for i in range(n)}, **settings})


def reports(n):
    return sized(training, "steps", n, pruner=MedianPruner())


def sized(objective, name, n, **settings):
    """For an objective that takes its size as an argument."""
    return Case([*box(5), FixedParameter(name, n)], objective, settings)


def pauses(n):
    return sized(pausing, "steps", n, steps_per_trial=n, checkpoint=True)


def files(n):
    return sized(writing, "files", n, checkpoint=True)


def lines(n):
    return sized(printing, "lines", n, checkpoint=True)


def residuals(n):
    return sized(misfit, "count", n)


def mixture(n):
    parts = box(n)
    return Case(SearchSpace(parts, [sum(parts) == 1]))


def plain(**settings):
    return Case(box(5), noisy if "noise" in settings else bowl, settings)


# The interfaces. Each returns the result, or raises Missing.


def by_optimize(case, executor="inline"):
    if executor == "inline":
        case.lacks("timeout")
    workers = 1 if executor == "inline" else WORKERS
    with contextlib.redirect_stdout(io.StringIO()):
        return optimize(case.objective, case.space, executor=executor, workers=workers, progress=False, **case.settings)


def by_hand(case, _):
    case.lacks("timeout", "trial", "track", "lines")
    settings = dict(case.settings)
    folder = settings.pop("checkpoint", None)
    optimizer = choose_optimizer(case.space, **settings)
    with optimizer.checkpoint(folder) if folder else contextlib.nullcontext():
        while not optimizer.done:
            for trial in optimizer.ask():
                optimizer.tell(trial, case.objective(**trial.params))
    return optimizer.result()


class Model(BaseEstimator):
    def __init__(self, objective):
        self.objective = objective

    def set_params(self, **params):
        self.params_ = params
        return self

    def fit(self, X, y=None):
        return self

    def score(self, X, y=None):
        return -self.objective(**self.params_)


def by_search_cv(case, executor):
    case.lacks("objectives", "trial", "history", "lines", "count", *["timeout"] * (executor == "inline"))
    settings = dict(case.settings)
    own = {"n_iter": settings.pop("max_evaluations"), "random_state": settings.pop("seed")}
    own |= {
        "checkpoint": settings.pop("checkpoint", None),
        "related": settings.pop("related", None),
        "n_jobs": 1 if executor == "inline" else WORKERS,
    }
    search = HoneSearchCV(
        Model(case.objective), case.space, cv=[([0], [1])], refit=False, executor=executor, settings=settings, **own
    )
    return search.fit(np.zeros((2, 1))).result_


def by_command(case, executor):
    case.lacks(*["timeout"] * (executor == "inline"))
    if case.space.functions:
        raise Missing
    study = {**case.settings, "executor": executor, "workers": 1 if executor == "inline" else WORKERS}
    study |= {key: value for key, value in {"history": "history", "pruner": {"kind": "median"}}.items() if key in study}
    study["objective"] = f"{case.objective.__module__}:{case.objective.__name__}"
    study |= {key: list(map(repr, getattr(case.space, key))) for key in ("constraints", "conditions")}
    study |= {
        "checkpoint": study.get("checkpoint", str(case.folder / "run")),
        "progress": False,
        "parameters": dump_space(case.space)["parameters"],
    }
    for parameter in study["parameters"].values():
        del parameter["kind"]
    (case.folder / "study.toml").write_text("\n".join(f"{key} = {_toml(value)}" for key, value in study.items()))
    with contextlib.redirect_stdout(io.StringIO()):
        command(["run", str(case.folder / "study.toml")], standalone_mode=False)
    return Result.load(study["checkpoint"])


def _toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items() if item is not None) + "}"


def optuna_study(case, history=None):
    """With Optuna's defaults, and a journal file in place of a checkpoint."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = JournalStorage(JournalFileBackend(str(case.folder / "optuna"))) if "checkpoint" in case.settings else None
    directions = list(case.settings.get("objectives", {"value": "minimize"}).values())
    study = optuna.create_study(study_name="run", storage=storage, directions=directions, load_if_exists=True)
    if history:
        kinds = dict.fromkeys(case.space.names, optuna.distributions.FloatDistribution(0, 1))
        rows = zip(history.df[case.space.names].to_dict("records"), history.df.value, strict=True)
        study.add_trials(optuna.trial.create_trial(params=p, distributions=kinds, value=value) for p, value in rows)
    return study


def by_optuna(case):
    """Returns the CPU seconds that the trials it had no time for would have taken at the pace of its last ones."""
    if case.space.constraints:  # its samplers evaluate infeasible points
        raise Missing
    case.lacks("related", "steps_per_trial", "files", "lines", "count", "track")
    if str(case.settings.get("checkpoint")).startswith("memory:"):
        raise Missing
    study, budget, starts = optuna_study(case, case.settings.get("history")), case.settings["max_evaluations"], []
    signal.signal(signal.SIGPROF, signal.default_int_handler)  # one trial on a wide space can take a minute
    try:
        while len(starts) < budget:
            if len(starts) == _STARTUP:
                signal.setitimer(signal.ITIMER_PROF, PEER_SECONDS)
            starts.append(time.process_time())
            _try(study, case)
    except (KeyboardInterrupt, TypeError):  # numpy makes the second of the first, as it compares structured arrays
        if len(starts) <= _STARTUP or signal.getitimer(signal.ITIMER_PROF)[0]:
            raise
        lately = starts[max(_STARTUP, len(starts) * 3 // 4) :]
        return (budget - len(starts)) * (time.process_time() - lately[0]) / len(lately)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return 0.0


def _try(study, case):
    trial, tests = study.ask(), case.space.tests

    def report(step, value):
        trial.report(value, step)
        if trial.should_prune():
            raise optuna.TrialPruned

    params = {"trial": SimpleNamespace(report=report)} if "pruner" in case.settings else {}
    for each in case.space:
        if each.name not in tests or params[tests[each.name].name] in tests[each.name].values:
            params[each.name] = _suggest(trial, each)
    try:
        value = case.objective(**params)
        study.tell(trial, list(value.values()) if isinstance(value, dict) else value)
    except optuna.TrialPruned:
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)


def _suggest(trial, parameter):
    if isinstance(parameter, RangeParameter):
        return trial.suggest_float(parameter.name, parameter.minimum, parameter.maximum)
    return trial.suggest_categorical(parameter.name, parameter.choices) if parameter.width else parameter.value
