"""Shows what evaluations print, and the progress bar below it."""

from __future__ import annotations

import contextlib
import logging
import re

from hone_ray.executors import log_records
from hone_ray.executors.outbox import console, outboxes, script_stream
from hone_ray.executors.pieces import NOBODY, STDERR, STDOUT

_LINE_START = re.compile(r"(?<=[\n\r])(?=[^\n\r])")


class Terminal:
    """Any thread may use it. On a terminal, each line begins with its evaluation's id."""

    def __init__(self) -> None:
        self._around = outboxes()[:1]  # the evaluation inside which this run takes place
        self._labels = {kind: console.is_terminal(script_stream(kind)) for kind in (STDOUT, STDERR)}
        self.is_interactive = self._labels[STDERR]
        self.has_unicode = "utf" in str(getattr(script_stream(STDERR), "encoding", "")).lower()
        self._bar = ""  # as it stands on the last line
        self._unfinished: int | None = None  # the id whose line has yet to end

    def show(self, kind: int, id: int, text: str) -> None:
        with console.lock:
            if self._labels[kind] and text:  # the first bytes of a character decode to nothing
                self.make_way()
                label = "" if id == NOBODY else f"[{id}] "
                new_line = "\n" * (self._unfinished is not None) + label * (text[0] != "\r")
                start = "" if self._unfinished == id else new_line
                text, self._unfinished = start + _LINE_START.sub(label, text), None if text.endswith("\n") else id
            self.write(text, kind)

    def handle(self, id: int, record: str) -> None:
        """Give a worker's log record to the script's handlers."""

        def label(handler: logging.Handler) -> None:
            if self.is_interactive and id != NOBODY and console.is_terminal(getattr(handler, "stream", None)):
                self.make_way()
                self.end_line()
                self.write(f"[{id}] ")

        with console.lock, contextlib.suppress(AttributeError, OSError, ValueError):
            log_records.handle(record, label)

    def draw(self, bar: str) -> None:
        with console.lock:
            if bar != self._bar and self._unfinished is None:  # a notebook stores all that is written
                self.write(f"\r{bar:{len(self._bar)}}")
                self._bar = bar

    def make_way(self, _notice: logging.LogRecord | None = None) -> bool:
        """Take the bar off the last line. It also serves as a logger's filter."""
        with console.lock:
            if bar := self._bar:
                self._bar = ""
                self.write(f"\r{'':{len(bar)}}\r")
        return True

    def leave_bar(self) -> None:
        self._bar = ""
        self.write("\n")

    def end_line(self) -> None:
        with console.lock:
            if self._unfinished is not None:
                self._unfinished = None
                self.write("\n", STDERR if self.is_interactive else STDOUT)

    def write(self, text: str, kind: int = STDERR) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # a closed log must not end the run
            if self._around:
                self._around[0].write(kind, script_stream(kind), text)
            else:
                console.write(script_stream(kind), text)
