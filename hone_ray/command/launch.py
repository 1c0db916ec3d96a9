"""Runs a program so that nothing it starts outlives its caller."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from typing import IO, Any

from hone_ray.command import sweeper

MAX_LINE = 1 << 20  # bytes kept from the end of standard output
_ERROR_BYTES = 2000
# A watcher reads lines until we close its input or die. If the last one names an evaluation, it becomes the sweeper.
# It is a shell, for its size, and never sees the command. It is not our child, since Ray kills a worker's children.
_WATCH = 'exec 3<&0; { last=; while read -r line; do last=$line; done; [ -z "$last" ] || exec "$@" "$last"; } <&3 &'
_idle: list[IO[bytes]] = []  # the inputs of watchers; to start one would double the cost of a launch


def launch(arguments: list[str], cwd: str, scratch: str) -> tuple[int, bytes, bytes]:
    """The program's exit status, and the ends of its standard output and error. `scratch` may be empty."""
    mark, began = os.urandom(8).hex(), time.time()
    options: dict[str, Any] = {"cwd": cwd, "env": {**os.environb, sweeper.MARK.encode(): mark.encode()}}
    program, status = None, -1
    # Files, unlike pipes, need no reader, and do not keep us waiting for a child that the program left behind.
    with tempfile.TemporaryFile(buffering=0) as out, tempfile.TemporaryFile(buffering=0) as err:
        watcher = _tell(None, mark, began, None, scratch)
        try:
            program = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True, **options
            )
            watcher = _tell(watcher, mark, began, program.pid, scratch)
            status = program.wait()
        finally:
            if status < 0:  # we were interrupted, or whoever killed the program meant its children too
                sweeper.sweep(mark, began, program.pid if program else None, scratch)
            if program:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(program.pid, signal.SIGKILL)
                program.wait()
            _idle.append(_tell(watcher))
        return status, _tail(out, MAX_LINE), _tail(err, _ERROR_BYTES)


def _tell(watcher: IO[bytes] | None, *sweep: Any) -> IO[bytes]:
    """Leave the arguments for `sweeper.sweep`, or none, with a watcher. Returns the one that has them."""
    line = f"{json.dumps(sweep) if sweep else ''}\n".encode()
    try:
        watcher = watcher or _idle.pop()
        watcher.write(line)
    except (IndexError, BrokenPipeError):
        reading, writing = os.pipe()
        watcher = open(writing, "wb", buffering=0)  # noqa: SIM115
        command, silent = ["/bin/sh", "-c", _WATCH, "sh", sys.executable, "-P", sweeper.__file__], subprocess.DEVNULL
        with open(reading, "rb") as theirs:
            subprocess.run(command, stdin=theirs, stdout=silent, stderr=silent, cwd="/", start_new_session=True)
            watcher.write(line)
    return watcher


def _dismiss_watchers() -> None:
    while _idle:
        _idle.pop().close()


atexit.register(_dismiss_watchers)
os.register_at_fork(after_in_child=_dismiss_watchers)


def _tail(file: IO[bytes], size: int) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read()
