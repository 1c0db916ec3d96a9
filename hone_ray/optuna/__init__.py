"""The default search as a sampler for Optuna."""

from importlib.util import find_spec

if not find_spec("optuna"):
    raise ModuleNotFoundError("HoneSampler needs Optuna: pip install optuna.", name="optuna")

from hone_ray.optuna.sampler import HoneSampler

__all__ = ["HoneSampler"]
