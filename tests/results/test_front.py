import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from hone_ray import Output, RangeParameter, Result, SearchSpace, optimize
from hone_ray.optimizers import pareto

OBJECTIVES = {"cost": "minimize", "worth": "maximize"}


def scored(rows, limits=(), **settings):
    """A result with a point for each (cost, worth, load)."""
    space = SearchSpace([RangeParameter("i", 0, len(rows) - 1, integer=True)], limits)

    def objective(i):
        return dict(zip(["cost", "worth", "load"], rows[i], strict=True))

    return optimize(objective, space, method="grid", objectives=OBJECTIVES, **settings)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=2, max_size=12))
def test_the_front_and_its_volume_agree_with_their_definitions(rows):
    result = scored(rows, [Output("load") <= 2])
    feasible = {i: row[:2] for i, row in enumerate(rows) if row[2] <= 2}
    best = [
        i for i, a in feasible.items() if not any(b != a and b[0] <= a[0] and b[1] >= a[1] for b in feasible.values())
    ]
    assert sorted(result.front.i) == best and result.front.cost.is_monotonic_increasing
    cells = sum(
        any(cost <= x and worth > y for cost, worth in feasible.values()) for x in range(3) for y in range(1, 4)
    )
    assert result.hypervolume([3, 1]) == result.hypervolume({"worth": 1, "cost": 3}) == cells


def test_a_large_front_of_many_objectives_gets_an_estimate():
    corners = np.abs(np.random.default_rng(0).normal(size=(60, 4)))
    corners /= np.linalg.norm(corners, axis=1, keepdims=True)
    front = np.hstack([corners, np.tile([-1e6, 1 - 1e-6], (60, 4))])  # objectives of very different sizes
    exact = pareto.hypervolume(corners, np.ones(4))
    assert pareto.hypervolume(front, np.ones(12)) == pytest.approx(exact, rel=0.02)


def test_failed_rows_are_left_out_and_a_saved_front_is_the_same(tmp_path):
    result = scored([(1, 1, 0), (0, math.nan, 0), (2, 3, 0), (3, 2, 0)])
    result.save(tmp_path / "result")
    assert list(result.front.i) == list(Result.load(tmp_path / "result").front.i) == [0, 2]
    assert result.hypervolume(result.df[["worth", "cost"]].max() - [3, -1]) == 7


def test_with_noise_each_point_counts_once_by_its_means():
    def objective(i, trial):
        noise = np.random.default_rng(trial.seed).normal(0, 1, 3)
        return dict(
            zip(["cost", "worth", "load"], noise + [(0, 0, 0), (2, 2, 0), (3, 1, 0), (0, 5, 2)][i], strict=True)
        )

    space = SearchSpace([RangeParameter("i", 0, 3, integer=True)], [Output("load") <= 1])
    result = optimize(objective, space, method="random", objectives=OBJECTIVES, noise=True, max_evaluations=400, seed=0)
    means = result.df.groupby("i")[["cost", "worth"]].mean()
    assert list(result.front.i) == [0, 1]
    assert result.front[["cost", "worth"]].to_numpy() == pytest.approx(means.loc[[0, 1]].to_numpy())
    drawn = result.plot.front(ax=Figure().add_subplot()).collections[-1].get_offsets()
    assert np.allclose(drawn, means.loc[[0, 1]])


@pytest.mark.parametrize(
    "reference", [[1], [1, 2, 3], {"cost": 1}, {"cost": 1, "worth": 0, "size": 2}, [1, math.inf], "a", None]
)
def test_a_bad_reference_is_refused(reference):
    with pytest.raises(ValueError, match=r"reference.*\['cost', 'worth'\]"):
        scored([(1, 1, 0), (2, 3, 0)]).hypervolume(reference)
