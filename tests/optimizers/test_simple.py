"""NoOptimizer, RandomSearch and GridSearch."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import qmc

from hone_ray import (
    ChoiceParameter,
    ExhaustedSearchSpaceError,
    GridSearch,
    GridSearchConfig,
    RandomSearch,
    RangeParameter,
    SearchSpace,
    optimize,
)
from hone_ray.space.grid import walk
from tests.support import box


def zero(**params):
    return 0.0


def test_no_optimizer_repeats_its_starting_point_or_the_middle():
    assert set(optimize(zero, box(1), method="none", max_evaluations=30, initial_points={"x0": 2}).df.x0) == {2}
    assert list(optimize(zero, box(1, 0, 8), method="none", max_evaluations=3).df.x0) == [4, 4, 4]


def test_sobol_points_are_more_even_than_uniform_ones():
    def discrepancy(sampling):
        df = optimize(zero, box(3, 0, 1), method="random", sampling=sampling, max_evaluations=256, seed=0).df
        return qmc.discrepancy(df[["x0", "x1", "x2"]].to_numpy())

    assert discrepancy("sobol") < discrepancy("uniform") / 10


def test_gaussian_points_surround_the_starting_point():
    options = {"sampling": "gaussian", "initial_step": 0.02, "initial_points": {"x0": 3, "x1": -5}}
    df = optimize(zero, box(2), method="random", max_evaluations=1000, seed=0, **options).df
    assert df.x0.mean() == pytest.approx(3, abs=0.03) and df.x0.std() == pytest.approx(0.2, rel=0.1)
    assert (df.x1[1:] > -5).all() and df.x1.max() < -4


def test_random_search_finds_the_last_points_of_a_finite_space():
    space = [RangeParameter("a", 1, 300, integer=True, log=True), RangeParameter("b", 1, 30, integer=True, log=True)]
    result = optimize(zero, space, method="random", max_evaluations=10_000, seed=0)
    assert (result.evaluations, result.stop_reason) == (9000, "exhausted")


def test_the_grid_needs_no_budget():
    result = optimize(zero, [RangeParameter("x", 0, 1, step=0.5), ChoiceParameter("c", ["a", "b"])], method="grid")
    assert result.stop_reason == "exhausted"
    assert list(zip(result.df.x, result.df.c, strict=True)) == list(itertools.product([0, 0.5, 1], "ab"))


def test_a_resumed_sobol_sequence_goes_on_where_it_was(tmp_path):
    settings = {"method": "random", "sampling": "sobol", "seed": 1}
    optimize(zero, box(2), max_evaluations=37, checkpoint=tmp_path, **settings)
    resumed = optimize(zero, box(2), max_evaluations=200, checkpoint=tmp_path, **settings)
    assert resumed.df.x0.equals(optimize(zero, box(2), max_evaluations=200, **settings).df.x0)


def test_the_grid_refuses_a_continuous_range_unless_it_may_sample():
    z = RangeParameter("z", 0, 1)
    space = SearchSpace([ChoiceParameter("x", [1, 2, 3]), z, ChoiceParameter("y", ["a", "b"])], [z >= 0.9])
    with pytest.raises(ValueError, match="'z'.*sample_continuous"):
        GridSearch(space)
    grid = GridSearch(space, GridSearchConfig(sample_continuous=True))
    for _ in range(2):
        points = grid.run_step(4) + grid.run_step(batch_size=4)
        assert len(points) == len({(p["x"], p["y"]) for p in points}) == len({p["z"] for p in points}) == 6
        assert all(p["z"] >= 0.9 for p in points)
        with pytest.raises(ExhaustedSearchSpaceError):
            grid.ask()
        grid.reset()


def test_each_point_of_the_grid_has_its_own_continuous_values():
    grid = GridSearch([RangeParameter("z", 0, 1), ChoiceParameter("c", range(30))], sample_continuous=True)
    assert len({params["z"] for params in grid.run_step(30)}) == 30


def test_a_vast_grid_is_walked_lazily_and_skips_dead_ends():
    axes = [RangeParameter(f"n{i}", 0, 99, integer=True) for i in range(30)]
    first = GridSearch(SearchSpace(axes, [axes[0] >= 98, axes[3] >= 50])).run_step(2)
    assert [list(params.values()) for params in first] == [[98, 0, 0, 50, *[0] * 25, last] for last in (0, 1)]


@given(st.integers(1, 30), st.integers(0, 12), st.permutations(range(4)))
def test_the_walk_lists_each_allowed_point_once(piece, limit, order):
    a, b = RangeParameter("a", 0, 3, integer=True), RangeParameter("b", 0, 4, integer=True)
    c, d = ChoiceParameter("c", ["p", "q"]), ChoiceParameter("d", [1, 2, 3, 4], choose_n=2)
    space = SearchSpace([[a, b, c, d][i] for i in order], [a * b <= limit], [c["q"] >> a, (a >= 2) >> d])
    expected = {(None, y, "p", None) for y in range(5)}
    for x, y in itertools.product(range(4), range(5)):
        subsets = itertools.combinations([1, 2, 3, 4], 2) if x >= 2 else [None]
        expected |= {(x, y, "q", subset) for subset in subsets if x * y <= limit}
    found, cell = [], None
    while len((step := walk(space, cell, piece, np.random.default_rng(0)))[0]):
        found += [(p.get("a"), p["b"], p["c"], tuple(p["d"]) if "d" in p else None) for p in space.decode(step[0])]
        cell = step[1]
    assert len(found) == len(expected) and set(found) == expected


def is_latin(unit):
    return (np.arange(len(unit)) == np.sort(np.floor(np.asarray(unit) * len(unit)), axis=0).T).all()


@pytest.mark.parametrize("workers", [1, 3])
def test_latin_sampling_fills_every_stratum_once(workers, tmp_path):
    space = [*box(2, 0, 1), RangeParameter("rate", 1e-4, 1, log=True), RangeParameter("n", 0, 36, integer=True)]
    settings = {"method": "random", "sampling": "latin", "seed": 0, "workers": workers, "executor": "inline"}
    settings |= {"initial_points": {"x0": 0.5}, "checkpoint": tmp_path}
    optimize(zero, space, max_evaluations=38, callback=lambda result: result.evaluations >= 10, **settings)
    df = optimize(zero, space, max_evaluations=75, **settings).df.sort_index()
    unit = np.column_stack([df.x0, df.x1, np.log10(df.rate) / 4 + 1, (df.n + 0.5) / 37])
    assert is_latin(unit[1:38]) and is_latin(unit[38:]) and abs(np.corrcoef(unit.T) - np.eye(4)).max() < 0.4


def test_without_a_budget_each_request_is_a_latin_hypercube():
    batches, singles = (RandomSearch(box(3, 0, 1), sampling="latin", seed=0) for _ in range(2))
    for trials in batches.ask(7), batches.ask(20), batches.ask(300), [singles.ask(1)[0] for _ in range(16)]:
        assert is_latin([list(trial.params.values()) for trial in trials])
