"""A user's model in place of the Gaussian process: a scikit-learn kernel, a forest, or a regressor with a spread."""

import inspect
import warnings
from typing import Any

import numpy as np

from hone_ray.codec import Array, Label, label
from hone_ray.optimizers.bayesian.gp import Sample

_AGREEMENT = 1 / 3  # of the spread of a forest's members, which stray far more than their mean errs
_WAYS = "Use a kernel, a forest, or a regressor whose predict takes return_std=True or returns (mean, spread)"


def check_model(model: Any) -> None:
    """Raise ValueError if it cannot be used. A label stands for a model in a stored run."""
    if model is None or isinstance(model, Label) or _is_kernel(model):
        return
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise ValueError(f"{label(model)} is no object with fit and predict. {_WAYS}")
    last = model[-1] if hasattr(model, "steps") else model
    if type(last).__module__.startswith("sklearn.") and not (_takes_std(last) or hasattr(last, "bootstrap")):
        raise ValueError(f"{label(last)} predicts no spread. {_WAYS}")


def _takes_std(model: Any) -> bool:
    return "return_std" in inspect.signature(model.predict).parameters


def _is_kernel(model: Any) -> bool:
    from sklearn.gaussian_process.kernels import Kernel

    return isinstance(model, Kernel)


class CustomModel:
    """A copy of the model, fitted to standardized values. It sees the features plus `shift`."""

    noise_variance = 0.0

    def __init__(self, model: Any, sample: Sample, shift: Array, rng: np.random.Generator) -> None:
        from sklearn.base import clone
        from sklearn.gaussian_process import GaussianProcessRegressor

        self._sample, self._shift = sample, shift
        self._mean, self._sd = sample.heights.mean(), sample.heights.std() or 1.0
        noise = 1e-6 + (sample.spreads / self._sd) ** 2
        model = GaussianProcessRegressor(model, alpha=noise) if _is_kernel(model) else clone(model, safe=False)
        if hasattr(model, "get_params"):
            seeds = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
            model.set_params(**dict.fromkeys(seeds, int(rng.integers(2**31))))
        with warnings.catch_warnings(action="ignore"):  # scikit-learn warns whenever a length scale meets its bound
            model.fit(sample.x + shift, self.warp(sample.y))
        self._model = model

    def warp(self, y: Array | float) -> Array:
        return (self._sample.height(y) - self._mean) / self._sd

    def unwarp(self, warped: Array) -> Array:
        return warped

    def predict(self, x: Array) -> tuple[Array, Array]:
        model, x = self._model, x + self._shift
        if hasattr(model, "steps"):  # a pipeline
            x, model = model[:-1].transform(x) if len(model) > 1 else x, model[-1]
        if _takes_std(model):
            mean, sd = model.predict(x, return_std=True)
        elif hasattr(model, "bootstrap"):  # a forest or another bagged ensemble
            subsets = getattr(model, "estimators_features_", [slice(None)] * len(model.estimators_))
            votes = [each.predict(x[:, at]) for each, at in zip(model.estimators_, subsets, strict=True)]
            mean, sd = np.mean(votes, axis=0), _AGREEMENT * np.std(votes, axis=0)
        elif isinstance(answer := model.predict(x), tuple):
            mean, sd = answer
        else:
            raise ValueError(f"{label(model)} predicts no spread. {_WAYS}.")
        return np.ravel(mean), np.maximum(np.ravel(sd), 1e-9)
