"""Black-box and hyperparameter optimization, from a laptop's cores to a Ray cluster."""

from hone_ray import callbacks as callbacks
from hone_ray import dashboard as dashboard
from hone_ray.catalog import (
    ACMES,
    CCMAES,
    CMAES,
    CREPS,
    PBT,
    REPS,
    AutoOptimizer,
    BayesianOptimizer,
    GeneticOptimizer,
    GridSearch,
    NoOptimizer,
    ParallelTempering,
    RandomSearch,
    choose_optimizer,
    optimize,
)
from hone_ray.command import CommandObjective
from hone_ray.core.settings import OptimizerConfig
from hone_ray.errors import (
    CheckpointError,
    EvaluationFailed,
    ExhaustedSearchSpaceError,
    InfeasibleSearchSpace,
    NotPrivateError,
    ObjectiveError,
)
from hone_ray.executors.ray.options import RayExecutor
from hone_ray.executors.trial import RunningTrial
from hone_ray.optimizer import Optimizer
from hone_ray.optimizers.bayesian.method import BayesianConfig
from hone_ray.optimizers.cma.acmes import ACMESConfig
from hone_ray.optimizers.cma.cmaes import CMAESConfig
from hone_ray.optimizers.policies.ccmaes import CCMAESConfig
from hone_ray.optimizers.policies.reps import CREPSConfig, REPSConfig
from hone_ray.optimizers.populations.genetic import GeneticOptimizerConfig
from hone_ray.optimizers.populations.ladder import ParallelTemperingConfig
from hone_ray.optimizers.simple import GridSearchConfig, RandomSearchConfig
from hone_ray.optimizers.trainings.pbt import PBTConfig
from hone_ray.results.result import Result
from hone_ray.scheduler.pruning import ASHA, MedianPruner
from hone_ray.session.ask_tell import Trial
from hone_ray.space import ChoiceParameter, Constraint, FixedParameter, Output, RangeParameter, SearchSpace
from hone_ray.space.nested import nested
from hone_ray.steering import Steering, steer

__version__ = "0.2.0"
__all__ = [
    "ACMES",
    "ASHA",
    "CCMAES",
    "CMAES",
    "CREPS",
    "PBT",
    "REPS",
    "ACMESConfig",
    "AutoOptimizer",
    "BayesianConfig",
    "BayesianOptimizer",
    "CCMAESConfig",
    "CMAESConfig",
    "CREPSConfig",
    "CheckpointError",
    "ChoiceParameter",
    "CommandObjective",
    "Constraint",
    "EvaluationFailed",
    "ExhaustedSearchSpaceError",
    "FixedParameter",
    "GeneticOptimizer",
    "GeneticOptimizerConfig",
    "GridSearch",
    "GridSearchConfig",
    "InfeasibleSearchSpace",
    "MedianPruner",
    "NoOptimizer",
    "NotPrivateError",
    "ObjectiveError",
    "Optimizer",
    "OptimizerConfig",
    "Output",
    "PBTConfig",
    "ParallelTempering",
    "ParallelTemperingConfig",
    "REPSConfig",
    "RandomSearch",
    "RandomSearchConfig",
    "RangeParameter",
    "RayExecutor",
    "Result",
    "RunningTrial",
    "SearchSpace",
    "Steering",
    "Trial",
    "choose_optimizer",
    "nested",
    "optimize",
    "steer",
]
