"""Ends the processes that a run has started, wherever they have gone, and even after kill -9 of their starter.

Processes inherit a mark. On Linux it is the value of RLIMIT_LOCKS, a limit that the kernel ignores: it survives fork,
setsid, a lost parent and an emptied environment. Elsewhere it is an environment variable.

This file is also the program that sweeps after a death, so it imports nothing of hone_ray.
"""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Iterator
from contextvars import ContextVar

_LIMIT, _VARIABLE = 10, "HONE_RAY_MARK"  # Python has no name for RLIMIT_LOCKS
MEMBERS = 1 << 20  # marks for each sweeper
_PATIENCE = 2.0  # seconds; a process in a disk wait dies only later
# A shell waits for a line or for its starter's death, at a hundredth of Python's cost. Ray kills a worker's children
# when it ends the worker, and a script may wait for its own, so the one that waits is nobody's child.
_WAIT = 'trap "" HUP INT TERM; exec 3<&0; (read -r _ <&3 || exec "$@") &'

SCRATCH = "HONE_RAY_SCRATCH"  # set in workers only: a folder that they may create, and that goes when they do
FOLDER: ContextVar[str | None] = ContextVar("folder", default=None)  # the sweeper's, during an inline evaluation
marking = threading.RLock()  # held to change the mark, which all threads share
_open: set[Sweeper] = set()


class Sweeper:
    """Owns a range of marks, and a folder that it does not create. If this process dies first, both are cleared."""

    def __init__(self, parent: str | None = None, name: str | None = None) -> None:
        number = int.from_bytes(os.urandom(5))
        self.mark = (number | 1 << 41) * MEMBERS
        self.folder = os.path.join(os.path.abspath(parent or tempfile.gettempdir()), name or f"hone-{number:010x}")
        theirs, self._lifeline = os.pipe()
        with unmarked(), open(theirs) as lifeline:  # or another sweeper might end this one before it has swept
            subprocess.run(
                ["/bin/sh", "-c", _WAIT, "sweeper", sys.executable, "-P", __file__, str(self.mark), self.folder],
                stdin=lifeline,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        _open.add(self)

    def sweep(self) -> None:
        sweep(self.mark, self.folder, MEMBERS)

    @property
    def watching(self) -> bool:
        return self in _open

    def close(self) -> None:
        if self.watching:
            self.sweep()
            _open.discard(self)
            with contextlib.suppress(BrokenPipeError):
                os.write(self._lifeline, b"\n")
            os.close(self._lifeline)


@contextlib.contextmanager
def unmarked() -> Iterator[None]:
    """What is started meanwhile is no run's."""
    with marking:
        before = set_mark(-1)
        try:
            yield
        finally:
            set_mark(before)


def new_scratch() -> str:
    """A private folder. A killed worker cannot clean up, so its executor names a parent, and removes that."""
    if parent := FOLDER.get() or os.environ.get(SCRATCH):
        os.makedirs(parent, 0o700, exist_ok=True)
    return tempfile.mkdtemp(prefix="hone-ray-", dir=parent)


def sweep_all() -> None:
    for sweeper in list(_open):
        sweeper.sweep()


def set_mark(mark: int) -> int:
    """Mark what this process starts from now on, and return the mark it had. -1 is none."""
    if _by_limit():
        return resource.prlimit(0, _LIMIT, (mark, resource.RLIM_INFINITY))[0]
    before = int(os.environ.pop(_VARIABLE, -1))
    if mark != -1:
        os.environ[_VARIABLE] = str(mark)
    return before


def environment(mark: int) -> dict[str, str]:
    """The variables for a new process that will call `set_mark`: others can read only those that it started with."""
    return {} if _by_limit() else {_VARIABLE: str(mark)}


@functools.cache
def _by_limit() -> bool:
    try:
        return resource.prlimit(0, _LIMIT, resource.prlimit(0, _LIMIT))[1] == resource.RLIM_INFINITY
    except (AttributeError, OSError):  # not Linux, or a sandbox that imitates it
        return False


def sweep(mark: int, folder: str | None, count: int = 1, spare: Collection[int] = ()) -> None:
    """Kill all other processes with one of `count` marks from `mark` on, wait for that, and remove a folder."""
    import psutil

    deadline, found = time.monotonic() + _PATIENCE, True
    while found and time.monotonic() < deadline:  # again, since they may have forked meanwhile
        found = False
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                theirs = resource.prlimit(pid, _LIMIT)[0] if _by_limit() else _variable_of(pid)
                if 0 <= theirs - mark < count and pid != os.getpid() and pid not in spare:
                    process = psutil.Process(pid)
                    # Python's resource tracker frees shared memory when its clients are gone, and then leaves.
                    if process.status() != psutil.STATUS_ZOMBIE and "resource_tracker" not in str(process.cmdline()):
                        process.kill()
                        found = True
        time.sleep(0.002 * found)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


def _variable_of(pid: int) -> int:
    import psutil

    return int(psutil.Process(pid).environ().get(_VARIABLE, -1))


def _disown() -> None:
    """A fork must not keep the sweepers waiting."""
    marking.release()
    while _open:
        os.close(_open.pop()._lifeline)


os.register_at_fork(before=marking.acquire, after_in_parent=marking.release, after_in_child=_disown)

if __name__ == "__main__":
    sweep(int(sys.argv[1]), sys.argv[2], MEMBERS)
