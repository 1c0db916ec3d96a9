"""Runs that were stored when < meant <=, and when labels showed attributes, resume with their unchanged scripts."""

import shutil
from unittest import mock

import pandas as pd
import pytest

from hone_ray import CheckpointError, GeneticOptimizer, Result, SearchSpace, optimize
from hone_ray.executors.base import Chunk
from tests.space import old_runs
from tests.space.old_runs import BUDGET, CONSTRAINED, FOLDER, KEY, ORDERED, SCRIPTS, STORED, high, low
from tests.support import assert_same_rows


@pytest.fixture
def copy(tmp_path):
    return lambda name, to="run": shutil.copytree(FOLDER / name, tmp_path / to)


def resumed(name, folder):
    """The rows that are new, and the result as it is returned, loaded, saved, and resumed once more."""
    before = Result.load(folder).df.drop(columns="feasible", errors="ignore")
    result = SCRIPTS[name](folder, BUDGET)
    result.save(saved := folder.with_name("saved"))
    results = result, Result.load(folder), Result.load(saved), SCRIPTS[name](folder, BUDGET)
    for each in results:
        pd.testing.assert_frame_equal(each.df.loc[before.index, before.columns], before, check_dtype=False)
        assert set(each.df.status) == {"ok"} and each.evaluations == result.evaluations
    return result.df.drop(before.index), results


@pytest.mark.parametrize("name", CONSTRAINED)
def test_rows_on_the_edge_stay_but_none_is_the_best_or_runs_now(name, copy):
    folder = copy(name)
    old = Result.load(folder).best_params
    assert old["low"] == old["high"]
    new, results = resumed(name, folder)
    assert len(new) and (new.low < new.high).all()
    for result in results:
        df = result.df
        assert (df.feasible == (df.low < df.high)).all() and "infeasible" in repr(result)
        assert result.best_params["low"] < result.best_params["high"]
        assert (result.evaluations, result.stop_reason) == (BUDGET, "budget")


@pytest.mark.parametrize("name", ["cmaes", "custom", "noise"])
def test_no_worker_is_sent_a_pending_row_on_the_edge(name, copy):
    with mock.patch("hone_ray.session.driver.dispatch.Chunk", wraps=Chunk) as made:
        SCRIPTS[name](copy(name), BUDGET)
    # The resume evaluates two stored points again.
    sent = [point for call in made.call_args_list for point in call.args[1].tolist()]
    assert len(sent) == BUDGET - STORED + 2 and all(low < high for low, high in sent)


@pytest.mark.parametrize("name", ["cmaes", "noise", "condition"])
def test_a_second_stop_changes_nothing(name, copy):
    SCRIPTS[name](folder := copy(name), STORED + 2)
    assert_same_rows(SCRIPTS[name](folder, BUDGET), SCRIPTS[name](copy(name, "other"), BUDGET))


def test_a_custom_optimizer_keeps_its_state(copy):
    new, _ = resumed("custom", copy("custom"))
    points = list(zip(new.low, new.high, strict=True))
    assert points == sorted(points)


def test_the_front_leaves_them_out(copy):
    for result in resumed("front", copy("front"))[1]:
        assert result.df.gap.min() == 0 and result.front.gap.min() > 0


def test_a_strict_limit_judges_the_stored_rows_again(copy):
    assert Result.load(FOLDER / "limit").best_params["low"] == 8
    for result in resumed("limit", copy("limit"))[1]:
        assert result.best_params["low"] < 6 and (result.df.feasible == (result.df["size"] < 2)).all()


@pytest.mark.parametrize(
    ("name", "switched", "best", "points"),
    [("condition", "width", {"layers": 1}, 11), ("fixed", "dropout", {"layers": 2, "dropout": 1.5}, 3)],
)
def test_a_row_with_a_parameter_that_is_now_off_makes_way_for_the_point_without(name, switched, best, points, copy):
    new, results = resumed(name, copy(name))
    assert new[switched].isna().tolist() == (new.layers == 1).tolist() and (new.layers == 1).sum() == 1
    for result in results:
        assert (result.best_params, result.df.feasible.sum(), result.stop_reason) == (best, points, "exhausted")


def test_trials_on_the_edge_are_no_longer_pending(copy):
    optimizer = GeneticOptimizer(ORDERED, max_evaluations=BUDGET, seed=0)
    with optimizer.checkpoint(copy("by_hand")):
        assert len(optimizer.pending) == 9 and all(t.params["low"] < t.params["high"] for t in optimizer.pending)


def test_a_script_that_now_says_at_most_keeps_its_best(copy):
    result = SCRIPTS["random"](copy("random"), BUDGET, space=SearchSpace([low, high], [low <= high]))
    assert result.best_params["low"] == result.best_params["high"] and "feasible" not in result.df


def test_once_it_is_known_to_be_strict_a_change_is_refused(copy):
    SCRIPTS["cmaes"](folder := copy("cmaes"), BUDGET)
    with pytest.raises(CheckpointError, match="the constraints differ"):
        SCRIPTS["cmaes"](folder, BUDGET, space=SearchSpace([low, high], [low <= high]))
    assert Result.load(folder).rebuild_optimizer().ask()[0].params == old_runs.EDGE[1]


def test_other_starting_points_and_another_history_are_still_refused(copy):
    with pytest.raises(CheckpointError, match="initial_points differ"):
        SCRIPTS["cmaes"](copy("cmaes"), BUDGET, initial_points={"low": 2, "high": 9})
    with pytest.raises(CheckpointError, match="history holds other points"):
        SCRIPTS["noise"](copy("noise", "other"), BUDGET, history=[{"low": 2, "high": 9, "value": 1.0}])


def test_a_new_run_may_not_start_on_the_edge(tmp_path):
    with pytest.raises(ValueError, match=r"Starting point 1.*\(low < high\)"):
        optimize(old_runs.gap, ORDERED, max_evaluations=5, initial_points=old_runs.EDGE, checkpoint=tmp_path)


@pytest.mark.parametrize("name", ["objects", "custom"])
def test_nothing_new_repeats_a_key_from_an_old_label(name, copy, tmp_path):
    folder = copy(name)
    assert KEY in (folder / "journal-000001.jsonl").read_text()
    assert SCRIPTS[name](folder, BUDGET).evaluations == BUDGET
    loaded = Result.load(folder)
    loaded.save(tmp_path / "saved")
    texts = (tmp_path / "saved").read_text(), (folder / "journal-000002.jsonl").read_text(), loaded.df.to_csv()
    assert KEY not in "".join([*texts, repr(loaded)])


def test_old_labels_open_as_they_were_and_still_tell_the_objects_apart(copy):
    folder = copy("objects")
    assert set(Result.load(folder).df.client) == {f"Client(model={m!r}, api_key={KEY!r})" for m in ("large", "mini")}
    with pytest.raises(CheckpointError, match="'client', choices held other objects") as refusal:
        SCRIPTS["objects"](folder, BUDGET, space=old_runs.clients("mini", "large"))
    assert KEY not in str(refusal.value)
    df = SCRIPTS["objects"](folder, BUDGET).df
    assert list(df.value) == [old_runs.prompt(*row) for row in zip(df.client, df.low, strict=True)]
