"""A resume in a space that has grown."""

import dataclasses
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import (
    CheckpointError,
    ChoiceParameter,
    FixedParameter,
    Optimizer,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
    steer,
)
from hone_ray.space.stored import dump_space, point_key
from hone_ray.space.widening import Widening
from tests.support import ROOT, assert_same_rows, rows

NARROW, WIDE = ([RangeParameter("x", 0.0, high, step=0.125), RangeParameter("y", -1.0, 1, step=0.5)] for high in (1, 4))


def bowl(x, y):
    return (x - 3) ** 2 + y**2


class Scatter(Optimizer):
    def run_step(self, batch_size):
        step = self.state["step"] = self.state.get("step", -1) + 1
        return [{"x": step // 2 / 8, "y": step % 2}]


@pytest.mark.parametrize("method", ["auto", "random", "grid", "cmaes", "genetic", "tempering", Scatter])
def test_it_goes_on_with_the_same_ids_and_uses_the_new_room(method, tmp_path):
    def run(space, budget, folder="a"):
        settings = {"method": method, "seed": 2, "checkpoint": tmp_path / folder}
        return optimize(bowl, space, max_evaluations=budget, **settings)

    first = run(NARROW, 10)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    run(WIDE, 20)
    second = run(WIDE, 40)
    pd.testing.assert_frame_equal(rows(second).loc[:9], rows(first))
    assert second.evaluations == 40 and (second.best_params["x"] > 1 or method == "grid")
    assert not second.df.duplicated(["x", "y"]).any()
    assert method is not Scatter or second.df["x"].tolist() == [step // 2 / 8 for step in range(40)]
    assert_same_rows(second, run(WIDE, 40, "b"))
    assert_same_rows(second, loaded := Result.load(tmp_path / "a"))
    assert loaded.search_space["x"].maximum == 4
    with pytest.raises(CheckpointError, match="maximum was 4.0 and is now 1.0"):
        run(NARROW, 50)


def test_the_summary_names_an_edge_until_the_range_is_wide_enough(tmp_path):
    advice = "at the edge  x (maximum 1); to look beyond, widen the range, raise the budget and resume"
    assert advice in str(optimize(bowl, NARROW, max_evaluations=20, seed=0, checkpoint=tmp_path))
    assert "edge" not in str(optimize(bowl, WIDE, max_evaluations=20, seed=0, checkpoint=tmp_path))
    assert steer(tmp_path).add({"x": 3, "y": 0}) == {"x": 3, "y": 0}


def test_new_choices_bring_their_own_parameters_and_a_fixed_one_is_set_free(tmp_path):
    def space(models, depth, *more):
        model, c = ChoiceParameter("model", models), RangeParameter("c", 1, 9)
        conditions = [model[[m for m in models if m.startswith("svm")]] >> c, *(model["boost"] >> p for p in more)]
        return SearchSpace([*more, model, c, depth], [p <= 0.9 for p in more], conditions)

    def score(model, depth, c=5, rate=1):
        return depth + c + rate

    history = [{"model": "tree", "depth": 3, "value": 9}, {"model": "svm2", "c": 1, "depth": 3, "value": 5}]
    settings = {"initial_points": [{"model": "svm"}, {"model": "tree", "depth": 3}], "history": history, "seed": 0}
    settings |= {"checkpoint": tmp_path, "related": [[{"model": "svm", "c": c, "value": c} for c in range(1, 9)]]}
    first = optimize(score, space(["tree", "svm"], FixedParameter("depth", 3)), max_evaluations=6, **settings)
    wider = space(
        ["boost", "svm", "svm2", "tree"], RangeParameter("depth", 1, 5, integer=True), RangeParameter("rate", 0, 1)
    )
    for budget in 15, 25:
        second = optimize(score, wider, max_evaluations=budget, **settings)
    pd.testing.assert_frame_equal(rows(second).loc[first.df.index, list(rows(first))], rows(first), check_dtype=False)
    assert {"boost", "svm2"} <= set(second.df["model"]) and second.best_params["depth"] == 1
    assert_same_rows(Result.load(tmp_path), second)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (RangeParameter("x", 0, 1), RangeParameter("x", 0.5, 4), "minimum was 0.0"),
        (RangeParameter("x", 1, 2), RangeParameter("x", 1, 4, log=True), "log was False"),
        (RangeParameter("x", 0, 4, step=2), RangeParameter("x", -1, 9, step=2), "minimum was 0"),
        (RangeParameter("x", 0, 10, step=5), RangeParameter("x", 0, 10, step=2), "step was 5"),
        (RangeParameter("x", 0, 1), RangeParameter("x", 0, 4, step=0.5), "step was None"),
        (ChoiceParameter("x", [1, 2]), ChoiceParameter("x", [1, 3, 4]), "choices was"),
        (FixedParameter("x", 9), RangeParameter("x", 0, 4), "kind was"),
    ],
)
def test_what_is_not_just_wider_is_refused(old, new, cause, tmp_path):
    optimize(bowl, [old, RangeParameter("y", -1, 1)], max_evaluations=2, checkpoint=tmp_path)
    with pytest.raises(CheckpointError, match=cause):
        optimize(bowl, [new, RangeParameter("y", -2, 2)], max_evaluations=4, checkpoint=tmp_path)


def test_a_refused_objective_leaves_the_run_narrow(tmp_path):
    optimize(bowl, NARROW, max_evaluations=4, checkpoint=tmp_path)
    with pytest.raises(CheckpointError, match="objective"):
        optimize(lambda x, y: 100 + x, WIDE, max_evaluations=8, checkpoint=tmp_path)
    assert optimize(bowl, NARROW, max_evaluations=6, checkpoint=tmp_path).evaluations == 6


@pytest.mark.parametrize("url", ["", "local://"])
def test_files_and_saved_states_stay_with_their_rows(url, tmp_path):
    trained = []

    def train(kind, x, trial):
        (trial.dir / "kind").write_text(kind)
        for step in range(trial.step + 1, 9):
            trained.append((trial.id, step))
            if trained[-1] == (2, 3):
                signal.raise_signal(signal.SIGINT)
            trial.report(step, x, save=lambda folder: None)
        return x

    def run(kinds):
        space = [ChoiceParameter("kind", kinds), RangeParameter("x", 0, 1)]
        return optimize(train, space, max_evaluations=6, checkpoint=f"{url}{tmp_path}", keep_results=True)

    assert run(["a", "b"]).stop_reason == "interrupted"
    after = run(["new", "newer", "b", "a"])
    assert trained == [(id, step) for id in range(6) for step in range(1, 9)]
    assert all((after.dir(id) / "kind").read_text() == kind for id, kind in after.df["kind"].items())


def test_a_run_of_format_1_can_grow(tmp_path):
    shutil.copytree(ROOT / "tests/storage/format_1/random", tmp_path / "run")
    first = Result.load(tmp_path / "run")
    space = [dataclasses.replace(each, maximum=each.maximum + 50) for each in first.search_space]
    settings = {key: getattr(first.study.config, key, None) for key in first.study.given} | {"max_evaluations": 30}
    for _ in range(2):
        second = optimize(
            lambda **_: 1.0, space, method="random", checkpoint=tmp_path / "run", keep_results=True, **settings
        )
    pd.testing.assert_frame_equal(second.df.loc[first.df.index], first.df)
    assert second.df[space[0].name].max() > first.search_space[space[0].name].maximum


@given(st.permutations("abcde"), st.integers(2, 4), st.sampled_from([None, 2]), st.integers(0, 3), st.integers(0, 99))
def test_a_carried_point_has_the_same_values_and_key(order, count, choose_n, more, seed):
    def space(choices, low, fixed):
        kind, n = ChoiceParameter("kind", choices), RangeParameter("n", low, 6, step=2)
        return SearchSpace([ChoiceParameter("some", choices, choose_n), kind, n, fixed], [], [kind["a"] >> [n, fixed]])

    old = space(list("abcd"[:count]), 2, FixedParameter("f", 1))
    new = space(list(order), 2 - 2 * more, RangeParameter("f", 0, 2) if more else ChoiceParameter("f", [0, 1]))
    widening, points = (
        Widening(dump_space(old), dump_space(new)),
        old.from_unit(old.sample_unit(8, np.random.default_rng(seed))),
    )
    carried = widening.carry(points, old, new)
    assert widening.narrowed == dump_space(old)
    for one, other, params in zip(points, carried, old.decode(points), strict=True):
        assert np.array_equal(new.encode(params), other, equal_nan=True) and point_key(old, one) == point_key(
            new, other
        )
