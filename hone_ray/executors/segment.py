"""One unbroken stretch of an evaluation: its reports, its folder and its saves."""

from __future__ import annotations

import math
import shutil
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hone_ray.core.curves import FOLD, STEP, Curve, Metrics, SavedState
from hone_ray.executors.answers import as_number
from hone_ray.executors.base import Chunk, Job, Services
from hone_ray.executors.pieces import CAN_SAVE, NOTICE, REPORT, RESTORED, WROTE
from hone_ray.executors.sweeper import new_scratch
from hone_ray.scheduler.standings import TrialPruner
from hone_ray.space.stored import point_key

GO_ON, PRUNED, PAUSED = range(3)
_SERVED = frozenset(("report", "commit", "discard", "prune", "folder", "objectives", "last_step", "restored"))
_SWAPPED = "trial.report takes the step first and then the value, unlike Optuna's. It seems to get them the other way."
_UNREAD = "A training was continued, and reports without having read trial.restored. Load there what `save` wrote."


class Segment:
    """Does the work of a RunningTrial and its copies. `states` are the training's saved ones, the latest first.

    A row that has finished already is only being checked: it gets a folder that is thrown away, and saves nothing.
    """

    # Most evaluations use little of this, so the defaults are the class's.
    is_open = True
    ending = GO_ON  # it stays so even if the objective, or a library in it, swallows the exception
    restored: tuple[float, str] | None = None  # the step and the folder of the state that it goes on from
    earlier = 0  # how many of the reports are from earlier segments
    metrics: Metrics | None = None  # as long as the curve, once a report has had any
    _pruner: TrialPruner | None = None
    _steps: dict[int, float] | None = None  # the latest in each fold
    _folder: Path | None = None
    _draft: str | None = None  # of the state that is being saved
    _saved_at = _reported_at = _seconds = 0.0
    _suspected = _offered = _at_target = False  # of swapped arguments; a way to save; and where it is to pause
    _unread = False  # whether the objective has yet to ask for the state that it goes on from
    has_saved = False  # for a pause

    def __init__(self, job: Job, services: Services, chunk: Chunk, row: int, states: Sequence[SavedState] = ()) -> None:
        self._job, self._services, self._chunk, self._row = job, services, chunk, row
        self._began = self._start = time.time()
        self._lock = threading.RLock()
        self.curve: Curve = []
        self._kept: list[str] = []  # the names of its saved states, the latest first
        if states:
            self._go_on_from(states)

    @property
    def _id(self) -> int:
        return int(self._chunk.ids[self._row])

    def _go_on_from(self, states: Sequence[SavedState]) -> None:
        state, services = states[0], self._services
        services.link.fetch(state.id, state.name)
        self.restored = state.step, str(services.folders.state(state.id, state.name))
        self.curve, self.earlier = state.curve[:], len(state.curve)
        self._start, self._seconds, self._unread = state.start, state.seconds, True
        self.metrics = state.metrics[:] if any(state.metrics) else None
        self._show_ability()
        services.outbox.post(RESTORED, (state.curve, state.metrics))
        if self._reaches_target(state.step):
            self.ending, self.has_saved = PRUNED, True

    def _reaches_target(self, step: float) -> bool:
        return self._chunk.targets is not None and 0 < self._chunk.targets[self._row] <= step

    def _show_ability(self) -> None:
        if self._job.saves_on_stop and not self._services.pause.able:
            self._services.pause.able = True
            self._services.outbox.post(CAN_SAVE, True)

    def serve(self, method: str, arguments: Sequence[Any]) -> Any:
        with self._lock:
            return getattr(self, f"_on_{method}")(*arguments) if self.is_open and method in _SERVED else None

    def close(self) -> None:
        self.is_open = self._services.pause.able = self._services.pause.saving = False
        if self._folder and self._is_check:
            shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _is_check(self) -> bool:
        return self._id in self._chunk.finished

    def _on_objectives(self) -> dict[str, str]:
        return {name: "maximize" if name in self._job.maximized else "minimize" for name in self._job.objectives}

    def _on_last_step(self) -> int | None:
        return self._job.last_step

    def _on_restored(self) -> None:
        self._unread = False

    # Reports

    def _on_report(self, step: Any, value: Any, metrics: dict[str, Any], fold: Any, can_save: bool) -> int | str:
        """How the evaluation goes on; or the folder into which it is to save first."""
        if self.ending:
            return self.ending
        job, curve = self._job, self.curve
        if self._unread:
            self._unread = False
            self._services.outbox.post(NOTICE, _UNREAD)
        if type(value) is int:
            self._check_order(step, value)
        if type(value) is not float or len(job.objectives) > 1:
            value, metrics = self._split(value, metrics)
        last = curve[-1][0] if curve else -1
        if fold is not None and self._steps is None:
            self._steps = {more[FOLD]: more[STEP] for more in self.metrics or () if more and FOLD in more}
        counts = can_save or job.last_step is not None  # whether steps count finished units
        if type(step) is not int or step <= last or counts or fold is not None:
            step = self._checked(step, last if fold is None or counts else None, fold, counts)
        total = step
        if fold is not None and self._steps is not None:
            if not counts:
                total = max(last, 0) + (step - self._steps[fold] if fold in self._steps else step or int(bool(curve)))
            self._steps[fold], metrics = step, {**metrics, FOLD: fold, STEP: step}
        if job.standings and self._pruner is None and not self._chunk.spares(self._row):
            self._pruner = TrialPruner(job.standings, self._id)
            self._pruner.catch_up(curve, self.metrics)
        if metrics and self.metrics is None:
            self.metrics = [None] * len(curve)
        if self.metrics is not None:
            self.metrics.append(metrics or None)
        curve.append(entry := (total, value[0] if type(value) is tuple else value))
        self._services.outbox.post(REPORT, (entry, metrics or None))
        has_diverged = self._chunk.targets is not None and not math.isfinite(entry[1])
        if (self._pruner and self._pruner.should_prune(fold or 0, step, value)) or has_diverged:
            self.ending = PRUNED
        elif counts and total < (job.last_step or math.inf):
            self._offered |= can_save
            self._at_target = self._reaches_target(total)
            if can_save and self._save_is_due():
                return self._begin_save()
            if self._at_target and not (self._offered or self.restored):
                self.ending = PRUNED
        return self.ending

    def _split(self, value: Any, metrics: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The value, or a tuple of the objectives' values; and the metrics, with all objectives but the first."""
        names = self._job.objectives
        if not isinstance(value, dict):
            values = value if isinstance(value, list) else [value]
            value = dict(zip(names, values, strict=True)) if len(values) == len(names) else {}
        if not value.keys() >= set(names):
            wanted = f"a dict with {names}" if len(names) > 1 else f"a number, or a dict with {names[0]!r},"
            raise TypeError(f"trial.report needs {wanted} as its value.")
        numbers = {name: as_number(value[name], name) for name in names}
        named = {**metrics, **value, **numbers}.items()
        metrics = {"metric_" * (name in (FOLD, STEP)) + str(name): each for name, each in named if name != names[0]}
        return tuple(numbers.values()) if len(names) > 1 else numbers[names[0]], metrics

    def _checked(self, step: Any, last: float | None, fold: Any, counts: bool) -> float:
        if fold is not None and (type(fold) is not int or fold < 0):
            raise ValueError(f"trial.report needs a whole number of 0 or more as the fold, and got {fold!r:.80}.")
        last = (self._steps or {}).get(fold or 0, -1) if last is None else last
        if not isinstance(step, int | float) or not 0 <= step < math.inf or step <= last:
            got = f"{step!r:.80}" + f" after {last}" * (last >= 0)
            if self.restored and len(self.curve) == self.earlier:
                raise ValueError(f"This training goes on from a state: start at trial.step + 1. Its report had {got}.")
            hint = " To restart them in each fold of a cross-validation, give fold=." * (fold is None and last > 0)
            hint += " With `save` or steps_per_trial, they count on through the folds." * (fold is not None and counts)
            raise ValueError(
                f"trial.report(step, value) needs the step first, rising from 0 or more, and got {got}.{hint}"
            )
        if counts and not step:
            raise ValueError(
                "With `save` or steps_per_trial, trial.report counts the steps that are done, from 1. It got 0."
            )
        if step > (self._job.last_step or math.inf):
            raise ValueError(
                f"trial.report got the step {step}, which is beyond steps_per_trial={self._job.last_step}."
            )
        return int(step) if step == int(step) else float(step)

    def _check_order(self, step: Any, value: int) -> None:
        """A fraction as the step, with a count as the value, is what Optuna's order gives for a rising score."""
        counts = value == self.curve[-1][1] + 1 or value > self.curve[-1][1] >= 0 if self.curve else value in (0, 1)
        if counts and type(step) is float and step % 1 and not self._suspected:
            self._suspected = True
            self._services.outbox.post(NOTICE, _SWAPPED)

    def _on_prune(self) -> int:
        self.ending = self.ending or PRUNED
        return self.ending

    # Files

    def _on_folder(self) -> str:
        if self._folder is None and self._is_check:
            self._folder = Path(new_scratch())
        elif self._folder is None:
            self._folder = self._services.folders.make(self._services.folders.dir(self._id))
            self._services.outbox.post(WROTE, "dir")
        return str(self._folder)

    def _save_is_due(self) -> bool:
        """Also if the next report would probably come too late."""
        if self._draft or self._is_check:
            return False
        now, pause = time.time(), self._services.pause
        self._show_ability()
        pace, self._reported_at = now - (self._reported_at or self._began), now
        return (
            self._at_target
            or (pause.asked and pause.able)
            or now + pace - (self._saved_at or self._began) >= self._job.save_every
        )

    def _begin_save(self) -> str:
        self._services.pause.saving = True
        self._services.outbox.post(WROTE, "state")
        self._older = [state.name for state in self._chunk.states if state.id == self._id and not self._kept]
        self._draft = str(self._services.folders.new_state(self._id, self._kept or self._older))
        self._covers = len(self.curve)
        return self._draft

    def _on_discard(self, draft: str, disk_is_full: bool) -> int:
        if draft == self._draft:
            self._draft, self._services.pause.saving = None, False
            shutil.rmtree(draft, ignore_errors=True)
        if disk_is_full:
            self._services.outbox.post(
                NOTICE, f"The disk of {Path(draft).parents[2]} is too full for trainings to save."
            )
        return self._after_save() if disk_is_full else self.ending

    def _on_commit(self, draft: str) -> int:
        """The state before stays, in case this one is from the last step. So does the one that may still be read."""
        if draft != self._draft:
            return self.ending
        pause, name, n = self._services.pause, Path(draft).name, self._covers
        own = [Path(self.restored[1]).name] if self.restored else []
        kept = [name, *own * self._job.shares_states] if self._at_target else [name, *self._kept[:1], *own]
        seconds = self._seconds + time.time() - self._began
        point = point_key(self._job.space, self._chunk.points[self._row])
        metrics = (self.metrics or [None] * n)[:n]
        state = SavedState(self._id, name, point, self._start, seconds, self.curve[:n], metrics)
        self._services.link.commit(state, [each for each in self._kept + self._older if each not in kept])
        self._kept, self._draft, pause.saving = kept, None, False
        self.has_saved = self._at_target
        return self._after_save()

    def _after_save(self) -> int:
        pause = self._services.pause
        self._saved_at = self._reported_at = time.time()
        if self._at_target:
            self.ending = PRUNED
        elif pause.asked and pause.able and not self.ending:
            self.ending = PAUSED
        return self.ending
