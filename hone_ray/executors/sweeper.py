"""Ends the processes that a run has started, wherever they have gone, and even after kill -9 of their starter.

Processes inherit a mark. On Linux it is the value of RLIMIT_LOCKS, a limit that the kernel ignores: it survives fork,
setsid, a lost parent and an emptied environment. Elsewhere it is an environment variable, which macOS hides in its
own programs, such as /bin/bash. So there the descendants and the sessions of marked processes count as marked too.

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
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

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
        program = [sys.executable, "-P", __file__, str(self.mark), self.folder, str(os.getsid(0))]
        with unmarked(), open(theirs) as lifeline:  # or another sweeper might end this one before it has swept
            subprocess.run(
                ["/bin/sh", "-c", _WAIT, "sweeper", *program],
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


def sweep(
    mark: int,
    folder: str | None,
    count: int = 1,
    spare: Collection[int] = (),
    sessions: Iterable[int] = (),
    home: int = 0,
) -> None:
    """Kill all other processes with one of `count` marks from `mark` on, wait for that, and remove a folder.

    `sessions` are from `sessions_under`. `home` is the session of the marks' owner, if that is another process.
    """
    import psutil

    deadline, found, known = time.monotonic() + _PATIENCE, True, set(sessions)
    while found and time.monotonic() < deadline:  # again, since they may have forked meanwhile
        found, pids = False, {pid for pid in psutil.pids() if 0 <= _mark_of(pid) - mark < count} - {os.getpid()}
        if not _by_limit():
            pids = _with_relatives(pids, known, {home, os.getsid(0)})
        for pid in pids - {*spare, os.getpid()}:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                # Python's resource tracker frees shared memory when its clients are gone, and then leaves.
                if process.status() != psutil.STATUS_ZOMBIE and "resource_tracker" not in _command_of(process):
                    process.kill()
                    found = True
        time.sleep(0.002 * found)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


def sessions_under(pid: int) -> set[int]:
    """Ask before a session's leader is ended, for `sweep` to find those of its descendants that hide their marks."""
    sessions = {pid}
    if not _by_limit():
        _with_relatives({pid}, sessions, {os.getsid(0)})
    return sessions


def _with_relatives(pids: set[int], sessions: set[int], foreign: set[int]) -> set[int]:
    """No process can join a session, so any but the `foreign` ones was made by one of ours. `sessions` gains those."""
    import psutil

    table = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            table[pid] = psutil.Process(pid).ppid(), os.getsid(pid)
    while True:
        sessions |= {table[pid][1] for pid in pids & table.keys()} - foreign
        relatives = {pid for pid, (parent, session) in table.items() if parent in pids or session in sessions}
        if relatives <= pids:
            return pids
        pids = pids | relatives


def _mark_of(pid: int) -> int:
    import psutil

    with contextlib.suppress(psutil.Error, OSError, ValueError):
        if _by_limit():
            return resource.prlimit(pid, _LIMIT)[0]
        return int(psutil.Process(pid).environ().get(_VARIABLE, -1))
    return -1


def _command_of(process: Any) -> str:
    return str(process.as_dict(["cmdline"])["cmdline"])  # None where the system hides it


def _disown() -> None:
    """A fork must not keep the sweepers waiting."""
    marking.release()
    while _open:
        os.close(_open.pop()._lifeline)


os.register_at_fork(before=marking.acquire, after_in_parent=marking.release, after_in_child=_disown)

if __name__ == "__main__":
    sweep(int(sys.argv[1]), sys.argv[2], MEMBERS, home=int(sys.argv[3]))
