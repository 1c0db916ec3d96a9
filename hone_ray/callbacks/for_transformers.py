"""The callback for the Trainer of transformers.

A callback is not given the trainer, and has no event after the schedule and the best metric have taken in an
evaluation. So this finds the trainer that calls it, and wraps some of its methods. The tests compare resumed models
with unbroken ones.
"""

import functools
import inspect
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState

from hone_ray.callbacks.reporter import Metrics, Reporter, by_name
from hone_ray.callbacks.torch_training import Settings, apply_changes, report_together, settings_of

log = logging.getLogger("hone_ray")
_NO_METRICS = ("epoch", "runtime", "_per_second", "_time", "learning_rate", "grad_norm", "tokens_seen")
_REST = "rest.pt"


class TransformersCallback(TrainerCallback):
    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._logs = reporter, Metrics()
        self._settings: Settings = []
        self._restored: dict[str, Any] | None = None  # None unless `train` has been wrapped

    def on_init_end(self, *_: Any, **__: Any) -> None:
        trainer = _calling_trainer()
        _wrap(trainer, "train", self._train)
        _wrap(trainer, "_load_optimizer_and_scheduler", self._load_optimizer)

    def _train(self, trainer: Any, train: Any, resume_from_checkpoint: Any = None, *more: Any, **options: Any) -> Any:
        folder = self._reporter.begin()
        self._restored, self._settings = torch.load(folder / _REST, weights_only=False) if folder else {}, []
        return train(str(folder) if folder else resume_from_checkpoint, *more, **options)

    def _load_optimizer(self, trainer: Any, load: Any, folder: Any) -> None:
        self._settings = settings_of([trainer.optimizer])
        load(folder)

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        trainer = _calling_trainer()
        strategy = args.logging_strategy if args.eval_strategy == "no" else args.eval_strategy
        if strategy == "no":
            raise ValueError("The callback has no metric to report. Set eval_strategy in the TrainingArguments.")
        _wrap(trainer, "_maybe_log_save_evaluate", self._end_step)
        last = self._reporter.trial.last_step
        self._counts_steps = last == state.max_steps or (strategy == "steps" and (last or math.inf) > state.max_steps)
        self._first_step = self._reported_at = state.global_step
        self._reports = 0
        if self._restored is None:
            log.warning("A callback from add_callback only reports. To save too, pass it as Trainer(callbacks=[...]).")
            self._reporter.begin()
            return
        self._settings = self._settings or settings_of([trainer.optimizer])
        if self._restored:
            apply_changes(self._restored["settings"], self._settings, [trainer.optimizer], [trainer.lr_scheduler])
            for callback, attributes in zip(_stateful(trainer), self._restored["callbacks"], strict=False):
                vars(callback).update(attributes)

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        self._logs |= {name: value for name, value in logs.items() if isinstance(value, int | float)}

    def _end_step(self, trainer: Any, log_save_evaluate: Any, *arguments: Any, **options: Any) -> None:
        self._logs = {}
        log_save_evaluate(*arguments, **options)
        args, step = trainer.args, trainer.state.global_step
        prefix = "" if args.eval_strategy == "no" else "eval_"
        names = [name for name in self._logs if name.startswith(prefix) and not name.endswith(_NO_METRICS)]
        if not names or step == self._reported_at:
            return
        self._reported_at, self._reports = step, self._reports + 1
        candidates = by_name(names)
        if (best := prefix + str(args.metric_for_best_model).removeprefix(prefix)) in candidates:
            del candidates[best]
            candidates = {best: "maximize" if args.greater_is_better else "minimize"} | candidates
        done = step - self._first_step if self._counts_steps else self._reports
        can_save = self._restored is not None and not trainer.control.should_training_stop
        report = functools.partial(self._reporter.report, done, self._logs, candidates)
        report_together(report, functools.partial(self._save, trainer) if can_save else None, args.world_size)

    def _save(self, trainer: Any, folder: Path) -> None:
        """A checkpoint of the trainer's own form, which its `output_dir`, `save_total_limit` and the Hub never see."""
        trainer.store_flos()
        trainer.save_model(str(folder), _internal_call=True)
        for save in trainer._save_optimizer_and_scheduler, trainer._save_scaler, trainer._save_rng_state:
            save(str(folder))
        if trainer.args.should_save:
            trainer.state.save_to_json(str(folder / TRAINER_STATE_NAME))
            callbacks = [each.state().get("attributes", {}) for each in _stateful(trainer)]
            torch.save({"settings": self._settings, "callbacks": callbacks}, folder / _REST)


def _stateful(trainer: Any) -> list[Any]:
    """Such as early stopping, which by default forgets its patience at a resume."""
    return [each for each in trainer.callback_handler.callbacks if isinstance(each, ExportableState)]


def _wrap(trainer: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the trainer and the method, before the method's arguments."""
    setattr(trainer, name, functools.partial(wrapper, trainer, getattr(type(trainer), name).__get__(trainer)))


def _calling_trainer() -> Any:
    frame: Any = inspect.currentframe()
    while not isinstance(trainer := frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    return trainer
