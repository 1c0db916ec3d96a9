"""What a first script gets wrong, often by Optuna's habits, and what it is told."""

import json
import random
import subprocess
import sys

import optuna
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import CheckpointError, RangeParameter, optimize
from hone_ray.storage.liveness import driver_state
from hone_ray.storage.places import checkpoint_store
from tests.trainings.support import X, search


def plain(x):
    return x


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"pruner": optuna.pruners.MedianPruner()}, "hone_ray's ASHA"),
        ({"callback": lambda study, trial: None}, "one argument"),
        ({"conditions": []}, r"SearchSpace\(parameters, conditions="),
        ({"checkpoint": "sqlite:///study.db"}, "not a database"),
    ],
)
def test_a_setting_in_optunas_style_is_refused_before_any_evaluation(settings, advice):
    with pytest.raises(ValueError, match=advice):
        search(lambda x, trial: pytest.fail("It was evaluated."), **settings)


def test_optunas_attributes_name_ours():
    with pytest.raises(ValueError, match="Parameters come as arguments"):
        search(lambda trial: trial.suggest_float("x", 0, 1))
    result = search(lambda x, trial: x if trial.id else trial.should_prune())
    assert "trial.report(step, value) ends" in result.df.error[0]
    with pytest.raises(AttributeError, match="Use best_id"):
        result.best_trial  # noqa: B018


def test_optunas_exception_prunes_at_the_last_report():
    def train(x, trial):
        trial.report(1, 7.0)
        if trial.id:
            raise optuna.TrialPruned
        return x

    assert search(train).df.loc[1, ["status", "value"]].tolist() == ["pruned", 7]


def test_a_study_serves_as_history_or_as_a_related_run():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 8)
    assert search(plain, history=study).df.value[:8].tolist() == [trial.value for trial in study.trials]
    assert len(search(plain, related=[study], method="auto").study.problem.related) == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_reports_that_oppose_the_value_get_a_warning(sign, caplog):
    search(lambda x, trial: trial.report(1, sign * x) or x**2, max_evaluations=12)
    assert caplog.text.count("report the measure that the objective returns") == (sign < 0)


def test_a_best_row_without_files_says_why(caplog):
    earlier = search(lambda x, trial: (trial.dir / "model").touch() or -1)
    assert earlier.best_dir.exists() and not caplog.text
    assert not search(plain, history=earlier).best_dir.exists() and "came from history" in caplog.text
    assert not search(plain).best_dir.exists() and "never used trial.dir" in caplog.text


def test_rows_that_raised_are_mentioned_once_after_an_edit(tmp_path, caplog):
    search(lambda x, trial: x / trial.id**0 if trial.id else 1 / 0, checkpoint=tmp_path)
    for budget in 3, 4:
        search(lambda x, trial: x, checkpoint=tmp_path, max_evaluations=budget)
    assert caplog.text.count("the rows that had raised (1) stay failures") == 1


def test_a_refused_resume_advises_what_works(tmp_path):
    search(plain, checkpoint=tmp_path)
    with pytest.raises(CheckpointError, match="history=Result.load"):
        search(plain, checkpoint=tmp_path, seed=1)
    space, settings = [*X, RangeParameter("y", 0, 1)], {"method": "random", "seed": 0, "max_evaluations": 2}
    with pytest.raises(CheckpointError, match=r"related=\["):
        optimize(lambda x, y: x, space, checkpoint=tmp_path, **settings)
    assert optimize(lambda x, y: x, space, related=[tmp_path], max_evaluations=2).evaluations == 2


def forgetful(x, trial):
    """It saves its loss, and not its random generator."""
    rng, loss = random.Random(trial.seed), json.loads((trial.restored / "loss").read_text()) if trial.restored else 9
    for step in range(trial.step + 1, 10):
        loss = x + (loss - x) * rng.uniform(0.4, 0.6)
        trial.report(step, loss, save=lambda folder, loss=loss: (folder / "loss").write_text(str(loss)))
    return loss


def in_steps(objective, steps, **settings):
    return optimize(objective, X, steps_per_trial=9, max_total_steps=steps, seed=0, progress=False, **settings)


def test_a_training_that_saves_no_random_state_resumes(tmp_path, caplog):
    first = in_steps(forgetful, 36, checkpoint=tmp_path)
    assert first.table.resumed[first.best_id] and "trial.restored" not in caplog.text
    assert in_steps(forgetful, 70, checkpoint=tmp_path).total_steps > 55
    assert "`save` leaves something out" in caplog.text


def test_a_training_that_ignores_its_state_gets_a_warning(caplog):
    def train(x, trial):
        for step in range(trial.step + 1, 10):
            trial.report(step, x + 1 / step, save=lambda folder: None)
        return x + 1 / 9

    in_steps(train, 45)
    assert caplog.text.count("without having read trial.restored") == 1


@pytest.mark.parametrize("seconds", [0.1, 20])
def test_a_long_check_at_a_resume_is_announced(seconds, tmp_path, caplog):
    for budget in 2, 3:
        search(plain, checkpoint=tmp_path, max_evaluations=budget, executor=VirtualExecutor(1, lambda id: seconds))
    assert ("runs again for about 20 s" in caplog.text) == (seconds == 20)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lists its locks.")
def test_a_driver_is_alive_before_its_first_record(tmp_path):
    search(plain, checkpoint=tmp_path)
    source = (
        "import sys, hone_ray.storage.checkpoint as c; held = c.Checkpoint(sys.argv[1]); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", source, tmp_path], stdin=-1, stdout=-1) as driver:
        driver.stdout.readline()
        state = driver_state(checkpoint_store(tmp_path))
        driver.communicate(b"\n")
    assert state.alive and state.name.endswith(f":{driver.pid}")
    assert not driver_state(checkpoint_store(tmp_path)).alive
