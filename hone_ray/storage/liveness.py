"""Whether a checkpoint's driver lives. It leaves the lock alone: to probe that could turn away a starting driver."""

import contextlib
import os
import re
import socket
import time
from pathlib import Path
from typing import NamedTuple

from hone_ray.storage import files
from hone_ray.storage.bucket.store import Bucket
from hone_ray.storage.store import Store
from hone_ray.storage.writer import process_table

BEAT = 5.0  # seconds between a driver's signs of life
SILENCE = 6 * BEAT  # after which a driver on another host counts as dead; the hosts' clocks may differ a little


class DriverState(NamedTuple):
    alive: bool
    name: str  # host:pid of the last driver; empty in format 1
    silence: float  # seconds since its last sign of life


def driver_state(store: Store) -> DriverState:
    """On the driver's own host the answer is exact. Elsewhere, a death shows after SILENCE seconds."""
    parts = files.parts(store)
    driver = (parts[-1].opening or {}).get("driver") if parts else None
    driver = driver if isinstance(driver, dict) else {}
    times = [stat.modified for part in parts[-1:] if (stat := store.stat(part.name))]
    signs = store.signs() if isinstance(store, Bucket) else None
    silence = max(time.time() - max([*times, *(sign.modified for sign in signs or ())], default=0), 0)
    alive = silence < SILENCE and signs != []
    if (driver.get("host"), driver.get("pids")) == (socket.gethostname(), process_table()):
        with contextlib.suppress(PermissionError):
            alive = any(sign.lives_here for sign in signs) if signs is not None else bool(writing_process(store))
    if not alive and signs is None and (pid := _lock_holder(store)):  # it checks the run before it writes
        return DriverState(True, f"{socket.gethostname()}:{pid}", 0.0)
    return DriverState(alive, f"{driver['host']}:{driver.get('pid')}" if "host" in driver else "", silence)


def _lock_holder(store: Store) -> int | None:
    """The process on this host that holds the lock, where Linux lists it."""
    with contextlib.suppress(OSError):
        lock = os.stat(store.path / "lock")
        file = f"{os.major(lock.st_dev):02x}:{os.minor(lock.st_dev):02x}:{lock.st_ino}"
        if held := re.search(rf"FLOCK +\w+ +WRITE +(\d+) {file} ", Path("/proc/locks").read_text()):
            return int(held[1])
    return None


def writing_process(store: Store) -> int | None:
    """The last segment's driver, if it runs on this host and has that open. PermissionError if it is another user's."""
    for part in files.parts(store)[-1:]:
        match part.opening:
            case {"driver": {"host": host, "pid": int(pid)}} if host == socket.gethostname() and pid > 0:
                import psutil

                try:
                    opened = psutil.Process(pid).open_files()
                except psutil.AccessDenied:
                    raise PermissionError from None
                except (psutil.Error, OSError, OverflowError):
                    return None
                written = [file.path for file in opened if getattr(file, "mode", "w") != "r"]  # macOS gives no mode
                if os.path.realpath(str(store.path / part.name)) in written:
                    return pid
    return None
