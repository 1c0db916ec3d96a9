"""A module whose variables share their parts, or belong to one process."""

import ctypes
import dataclasses
import gzip
import logging
import sqlite3
import tempfile
import time
from pathlib import Path

import numpy as np
import settings

grid = np.zeros((102, 102))
interior = grid[1:-1, 1:-1]
SCRATCH = tempfile.TemporaryDirectory()
INPUT = Path(SCRATCH.name, "input")
_allocate = ctypes.CDLL(None).calloc
_allocate.restype = ctypes.c_void_p
HANDLE = _allocate(1, 1 << 20)
TRACE = gzip.open("trace.gz", "wt")  # noqa: SIM115
TRACE.write("only the script writes here")
TABLE = sqlite3.connect(":memory:", check_same_thread=False)
TABLE.execute("create table numbers as select ? as n", [settings.SIZE])


class World:
    def __init__(self):
        self.gravity, self.bodies, self.created = 1.0, [], time.time()


class Body:
    def __init__(self, world):
        self.world = world
        world.bodies.append(self)


@dataclasses.dataclass
class Options:
    layers: list = dataclasses.field(default_factory=list)
    started: float = time.time()


class Database:
    def __init__(self):
        self.connection, self.connected = None, False

    def one(self):
        if not self.connected:
            self.connection, self.connected = sqlite3.connect(":memory:"), True
        return self.connection.execute("select 1").fetchone()[0]


class Counting(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += 1


world, database, warnings = World(), Database(), Counting()
ball = Body(world)
solver_log = logging.getLogger("solver")
solver_log.addHandler(warnings)
