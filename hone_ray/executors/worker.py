"""The inside of a supervised worker."""

import contextlib
import os
import sys
import traceback
from multiprocessing.connection import Connection

from hone_ray.executors.base import Job, unpack
from hone_ray.executors.board import Board
from hone_ray.executors.evaluate import evaluate


def load_job(packed: bytes) -> Job:
    try:
        return unpack(packed)
    except Exception:
        raise RuntimeError(f"A worker cannot load the objective:\n{traceback.format_exc()}") from None


def serve(connection_file: int, board_file: int) -> None:
    connection, board = Connection(connection_file), Board(board_file)

    def judge(id: int, step: float, value: float) -> bool:
        connection.send((id, step, value))
        return connection.recv()

    with contextlib.suppress(EOFError, ConnectionError):
        try:
            job = load_job(connection.recv_bytes())
            connection.send(os.getpid())
            while True:
                chunk, judged = connection.recv()
                outcomes = evaluate(job, chunk, board.tally(), judge if judged else None)
                sys.stdout.flush()  # the worker is killed, not asked to leave
                connection.send(outcomes)
        except (RuntimeError, MemoryError) as error:
            connection.send(error)
            connection.recv()
