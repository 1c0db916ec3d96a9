"""Runs a program and keeps the ends of its output."""

import codecs
import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import Any

from hone_ray.command.measurements import Scanner
from hone_ray.executors import outbox
from hone_ray.executors.pieces import LAST_WORDS, LOGGED
from hone_ray.storage.logs import GAP, KEPT, LIMIT

MAX_LINE = 1 << 20  # bytes in the last line of standard output
_OUT_BYTES, _ERROR_BYTES = 2 * MAX_LINE, 2000  # kept from each end; the first leaves room for blank lines
_LOG_SECONDS = 0.25  # between two additions to the log
_POLL = 0.01  # seconds between looks at a program, since a child may keep its pipes open after it has gone
_RELAY = 0.25  # the most seconds for a child, such as tee, to pass on what the program printed
_READ_BYTES, _PIPE_READS = 1 << 16, 20  # this many reads empty the largest pipe, of 1 MiB
_CLEAN_UP = 3.0  # seconds from SIGTERM to SIGKILL


class Tails:
    """Reads a program's pipes, passes each to its scanner, if it has one, and keeps the last bytes of each."""

    def __init__(self, program: Any, scanners: Sequence[Scanner | None]) -> None:
        self.out, self.err = bytearray(), bytearray()
        self.printed = 0  # bytes of standard output
        self.open = {program.stdout.fileno(): (self.out, _OUT_BYTES), program.stderr.fileno(): (self.err, _ERROR_BYTES)}
        self._scanners = dict(zip(self.open, scanners, strict=True))
        self._unlogged, self._logged, self._logged_at = bytearray(), 0, time.monotonic()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._poller = select.poll()
        for pipe in self.open:
            self._poller.register(pipe, select.POLLIN)

    def read(self, seconds: float) -> bool:
        """Take what has come, or comes within `seconds`. Returns whether there was anything."""
        events = self._poller.poll(1000 * seconds)
        for pipe, _ in events:
            tail, size = self.open[pipe]
            if data := os.read(pipe, _READ_BYTES):
                tail += data
                del tail[:-size]
                if tail is self.out:
                    self.printed += len(data)
                self._unlogged += data
                if scanner := self._scanners[pipe]:
                    scanner.feed(data)
            else:
                self._poller.unregister(pipe)
                del self.open[pipe]
        if self._logged > LIMIT and len(self._unlogged) > KEPT:  # a log keeps no more of a flood
            del self._unlogged[:-KEPT]
        elif self._logged <= LIMIT and len(self._unlogged) > _READ_BYTES:
            self.log()
        if time.monotonic() > self._logged_at + _LOG_SECONDS:
            self.log()
        return bool(events)

    def log(self) -> None:
        if self._unlogged:
            cut = GAP.decode() * (self._logged > LIMIT and len(self._unlogged) >= KEPT)
            outbox.post(LOGGED, cut + self._decode(self._unlogged))
        self._logged += len(self._unlogged)
        self._unlogged, self._logged_at = bytearray(), time.monotonic()

    def ends(self) -> str:
        """The ends of standard error and of standard output, to follow the reason for a failure."""
        out, err = (tail[-_ERROR_BYTES:].decode(errors="replace").strip() for tail in (self.out, self.err))
        parts = [part for part in (err, out and f"Its standard output ended with:\n{out}") if part]
        return "\n".join([":", *parts]) if parts else ""

    def drain(self) -> None:
        """Take what waits in the pipes, but do not follow a child that never stops printing."""
        for _ in range(_PIPE_READS):
            if not self.open or not self.read(0):
                break

    @property
    def out_is_open(self) -> bool:
        return any(tail is self.out for tail, _ in self.open.values())

    def last_line(self) -> str:
        """The last line of standard output that is not blank. Raises ValueError unless all of it was kept."""
        text = self.out.rstrip()
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if len(text) - start > MAX_LINE or (not start and self.printed > len(self.out)):
            raise ValueError(f"printed a last line of more than {MAX_LINE:,} bytes, or as much blank space after it")
        return text[start:].decode(errors="replace").strip()


def launch(arguments: list[str], cwd: str, scanners: Sequence[Scanner | None]) -> tuple[Tails, str]:
    """The ends of the program's output, and what went wrong, if anything. `scanners` get standard output and error.

    Its process group ends with it. The executor's Sweeper ends processes that left the group, or outlive this one.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(
        arguments, bufsize=0, cwd=cwd, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as program:
        tails = Tails(program, scanners)
        try:
            while tails.open and program.poll() is None:
                tails.read(_POLL)
            status = program.wait()
            complete = _read_the_rest(program, tails)
        except BaseException:
            outbox.post(LAST_WORDS, tails.ends())  # first, since the worker may be killed while the program ends
            tails.log()
            _terminate(program, tails)
            raise
        finally:
            _signal_group(program, signal.SIGKILL)
            program.wait()
            tails.log()
    if status:
        return tails, f"exited with status {status}" if status > 0 else f"was killed ({signal.strsignal(-status)})"
    return tails, "" if complete else "exited while a process that it started was still printing"


def _read_the_rest(program: subprocess.Popen[bytes], tails: Tails) -> bool:
    """Read on after the program's exit while its children are at work. Returns whether standard output came to rest.

    A child that only sleeps with the pipes open is not waited for.
    """
    tails.drain()
    deadline, before = time.monotonic() + _RELAY, tails.printed
    while tails.out_is_open:
        if time.monotonic() > deadline:
            return tails.printed == before
        busy = not _group_states(program).isdisjoint(("running", "disk-sleep"))
        if not tails.read(_POLL * busy) and not busy:  # a child may have printed just before it went to sleep
            break
        tails.drain()
    return True


def _terminate(program: subprocess.Popen[bytes], tails: Tails) -> None:
    """Let the whole group clean up: a shell that wraps the real program dies at once."""
    _signal_group(program, signal.SIGTERM)
    deadline = time.monotonic() + _CLEAN_UP
    while time.monotonic() < deadline and _group_states(program) - {"zombie"}:
        tails.read(_POLL)  # a full pipe would block the clean-up
        tails.drain()


def _signal_group(program: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(program.pid, number)


def _group_states(program: subprocess.Popen[bytes]) -> set[str]:
    """The statuses, in psutil's words, of the processes in the program's group."""
    import psutil

    states = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(pid) == program.pid:
                states.add(psutil.Process(pid).status())
    return states
