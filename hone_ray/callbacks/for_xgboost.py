"""The callback for XGBoost."""

from typing import Any

from xgboost.callback import TrainingCallback

from hone_ray.callbacks.reporter import Reporter


class XGBoostCallback(TrainingCallback):
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def before_training(self, model: Any) -> Any:
        self._reporter.begin()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        latest = {f"{data}_{name}": log[-1] for data, logs in evals_log.items() for name, log in logs.items()}
        # Like XGBoost's early stopping, prefer the last metric on the last data set.
        main = ([data for data in evals_log if not data.startswith("train")] or [*evals_log])[-1:]
        self._reporter.report(
            epoch + 1,
            {name: float(value[0] if isinstance(value, tuple) else value) for name, value in latest.items()},  # `cv`
            dict.fromkeys(f"{data}_{name}" for data in main for name in reversed(evals_log[data])),
        )
        return False
