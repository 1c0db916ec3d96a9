"""A training goes on from its last save, on every executor."""

import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from hone_ray import ASHA, CheckpointError, ObjectiveError, RandomSearch, Result
from tests.support import assert_same_rows, run_script, slow, start_script, wait_until
from tests.trainings.support import X, everywhere, in_workers, once, search

STEPS = 6


def training(signs, before=lambda trial, step: None, after=lambda trial: None):
    """Its model is the sum of its steps. `signs` gets a line for each step that is trained."""

    def train(trial, x):
        model = float((trial.restored / "model").read_text()) if trial.restored else x
        for step in range(trial.step + 1, STEPS + 1):
            before(trial, step)
            model += step
            with (signs / "steps").open("a") as steps:
                print(trial.id, step, file=steps)
            loss = model / step**2
            trial.report(step, loss, save=lambda folder: (folder / "model").write_text(repr(model)), model=model)  # noqa: B023
        after(trial)
        (trial.dir / "model").write_text(repr(model))
        return loss

    return train


def repeated(signs):
    return sorted(line for line, count in Counter((signs / "steps").read_text().splitlines()).items() if count > 1)


def check_whole(result, signs):
    (signs / "unbroken").mkdir()
    unbroken = search(training(signs / "unbroken"), executor="inline", max_evaluations=result.evaluations)
    assert_same_rows(result, unbroken)
    assert result.curves.equals(unbroken.curves)
    assert (result.best_dir / "model").read_text() == (unbroken.best_dir / "model").read_text()
    assert not (result.best_dir.parent / "states").exists()


@in_workers
def test_a_training_that_keeps_crashing_but_gets_on_is_finished(where, shared_ray, tmp_path):
    def crash(trial, step):
        if trial.id == 1 and 1 < step < 6 and once(tmp_path, f"crash {step}"):
            os._exit(1)

    check_whole(search(training(tmp_path, crash), save_every=0, **where), tmp_path)
    assert not repeated(tmp_path)


def test_a_state_from_the_last_step_gives_way_to_the_one_before(tmp_path, caplog):
    def crash(trial):
        if once(tmp_path, "crash"):
            os._exit(1)

    result = search(training(tmp_path, after=crash), save_every=0, executor="processes")
    check_whole(result, tmp_path)
    assert repeated(tmp_path) == ["0 6"] and "UnboundLocalError" in caplog.text


def test_neither_bad_luck_after_a_resume_nor_a_full_disk_costs_a_step(tmp_path, caplog):
    def upset(trial, step):
        if step == 3 and once(tmp_path, "stop"):
            raise KeyboardInterrupt
        if step == 3 and once(tmp_path, "luck"):
            raise MemoryError
        if step == 4:
            trial.report(3.5, 1.0, save=lambda folder: Path("/dev/full").write_text("state"))

    for _ in range(2):
        result = search(training(tmp_path, upset), checkpoint=tmp_path / "run", save_every=0, max_evaluations=1)
    assert list(result.df.status) == ["ok"] and not repeated(tmp_path) and "too full" in caplog.text


def test_a_save_that_raises_at_a_stop_is_shown(caplog, tmp_path):
    def train(trial, x):
        for step in 1, 2:
            trial.report(step, x, save=lambda folder: 1 / 0)
            signal.raise_signal(signal.SIGINT)

    assert (
        "ZeroDivisionError" in search(train, checkpoint=tmp_path).log(0) and "raised before it had saved" in caplog.text
    )


def test_a_save_that_is_cut_short_does_not_count(tmp_path):
    def train(trial, x):
        def save(folder):
            (folder / "first").write_text(str(step))
            if step == 3 and once(tmp_path, "crash"):
                os._exit(1)
            (folder / "second").write_text(str(step))

        found = sorted(file.read_text() for file in trial.restored.iterdir()) if trial.restored else None
        for step in range(trial.step + 1, 5):
            trial.report(step, x, save)
        return {"value": x, "found": found, "began": trial.step}

    result = search(train, save_every=0, executor="processes", max_evaluations=1)
    assert result.best_outputs == {"found": ["2", "2"], "began": 2} and list(result.curves.step) == [1, 2, 3, 4]


def test_save_is_called_only_when_it_is_due(monkeypatch):
    now, saves = [time.time()], []
    monkeypatch.setattr(time, "time", lambda: now[0])

    def train(trial, x):
        for step in range(1, 21):
            now[0] += 70
            trial.report(step, x, save=lambda folder: saves.append((step, len(os.listdir(folder.parent)))))  # noqa: B023
        return x

    search(train, max_evaluations=1)
    assert [step for step, _ in saves] == [4, 8, 12, 16, 20]  # never more than 300 s apart
    assert max(files for _, files in saves) == 5  # two states, each with its description, and the new one


@everywhere
def test_at_max_time_it_saves_at_its_next_report(where, shared_ray, tmp_path):
    def dawdle(trial, step):
        time.sleep(1.5 * (step > 1 and not (tmp_path / "hurry").exists()))

    train, options = training(tmp_path, dawdle), {"checkpoint": tmp_path / "run", "max_evaluations": 1, **where}
    for seconds in 2, 4, 8, 16:  # until the worker has started in time
        with pytest.raises(ObjectiveError, match="max_time") as raised:
            search(train, max_time=seconds, **options)
        if "saved states" in str(raised.value):
            break
    stopped = Result.load(tmp_path / "run")
    assert len(stopped.curves) == len((tmp_path / "steps").read_text().splitlines()) and stopped.running.empty
    assert "1 training to go on with" in repr(stopped)
    (tmp_path / "hurry").touch()
    result = search(train, **options)
    assert result.df.duration[0] > 1.5 and not repeated(tmp_path)
    check_whole(result, tmp_path)


@pytest.mark.parametrize("executor", ["processes", "ray"])
def test_a_timeout_counts_all_segments_and_keeps_the_curve(executor, shared_ray, tmp_path):
    def slow(trial, step):
        if trial.id == 1 and step == 3 and once(tmp_path, "crash"):
            os._exit(1)
        time.sleep(1.3 * (trial.id == 1 and step in (2, 4)))

    df = search(training(tmp_path, slow), save_every=0, timeout=2, executor=executor).df
    assert list(df.status) == ["ok", "timeout"] and [step for step, _ in df.curve[1]] == [1, 2, 3]
    assert 2 <= df.duration[1] < 2.6


def test_a_pruner_judges_a_training_that_goes_on_as_it_would_have(tmp_path):
    def interrupt(trial, step):
        if step == 2 and trial.id % 3 == 0 and once(tmp_path, f"stop {trial.id}"):
            raise KeyboardInterrupt

    options = {"pruner": ASHA(max_step=STEPS), "max_evaluations": 20, "save_every": 0}
    while (result := search(training(tmp_path, interrupt), checkpoint=tmp_path / "run", **options)).evaluations < 20:
        pass
    assert_same_rows(result, search(training(tmp_path), **options))
    assert 5 < (result.df.status == "pruned").sum() < 20


def test_an_optimizer_goes_on_without_a_checkpoint_and_takes_its_files_into_one(tmp_path):
    def interrupt(trial, step):
        if (trial.id, step) == (1, 4) and once(tmp_path, "stop"):
            raise KeyboardInterrupt

    optimizer, train = RandomSearch(X, seed=0, max_evaluations=2), training(tmp_path, interrupt)
    assert list(optimizer.optimize(train, executor="inline", save_every=0).curves.query("id == 1").step) == [1, 2, 3]
    optimizer.optimize(train, checkpoint=tmp_path / "run", executor="inline", keep_results=True)
    assert not repeated(tmp_path)
    check_whole(Result.load(tmp_path / "run"), tmp_path)


def test_states_are_not_given_to_other_code_or_another_point(tmp_path):
    def first(trial, x):
        trial.report(1, x, save=lambda folder: None)
        raise KeyboardInterrupt

    def second(trial, x):
        trial.report(9, x)
        return trial.step

    search(first, checkpoint=tmp_path, save_every=0)
    with pytest.raises(CheckpointError, match="keep_results"):
        search(second, checkpoint=tmp_path)
    assert search(second, checkpoint=tmp_path, keep_results=True).df.value[0] == 1
    search(first, checkpoint=tmp_path / "other", save_every=0)
    assert not Result.load(tmp_path / "other").belongings.folders.saved(0, "another point")


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (lambda trial: trial.report(0, 1.0, save=print), "from 1"),
        (lambda trial: trial.report(1, 1.0, 0.5), "a function as `save`"),
        (lambda trial: [trial.report(1, 1.0, print, fold=fold) for fold in (0, 1)], "rising"),
    ],
)
def test_mistakes(report, message):
    with pytest.raises(ObjectiveError, match=message):
        search(lambda trial, x: report(trial))


SCRIPT = """
    import multiprocessing, os, sys, time
    import hone_ray

    def train(trial, x):
        (loader := multiprocessing.get_context("fork").Process(target=time.sleep, args=(99,), daemon=True)).start()
        try:
            for step in range(trial.step + 1, 7):
                with open("steps", "a") as steps:
                    print(trial.id, step, file=steps)
                while step == 3 and not os.path.exists("go"):
                    time.sleep(0.02)
                time.sleep(0.5 * (not os.path.exists("hurry")) * (step > 2))
                assert loader.is_alive() or sys.argv[1] == "inline" and os.path.exists("terminated")
                trial.report(step, x / step, save=lambda folder: None)
        finally:
            open("cleaned", "w").close()
        return x / 6

    options = dict(method="random", max_evaluations=1, workers=1, checkpoint="run", executor=sys.argv[1])
    options.update(grace=float(sys.argv[2]), save_every=float(sys.argv[3]))
    hone_ray.optimize(train, [hone_ray.RangeParameter("x", 0, 1)], **options)
"""


def start_at_step_3(folder, *arguments):
    driver = start_script(folder, SCRIPT, *arguments, start_new_session=True)
    wait_until(lambda: (folder / "steps").exists() and "0 3" in (folder / "steps").read_text())
    return driver


def finish(folder):
    (folder / "hurry").touch(), (folder / "go").touch()
    run_script(folder, SCRIPT, "inline", 25, 300)
    assert list(Result.load(folder / "run").curves.step) == [1, 2, 3, 4, 5, 6]
    return repeated(folder)


@pytest.mark.parametrize(
    ("executor", "number"),
    [("inline", signal.SIGINT), ("inline", signal.SIGTERM), ("processes", signal.SIGINT), slow("ray", signal.SIGTERM)],
)
def test_at_a_signal_it_saves_at_its_next_report(executor, number, tmp_path):
    driver = start_at_step_3(tmp_path, executor, 25, 300)
    if number == signal.SIGTERM:
        (tmp_path / "terminated").touch()
    os.killpg(driver.pid, number)
    time.sleep(3 if executor == "processes" else 0.7)  # longer than an evaluation that cannot save may take
    (tmp_path / "go").touch()
    err = driver.communicate(timeout=60)[1]
    assert driver.returncode == (143 if number == signal.SIGTERM else 0) and (tmp_path / "cleaned").exists(), err
    assert executor != "processes" or ("Waiting up to 25 s" in err and "saved at step" in err)
    assert 3 <= len(Result.load(tmp_path / "run").curves) < 6 and not finish(tmp_path)


@pytest.mark.parametrize(("executor", "number"), [("inline", signal.SIGINT), ("processes", signal.SIGTERM)])
def test_without_a_report_in_time_it_still_cleans_up(executor, number, tmp_path):
    driver = start_at_step_3(tmp_path, executor, 2, 0)
    os.killpg(driver.pid, number)
    err = driver.communicate(timeout=60)[1]
    assert driver.returncode == (143 if number == signal.SIGTERM else 0) and (tmp_path / "cleaned").exists(), err
    assert finish(tmp_path) == ["0 3"]


@pytest.mark.slow
def test_an_inline_training_that_is_often_killed_but_gets_on_is_not_blamed(tmp_path):
    source = """
        import os, hone_ray

        def train(trial, x):
            trial.report(trial.step + 1, x, save=lambda folder: None)
            return x if trial.step == 4 else os.kill(os.getpid(), 9)

        space = [hone_ray.RangeParameter("x", 0, 1)]
        hone_ray.optimize(train, space, method="random", max_evaluations=1, checkpoint="run", save_every=0)
    """
    for status in -9, -9, -9, -9, 0:
        run_script(tmp_path, source, status=status)
    assert list(Result.load(tmp_path / "run").curves.step) == [1, 2, 3, 4, 5]
