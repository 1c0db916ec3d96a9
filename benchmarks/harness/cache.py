"""Keeps runs on disk, since they take hours and repeat for a seed."""

import functools
import os
import warnings
from pathlib import Path

import joblib
from threadpoolctl import threadpool_limits

import hone_ray

_MEMORY = joblib.Memory(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hone_ray", verbose=0)
# Our own runs take this as an argument, so they are kept until the source changes. The peers' are kept for good.
SOURCE = joblib.hash([path.read_bytes() for path in sorted(Path(hone_ray.__file__).parent.rglob("*.py"))])


def remember(*ignored):
    """Decorates a run, which then has one thread and no warnings. It is kept under all arguments but `ignored`."""

    def decorate(function):
        cached = _MEMORY.cache(function, ignore=list(ignored))

        @functools.wraps(function)
        def run(*arguments, **keywords):
            with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                return cached(*arguments, **keywords)

        return run

    return decorate
