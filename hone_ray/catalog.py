"""The built-in optimizers, and `optimize`, which finds one by name."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, Unpack, overload

from hone_ray import codec
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Study
from hone_ray.errors import ExhaustedSearchSpaceError, suggest
from hone_ray.keywords import Keywords, spelled_out
from hone_ray.optimizer import Optimizer
from hone_ray.optimizers.auto.method import Auto
from hone_ray.optimizers.bayesian.method import Bayesian, BayesianConfig
from hone_ray.optimizers.cma.acmes import ACMESConfig, SurrogateCMA
from hone_ray.optimizers.cma.cmaes import CMA, CMAESConfig
from hone_ray.optimizers.policies.ccmaes import CCMAESConfig, ContextualCMA
from hone_ray.optimizers.policies.reps import ContextualRelativeEntropy, CREPSConfig, RelativeEntropy, REPSConfig
from hone_ray.optimizers.populations.genetic import Genetic, GeneticOptimizerConfig
from hone_ray.optimizers.populations.ladder import ParallelTemperingConfig
from hone_ray.optimizers.populations.tempering import Tempering
from hone_ray.optimizers.simple import Baseline, Grid, GridSearchConfig, Random, RandomSearchConfig
from hone_ray.optimizers.trainings.pbt import PBTConfig, PopulationTraining
from hone_ray.results.result import Result
from hone_ray.session.options import RunOptions
from hone_ray.space import Parameter, SearchSpace
from hone_ray.space.objects import shared_labels
from hone_ray.space.starts import Points, as_list, given_values
from hone_ray.space.stored import dump_space, load_space
from hone_ray.storage import format_1


class AutoOptimizer(Optimizer):
    """The default. It shares a run among Bayesian, local and evolutionary searches, by what each of them gains."""

    name, method_class = "auto", Auto


class NoOptimizer(Optimizer):
    """Evaluates its starting point, or the middle of the space, again and again: a baseline."""

    name, method_class = "none", Baseline


class RandomSearch(Optimizer):
    """Draws points at random."""

    name, method_class, config_class = "random", Random, RandomSearchConfig

    def run_step(self, batch_size: int = 1, **options: Any) -> list[dict[str, Any]]:
        """Unlike `ask`, it goes on with repeats once a finite space is used up."""
        points = []
        with contextlib.suppress(ExhaustedSearchSpaceError):
            points = super().run_step(batch_size, **options)
        if self._ask_tell().session.scheduler.budget.used_up:
            points += self.search_space.sample(batch_size - len(points), self.rng)
        return points


class GridSearch(Optimizer):
    """Evaluates every point of a finite space. It needs no budget."""

    name, method_class, config_class = "grid", Grid, GridSearchConfig


class CMAES(Optimizer):
    """The covariance matrix adaptation evolution strategy, with restarts. It searches ranges only."""

    name, method_class, config_class = "cmaes", CMA, CMAESConfig


class ACMES(Optimizer):
    """CMA-ES with a surrogate model, which saves evaluations and takes more CPU time."""

    name, method_class, config_class = "acmes", SurrogateCMA, ACMESConfig


class GeneticOptimizer(Optimizer):
    """Islands of populations that breed and trade migrants. With several objectives it is NSGA-II."""

    name, method_class, config_class = "genetic", Genetic, GeneticOptimizerConfig


class ParallelTempering(Optimizer):
    """Markov chains at a ladder of temperatures, which they swap."""

    name, method_class, config_class = "tempering", Tempering, ParallelTemperingConfig


class BayesianOptimizer(Optimizer):
    """Models the objective with Gaussian processes, for small budgets."""

    name, method_class, config_class = "bayesian", Bayesian, BayesianConfig


class REPS(Optimizer):
    """Relative entropy policy search: a Gaussian whose updates are bounded in KL divergence."""

    name, method_class, config_class = "reps", RelativeEntropy, REPSConfig


class CREPS(Optimizer):
    """REPS that learns a policy from contexts to parameters."""

    name, method_class, config_class = "creps", ContextualRelativeEntropy, CREPSConfig


class CCMAES(Optimizer):
    """CMA-ES that learns a policy from contexts to parameters."""

    name, method_class, config_class = "ccmaes", ContextualCMA, CCMAESConfig


METHODS: dict[str, type[Optimizer]] = {cls.name: cls for cls in Optimizer.__subclasses__() if cls.name}


class PBT(Optimizer):
    """Population-based training: trainings that fall behind take a better one's state, and vary its parameters."""

    name, method_class, config_class = "pbt", PopulationTraining, PBTConfig


BY_NAME: dict[str, type[Optimizer]] = {**METHODS, "pbt": PBT}  # those in METHODS take any objective


def choose_optimizer(search_space: SearchSpace | Iterable[Parameter], **settings: Any) -> Optimizer:
    """The optimizer that `method="auto"` uses. It learns the number of workers when it starts to run."""
    settings.pop("workers", None)
    return AutoOptimizer(search_space, **settings)


@overload
def optimize(
    objective: Callable[..., Any],
    search_space: SearchSpace | Iterable[Parameter],
    *,
    method: str = "auto",
    initial_points: Points | None = None,
    history: Any = None,
    related: Any = None,
    **settings: Unpack[Keywords],
) -> Result: ...


@overload  # a class of the user's may have settings of its own
def optimize(
    objective: Callable[..., Any],
    search_space: SearchSpace | Iterable[Parameter],
    *,
    method: type[Optimizer],
    **settings: Any,
) -> Result: ...


@spelled_out(OptimizerConfig, RunOptions)
def optimize(
    objective: Callable[..., Any],
    search_space: SearchSpace | Iterable[Parameter],
    *,
    method: str | type[Optimizer] = "auto",
    initial_points: Points | None = None,
    history: Any = None,
    related: Any = None,
    **settings: Any,
) -> Result:
    """Search for the parameters that minimize `objective`, or with `maximize=True` maximize it.

        optimize(lambda x: (x - 2) ** 2, [RangeParameter("x", -5, 5)], max_evaluations=50).best_params

    Each method's config, such as CMAESConfig, has further settings, which are keywords here too.

    Args:
        objective: takes the parameters by name, and returns a number or a dict with "value" and other outputs.
        search_space: a `SearchSpace`, or a list of parameters.
        method: the name of a method, such as "bayesian" or "cmaes", or an Optimizer class.
        initial_points: parameter dicts to evaluate first, and to search near. They may leave parameters out.
        history: earlier results of the same objective: a Result, a DataFrame, or the path of a run or a CSV file.
        related: a list of such results from other data or an older model. They guide the search, and never become rows.
    """
    optimizer, options = make_optimizer(search_space, method, initial_points, history, related, **settings)
    return optimizer.optimize(objective, **options)


def make_optimizer(
    search_space: SearchSpace | Iterable[Parameter],
    method: str | type[Optimizer] = "auto",
    initial_points: Points | None = None,
    history: Any = None,
    related: Any = None,
    **settings: Any,
) -> tuple[Optimizer, dict[str, Any]]:
    """The optimizer that the arguments of `optimize` describe, and the run options among them."""
    cls = method if isinstance(method, type) and issubclass(method, Optimizer) else BY_NAME.get(str(method))
    if cls is None:
        raise ValueError(f"There is no method {method!r}. {suggest(method, BY_NAME)}")
    known = ["method", "initial_points", "history", "related", *cls.config_class.model_fields, *RunOptions.model_fields]
    for key in settings:
        if key not in known:
            owners = [name for name, other in BY_NAME.items() if key in other.config_class.model_fields]
            hint = f"It belongs to method={owners[0]!r}." if owners else suggest(key, known)
            if key in ("conditions", "constraints"):
                hint = f"Give it to the space: SearchSpace(parameters, {key}=[...])."
            raise ValueError(f"With method={method!r} there is no setting {key!r}. {hint}")
    options = {key: settings.pop(key) for key in RunOptions.model_fields if key in settings}
    if initial_points is not None and options.get("checkpoint") and isinstance(search_space, SearchSpace):
        initial_points = _still_allowed(initial_points, search_space, options["checkpoint"])
    optimizer = cls._make(search_space, settings, initial_points, history, related)
    optimizer._used_once = True
    return optimizer, options


def _still_allowed(points: Any, space: SearchSpace, checkpoint: Any) -> Points:
    """A run that began when < meant <= may have started on an edge. It resumes without those starting points."""
    listed, allowed = as_list(points), []
    for params in listed:
        with contextlib.suppress(TypeError, ValueError):
            if not format_1.breaking(space, space.encode(params)[None])[0]:
                allowed.append(params)
    return allowed if len(allowed) < len(listed) and format_1.began_in(checkpoint) else listed


def rebuild(study: Study, budget: dict[str, Any], functions: dict[str, Any]) -> Optimizer:
    """See `Result.rebuild_optimizer`."""
    cls = BY_NAME.get(study.method) or functions.get(study.method)
    if cls is None:
        raise ValueError(
            f"Only the name of the optimizer was stored. Pass functions={{{study.method!r}: {study.method}}}."
        )
    space, stored = study.problem.space, dump_space(study.problem.space)
    shared = shared_labels([stored, study.settings])  # one object must not stand in for several
    objects = {key: each for key, each in functions.items() if key not in shared}
    if functions:
        at_hand = {name: rule.check for rule, name in space.functions.items()}
        at_hand |= {name: held for name, held in _objects(space).items() if not _placeholders(held)}
        checks = {name: functions[name] for name in space.functions.values() if name in functions}
        space = load_space(stored, at_hand | objects | checks)
    settings = {
        key: functions.get(f"config.{key}", codec.decode(form, objects)) for key, form in study.settings.items()
    } | budget
    if cls.name:  # this release may have dropped a setting
        settings = {key: value for key, value in settings.items() if key in cls.config_class.model_fields}
    missing = [name for rule, name in space.functions.items() if rule.check is None]
    for name, held in (_objects(space) | {f"config.{key}": value for key, value in settings.items()}).items():
        labels = _placeholders(held)
        missing += labels if shared.isdisjoint(labels) and len(set(labels)) == len(labels) else [name]
    if missing:
        example = ", ".join(f"{str(name)!r}: ..." for name in dict.fromkeys(missing))
        raise ValueError(f"Only names were stored for some objects. Pass functions={{{example}}}.")
    problem = study.problem
    starts = given_values(problem.starts, problem.hints, space)
    return cls._make(space, settings, starts, related=problem.related or None)


Result.rebuild = rebuild


def _objects(space: SearchSpace) -> dict[str, Any]:
    """Each parameter's choices or fixed value."""
    return {each.name: getattr(each, "choices", getattr(each, "value", None)) for each in space}


def _placeholders(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _placeholders(list(value.values()))
    if isinstance(value, list | tuple):
        return [name for item in value for name in _placeholders(item)]
    return [value] if isinstance(value, codec.Label) else []
