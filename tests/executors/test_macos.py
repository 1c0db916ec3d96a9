"""No process outlives its run on macOS, which has no `prlimit` and hides the environments of its own programs."""

import os
import signal

import psutil
import pytest

from benchmarks.harness.hosts import alive
from tests.support import ROOT, start_script, wait_until

SITE = """
import psutil, resource
del resource.prlimit
shown = psutil.Process.environ
psutil.Process.environ = lambda process: shown(process) if "python" in process.name() else {}
"""
SCRIPT = """
    import os, signal, subprocess, sys, time, hone_ray

    def start(**options):
        return subprocess.Popen(["bash", "-c", "sleep 600 & echo $$ $! >> pids; wait"], **options)

    def objective(x):
        subprocess.run(["bash", "-c", "sleep 600 & echo $! >> pids"])  # an orphan
        start()
        sys.argv[1] == "crash" or start(start_new_session=True)
        while len(open("pids").readlines()) < 3 - (sys.argv[1] == "crash"):
            time.sleep(0.01)
        print("started", flush=True)
        sys.argv[1] == "crash" and os._exit(1)
        time.sleep(600)

    bystander = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    print(bystander.pid, flush=True)
    space, timeout = [hone_ray.RangeParameter("x", 0, 1)], 1 if sys.argv[1] == "timeout" else 600
    try:
        hone_ray.optimize(objective, space, method="random", max_evaluations=1, timeout=timeout)
    except hone_ray.ObjectiveError:
        pass
"""


@pytest.mark.parametrize("end", ["timeout", "crash", "kill"])
def test_scripts_end_with_their_evaluation(end, tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    (site / "sitecustomize.py").write_text(SITE)
    driver = start_script(tmp_path, SCRIPT, end, env={**os.environ, "PYTHONPATH": f"{site}:{ROOT}"})
    bystander = psutil.Process(int(driver.stdout.readline()))
    try:
        assert driver.stdout.readline() == "started\n"
        end == "kill" and driver.kill()
        assert driver.wait(60) == -signal.SIGKILL * (end == "kill"), driver.stderr.read()
        pids = set(map(int, (tmp_path / "pids").read_text().split()))
        wait_until(lambda: not alive(each for each in psutil.process_iter() if each.pid in pids), 15)
        assert alive([bystander])
    finally:
        bystander.kill()
