"""What a search method is, and what passes between it and the scheduler.

Points are matrices as `SearchSpace` describes them. Methods always minimize.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.space import SearchSpace

Config = TypeVar("Config", bound=OptimizerConfig)


@state
class Told:
    """Finished rows, in any number and any order.

    A proposal that repeats a scored point comes back with that row's id and value. After an outage, a row that was
    told as failed can be told again with its real value.
    """

    ids: Array  # (n,)
    points: Array  # (n, dimension)
    costs: Array  # (n, objectives); inf if the row failed, and the last reported value if it was pruned
    penalty: Array  # (n,) 0 for a feasible success, inf for a failure, between if it broke a limit or was pruned
    memo: Array  # (n, memo_size); NaN for rows that this shard did not propose: starts, history, fill-ins
    excess: Array | None = None  # (n, limits) with limits on outputs: met where at most 0, NaN if not measured
    pruned: Array | None = None  # (n,) if any row was pruned
    variances: Array | None = None  # (n,) if any was told with a variance; NaN for the others
    contexts: Array | None = None  # (n, context_size) in a contextual run
    residuals: Array | None = None  # (n,) objects: the flat array whose sum of squares is the cost, or None

    @property
    def values(self) -> Array:
        """(n,) the costs of a single objective."""
        return self.costs[:, 0]

    def where(self, kept: Array) -> Told:
        """The rows that a mask keeps."""
        columns = (getattr(self, field.name) for field in dataclasses.fields(self))
        return Told(*(None if column is None else column[kept] for column in columns))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: list[Told]) -> Told:
        """The rows of all the parts."""

        def column(name: str, absent: Any) -> Any:
            found = [getattr(part, name) for part in parts]
            if all(each is None for each in found):
                return None
            pairs = zip(parts, found, strict=True)
            return np.concatenate([np.full(len(part.ids), absent) if each is None else each for part, each in pairs])

        return cls(**{f.name: column(f.name, False if f.name == "pruned" else np.nan) for f in dataclasses.fields(cls)})


def ranking(values: Array, penalty: Array) -> Array:
    """The indices of rows from best to worst: a lower penalty wins, then a lower value."""
    return np.lexsort((values, penalty))


@dataclass(slots=True)
class Request:
    """A call for points."""

    n: int  # how many are needed now, at least 1
    workers: int  # the number of workers now, for this shard
    pending: Array  # (p, dimension) points of this shard that have not been told yet
    pending_memo: Array  # (p, memo_size)
    proposed: int  # how many rows this shard has proposed so far, starting points included
    cursor: Any = None  # the latest cursor that it returned
    contexts: Array | None = None  # (n, context_size) in a contextual run, which takes exactly one row for each
    options: dict[str, Any] | None = None  # the keywords of this one `ask`, from `Method.ask_options`
    prices: Any = None  # under a budget in cost or time: see costs.py
    asked: int = 0  # by hand, the n of this `ask`; a method that is never told is otherwise asked for larger blocks
    trainings: Any = None  # for a method that plans steps: see trainings/view.py
    seconds: float = math.inf  # that proposing may take before workers idle; a repeatable run has no such limit


@dataclass(slots=True)
class Proposal:
    """Feasible points from `SearchSpace.from_unit`.

    It may hold more rows than were requested, such as a whole generation: they wait their turn, and larger blocks cost
    less for each row. With no rows, the method waits for a pending result or, if there is none, has nothing left.
    Built-in methods never wait: a worker would idle, and `ask` would come back short.
    """

    points: Array  # (n, dimension)
    memo: Array | None = None  # (n, memo_size) finite numbers that come back with each row
    cursor: Any = None  # anything the codec stores, for a method that walks through a sequence
    moves: Any = ()  # from a method that plans steps, in place of points


class Method(Generic[Config]):
    """One shard's search.

    All that it learns lives in `state`, a `codec.state` dataclass. Only `tell` and `absorb` change it, never `propose`:
    a resume restores a snapshot and replays those two. Anything else on `self` is a constant that follows from the
    problem and the config.
    """

    revision: ClassVar[int] = 1  # raise it when a stored state or memo would now mean something else
    adaptive: ClassVar[bool] = True  # if False it is never told, and returns just the n rows it is asked for
    repeats: ClassVar[bool] = False  # if True, a repeated point is evaluated again even without noise
    needs_budget: ClassVar[bool] = True
    lists_space: ClassVar[bool] = False  # running out of points is its normal end, so `ask` says so at once
    contextual: ClassVar[bool] = False
    several_objectives: ClassVar[bool] = False
    fills_in: ClassVar[bool] = True  # when it is stuck, the scheduler adds random new points; if False, the run ends
    plans_steps: ClassVar[bool] = False  # it is a Planner
    shares_states: ClassVar[bool] = False  # its moves may have donors
    in_actor: ClassVar[bool] = False  # on Ray it lives in an actor, as do all methods with an exchange
    ask_options: ClassVar[tuple[str, ...]] = ()

    slow = False  # steps take milliseconds: they run beside the driver, on one BLAS thread
    weighs_cost = False  # its requests have `prices`
    backlog = 0  # the most untold rows for each worker that it accepts, where evaluations are too quick for fewer
    patience = 200  # repeats after which it counts as stuck
    memo_size = 0
    state: Any = None

    def __init__(self, problem: Problem, config: Config) -> None:
        self.problem, self.space, self.config = problem, problem.space, config

    @classmethod
    def variant(cls, config: OptimizerConfig) -> type[Method[Any]]:
        """The class that runs under its name with these settings."""
        return cls

    @classmethod
    def check(cls, space: SearchSpace, config: Config) -> None:
        """Raise ValueError, naming a method that can, if this one cannot search the space."""

    @classmethod
    def exchange(cls, problem: Problem, config: Config) -> Exchange | None:
        """For a method that runs as shards, what joins them. On Ray each shard then lives in an actor."""
        return None

    def window(self, workers: int) -> int:
        """How many untold rows it makes good use of. It is asked for more whenever it has fewer.

        At least `workers`, and not a function of the state. A repeatable run keeps exactly this many out, so more
        idles less there; in arrival order it bounds how far cheap evaluations are queued ahead.
        """
        return 1 if workers == 1 else 2 * workers

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        raise NotImplementedError

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        """Learn from finished rows."""

    def favourites(self) -> Array:
        """(k, dimension) feasible points that it believes best under noise, the very best first. They may be new."""
        return np.zeros((0, self.space.dimension))

    def export(self) -> Any:
        """This shard's message to the exchange. It must share no array with the state."""

    def absorb(self, message: Any) -> None:
        """Take what the exchange sent. In arrival order a later message may replace one that was never delivered."""

    def summary(self) -> dict[str, Any]:
        """What shard 0 adds to `Result.info`: values that the codec stores, but no state classes."""
        return {}


class Exchange:
    """Passes messages between shards. It lives in the driver, and keeps what it learns in `state`.

    In a repeatable run each shard stops, before it proposes again, once it has been told `period` more rows, until all
    have. In arrival order none waits, and the exchange sees each one's latest export.
    """

    shards: int
    period: int
    state: Any = None

    def __call__(self, exports: list[Any], rng: np.random.Generator) -> list[Any]:
        """A message for each shard, from each shard's export."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        """What it adds to `Result.info`."""
        return {}


def require_ranges(space: SearchSpace, method: str) -> None:
    """The `check` of a method that searches numbers only."""
    choices = [name for name, columns in space.columns.items() if space.categorical[columns].any()]
    if choices:
        raise ValueError(
            f"{method} searches only ranges and ordered choices, and {choices[0]!r} is a choice with no order. "
            "Use method='bayesian' or method='genetic'."
        )
