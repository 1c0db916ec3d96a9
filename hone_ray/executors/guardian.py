"""The program that a Child runs. It forks the worker, then ends the worker's whole tree when it or the supervisor ends.

It is a process of its own because a worker that is stuck in C code can do nothing.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _end_descendants() -> None:
    import psutil

    while family := psutil.Process().children(recursive=True):
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()


def main(lifeline: int, connection: int, board: int) -> None:
    supervisor = os.getppid()
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, even those that left the session
    worker = os.fork()
    if not worker:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.close(lifeline)
        os.set_inheritable(connection, False)
        from hone_ray.executors.worker import serve

        serve(connection, board)
        return
    os.close(connection)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(worker, signal.SIGTERM))
    ended, status, cut = 0, 0, False
    while ended != worker:
        ended, status = os.waitpid(-1, 0 if cut else os.WNOHANG)
        # A fork of the supervisor may hold the lifeline open, so look at the parent too.
        if not ended and (select.select([lifeline], [], [], 0.2)[0] or os.getppid() != supervisor):
            if sys.platform != "linux":  # without a subreaper, the tree can be found only while its root lives
                _end_descendants()
                os._exit(128 + signal.SIGKILL)
            os.kill(worker, signal.SIGKILL)
            cut = True
    with contextlib.suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)  # raises if nothing is left
        _end_descendants()
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
