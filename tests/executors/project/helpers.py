"""Helpers that hold state, as modules of a real project do."""

import atexit
import contextlib
import csv
import functools
import logging
import os
import threading
from pathlib import Path

import settings
from settings import CONFIG, NOISE, UNSET

log = logging.getLogger(__name__)
LIMIT = settings.TARGET * 2
OFFSET = float((Path(__file__).parent / "offset.txt").read_text())


def distance(x):
    return abs(x - settings.TARGET) + LIMIT


def scaled(x, config=CONFIG, shift=UNSET):
    return x * config["scale"] + (0 if shift is UNSET else 1000)


def loss(x):
    return x


def fit(x):
    return loss(x)


class Solver:
    def __init__(self, config):
        self.lock, self.config, self.steps, self.noise = threading.Lock(), config, 1, NOISE

    def run(self):
        with self.lock:
            return self.config["rate"] * self.steps


solver = Solver(CONFIG)
_ready, _local = False, threading.local()


def set_up():
    global _ready
    if not _ready:
        _local.factor, _ready = 3, True
    return _local.factor


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        log.info("calling %s", function.__name__)
        return function(*arguments, **keywords)

    return wrapper


@contextlib.contextmanager
def section(name):
    print("begin", name)
    yield
    print("end", name)


table = csv.writer(open("table.csv", "w"))  # noqa: SIM115
table.writerow(["header"])
_unsaved = []


def remember(line):
    _unsaved.append(line)


@atexit.register
def _save():
    if _unsaved:
        file = os.open("at_exit.txt", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(file, "".join(f"{line}\n" for line in _unsaved).encode())
