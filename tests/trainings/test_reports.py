"""Reports: live, with metrics, in folds and for several objectives."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pytest
import ray
from click.testing import CliRunner

import hone_ray
from hone_ray import ASHA, MedianPruner, ObjectiveError, RayExecutor, Result
from hone_ray.cli.main import main
from hone_ray.executors.base import LocalLink
from hone_ray.executors.ray.cluster import slots
from hone_ray.executors.ray.mailbox import Mailbox
from hone_ray.scheduler.standings import Standings, TrialPruner
from hone_ray.storage import recorder
from hone_ray.storage.places import locate
from hone_ray.storage.records import Reader
from tests.support import assert_same_rows, box, slow, wait_until
from tests.trainings.support import everywhere, in_workers, search

optimize = functools.partial(hone_ray.optimize, executor="inline")
TWO = {"error": "minimize", "speed": "maximize"}


def test_a_trial_knows_the_directions_and_the_last_step():
    seen = []

    def train(trial, x):
        seen.append((trial, trial.objectives, trial.last_step))
        return {"error": x, "speed": x}

    search(train, objectives=TWO, steps_per_trial=3)
    assert seen[0][1:] == (TWO, 3) and seen[0][0].objectives == {}


@everywhere
def test_reports_and_logs_are_seen_while_the_evaluation_runs(where, shared_ray, tmp_path):
    def train(trial, x):
        for step in 1, 2, 3:
            trial.report(step, x / step, accuracy=np.float32(0.5), phase="warm")
        print("waiting")
        wait_until((tmp_path / "go").exists)
        return x

    def look():
        try:
            wait_until(lambda: list(tmp_path.glob("run/journal*")) and len(Result.load(tmp_path / "run").curves) == 3)
            result = Result.load(tmp_path / "run")
            wait_until(lambda: result.log(0) == "waiting\n")
            return result, CliRunner().invoke(main, ["status", str(tmp_path / "run")]).output
        finally:
            (tmp_path / "go").touch()

    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(look)
        ended = search(train, checkpoint=tmp_path / "run", max_evaluations=1, **where)
    (live, status), x = seen.result(), ended.df.x[0]
    (row,) = live.running.reset_index().drop(columns="start").to_dict("records")
    reported = {"step": 3, "value": x / 3, "accuracy": 0.5, "phase": "warm"}
    assert row == {"id": 0, "x": x, "worker": ended.df.worker[0], **reported}
    assert live.df.empty and live.curves.equals(ended.curves) and f"step 3: {x / 3:.6g}" in status
    assert ended.running.empty and Result.load(tmp_path / "run").running.empty


def test_a_reader_that_follows_and_one_that_takes_digests_agree(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "DIGEST_EVERY", 3)
    monkeypatch.setattr("hone_ray.storage.live._EVERY", 0)
    follower = Reader(*locate(tmp_path))

    def train(trial, x):
        for step in range(1, 9):
            trial.report(step, x, twice=2 * step)
            wait_until(lambda: len(Result.load(tmp_path).curves) == 8 * trial.id + step)  # noqa: B023
            assert [more["twice"] for more in follower.read().table.trainings[trial.id].metrics][-1] == 2 * step
            assert len(follower.read().table.trainings[trial.id].curve) == step
        return x

    assert set(search(train, checkpoint=tmp_path, on_error="raise").df.status) == {"ok"}


def test_pruned_rows_keep_their_last_metrics(tmp_path):
    def train(trial, x):
        for step in range(1, 10):
            trial.report(step, x, accuracy=step / 10, **({"warmup": x} if step == 1 else {}))
        return {"value": x, "accuracy": 1.0}

    search(train, pruner=ASHA(max_step=9), max_evaluations=30, checkpoint=tmp_path)
    result = Result.load(tmp_path)
    pruned = result.df.query("status == 'pruned'")
    assert len(pruned) > 10 and list(pruned.accuracy) == [len(curve) / 10 for curve in pruned.curve]
    assert pruned.warmup.equals(pruned.x) and list(result.curves) == ["id", "step", "value", "accuracy", "warmup"]
    assert {line.get_text() for line in result.plot.curves().get_legend().get_texts()} == {"pruned", "ok", "best"}
    plt.close("all")


@pytest.mark.parametrize("method", ["auto", "cmaes", "genetic"])
def test_an_objective_prunes_itself_also_before_any_report(method, tmp_path):
    def train(trial, x0, x1):
        if x0 > 0:
            trial.report(1, x0)
        if abs(x0) > 2:
            trial.prune()
        return x0**2 + x1**2

    optimize(
        train,
        box(2),
        method=method,
        max_evaluations=25,
        seed=0,
        initial_points={"x0": -4, "x1": 0},
        checkpoint=tmp_path,
    )
    result = Result.load(tmp_path)
    assert list(result.df.status == "pruned") == list(abs(result.df.x0) > 2) and np.isnan(result.df.value[0])
    assert result.importance().sum() == pytest.approx(1) and result.plot.contour("x0", "x1") and result.plot.history()
    plt.close("all")


def trade_off(trial, x0, x1):
    """The front is where x1 is 0."""
    for step in range(1, 10):
        values = {"error": x0 + abs(x1) + 1 / step, "speed": x0 - abs(x1)}
        trial.report(step, values)
    return values


@pytest.mark.parametrize("pruner", [ASHA(max_step=9), MedianPruner()], ids=repr)
def test_pruning_with_several_objectives_spares_the_front(pruner, tmp_path):
    options = {"objectives": TWO, "method": "random", "seed": 0, "max_evaluations": 120}
    whole = optimize(trade_off, box(2), **options)
    optimize(trade_off, box(2), pruner=pruner, checkpoint=tmp_path, callback=lambda r: r.evaluations > 50, **options)
    result = optimize(trade_off, box(2), pruner=pruner, checkpoint=tmp_path, **options)
    assert_same_rows(result, optimize(trade_off, box(2), pruner=pruner, **options))
    pruned = result.df.query("status == 'pruned'")
    assert len(pruned) > 45 and list(result.front.index) == list(whole.front.index)
    assert np.allclose(pruned.speed, pruned.x0 - abs(pruned.x1)) and list(result.curves) == ["id", "step", *TWO]
    assert result.plot.curves("speed").get_ylabel() == "speed" and result.importance("speed")["x0"] > 0.3
    plt.close("all")
    with pytest.raises(ObjectiveError, match="needs a dict with"):
        optimize(lambda trial, x0: trial.report(1, x0), box(1), **options)


@pytest.mark.parametrize("steps", [[1], [0, 1, 2, 3]], ids=str)
def test_steps_restart_in_each_fold_and_only_equal_folds_are_compared(steps, tmp_path):
    def validate(trial, x):
        for fold in np.arange(3):
            for step in steps:
                trial.report(step, x + 10 * fold, fold=fold)
        return x

    options = {"pruner": MedianPruner(), "max_evaluations": 40}
    search(validate, checkpoint=tmp_path, callback=lambda result: result.evaluations > 20, **options)
    result = search(validate, checkpoint=tmp_path, **options)
    assert_same_rows(result, search(validate, **options))
    assert (result.df.status == "pruned").sum() > 12 and result.best_value == result.df.x.min()
    best = result.curves[result.curves.id == result.best_id]
    assert list(zip(best.fold, best.step, strict=True)) == [(fold, step) for fold in range(3) for step in steps]
    with pytest.raises(ObjectiveError, match="give fold="):
        search(lambda trial, x: [trial.report(step, x) for step in (1, 2, 1)])


@pytest.mark.parametrize(
    ("reports", "warns"),
    [([(0.5, 0), (0.6, 1)], 1), ([(0.5, 10), (0.7, 20)], 1), ([(0.5, 0.3), (1, 0.2)], 0), ([(1, 1), (2, 2)], 0)],
)
def test_optunas_order_gets_one_warning(reports, warns, caplog):
    search(lambda trial, x: [trial.report(*each) for each in reports] and x)
    assert caplog.text.count("unlike Optuna's") == warns


@in_workers
def test_one_worker_prunes_as_inline(where, shared_ray):
    def train(trial, x):
        for step, noise in enumerate(np.random.default_rng(trial.seed).random(9), 1):
            trial.report(step, x + noise / step)
        return x

    options = {"pruner": ASHA(max_step=9), "max_evaluations": 150}
    assert_same_rows(search(train, **options, **where), search(train, executor="inline", **options))


def test_only_a_verdict_waits():
    link, awaited = LocalLink(None), []

    def swap(news, read):
        awaited.append(read is not None)
        return link.swap(news, read)

    one, other = (Standings(ASHA(max_step=1000), {"value": 1.0}) for _ in range(2))
    one.connect(swap)
    pruning = TrialPruner(one, 0)
    assert not any(pruning.should_prune(0, step, 0.1) for step in range(1, 1001))
    one.finish_chunk()
    assert 2 <= sum(awaited) <= 2 * 7 + 1  # at each rung, the report after it, and the end
    other.connect(swap)
    assert TrialPruner(other, 1).should_prune(0, 1, 0.2)


def test_workers_that_swap_at_once_all_see_one_list(shared_ray):
    def worker(name):
        mailbox, seen = Mailbox("swaps"), []
        for number in range(60):
            seen += mailbox.swap(b"%d %d" % (name, number), len(seen))
        return seen

    with ThreadPoolExecutor(4) as pool:
        lists = list(pool.map(worker, range(4)))
    whole = Mailbox("swaps").swap(None, 0)
    assert len(set(whole)) == len(whole) == 240 and all(seen == whole[: len(seen)] for seen in lists)


@pytest.mark.parametrize("timeout", [None, slow(99)])
def test_an_evaluations_tasks_and_actors_use_its_bundles(timeout, shared_ray, tmp_path):
    def objective(trial, x):
        def group(step):
            trial.report(step, x, save=lambda folder: (folder / "state").touch())
            return ray.util.get_current_placement_group().id.hex(), os.getpid()

        class Left:
            def group(self):
                return group(1)

        objective.left = ray.remote(num_cpus=1)(Left).remote()  # it must not keep the next evaluation waiting
        found = [ray.get(objective.left.group.remote()), ray.get(ray.remote(group).remote(2))]
        return {
            "value": x,
            "groups": {name for name, _ in found},
            "pids": len({os.getpid(), *(pid for _, pid in found)}),
        }

    executor = RayExecutor(bundles=[{"CPU": 1}] * 2)
    df = search(objective, executor=executor, workers=None, timeout=timeout, save_every=0).df
    assert list(df.pids) == [3, 3] and list(df.groups.map(len)) == [1, 1] and df.groups[0] != df.groups[1]
    assert list(df.curve.map(len)) == [2, 2]
    wait_until(lambda: {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"})


def test_bundles_that_cannot_fit_are_refused(shared_ray):
    with pytest.raises(ValueError, match="bundles, which need CPU: 3. They have CPU: 2"):
        search(lambda x: x, executor=RayExecutor(bundles=[{"CPU": 1}] * 3))
    for bundles, message in ([{"gpu": 1}], "write 'GPU'"), ([{}], "asks for nothing"), ([], "at least 1"):
        with pytest.raises(ValueError, match=message):
            RayExecutor(bundles=bundles)
    nodes = [{"Resources": {"CPU": 8, "GPU": 3}}] * 3
    assert slots(nodes, RayExecutor(bundles=[{"GPU": 1}] * 4).needs) == 2
    assert slots(nodes, RayExecutor(bundles=[{"GPU": 2}] * 2, cpus=8).needs) == 1
