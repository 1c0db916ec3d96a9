"""This process's standard streams, and the files that stand in for them."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from hone_ray.executors.pieces import STDERR


def shared_file() -> IO[bytes]:
    """A file without a name, in memory where the system can do that."""
    return open(os.memfd_create("hone_ray"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def open_standard_descriptors() -> None:
    """If the script began with one closed, the next file or socket would take its number and get C code's prints."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def flush_streams() -> None:
    """Python's buffers, and those of C's printf."""
    for stream in (sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr):
        try:  # noqa: SIM105, since `suppress` would triple the cost
            stream.flush()  # type: ignore[union-attr]
        except (AttributeError, OSError, ValueError):  # a closed log must not end the run
            pass
    _libc().fflush(None)


@functools.cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


@contextlib.contextmanager
def redirected(targets: dict[int, int]) -> Iterator[dict[int, int]]:
    """Point some of this process's descriptors at others for a while. Gives copies of them as they were."""
    before = {descriptor: os.dup(descriptor) for descriptor in targets}
    try:
        for descriptor, target in targets.items():
            os.dup2(target, descriptor)
        yield before
    finally:
        flush_streams()
        for descriptor, copy in before.items():
            os.dup2(copy, descriptor)
            os.close(copy)
