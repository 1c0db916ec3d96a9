"""What an objective that declares `trial` is given."""

from __future__ import annotations

import errno
import functools
import os
import signal
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from hone_ray.codec import Array
from hone_ray.errors import Elsewhere
from hone_ray.executors import relay
from hone_ray.executors.answers import PLAIN, Pruned, PrunedElsewhere, as_number, plain
from hone_ray.executors.interruption import Paused
from hone_ray.executors.segment import PAUSED, Segment


class RunningTrial:
    """The argument `trial` of an objective. A copy works like the original, also from another process.

    Attributes:
        id: the evaluation's id, which is its index in `result.df`.
        seed: a seed that differs between evaluations, and stays the same if an evaluation has to run again.
        step: the step of the saved state that the training continues from; 0 for a new training.
    """

    step: Any = 0
    _home: relay.Address | None = None  # of the original's segment, if this is a copy in another process
    _restored: str | None = None
    suggest_float = suggest_int = suggest_categorical = Elsewhere(
        "Declare the parameter in the search space, and take it as an argument of the objective."
    )
    should_prune = Elsewhere("Leave it out: trial.report(step, value) ends a pruned evaluation itself.")
    set_user_attr = Elsewhere('Return a dict, such as {"value": loss, "size": 3}.')
    number = Elsewhere("Use trial.id.")

    def __init__(self, id: Any, seed: Any, segment: Segment | None = None) -> None:
        self.id, self.seed, self._segment = id, seed, segment
        if segment and segment.restored:
            self.step, self._restored = segment.restored

    @property
    def dir(self) -> Path:
        """A folder for this evaluation's own files, which is kept with the run."""
        if not (folder := self._call("folder")):
            raise ValueError("trial.dir is for one evaluation while it runs, and not for a vectorized call.")
        if self._home and not os.path.isdir(folder):
            raise ValueError(f"trial.dir is {folder}, on another node. Return the files to the objective.")
        return Path(folder)

    @property
    def restored(self) -> Path | None:
        """The folder that `save` filled at `step`, to read from; None for a new training."""
        if self._restored:
            self._call("restored")
        if self._restored and self._home:
            self._restored = relay.fetch(self._home, self._restored)
        return Path(self._restored) if self._restored else None

    @property
    def objectives(self) -> dict[str, str]:
        """Each objective's name, and "minimize" or "maximize". Empty once the evaluation has ended."""
        return self._call("objectives") or {}

    @property
    def last_step(self) -> int | None:
        """The run's `steps_per_trial`."""
        return self._call("last_step")

    def report(
        self,
        step: float,
        value: Any,
        save: Callable[[Path], Any] | None = None,
        *,
        fold: int | None = None,
        **metrics: Any,
    ) -> None:
        """Record the value so far. If the evaluation is pruned, or has saved for a stop, the call does not return.

        Args:
            step: must rise from one report to the next. With `save`, the number of finished epochs or other units.
            value: a number; with several objectives, a dict.
            save: `save(folder)` writes the training's state. It is called to pause, to stop, and every `save_every` s.
            fold: lets the steps restart in each fold of a cross-validation.
            metrics: any other numbers to record.
        """
        if type(step) is not int or type(value) is not float or fold is not None or metrics:
            step, fold, value = _item(step), _item(fold), _values(value)
            metrics = {name: each if type(each) in PLAIN else plain(each) for name, each in metrics.items()}
        if save is not None and not callable(save):
            raise TypeError(f"trial.report takes a function as `save`, not {save!r:.80}. Give a metric by its name.")
        answer = self._call("report", step, value, metrics, fold, save is not None)
        if save is not None and type(answer) is str:
            try:
                relay.fill(self._home, answer, save) if self._home else save(Path(answer))
                answer = self._call("commit", answer)
            except BaseException as error:
                is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)  # not the point's fault
                answer = self._call("discard", answer, is_full)
                if not is_full:
                    raise
        if answer:
            self._end(answer)

    def prune(self) -> NoReturn:
        """End this evaluation as pruned."""
        self._end(self._call("prune"))

    def _end(self, how: int) -> NoReturn:
        raise PrunedElsewhere if self._home else Paused() if how == PAUSED else Pruned

    def _call(self, method: str, *arguments: Any) -> Any:
        """A trial that has outlived its evaluation, as in a saved model, reports to nobody."""
        if self._home:
            return relay.send(self._home, method, arguments)
        return self._segment and self._segment.serve(method, arguments)

    def _address(self) -> relay.Address | None:
        segment = self._segment
        return self._home or (relay.address_of(segment.serve) if segment and segment.is_open else None)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        state = {"_home": self._address(), "step": self.step, "_restored": self._restored}
        return RunningTrial, (self.id, self.seed), state


def _item(number: Any) -> Any:
    return number.item() if hasattr(number, "item") else float(number) if isinstance(number, Fraction) else number


def _values(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, tuple | list) or np.prod(getattr(value, "shape", ())) > 1:
        return [as_number(each, "the report's value") for each in value]
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)  # which may be a step in its place
    return int(value) if whole else as_number(value, "the report's value")


# A fork copies the trials without pickling them.
running: dict[int, RunningTrial] = {}  # by thread
_addresses: list[tuple[RunningTrial, relay.Address | None]] = []


def _before_fork() -> None:
    _addresses[:] = [(trial, trial._address()) for trial in list(running.values())]


def _in_fork() -> None:
    for trial, address in _addresses:
        trial._home = address
        if address:  # as in a worker: Ctrl+C must not end a data loader that the training needs until its next report
            signal.signal(signal.SIGINT, signal.SIG_IGN)


os.register_at_fork(before=_before_fork, after_in_child=_in_fork)


def seeds(seed: int, ids: Array) -> Array:
    """A 31-bit seed for each id, which every library accepts. Each step is one-to-one, so a run has no two alike."""
    mask = 2**31 - 1
    mixed = (ids + _offset(seed)) & mask
    for factor in (0x2C1B3C6D, 0x297A2D39):
        mixed = ((mixed ^ (mixed >> 15)) * factor) & mask
    return mixed


@functools.lru_cache(16)
def _offset(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1)[0])
