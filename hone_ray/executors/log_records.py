"""A worker's log records, on their way to the driver's handlers."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hone_ray.introspection import is_own_module


def handle(sent: str, before: Callable[[logging.Handler], None]) -> None:
    """In the driver: give a record to the script's handlers, and call `before` with each that takes it."""
    logger, done, fields = json.loads(sent)
    record = logging.makeLogRecord(fields)
    if logging.getLogger(record.name).filter(record):
        for handler in logging.getLogger(logger).handlers:
            if record.levelno >= handler.level and type(handler).__qualname__ not in done:
                before(handler)
                handler.handle(record)


class Logger(NamedTuple):
    """How the script has set up one logger."""

    level: int
    propagate: bool
    disabled: bool
    handled: bool


def loggers() -> dict[str, Logger]:
    """By name; the root's is empty. Ray sets up its own in each process."""
    found = {"": logging.root, **logging.root.manager.loggerDict}
    disabled_to = logging.root.manager.disable
    return {
        name: Logger(
            max(each.level, disabled_to + 1) if disabled_to else each.level,
            each.propagate,
            each.disabled,
            any(type(handler) is not logging.NullHandler for handler in each.handlers),
        )
        for name, each in found.items()
        if isinstance(each, logging.Logger) and name.partition(".")[0] != "ray"
    }


class _Forward(logging.Handler):
    """Stands for the handlers that one logger has in the driver, but for those of the types that are `kept` here."""

    def __init__(self, logger: str, send: Callable[[str], None], kept: list[logging.Handler]) -> None:
        super().__init__()
        self._done = [type(handler).__qualname__ for handler in kept]
        self._logger, self._send = logger, send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            logging.Formatter().format(record)  # which fills in `message` and `exc_text`
            fields = {**vars(record), "msg": record.message, "args": None, "exc_info": None}
            self._send(json.dumps([self._logger, self._done, fields], default=_plain))
        except Exception:
            self.handleError(record)


def _plain(extra: Any) -> Any:
    """A number of numpy's or PyTorch's stays one, for a format such as %(loss).2f."""
    return extra.item() if getattr(extra, "shape", None) == () else str(extra)


def _may_be_read(handler: logging.Handler) -> bool:
    """Whether a module of the user's has made it to collect records, which the objective may then look at."""
    in_memory = isinstance(getattr(handler, "stream", None), io.StringIO)
    return in_memory or (is_own_module(type(handler).__module__) and not isinstance(handler, logging.StreamHandler))


@contextlib.contextmanager
def forwarding(
    states: dict[str, Logger], send: Callable[[str], None], when_imported: Callable[[str, Callable[[], None]], None]
) -> Iterator[None]:
    """In a worker: give its loggers the driver's levels, and pass their records to the driver's handlers."""
    before: dict[logging.Logger, tuple[Any, ...]] = {}

    def apply(names: list[str]) -> None:
        for name in names:
            logger, state = logging.getLogger(name), states[name]
            before.setdefault(
                logger, (logger.level, logger.propagate, logger.disabled, logger.handlers, logger.filters)
            )
            logger.setLevel(state.level)
            logger.propagate, logger.disabled = state.propagate, state.disabled
            if state.handled:
                kept = list(filter(_may_be_read, logger.handlers))
                logger.handlers, logger.filters = [*kept, _Forward(name, send, kept)], []
            elif not name:
                logger.handlers = []

    packages: dict[str, list[str]] = {}
    for name in states:
        packages.setdefault(name.partition(".")[0], []).append(name)
    for package, names in packages.items():
        apply(names)
        when_imported(package, functools.partial(apply, names))  # a library sets up its loggers as it is imported
    try:
        yield
    finally:
        for logger, saved in before.items():
            level, logger.propagate, logger.disabled, logger.handlers, logger.filters = saved
            logger.setLevel(level)
