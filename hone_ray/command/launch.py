"""Runs a program so that nothing it starts outlives its caller."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from typing import IO

from hone_ray.command import sweeper

MAX_LINE = 1 << 20  # bytes kept from the end of standard output
_ERROR_BYTES = 2000
# Becomes the sweeper if its input ends before "ok". A shell starts far faster than Python, and it never sees the
# command. The subshell survives Ray, which kills the direct children of a worker that it ends.
_WATCH = '(read session; read state; [ "$state" = ok ] || exec "$@" "$session"); :'


def launch(arguments: list[str], cwd: str, scratch: str) -> tuple[int, bytes, bytes]:
    """The program's exit status, and the ends of its standard output and error. `scratch` may be empty."""
    mark = os.urandom(8).hex()
    watch = ["/bin/sh", "-c", _WATCH, "sh", sys.executable, "-P", sweeper.__file__, mark, str(time.time()), scratch]
    program = None
    # Files, unlike pipes, need no reader, and do not keep us waiting for a child that the program left behind.
    with tempfile.TemporaryFile(buffering=0) as out, tempfile.TemporaryFile(buffering=0) as err:
        try:
            with subprocess.Popen(watch, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as watcher:
                assert watcher.stdin
                env = {**os.environb, sweeper.MARK.encode(): mark.encode()}
                program = subprocess.Popen(
                    arguments,
                    cwd=cwd,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
                watcher.stdin.write(b"%d\n" % program.pid)
                status = program.wait()
                _end_group(program)
                if status >= 0:  # whoever killed the program, as Ray does at its end, meant its children too
                    watcher.stdin.write(b"ok\n")
        finally:
            if program and program.returncode is None:
                _end_group(program)
                program.wait()
        return status, _tail(out, MAX_LINE), _tail(err, _ERROR_BYTES)


def _end_group(leader: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGKILL)


def _tail(file: IO[bytes], size: int) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read()
