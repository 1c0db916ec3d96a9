"""Random generators in a worker: each draws numbers that no other worker draws."""

import random
import secrets
import sys
from types import MethodType
from typing import Any

import numpy as np

_READS = ("get_state", "getstate", "VERSION")


def _subclass(base: type) -> type:
    """A generator that is reseeded at its first use.

    Until then its copies, such as scikit-learn's `clone` makes, start from the driver's state, as they do inline.
    """
    members: dict[str, Any] = {"__module__": base.__module__}
    if base is random.Random:  # it would be pickled as the subclass
        members["__reduce__"] = lambda self: (random.Random, (), self.getstate())
    reseeded = type(base.__name__, (base,), members)  # an instance cannot change its class to one of numpy's own

    def look_up(self: Any, name: str) -> Any:
        if hasattr(base, name) and not (name.startswith("__") or name in _READS):
            self.__class__ = reseeded
            _reseed(self)
        return object.__getattribute__(self, name)

    return type(base.__name__, (reseeded,), {**members, "reseeded": reseeded, "__getattribute__": look_up})


_SUBCLASSES = {base: _subclass(base) for base in (np.random.Generator, np.random.RandomState, random.Random)}


def reduce(value: Any) -> Any:
    """How to pickle a generator; None for anything else."""
    # The process-wide ones must stay what `random.seed` and `np.random.seed` reach. scipy's distributions hold one.
    if value is _global("random", "_inst"):
        return _global, ("random", "_inst")
    if value is _global("numpy.random.mtrand", "_rand"):
        return _global, ("numpy.random.mtrand", "_rand")
    kind = type(value)
    if kind is MethodType and type(value.__self__) in _SUBCLASSES:  # to look it up is to use the generator
        return getattr, (value.__self__, value.__name__)
    if issubclass(kind, tuple(_SUBCLASSES)) and kind.__module__.startswith(("numpy.", "random")):
        return None if kind is random.SystemRandom else (_rebuild, (_Plain(value),))
    if kind is np.random.SeedSequence:
        return _with_own_children, (value.state,)
    if issubclass(kind, random.Random | np.random.BitGenerator) or (kind.__module__ or "").startswith("torch._C"):
        return (_reseed, (_Plain(value),)) if hasattr(kind, "seed") or hasattr(kind, "random_raw") else None
    return None


class _Plain:
    """Pickles a generator as its own class does."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __reduce__(self) -> Any:
        function, arguments, *rest = self._generator.__reduce_ex__(4)
        inner = [_Plain(each) if isinstance(each, np.random.BitGenerator) else each for each in arguments]
        return function, tuple(inner), *rest


def _global(module: str, name: str) -> Any:
    return getattr(sys.modules[module], name)


def _rebuild(plain: Any) -> Any:
    unused: Any = _SUBCLASSES[type(plain)]
    if isinstance(plain, np.random.Generator):
        generator = unused.reseeded(plain.bit_generator)
    else:
        generator = unused.reseeded(*[plain._bit_generator] if isinstance(plain, np.random.RandomState) else [])
        generator.__setstate__(plain.__getstate__())
    generator.__class__ = unused
    return generator


def _with_own_children(state: dict[str, Any]) -> np.random.SeedSequence:
    """It seeds a generator as before, and spawns other children."""
    state["n_children_spawned"] = secrets.randbits(31)
    return np.random.SeedSequence(**state)


def _reseed(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(np.random.RandomState(type(generator._bit_generator)()).get_state(legacy=False))
    elif isinstance(generator, np.random.Generator):
        _reseed(generator.bit_generator)
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)().state
    else:
        generator.seed()
    return generator


def reseed_globals() -> None:
    """A module that seeds them as it is imported has done so in every worker."""
    random.seed()
    _reseed(_global("numpy.random.mtrand", "_rand"))
    if torch := sys.modules.get("torch"):
        torch.seed()
