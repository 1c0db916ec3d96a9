"""Ends what an evaluation started. It runs as a program of its own if the caller was killed."""

import contextlib
import json
import os
import shutil
import sys
import time

MARK = "HONE_RAY_EVALUATION"  # in the program's environment, by which we know those that left its session
_CLOCK_SLACK = 2.0  # seconds; the system's record of when a process began is coarse


def sweep(mark: str, began: float, session: int | None, scratch: str) -> None:
    import psutil

    def belongs(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            if process.create_time() > began - _CLOCK_SLACK and process.status() != psutil.STATUS_ZOMBIE:
                return os.getsid(process.pid) == session or process.environ().get(MARK) == mark
        return False

    ended: set[psutil.Process] = set()
    while found := set(filter(belongs, psutil.process_iter())) - ended:
        for process in list(found):
            with contextlib.suppress(psutil.Error):
                found.update(process.children(recursive=True))
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        ended |= found
        time.sleep(0.01)  # let them die before their folder goes
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    sweep(*json.loads(sys.argv[1]))
