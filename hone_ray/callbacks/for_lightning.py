"""The callback for Lightning.

Lightning's hooks allow neither a checkpoint between two epochs nor a resume that `fit` was not told of. So this reaches
into its fit loop and its checkpoint connector, and the tests compare resumed models with unbroken ones.
"""

import functools
import importlib
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import torch

from hone_ray.callbacks.reporter import Reporter, by_name
from hone_ray.callbacks.torch_training import apply_changes, rank, report_together, settings_of

# One framework has two packages, whose trainers each take only their own callbacks.
_NAMES = ["lightning.pytorch", "pytorch_lightning"]
_PACKAGES = [name for name in _NAMES if name in sys.modules] or _NAMES[:1]
_BASES: Any = [importlib.import_module(name).Callback for name in _PACKAGES]
_seed = importlib.import_module(_PACKAGES[0] + ".utilities.seed")
_CHECKPOINT = "lightning.ckpt"


class LightningCallback(*_BASES):  # type: ignore[misc]
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        self._restored: dict[str, Any] = {}
        self._on_sigterm: Any = signal.getsignal(signal.SIGTERM) if stage == "fit" else None
        if stage != "fit" or not (folder := self._reporter.begin()):
            return
        self._restored = torch.load(folder / f"rest-{rank()}.pt", "cpu", weights_only=False)
        connector = trainer._checkpoint_connector

        def resume_start(_: Any = None, **options: Any) -> None:
            del connector.resume_start
            connector.resume_start(folder / _CHECKPOINT, **dict.fromkeys(options, False))  # of weights_only

        connector.resume_start = resume_start
        # A logger's folder changes with each fit, and in another folder ModelCheckpoint would forget its best model.
        for callback, path in zip(trainer.checkpoint_callbacks, self._restored["folders"], strict=False):
            if self._restored["id"] == self._reporter.trial.id and path and Path(path).is_dir():
                callback.dirpath = callback.dirpath or path

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        self._settings = settings_of(trainer.optimizers)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        loop = trainer.fit_loop
        loop.on_advance_end = functools.partial(self._end_epoch, trainer)
        self._first_epoch = trainer.current_epoch
        self._validated: tuple[str, ...] | None = None  # the metrics of this epoch's validation
        # Lightning's own handler would end the training at the next batch, before it has saved.
        if self._on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._on_sigterm)
        self._on_sigterm = None
        if restored := self._restored:
            # The state is from between two epochs, so the next begins like any other, and not as a restart.
            loop.epoch_loop.restarting = False
            loop.on_iteration_done()
            loop._last_train_dl_reload_epoch = restored["reloaded"]
            trainer.callback_metrics.update(restored["metrics"])
            schedulers = [each.scheduler for each in trainer.lr_scheduler_configs]
            apply_changes(restored["settings"], self._settings, trainer.optimizers, schedulers)
            for generator, state in zip(_generators(trainer), restored["generators"], strict=False):
                generator.set_state(state)
            _seed._set_rng_states(restored["random"])

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._validated = tuple(each.meta.name for each in trainer._results.values())

    def _end_epoch(self, trainer: Any) -> None:
        """After Lightning's own work, in which schedules advance and early stopping decides."""
        type(trainer.fit_loop).on_advance_end(trainer.fit_loop)
        validated, self._validated = self._validated, None
        if validated is None and trainer.enable_validation:
            return
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        candidates = by_name([name for name in metrics if name.startswith(validated or "")])
        report = functools.partial(
            self._reporter.report, trainer.current_epoch - self._first_epoch, metrics, candidates
        )
        is_over = trainer.should_stop or trainer.current_epoch == trainer.max_epochs
        is_over |= 0 <= trainer.max_steps <= trainer.global_step
        report_together(report, None if is_over else functools.partial(self._save, trainer), trainer.world_size)

    def _save(self, trainer: Any, folder: Path) -> None:
        """Beside Lightning's checkpoint, what it leaves out."""
        rest = {
            "id": self._reporter.trial.id,
            "random": _seed._collect_rng_states(include_cuda=torch.cuda.is_initialized()),
            "generators": [each.get_state() for each in _generators(trainer)],
            "settings": self._settings,
            "metrics": dict(trainer.callback_metrics),
            "reloaded": trainer.fit_loop._last_train_dl_reload_epoch,
            "folders": [getattr(each, "dirpath", None) for each in trainer.checkpoint_callbacks],
        }
        torch.save(rest, folder / f"rest-{rank()}.pt")
        trainer.save_checkpoint(folder / _CHECKPOINT)


def _generators(trainer: Any) -> list[torch.Generator]:
    """Those by which the training's data loaders shuffle."""
    loaders = trainer.fit_loop._combined_loader.flattened
    owners = [*loaders, *(getattr(each, "sampler", None) for each in loaders)]
    return [found for each in owners if isinstance(found := getattr(each, "generator", None), torch.Generator)]
