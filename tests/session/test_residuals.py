"""Residuals in place of a value: how they are returned, stored and read back."""

import math

import numpy as np
import pandas as pd
import pytest

from hone_ray import AutoOptimizer, ObjectiveError, RandomSearch, Result, optimize
from hone_ray.tables.export import export
from tests.support import box

SPACE, TIMES = box(2), np.linspace(0, 1, 6)


def line(x0, x1, times=TIMES):
    return {"residuals": x0 + x1 * times - (1 + 2 * times)}


def search(objective=line, n=8, **settings):
    return optimize(objective, SPACE, max_evaluations=n, seed=0, progress=False, **settings)


def told(returned, **settings):
    optimizer = RandomSearch(SPACE, **settings)
    for trial, each in zip(optimizer.ask(len(returned)), returned, strict=True):
        optimizer.tell(trial, each)
    return optimizer.result()


@pytest.mark.parametrize("form", [list, tuple, np.float32, pd.Series, lambda each: np.array([each]).T])
def test_the_value_is_their_sum_of_squares(form):
    result = told([{"residuals": form([3, -4]), "note": "a"}])
    assert result.best_value == 25 and result.best_outputs["residuals"].ravel().tolist() == [3, -4]


def test_they_give_the_only_objective_or_the_one_called_value():
    assert told([{"residuals": [3]}], objectives={"misfit": "minimize"}).df.misfit.tolist() == [9]
    both = {"mass": "minimize", "value": "minimize"}
    assert told([{"residuals": [3], "mass": 1}], objectives=both).df.value.tolist() == [9]


def test_beside_another_value_they_are_just_an_output():
    result = search(lambda x0, x1: {"value": x0, "residuals": [1.0] * (1 + (x1 > 0))})
    assert set(result.df.status) == {"ok"} and result.info["chose"] == "bayesian"


@pytest.mark.parametrize("wrong", [[], None, "1 2", ["1"], [1j], [[1, 2], [3]], {"a": 1}], ids=repr)
def test_what_is_no_array_of_numbers_is_named(wrong):
    with pytest.raises(ObjectiveError, match="as 'residuals', which must be an array"):
        search(lambda x0, x1: {"residuals": wrong})


def test_a_residual_that_is_not_finite_fails_its_row():
    flawed = [[1, math.nan, math.inf], [None, 1, 1], np.ma.array([1, 1, 1], mask=[0, 0, 1]), [1e200, 1, 1]]
    assert told([{"residuals": each} for each in flawed]).df.error.tolist() == [
        "residuals[1] is nan, and 1 more are not finite",
        "residuals[0] is nan",
        "residuals[2] is nan",
        "value is inf",
    ]


@pytest.mark.parametrize("first", [-1, 1])
def test_a_row_with_fewer_residuals_fails_whenever_it_comes(first, tmp_path):
    def stopping(x0, x1):
        return {"residuals": [1e-9]} if x0 < 0 else line(x0, x1)

    options = {"initial_points": [{"x0": first, "x1": 0}, {"x0": -first, "x1": 0}], "checkpoint": tmp_path}
    for result in search(stopping, 15, **options), Result.load(tmp_path):
        assert ((result.df.status == "failed") == (result.df.x0 < 0)).all()
        assert "it gave 1 residuals, and another point 6" in result.df.error.dropna().iloc[0]
        assert result.best_params == pytest.approx({"x0": 1, "x1": 2})


def test_an_array_that_the_objective_reuses_is_copied():
    buffer = np.zeros(6)
    df = search(lambda x0, x1: {"residuals": np.add(line(x0, x1)["residuals"], 0, out=buffer)}).df
    assert [each @ each for each in df.residuals] == pytest.approx(df.value.tolist())


@pytest.mark.parametrize("settings", [{"vectorized": True}, {"executor": "processes", "workers": 1}])
def test_other_ways_to_evaluate(settings):
    def lines(x0, x1):
        return {"residuals": np.add.outer(x0, 0 * TIMES) + np.multiply.outer(x1, TIMES) - (1 + 2 * TIMES)}

    assert search(lines, **settings).best_value < 1e-12


def test_by_hand():
    optimizer = AutoOptimizer(SPACE, seed=0)
    for _ in range(5):
        for trial in optimizer.ask(3):
            optimizer.tell(trial, line(**trial.params))
    assert optimizer.result().best_value < 1e-12


@pytest.mark.parametrize("form", ["result", "rows", "a.csv", "a.json"])
def test_a_history_teaches_the_models(form, tmp_path):
    def long(x0, x1):
        return line(x0, x1, np.linspace(0, 1, 1500))

    history = old = search(long, 6, method="random")
    if form == "rows":
        history = [params | long(**params) for params in old.df[["x0", "x1"]].to_dict("records")]
    elif form != "result":
        export(old, history := tmp_path / form)
    result = search(long, 3, history=history)
    assert result.df.value[:6].tolist() == pytest.approx(old.df.value.tolist()) and result.best_value < 1e-9


def test_thousands_take_little_more_room_than_their_numbers(tmp_path):
    result = search(lambda x0, x1: line(x0, x1, np.linspace(0, 1, 5000)), 60, checkpoint=tmp_path)
    assert result.best_value < 1e-12 and len(Result.load(tmp_path).best_outputs["residuals"]) == 5000
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 2 * 60 * 5000 * 8
