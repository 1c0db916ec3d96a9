"""Callbacks through which LightGBM, XGBoost, Lightning and transformers report for a trial.

Each takes `metric`, which gives the reports their value:

- None: a validation metric that improves in the run's direction.
- A name, with or without that of its data set in front: "auc" or "valid_0_auc".
- A function of a dict of all metrics.
- With several objectives, a dict of such names or functions. Left out, the objectives' own names are looked for.

The other metrics are recorded too. A framework is imported when its callback is first made.
"""

from typing import Any

from hone_ray.callbacks.reporter import Metric, Reporter
from hone_ray.executors.trial import RunningTrial

__all__ = ["lightgbm", "lightning", "transformers", "xgboost"]


def lightgbm(trial: RunningTrial, metric: Metric = None, *, fold: int | None = None) -> Any:
    """For `lightgbm.train`, `cv` and an estimator's `fit`. A step is a boosting round.

    `metric` is the name of the metric to report, or a function of the dict of all metrics. By default it is a
    validation metric that improves in the run's direction. The other callbacks take `metric` too.

    Fits that follow one another in a trial count as folds. Give `fold` if they run in other processes, or at once.
    """
    from hone_ray.callbacks.for_lightgbm import LightGBMCallback

    return LightGBMCallback(Reporter(trial, metric, fold=fold))


def xgboost(trial: RunningTrial, metric: Metric = None, *, fold: int | None = None) -> Any:
    """For `xgboost.train`, `cv` and an estimator's constructor. Steps and `fold` are as for `lightgbm`."""
    from hone_ray.callbacks.for_xgboost import XGBoostCallback

    return XGBoostCallback(Reporter(trial, metric, fold=fold))


def lightning(trial: RunningTrial, metric: Metric = None) -> Any:
    """For Lightning's `Trainer`. A step is an epoch. It saves the training, and restores it when `fit` is called."""
    from hone_ray.callbacks.for_lightning import LightningCallback

    return LightningCallback(Reporter(trial, metric, saves=True))


def transformers(trial: RunningTrial, metric: Metric = None) -> Any:
    """For the `callbacks` of a transformers `Trainer`. It saves the training, and restores it when `train` is called.

    A step is an epoch or an optimizer step, as `eval_strategy` says.
    """
    from hone_ray.callbacks.for_transformers import TransformersCallback

    return TransformersCallback(Reporter(trial, metric, saves=True))
