"""Runs a program so that nothing it starts outlives its caller."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import IO

from hone_ray.command import sweeper

MAX_LINE = 1 << 20  # bytes kept from the end of standard output
_ERROR_BYTES = 2000
# A watcher serves one evaluation after another, and becomes the sweeper if its input ends in the middle of one. It is a
# shell, for its size, and never sees the command. It is not our child, since Ray kills those of a worker that it ends.
_WATCH = """exec 3<&0
while read -r mark && read -r began && read -r scratch; do
    read -r session
    read -r state || exec "$@" "$mark" "$began" "$scratch" "$session"
done <&3 &"""
_idle: list[IO[bytes]] = []  # the inputs of watchers; to start one would double the cost of a launch


def launch(arguments: list[str], cwd: str, scratch: str) -> tuple[int, bytes, bytes]:
    """The program's exit status, and the ends of its standard output and error. `scratch` may be empty."""
    mark, began = os.urandom(8).hex(), time.time()
    env = {**os.environb, sweeper.MARK.encode(): mark.encode()}
    program, status = None, -1
    # Files, unlike pipes, need no reader, and do not keep us waiting for a child that the program left behind.
    with tempfile.TemporaryFile(buffering=0) as out, tempfile.TemporaryFile(buffering=0) as err:
        with _watched(f"{mark}\n{began}\n{scratch}\n") as watcher:
            try:
                program = subprocess.Popen(
                    arguments,
                    cwd=cwd,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
                watcher.write(b"%d\n" % program.pid)
                status = program.wait()
            finally:
                if status < 0:  # we were interrupted, or whoever killed the program meant its children too
                    sweeper.sweep(mark, began, program.pid if program else None)
                if program:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(program.pid, signal.SIGKILL)
                    program.wait()
        return status, _tail(out, MAX_LINE), _tail(err, _ERROR_BYTES)


@contextlib.contextmanager
def _watched(evaluation: str) -> Iterator[IO[bytes]]:
    try:
        watcher = _idle.pop()
        watcher.write(os.fsencode(evaluation))
    except (IndexError, BrokenPipeError):
        reading, writing = os.pipe()
        watcher = open(writing, "wb", buffering=0)  # noqa: SIM115
        with open(reading, "rb") as theirs:
            command = ["/bin/sh", "-c", _WATCH, "sh", sys.executable, "-P", sweeper.__file__]
            silent = subprocess.DEVNULL
            subprocess.run(command, stdin=theirs, stdout=silent, stderr=silent, cwd="/", start_new_session=True)
        watcher.write(os.fsencode(evaluation))
    try:
        yield watcher
    except BaseException:
        watcher.close()
        raise
    with contextlib.suppress(BrokenPipeError):
        watcher.write(b"over\n")
        _idle.append(watcher)


def _dismiss_watchers() -> None:
    while _idle:
        _idle.pop().close()


atexit.register(_dismiss_watchers)
os.register_at_fork(after_in_child=_dismiss_watchers)


def _tail(file: IO[bytes], size: int) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read()
