"""Runs of format 1 that imported another tuner's broken or short trials as successes."""

import shutil

import pytest

from hone_ray import CheckpointError, RandomSearch, Result
from tests.tables.old_imports import FOLDER, STORED, TABLES, search


@pytest.fixture(params=TABLES)
def stored(request, tmp_path):
    return TABLES[request.param], shutil.copytree(FOLDER / request.param, tmp_path / "run")


@pytest.mark.parametrize("budget", [STORED, 12])
def test_the_unchanged_script_resumes_and_such_a_trial_is_never_the_best(stored, budget, tmp_path):
    table, folder = stored
    before = Result.load(folder)
    assert before.best_value == -9
    result = search(table, folder, budget)
    result.save(tmp_path / "saved")
    again = [Result.load(folder), Result.load(tmp_path / "saved"), search(table, folder, 16), search(None, folder, 20)]
    assert result.evaluations == budget
    for each in (result, *again):
        assert (each.best_params, each.best_value) == ({"x": 0.6}, 0.6)
        assert each.df.value.tolist()[: len(before.df)] == before.df.value.tolist()
        assert (each.df.feasible == (each.df.value > 0)).all()
    assert RandomSearch(result.search_space, history=result).result().best_value == 0.6


def test_other_scores_are_still_refused(stored):
    table, folder = stored
    with pytest.raises(CheckpointError, match="history holds other scores"):
        search(table | {"value": [0.6, -9.0, 0.7, -8.0]}, folder, 12)
