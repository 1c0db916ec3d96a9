import signal
import sys
import threading
import tracemalloc

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hone_ray import CommandObjective
from hone_ray.command import launch
from tests.support import wait_until


class Stop(BaseException):
    pass


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(script, shell="sh"):
    return CommandObjective([shell, "-c", script])()


def test_output_needs_no_disk_and_little_memory():
    tracemalloc.start()
    try:
        # With this limit, the program can write to no file.
        assert run("ulimit -f 0; yes 1 | head -c 30000000 | tee /dev/stderr; echo; echo 1") == 1
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(*[st.sampled_from([0, 1, 65_535, launch.MAX_LINE - 2, launch.MAX_LINE - 1, 2 * launch.MAX_LINE - 2])] * 3)
def test_the_value_is_a_whole_line_or_there_is_none(before, zeros, blanks):
    script = f"head -c {before} /dev/zero; echo; printf %s -; head -c {zeros} /dev/zero | tr '\\0' 0; echo 7"
    script += f"; head -c {blanks} /dev/zero | tr '\\0' '\\n'"
    if zeros + 2 <= launch.MAX_LINE and zeros + blanks + 4 <= 2 * launch.MAX_LINE:
        assert run(script) == -7
    else:
        with pytest.raises(ChildProcessError, match="last line of more than"):
            run(script)


def test_a_program_that_closes_its_output_is_still_waited_for(tmp_path):
    assert run("echo 2; exec >&- 2>&-; sleep 0.1; touch done") == 2 and (tmp_path / "done").exists()


def test_output_that_a_child_passes_on_is_read_to_its_end(monkeypatch):
    monkeypatch.setattr(launch, "_RELAY", 60)
    relay = f"{sys.executable} -S -c 'import sys; text = sys.stdin.read(); sum(range(10**6)); print(text)'"
    assert run(f"exec > >(exec {relay}); seq 5000", "bash") == 5000


def test_a_busy_child_is_not_waited_for():
    assert run("while :; do :; done & echo 3") == 3
    assert run("yes >&2 & echo 3") == 3


def test_a_child_that_goes_on_printing_gives_no_value(monkeypatch):
    monkeypatch.setattr(launch, "_RELAY", 2)
    with pytest.raises(ChildProcessError, match="still printing"):
        run("yes 12345 & echo 3")


def interrupted(script, *files):
    """Run a script, and raise Stop in this thread as each file appears."""

    def stop(*_):
        raise Stop

    def send():
        for file in files:
            wait_until(file.exists, 60)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before, sender = signal.signal(signal.SIGUSR1, stop), threading.Thread(target=send)
    try:
        with pytest.raises(Stop):
            sender.start()
            # More than a pipe holds, so that the script goes on only once its output is being read.
            run(f"head -c 2000000 /dev/zero; {script}")
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("wrapper", [". ./sim", "sh sim; echo done"])
def test_a_stopped_program_cleans_up(tmp_path, monkeypatch, wrapper):
    monkeypatch.setattr(launch, "_CLEAN_UP", 600)
    trap = "trap 'sleep 0.1; seq 100000; touch cleaned; exit' TERM"
    (tmp_path / "sim").write_text(f"{trap}; touch ready; while :; do sleep 0.05; done")
    interrupted(wrapper, tmp_path / "ready")
    assert (tmp_path / "cleaned").exists()


@pytest.mark.parametrize(("seconds", "files"), [(0.1, ["ready"]), (600, ["ready", "asked"])])
def test_a_program_that_stays_is_killed_in_time_or_at_a_second_stop(tmp_path, monkeypatch, seconds, files):
    monkeypatch.setattr(launch, "_CLEAN_UP", seconds)
    script = "trap 'touch asked' TERM; echo $$ > pid; touch ready; while :; do sleep 0.05; done"
    interrupted(script, *(tmp_path / name for name in files))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
