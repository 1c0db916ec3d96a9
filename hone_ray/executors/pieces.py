"""What evaluations send to the driver while they run."""

from collections.abc import Callable
from typing import Any

# The kinds of piece, each with what it holds.
RECORD = 0  # a log record for the script's handlers, as JSON
STDOUT, STDERR = 1, 2  # text to show and to keep in the log; these are also the streams' descriptors
LOGGED = 3  # text for the log alone
STARTED = 4  # the worker's name, and the time
REPORT = 5  # an entry of the curve, and its metrics
RESTORED = 6  # the curve and the metrics that it goes on from
WROTE = 7  # "dir" or "state", once it has made one
LAST_WORDS = 8  # text to add to its error, if it is ended from outside
NOTICE = 9  # a warning, of which a run shows each once
CAN_SAVE = 10  # True: a stop will wait for its next report

NOBODY, LATEST = -1, -2  # in place of an id: no evaluation, and whichever one the worker has started last

Piece = tuple[int, int, Any]  # its kind, its evaluation's id, and what it holds
Deliver = Callable[[list[Piece]], None]
