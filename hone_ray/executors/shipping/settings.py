"""Settings of the process and of libraries, which a script makes before it calls `optimize`."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from hone_ray.executors.shipping.sources import Importer

Settings = dict[str, bytes]  # pickled one by one, since to load a library's settings may import it


class _ByName(type):
    """Stands for a warning class, so that a filter does not make the worker import its library."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any((base.__module__, base.__qualname__) == cls.named for base in other.__mro__)  # type: ignore[attr-defined]


def _get_filters(warnings: Any) -> list[Any]:
    def named(category: Any) -> tuple[str, str]:
        return getattr(category, "named", (category.__module__, category.__qualname__))

    return [(action, text, named(category), *rest) for action, text, category, *rest in warnings.filters]


def _set_filters(module: Any, filters: list[Any]) -> None:
    made = [
        (action, text, _ByName(named[1], (Warning,), {"named": named}), *rest) for action, text, named, *rest in filters
    ]
    module.resetwarnings()
    module.filters.extend(made)


def _get_pandas(pandas: Any) -> dict[str, Any]:
    options = pandas._config.config  # pandas has no public list of them
    values = {
        key: functools.reduce(dict.get, key.split("."), options._global_config) for key in options._registered_options
    }
    return {key: value for key, value in values.items() if key not in options._deprecated_options}


def _set_pandas(pandas: Any, options: dict[str, Any]) -> None:
    now = _get_pandas(pandas)
    for key in now.keys() & options.keys():
        if now[key] != options[key]:
            pandas.set_option(key, options[key])


def _get_matplotlib(matplotlib: Any) -> dict[str, Any]:
    """A worker has no window or notebook to draw in."""
    params = dict(dict.items(matplotlib.rcParams))
    if str(params["backend"]).lower() not in ("agg", "cairo", "pdf", "pgf", "ps", "svg"):
        del params["backend"]
    return params | {"interactive": False}


def _calls(getter: str, setter: str, spread: bool = False) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def put(module: Any, value: Any) -> None:
        getattr(module, setter)(**value) if spread else getattr(module, setter)(value)

    return lambda module: getattr(module, getter)(), put


def _attribute(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return lambda module: getattr(module, name), lambda module, value: setattr(module, name, value)


# By module, and a word that tells its settings apart: how to read one, and how to make it.
_SETTINGS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "sys recursion": _calls("getrecursionlimit", "setrecursionlimit"),
    "warnings": (_get_filters, _set_filters),
    "decimal": _calls("getcontext", "setcontext"),
    "locale": (lambda m: m.setlocale(m.LC_ALL), lambda m, value: m.setlocale(m.LC_ALL, value)),
    "socket": _calls("getdefaulttimeout", "setdefaulttimeout"),
    "multiprocessing": (lambda m: m.get_start_method(allow_none=True), lambda m, v: m.set_start_method(v, force=True)),
    "numpy errors": _calls("geterr", "seterr", spread=True),
    "numpy printing": _calls("get_printoptions", "set_printoptions", spread=True),
    "scipy.special": _calls("geterr", "seterr", spread=True),
    "pandas": (_get_pandas, _set_pandas),
    "matplotlib": (_get_matplotlib, lambda m, params: m.rcParams.update(params)),
    "sklearn": _calls("get_config", "set_config", spread=True),
    "xgboost": _calls("get_config", "set_config", spread=True),
    "mpmath": (lambda m: m.mp.prec, lambda m, bits: setattr(m.mp, "prec", bits)),
    "jax": (lambda m: m.config.jax_enable_x64, lambda m, on: m.config.update("jax_enable_x64", on)),
    "torch dtype": _calls("get_default_dtype", "set_default_dtype"),
    "torch grad": _calls("is_grad_enabled", "set_grad_enabled"),
    "torch matmul": _calls("get_float32_matmul_precision", "set_float32_matmul_precision"),
    "torch deterministic": _calls("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
    "torch.backends.cudnn benchmark": _attribute("benchmark"),
    "torch.backends.cudnn deterministic": _attribute("deterministic"),
}


def read() -> Settings:
    """Those of the libraries that are loaded."""
    return {key: data for key in _SETTINGS if (data := _read(key))}


def _read(key: str) -> bytes | None:
    with contextlib.suppress(Exception):  # the library is not loaded, or this version of it has no such setting
        return cloudpickle.dumps(_SETTINGS[key][0](sys.modules[key.split()[0]]))
    return None


def _write(key: str, data: bytes | None) -> None:
    if data and data != _read(key):
        try:
            _SETTINGS[key][1](sys.modules[key.split()[0]], pickle.loads(data))
        except Exception as error:
            warnings.warn(f"A worker cannot take the script's settings of {key}: {error!r}", stacklevel=1)


@contextlib.contextmanager
def applied(settings: Settings, importer: Importer) -> Iterator[None]:
    """Make each setting once its library is loaded, and undo it afterwards."""
    before: dict[str, bytes | None] = {}

    def apply(key: str) -> None:
        before[key] = _read(key)
        _write(key, settings[key])

    for key in settings:
        importer.when_imported(key.split()[0], functools.partial(apply, key))
    try:
        yield
    finally:
        for key, data in before.items():
            _write(key, data)


@contextlib.contextmanager
def variables(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a while. Others that change meanwhile stay changed."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
