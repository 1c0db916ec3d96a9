"""Runs a program and collects the ends of its output."""

import contextlib
import os
import signal
import subprocess
import tempfile
from typing import IO

MAX_LINE = 1 << 20  # bytes kept from the end of standard output
_ERROR_BYTES = 2000


def launch(arguments: list[str], cwd: str) -> tuple[int, bytes, bytes]:
    """The program's exit status, and the ends of its standard output and error.

    Its process group ends with it. What left the group, or a killed caller, is for the executor's Sweeper.
    """
    # Files, unlike pipes, need no reader, and do not keep us waiting for a child that the program left behind.
    with tempfile.TemporaryFile(buffering=0) as out, tempfile.TemporaryFile(buffering=0) as err:
        program = subprocess.Popen(
            arguments, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
        try:
            program.wait()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(program.pid, signal.SIGKILL)
            status = program.wait()
        return status, _tail(out, MAX_LINE), _tail(err, _ERROR_BYTES)


def _tail(file: IO[bytes], size: int) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read()
