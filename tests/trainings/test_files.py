"""An evaluation's folder, its log, and the objects that it returns."""

import gc
import logging
import os
import pty
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import CommandObjective, EvaluationFailed, Output, RangeParameter, Result, SearchSpace, nested, optimize
from hone_ray.cli.main import main
from hone_ray.executors.ray.transfer import here, mirror
from hone_ray.storage import logs
from hone_ray.storage.folders import Folders
from tests.support import run_script, start_script, wait_until
from tests.trainings.support import X, everywhere, once, search


class Model:
    def __init__(self, x):
        self.x = x


def fit(trial, x):
    (trial.dir / "weights").write_text(repr(x))
    return {"value": x, "model": Model(x), "size": 3}


@everywhere
def test_folders_and_the_best_model(where, shared_ray, tmp_path):
    result = search(fit, max_evaluations=12, checkpoint=tmp_path, **{**where, "workers": 2})
    assert result.best_id == result.df.value.idxmin() and list(result.belongings.objects) == [result.best_id]
    model = result.best_outputs["model"]
    assert type(model) is Model and model.x == result.best_value and result.best_outputs["size"] == 3
    loaded = Result.load(tmp_path)
    assert [float((loaded.dir(id) / "weights").read_text()) for id in loaded.df.index] == list(loaded.df.x)
    assert loaded.best_dir == result.best_dir and loaded.best_outputs == {"model": "<Model object>", "size": 3}


def test_inline_a_model_is_the_very_object_and_one_that_cannot_travel_is_a_label(caplog):
    lock = threading.Lock()
    assert search(lambda x: {"value": x, "model": lock}).best_outputs["model"] is lock
    result = search(lambda x: {"value": x, "model": threading.Lock()}, executor="processes")
    assert "lock" in result.best_outputs["model"] and "Save it in trial.dir" in caplog.text


@everywhere
def test_without_a_checkpoint_folders_last_as_long_as_the_result(where, shared_ray):
    result = search(fit, **where)
    folder = result.best_dir
    assert (folder / "weights").exists() and folder.parent.stat().st_mode & 0o077 == 0
    del result
    assert wait_until(lambda: gc.collect() >= 0 and not folder.parent.exists(), 5)


def test_temporary_folders_go_after_kill_9(tmp_path):
    source = """
        import os, hone_ray
        objective = lambda trial, x: print(trial.dir, flush=True) or os.kill(os.getpid(), 9)
        hone_ray.optimize(objective, [hone_ray.RangeParameter("x", 0, 1)], method="random", max_evaluations=1)
    """
    folder = run_script(tmp_path, source, status=-9)[0].strip()
    assert "hone-trials" in folder and wait_until(lambda: not os.path.exists(os.path.dirname(folder)), 10)


def test_silent_evaluations_make_no_files_and_a_users_own_folder_is_left_alone(tmp_path):
    search(lambda trial, x: trial.report(1, x) or x, max_evaluations=3000, checkpoint=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["journal-000001.jsonl", "lock", "snapshot.json"]
    (tmp_path / "other/trials/0").mkdir(parents=True)
    assert search(fit, checkpoint=tmp_path / "other", keep_files=0).dir(0) == tmp_path / "other/trials.1/0"
    assert os.listdir(tmp_path / "other/trials") == ["0"]


def test_a_new_attempt_gets_an_empty_folder_and_a_check_leaves_it_alone(tmp_path):
    def objective(trial, x):
        (trial.dir / "made").mkdir()
        if once(tmp_path, "crash"):
            os._exit(1)
        return x

    search(objective, checkpoint=tmp_path / "run", executor="processes")
    result = search(objective, checkpoint=tmp_path / "run", max_evaluations=3)
    assert set(result.df.status) == {"ok"} and len(list(tmp_path.glob("run/trials/attempts/0/*/made"))) == 1


def kept(result):
    return {id for id in result.df.index if result.dir(id).exists()}


def test_keep_files_keeps_the_best_feasible_rows_and_the_last_failures(tmp_path):
    most = []

    def objective(trial, x):
        fit(trial, x)
        time.sleep(0.01)
        if x > 0.7:
            raise EvaluationFailed
        return {"value": x, "y": x, "model": Model(x)}

    def count(result):
        most.append(len(kept(result)))

    space = SearchSpace(X, [Output("y") >= 0.2])
    options = {
        "method": "random",
        "seed": 0,
        "keep_files": 3,
        "checkpoint": tmp_path,
        "callback": count,
        "executor": "inline",
    }
    result = optimize(objective, space, max_evaluations=60, **options)
    df = result.df
    assert kept(result) == {*df[df.feasible].nsmallest(3, "value").index, *df.index[df.status == "failed"][-5:]}
    assert max(most) < 45 and result.best_outputs["model"].x == result.best_value


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("settings", [{"noise": True}, {"threshold": 0.1, "workers": 4, "executor": "inline"}], ids=str)
def test_the_best_row_keeps_its_files_and_its_model(settings, seed):
    def objective(trial, x):
        return fit(trial, x) | {"value": x + np.random.default_rng(trial.seed).normal(0, 0.2) * ("noise" in settings)}

    result = search(objective, max_evaluations=80, keep_files=1, seed=seed, **settings)
    assert kept(result) == {result.best_id} and result.best_outputs["model"].x == result.best_params["x"]


def test_with_several_objectives_the_front_keeps_its_files():
    def objective(trial, x):
        return fit(trial, x) and (x, abs(x - 0.3))

    result = search(objective, objectives={"a": "minimize", "b": "minimize"}, max_evaluations=30, keep_files=1)
    assert kept(result) == set(result.front.index) and len(result.front) > 1


def test_a_saved_result_says_where_the_files_are(tmp_path):
    search(fit, checkpoint=tmp_path).save(tmp_path / "saved.jsonl")
    with pytest.raises(ValueError, match="Open the run's checkpoint"):
        Result.load(tmp_path / "saved.jsonl").log(0)
    with pytest.raises(ValueError, match="no evaluation '../x'"):
        Result.load(tmp_path).dir("../x")


def chatter(x):
    print(f"out {x}")
    print(f"err {x}", file=sys.stderr)
    logging.getLogger("model").warning("logged %s", x)
    os.write(1, f"from C {x}\n".encode())
    subprocess.run(["echo", f"program {x}"])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(print, f"thread {x}", end="")
    return x


@everywhere
def test_a_log_holds_all_that_its_evaluation_wrote_in_order(where, shared_ray, tmp_path, capfd, caplog):
    search(chatter, max_evaluations=6, checkpoint=tmp_path, **{**where, "workers": 2})
    result, shown = Result.load(tmp_path), capfd.readouterr()
    for id, x in result.df.x.items():
        lines = "out", "err", "WARNING:model:logged", "from C", "program", "thread"
        assert result.log(id) == "\n".join(f"{line} {x}" for line in lines)
        assert shown.out.count(str(x)) == 4 and shown.err.count(str(x)) == 1 and f"logged {x}" in caplog.text
    assert CliRunner().invoke(main, ["logs", str(tmp_path), "3"]).output == result.log(3)


@pytest.mark.parametrize("executor", ["inline", "processes"])
def test_one_print_among_many_quick_evaluations_is_found(executor, capfd):
    result = search(lambda x: (x > 0.9999 and print(x)) or x, max_evaluations=50_000, executor=executor)
    loud = result.df.x[result.df.x > 0.9999]
    assert len(loud) > 1 and [result.log(id) for id in loud.index] == [f"{x}\n" for x in loud]
    assert not result.log(loud.index[0] - 1)
    assert set(os.listdir(result.dir(0).parent / "logs")) == {f"short-{id // 1000}.jsonl" for id in loud.index}


def test_runs_in_threads_and_within_runs_keep_their_logs_apart(capfd):
    barrier = threading.Barrier(2)

    def run(name):
        def outer(x):
            barrier.wait(30)
            inner = search(lambda x: print("inner", name) or x, max_evaluations=1)
            barrier.wait(30)
            return {"value": x, "inner": inner.log(0)}

        return search(outer, max_evaluations=1)

    with ThreadPoolExecutor(2) as pool:
        for name, result in zip("ab", pool.map(run, "ab"), strict=True):
            assert result.log(0) == result.df.inner[0] == f"inner {name}\n"
    assert sorted(capfd.readouterr().out.splitlines()) == ["inner a", "inner b"]


def test_an_objective_may_wrap_the_streams(tmp_path):
    source = """
        import sys, hone_ray

        class Loud:
            def __init__(self, stream): self.stream = stream
            def write(self, text): return self.stream.write(text.upper())
            def flush(self): self.stream.flush()

        def objective(x):
            sys.stdout = Loud(sys.stdout)
            print("a")
            return x

        hone_ray.optimize(objective, [hone_ray.RangeParameter("x", 0, 1)], method="random", max_evaluations=3)
        print("b")
    """
    assert run_script(tmp_path, source)[0] == "A\nA\nA\nB\n"


def test_the_last_words_of_c_code_that_aborts_an_inline_run_are_shown(tmp_path):
    source = """
        import os, hone_ray
        objective = lambda x: os.write(2, b"out of memory") and os.abort()
        hone_ray.optimize(objective, [hone_ray.RangeParameter("x", 0, 1)], method="random", max_evaluations=1)
    """
    assert run_script(tmp_path, source, status=-6)[1] == "out of memory"


@pytest.mark.parametrize("executor", ["inline", "processes"])
def test_on_a_terminal_each_line_shows_its_id_and_the_bar_shows_reports(executor, tmp_path):
    source = """
        import logging, os, sys, time, hone_ray
        logging.basicConfig(level=logging.INFO)

        def train(trial, x):
            print("one of", trial.id, "\\ntwo of", trial.id)
            logging.info("three of %d", trial.id)
            os.system(f"echo four of {trial.id}")
            trial.report(7, 0.25)
            while not os.path.exists("seen"):
                time.sleep(0.05)
            return x

        space = [hone_ray.RangeParameter("x", 0, 1)]
        hone_ray.optimize(train, space, method="random", max_evaluations=3, executor=sys.argv[1])
    """
    ours, theirs = pty.openpty()
    driver, screen = start_script(tmp_path, source, executor, stdout=theirs, stderr=theirs), ""
    os.close(theirs)
    while "3/3 evals" not in screen:
        screen += os.read(ours, 1 << 16).decode(errors="replace")
        if "[0] step 7: 0.25" in screen:
            (tmp_path / "seen").touch()
    assert driver.wait() == 0
    os.close(ours)
    lines = [line for line in re.split(r"[\r\n]", screen) if " of " in line]
    assert len(lines) == 12 and all(re.fullmatch(r"\[(\d)\] (INFO:root:)?\w+ of \1 ?", line) for line in lines), lines


@given(st.lists(st.tuples(st.integers(0, 2), st.text('ab\n"é', max_size=5), st.sampled_from([1, 40, 900]))))
def test_a_log_is_whole_or_keeps_both_its_ends(writes):
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"LIMIT": 4000, "KEPT": 1000, "_BUFFER": 3000, "_SHORT": 30}.items():
            patch.setattr(logs, name, size)
        folders, whole = Folders.temporary(), dict.fromkeys(range(3), "")
        kept = logs.Logs(folders, lambda id: id > 0)
        for id, text, times in writes:
            kept.add(id, text * times)
            whole[id] += text * times
            if times == 1:
                kept.write()
        kept.write(everything=True)
    for id, text in whole.items():
        found = logs.read_log(folders, id)
        if found != text:
            assert len(text.encode()) > 4000 and logs.GAP.decode() in found and len(found) < 4400
            assert found[:400] == text[:400] and found[-400:] == text[-400:]


def test_a_log_that_cannot_be_written_is_not_worth_the_run(tmp_path, caplog):
    logged = caplog.handler.stream

    def objective(trial, x):
        (trial.dir.parent / "logs").touch()
        print("x" * 3000)
        wait_until(lambda: "Logs cannot be written" in logged.getvalue(), 10)
        return x

    assert set(search(objective, checkpoint=tmp_path).df.status) == {"ok"}


@pytest.mark.parametrize("ending", ["exit 3", "sleep 60"])
def test_a_failed_command_keeps_the_ends_of_both_streams(ending):
    script = f"seq 900000; echo last out; echo last err >&2; [ {{trial.id}} = 0 ] && echo {{x}} || {ending}"
    result = search(CommandObjective(["sh", "-c", script]), timeout=2, executor="processes")
    assert result.df.status[1] == ("timeout" if "sleep" in ending else "failed")
    assert "last out" in result.df.error[1] and "last err" in result.df.error[1]
    log = result.log(1)
    assert log.startswith("1\n2\n") and "last out" in log and "last err" in log and len(log) <= logs.LIMIT


def tree(top):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_dir() or (path.read_bytes(), path.stat().st_mode)

    return {str(path.relative_to(top)): content(path) for path in top.rglob("*")}


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["a", "b", "c/a", "c/d/e"]), st.sampled_from([0, 7, 8, 30, "dir", "link"]))
    )
)
def test_a_mirror_follows_its_source(versions):
    source, target = Folders.temporary(), Folders.temporary()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hone_ray.executors.ray.transfer._PIECE", 8)
        for number, version in enumerate(versions):
            top = source.make(source.dir(number))
            for name, kind in version.items():
                (path := top / name).parent.mkdir(parents=True, exist_ok=True)
                if type(kind) is int:
                    path.write_bytes(os.urandom(kind))
                    os.utime(path, ns=(number, number))
                else:
                    path.mkdir() if kind == "dir" else path.symlink_to("b")
            mirror(here, str(top), here, str(target.root))
            assert tree(target.root) == tree(top)


def test_nested():
    params = {"optimizer.lr": 0.1, "width": {"a": 1}, "optimizer.betas.0": 0.9}
    assert nested(params) == {"optimizer": {"lr": 0.1, "betas": {"0": 0.9}}, "width": {"a": 1}}
    for clash in {"a": {}, "a.b": 2}, {"a.b.c": 2, "a.b": 1}:
        with pytest.raises(ValueError, match="cannot also hold"):
            nested(clash)
    assert optimize(lambda **p: nested(p)["a"]["b"], [RangeParameter("a.b", 1, 2)], max_evaluations=2).best_value >= 1
