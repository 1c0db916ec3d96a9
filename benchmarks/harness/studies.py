"""Optuna as a peer."""

import warnings

from hone_ray import ChoiceParameter

SAMPLERS = {"optuna-gp": "GPSampler", "optuna-tpe": "TPESampler", "uniform": "RandomSampler"}


def optuna_study(sampler, seed, settings=None, **options):
    """A quiet in-memory study with one of Optuna's samplers, by its class name."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        return optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=seed, **settings or {}), **options)


def suggest(space, trial):
    """The parameters that an Optuna trial picks from a space, whose conditions all test a choice."""
    params = {}
    for name in space.order:
        parameter, test = space[name], space.tests.get(name)
        if test is not None and params.get(test.name) not in test.values:
            continue
        if isinstance(parameter, ChoiceParameter):
            params[name] = trial.suggest_categorical(name, parameter.choices)
        else:
            pick = trial.suggest_int if parameter.integer else trial.suggest_float
            params[name] = pick(name, parameter.minimum, parameter.maximum, log=parameter.log)
    return params
