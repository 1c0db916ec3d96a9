"""The inside of a supervised worker."""

import contextlib
import os
import sys
import threading
from multiprocessing.connection import Connection

from hone_ray.executors.board import Board
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.parcel import LoadError, fetch, unpack
from hone_ray.executors.sweeper import set_mark


def serve(connection_file: int, board_file: int, job_file: int, mark: int, hand_back: float) -> None:
    set_mark(mark)
    for file in (connection_file, board_file, job_file):
        os.set_inheritable(file, False)
    connection, board, lock = Connection(connection_file), Board(board_file), threading.Lock()

    def judge(id: int, step: float, value: float) -> bool:
        with lock:
            connection.send((id, step, value))
            return connection.recv()

    with contextlib.suppress(EOFError, ConnectionError):
        try:
            if connection.poll():  # the supervisor died before the mark was set, so its sweeper missed this process
                return
            job = unpack(fetch(job_file), "the objective")
            connection.send(True)
            while True:
                chunk, judged = connection.recv()
                outcomes = evaluate(job, chunk, board.tally(), judge if judged else None, hand_back)
                with contextlib.suppress(OSError, ValueError):  # a closed log must not end the run
                    sys.stdout.flush()  # the worker is killed, not asked to leave
                connection.send(outcomes)
        except (LoadError, MemoryError) as error:
            connection.send(error)
            connection.recv()
