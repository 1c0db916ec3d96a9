"""Turns a second driver away while the first is known to live. The journal stays whole without this."""

import contextlib
import fcntl
import os
import socket
import time
from pathlib import Path

from hone_ray.errors import CheckpointError
from hone_ray.storage import files

_PATIENCE = 1.0  # seconds; a fork shares the lock until it first runs, which may be after its parent has died


class Lock:
    """A `flock` on the file `lock`. That may be a user's file, so it is never written, emptied or removed."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "lock"
        self._file: int | None = None

    def acquire(self) -> None:
        folder, deadline = self._path.parent, time.monotonic() + _PATIENCE
        if pid := _writing_process(folder):
            raise _refusal(folder, f"Stop process {pid}")
        while not self._take():
            if time.monotonic() > deadline:
                raise _refusal(folder, "Stop it (if its host is down, delete the file 'lock')")
            time.sleep(_PATIENCE / 20)

    def renew(self) -> None:
        """Lock the file again if it was deleted or replaced."""
        with contextlib.suppress(OSError):
            if self._file is not None and os.path.samestat(os.fstat(self._file), self._path.stat()):
                return
        with contextlib.suppress(OSError):
            self._take()

    def _take(self) -> bool:
        """False only if another process holds the lock. Where nothing can be locked, we go without."""
        self.release()
        try:
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            return False
        except OSError:
            if not os.path.lexists(self._path):  # the folder cannot be written
                raise
        return True

    def release(self, unlock: bool = True) -> None:
        """A fork must not `unlock`, which would act on its parent's lock too."""
        file, self._file = self._file, None
        if file is not None:
            if unlock:
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_UN)
            with contextlib.suppress(OSError):
                os.close(file)


def _refusal(folder: Path, way_out: str) -> CheckpointError:
    return CheckpointError(
        f"Another driver is running on {folder}. {way_out}, or use another folder. "
        "Result.load can read a live checkpoint."
    )


def _writing_process(folder: Path) -> int | None:
    """The driver of the last segment, if it runs on this host and still has that segment open."""
    for segment, _, first in files.parts(folder)[-1:]:
        match first:
            case {"driver": {"host": host, "pid": int(pid)}} if host == socket.gethostname() and pid > 0:
                import psutil

                with contextlib.suppress(psutil.Error, OSError, OverflowError):
                    for file in psutil.Process(pid).open_files():
                        if file.path == str(segment) and getattr(file, "mode", "w") != "r":  # macOS gives no mode
                            return pid
    return None
