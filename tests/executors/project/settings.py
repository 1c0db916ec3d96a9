"""A settings module, which the script changes."""

import dataclasses
import threading

import numpy as np

print("settings are loaded")

TARGET, SIZE = 2, 2
SMALL, LARGE = {"width": 1}, {"width": 100}
PRESETS = {"small": SMALL, "large": LARGE}
ACTIVE = SMALL
CONFIG = {"scale": 1, "rate": None}
UNSET = object()
LOCK = threading.Lock()
DATA = np.random.default_rng().normal(size=20_000)
NOISE = np.random.default_rng(0)
np.random.seed(0)  # noqa: NPY002


class Physics:
    gravity = 9.8

    @classmethod
    def weight(cls, mass):
        return cls.gravity * mass


class Options:
    def __init__(self, **values):
        self._values = values

    def __getattr__(self, name):
        return self._values[name]


@dataclasses.dataclass(frozen=True, slots=True)
class Material:
    density: float = 1.0


OPTIONS = Options(tolerance=1)
MATERIAL = Material()
