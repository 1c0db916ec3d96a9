"""The class that every optimizer is, and that a custom one extends."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.core.table import OK, PENDING
from hone_ray.errors import CheckpointError, suggest
from hone_ray.executors.streams import open_standard_descriptors
from hone_ray.keywords import RunKeywords, spelled_out
from hone_ray.optimizers.base import Method
from hone_ray.optimizers.custom import Custom
from hone_ray.results.result import Result
from hone_ray.session.ask_tell import AskTell, Trial, trials_of
from hone_ray.session.options import RunOptions, context_rows
from hone_ray.session.related import RelatedSources
from hone_ray.session.resume import resume
from hone_ray.session.search import search
from hone_ray.session.session import Session
from hone_ray.session.spec import RunSpec
from hone_ray.space import Parameter, SearchSpace
from hone_ray.space.starts import Points, read_starts
from hone_ray.storage.checkpoint import Checkpoint
from hone_ray.trackers.tracking import Tracking, tracker_names

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("hone_ray")


def _any_arguments(method: Callable[..., list[dict[str, Any]]]) -> Callable[..., list[dict[str, Any]]]:
    """Lets a type checker accept a custom `run_step` that takes just `batch_size`."""
    return method


class Optimizer:
    """The base class of all methods, such as `AutoOptimizer`. Call its `optimize`, or else `ask` and `tell`.

    Settings such as `max_evaluations` come in `config` or as keywords. A custom optimizer implements just `run_step`,
    which may use `self.rng`, `self.state` and `self.history`:

        class Scatter(Optimizer):
            def run_step(self, batch_size):
                return self.search_space.sample(batch_size, self.rng)
    """

    name: ClassVar[str | None] = None  # a built-in one's `method=`
    method_class: ClassVar[type[Method[Any]] | None] = None
    config_class: ClassVar[type[OptimizerConfig]] = OptimizerConfig
    _given: tuple[dict[str, Any], Points | None, Any, Any] | None = None  # see `_make`
    _used_once = False  # nobody can call `optimize` a second time

    def __init__(
        self,
        search_space: SearchSpace | Iterable[Parameter],
        config: OptimizerConfig | None = None,
        initial_points: Points | None = None,
        history: Any = None,
        related: Any = None,
        **settings: Any,
    ) -> None:
        """Settings come in `config`, as keywords, or both. `history` and `related` are as for `optimize`."""
        if self._given:
            imposed, starts, scored, others = self._given
            settings, self._given = settings | imposed, None
            initial_points = initial_points if starts is None else starts
            history = history if scored is None else scored
            related = related if others is None else others
        self.search_space = space = SearchSpace.of(search_space)
        self.config = self._complete(config, settings)
        self.state: dict[str, Any] = getattr(self, "state", {})
        self.rng = np.random.default_rng(self.config.seed)
        self._method = (self.method_class or Custom).variant(self.config)
        if self._method is Custom and type(self).run_step is Optimizer.run_step:
            raise TypeError(f"{type(self).__name__} must implement run_step(batch_size).")
        if len(self.config.signs) > 1 and not self._method.several_objectives:
            raise ValueError(f"{type(self).__name__} searches one objective. Use method='genetic' or 'bayesian'.")
        self._method.check(space, self.config)
        starts, hints = read_starts(initial_points, space)
        if space.constraints:
            self.search_space = space = space.anchored(starts)
        scored = None
        if history is not None:
            from hone_ray.tables.rows import read_history  # pandas is slow to import

            scored = read_history(history, space, self.config, self._method.contextual)
        if related is not None and self._method.contextual:
            raise ValueError(
                f"{type(self).__name__} takes no related runs, since its best point depends on the context."
            )
        sources = RelatedSources(related, space, self.config)
        name = self.name or type(self).__name__
        self._spec = RunSpec(name, self._method, self._build, space, self.config, starts, scored, hints, sources)
        self._session: Session | None = None
        self._checkpoint: Checkpoint | None = None  # while it is open
        self._tracking = Tracking(())  # that of a `checkpoint` block
        self._by_hand: AskTell | None = None
        self._running = False
        self._first_state: dict[str, Any] | None = None
        self._told: Array | None = None  # inside a custom run_step, the ids that it may know of

    @classmethod
    def _make(
        cls, space: Any, settings: dict[str, Any], starts: Points | None, history: Any = None, related: Any = None
    ) -> Self:
        """An instance with these arguments, although a custom constructor need not take them or pass them on."""
        optimizer: Any = cls.__new__(cls)
        optimizer._given = settings, starts, history, related
        takes_config = "config" in inspect.signature(cls).parameters
        optimizer.__init__(space, **({"config": cls.config_class(**settings)} if takes_config else {}))
        if optimizer._given:  # it did not call super().__init__
            Optimizer.__init__(optimizer, space)
        return optimizer

    def _complete(self, config: OptimizerConfig | None, settings: dict[str, Any]) -> Any:
        cls = self.config_class
        if isinstance(config, cls) and self.method_class is None:
            cls = type(config)
        if type(config) is cls and not settings:
            return config
        if config is not None and not (isinstance(config, OptimizerConfig) and issubclass(cls, type(config))):
            raise TypeError(f"{type(self).__name__} takes a {cls.__name__}, not a {type(config).__name__}.")
        if misplaced := sorted(settings.keys() & RunOptions.model_fields.keys() - cls.model_fields.keys()):
            raise ValueError(f"{misplaced[0]} is a run option: give it to .optimize(), not to the constructor.")
        return cls(**({key: getattr(config, key) for key in config.model_fields_set} if config else {}) | settings)

    def _build(self, problem: Problem) -> Method[Any]:
        return self._method(problem, self.config) if self.method_class else Custom(problem, self, self._step)

    def _step(self, batch_size: int, rng: np.random.Generator, told: Array) -> Any:
        if self._first_state is None:
            self._first_state = copy.deepcopy(self.state)
        self.rng, self._told = rng, told
        try:
            return self.run_step(batch_size)
        finally:
            self._told = None

    @spelled_out(RunOptions)
    def optimize(self, objective: Callable[..., Any], **run_options: Unpack[RunKeywords]) -> Result:
        """Evaluate `objective` until the run is over. A second call continues the same run."""
        options, name = self._run_options(dict(run_options)), type(self).__name__
        if self.method_class and not self.run_step.__module__.startswith("hone_ray."):
            raise TypeError(f"optimize would not call {name}.run_step. Subclass Optimizer itself.")
        if self._in_mid_run:
            raise RuntimeError("optimize cannot be called from its own callback, objective or run_step.")
        self._by_hand, self._running = None, True
        try:
            existing = functools.partial(self._existing, options.checkpoint)
            continuable = options.checkpoint is not None or not self._used_once
            result = search(self._spec, objective, options, existing, self._begin, continuable)
        finally:
            self._running = False
        if self._session and isinstance(method := self._session.scheduler.method, Custom):
            method.restore(self._session.scheduler.counters[0].cursor)
        if result.stop_reason == "converged" and not result.evaluations and not self._spec.history:
            raise ValueError(f"{name}.run_step proposed no points, or only ones that break a constraint.")
        if self.config.max_total_cost and result.evaluations and not result.total_cost:
            log.warning('max_total_cost needs the objective to return a finite, positive "cost", and none was.')
        if self.config.steps_per_trial and result.evaluations and not len(result.table.having(OK)):
            log.warning("No training was finished, so there is no best point.")
        limits = self.search_space.limits
        if limits and result.evaluations and not result.feasible:
            log.warning("No row is feasible under %s, so there is no best point.", ", ".join(map(repr, limits)))
        return result

    @contextlib.contextmanager
    def _existing(self, path: Any, context_size: int) -> Iterator[Session | None]:
        """The session that `optimize` goes on with: this optimizer's, or the one stored at `path`."""
        with contextlib.nullcontext() if path is None else self._stored_at(path, context_size):
            if self._session:
                self._session.mend_state()
                if not self._checkpoint:
                    self._session.leave_checkpoint()
            yield self._session

    def _begin(self, workers: int, context_size: int, seed: int) -> Session:
        self._session = Session.start(self._spec, workers, context_size, seed)
        if self._checkpoint:
            self._session.attach(self._checkpoint)
            self._session.track(self._tracking)
        return self._session

    @contextlib.contextmanager
    def _stored_at(self, path: Any, context_size: int | None = None) -> Iterator[Session | None]:
        """Gives the session that it has resumed, if any."""
        if self._checkpoint:
            raise CheckpointError(f"This optimizer already writes to {self._checkpoint.path}.")
        open_standard_descriptors()
        checkpoint, resumed = Checkpoint(path), None
        with contextlib.closing(checkpoint):
            if self._session and self._session.path is None:
                if checkpoint.load()[0]:
                    raise CheckpointError(f"{checkpoint.path} holds a run, and so does this optimizer. Call reset().")
                self._session.mend_state()
                self._session.attach(checkpoint)
            else:
                self._session = resumed = resume(self._spec, checkpoint, context_size)
            self._checkpoint = checkpoint
            try:
                yield resumed
            finally:
                self._checkpoint, self._tracking = None, Tracking(())
                if self._session:
                    self._session.detach()

    def _check_open(self) -> None:
        """What is done by hand to a stored run must be stored too."""
        if self._session and self._session.path and not self._checkpoint:
            raise CheckpointError(
                f"This run is stored in {self._session.path}. Ask and tell inside `with optimizer.checkpoint(...)`."
            )

    def _run_options(self, given: dict[str, Any]) -> RunOptions:
        cls = type(self)
        if misplaced := sorted(given.keys() & type(self.config).model_fields.keys() - RunOptions.model_fields.keys()):
            raise ValueError(f"{misplaced[0]} is a setting: write {cls.__name__}(space, {misplaced[0]}=...).")
        options = RunOptions(**given)
        if options.track and self._tracking.names:
            raise ValueError("This run is tracked by its `checkpoint` block already. Name all trackers there.")
        if self._method.needs_budget and not any(self.config.budgets.values()):
            hint = f" {cls.__name__}.__init__ must pass its settings on to super().__init__."
            budgets = "max_evaluations or max_time, or else max_total_steps or max_total_cost"
            raise ValueError(f"A run needs {budgets}.{hint * (cls.__init__ is not Optimizer.__init__)}")
        if options.pruner and self._method.shares_states:
            raise ValueError(f"{cls.__name__} decides itself which trainings go on, and takes no pruner.")
        self._check_contexts(options.contexts)
        return options

    def _check_contexts(self, contexts: Any) -> None:
        if self._method.contextual and contexts is None:
            raise ValueError(f"{type(self).__name__} needs contexts=.")
        if contexts is not None and not self._method.contextual:
            raise ValueError(f"{type(self).__name__} takes no contexts. Use method='ccmaes' or method='creps'.")

    def ask(self, n: int = 1, contexts: Any = None, **options: Any) -> list[Trial]:
        """The next n trials; fewer once the budget or the space runs out."""
        if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
            raise ValueError(f"The number of points must be a whole number of 1 or more, not {n!r}.")
        for key in options:
            if key not in self._method.ask_options:
                raise TypeError(
                    f"{type(self).__name__}.ask takes no {key!r}. {suggest(key, ['n', *self._method.ask_options])}"
                )
        self._check_contexts(contexts)
        if contexts is not None:
            session = self._session
            contexts = context_rows(
                [contexts] if n == 1 and np.ndim(contexts) < 2 else contexts,
                session and session.study.problem.context_size,
            )
            if len(contexts) != n:
                raise ValueError(f"ask({n}) needs {n} contexts, and got {len(contexts)}.")
        self._check_open()
        return self._ask_tell(n, 0 if contexts is None else contexts.shape[1]).ask(int(n), contexts, options or None)

    @property
    def _in_mid_run(self) -> bool:
        """Whether the caller is a callback or a custom `run_step`."""
        return self._running or self._told is not None

    def _ask_tell(self, workers: int = 1, context_size: int = 0) -> AskTell:
        if self._in_mid_run:
            raise RuntimeError("ask and tell cannot be called from a callback or from run_step.")
        session = self._session or self._begin(workers, context_size, self._spec.new_seed())
        session.mend_state()
        if self._by_hand is None or self._by_hand.session is not session:
            self._by_hand = AskTell(session)
        return self._by_hand

    def tell(
        self,
        trial_or_id: Trial | int | Mapping[str, Any],
        value: Any = None,
        variance: float | None = None,
        *,
        failed: bool = False,
    ) -> None:
        """Give a trial's result, in any order: what an objective would return, or `failed=True`.

        A parameter dict, as from `run_step`, stands for the oldest pending trial with those parameters. If there is
        none, the point gets a row of its own, and the search learns from it.
        """
        if self._session is None and (self._method.contextual or not isinstance(trial_or_id, Mapping)):
            raise ValueError("No trial has been handed out. Call ask first.")
        self._check_open()
        self._ask_tell().tell(trial_or_id, value, variance, failed)

    @_any_arguments
    def run_step(self, batch_size: int = 1, **options: Any) -> list[dict[str, Any]]:
        """The next points as parameter dicts. Their trials are in `pending`."""
        return [trial.params for trial in self.ask(batch_size, **options)]

    @property
    def pending(self) -> list[Trial]:
        """The trials that have been handed out and not told; in mid-run, all that have not finished."""
        session = self._session
        if session and self._in_mid_run:
            return trials_of(session, session.table.having(PENDING))
        return self._ask_tell().pending if session else []

    @property
    def done(self) -> bool:
        """Whether the run is over, as when its budget is spent or its threshold is reached."""
        return not self._in_mid_run and self._session is not None and bool(self._ask_tell().session.stop_reason())

    @property
    def history(self) -> pd.DataFrame:
        """The scored rows, as in `Result.df`. Inside a custom `run_step`, those that it has been told."""
        from hone_ray.results.frame import to_frame

        session = self._session
        if session is None or self._told is None:
            return self.result().df
        return to_frame(session.table, np.unique(self._told), session.study.imported)

    def result(self) -> Result:
        """The Result so far."""
        session = self._session or Session.start(self._spec, 1, 0, 0)
        if self._by_hand and self._by_hand.session is session and self._told is None:
            session.conclude(session.stop_reason())
        return session.result()

    @contextlib.contextmanager
    def checkpoint(self, path: str | os.PathLike[str], track: str | Sequence[str] | None = None) -> Iterator[Optimizer]:
        """A `with` block that stores `ask` and `tell` at `path`, and first resumes any run that is there."""
        tracking = Tracking(tracker_names(track))
        with self._stored_at(path) as resumed, tracking:
            self._tracking = tracking
            if resumed:
                resumed.announce()
            if self._session:
                self._session.track(tracking)
            yield self
            self.result()

    def reset(self) -> None:
        """Forget the run. A checkpoint on disk is left as it is."""
        if self._in_mid_run:
            raise RuntimeError("reset cannot be called from a callback or from run_step.")
        if self._checkpoint:
            raise CheckpointError("reset() would part the run from its open checkpoint. Leave the with block first.")
        self._session = self._by_hand = None
        if self._first_state is not None:
            self.state = copy.deepcopy(self._first_state)
