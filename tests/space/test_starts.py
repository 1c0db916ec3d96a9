import numpy as np
import pandas as pd
import pytest

from hone_ray import CheckpointError, ChoiceParameter, Constraint, RangeParameter, Result, SearchSpace, optimize
from hone_ray.catalog import METHODS
from hone_ray.space.starts import given_values, read_starts
from tests.support import box

model, rate = ChoiceParameter("model", ["linear", "net"]), RangeParameter("rate", 1e-4, 1, log=True)
layers, third = RangeParameter("layers", 1, 3, integer=True), ChoiceParameter("third", [None, 8, 64])
a, b = RangeParameter("a", 0, 10), RangeParameter("b", 0, 10)
SPACE = SearchSpace(
    [model, rate, layers, third, a, b],
    [a + b <= 11, Constraint.function(lambda a, b: 2 - a - b)],
    [model["net"] >> layers, (layers >= 3) >> third],
)
MIDDLE = {"model": "linear", "rate": pytest.approx(0.01), "a": 5, "b": 5}


def completed(points):
    return SPACE.decode(read_starts(points, SPACE)[0])


def test_what_is_left_out_takes_the_middle_unless_a_rule_needs_otherwise():
    assert completed({"a": 1}) == [MIDDLE | {"a": 1}]
    assert completed({"third": 8}) == [MIDDLE | {"model": "net", "layers": 3, "third": 8}]
    assert completed({"third": None, "a": 5}) == [MIDDLE] and completed({}) == completed([{"a": np.nan}]) == []
    assert completed({"a": 9}) == [MIDDLE | {"a": 9, "b": pytest.approx(1.8, abs=0.2)}]
    assert completed(pd.DataFrame([{"a": 1}, {"b": 2}])) == [MIDDLE | {"a": 1}, MIDDLE | {"b": 2}]


@pytest.mark.parametrize("seed", range(20))
def test_any_part_of_a_feasible_point_is_kept_and_completed(seed):
    rng = np.random.default_rng(seed)
    part = {name: value for name, value in SPACE.sample(1, rng)[0].items() if rng.random() < 0.5 and value is not None}
    part = part or {"a": 1}
    starts, hints = read_starts([part], SPACE)
    assert SPACE.feasible(starts).all() and part.items() <= SPACE.decode(starts)[0].items()
    assert given_values(starts, hints, SPACE) == [part]


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ({"layers": 2, "third": 8}, "'third' is switched off"),
        ({"model": "linear", "third": 8}, "'third' is switched off"),
        ({"a": 6, "b": 6}, r"breaks the constraint \(a \+ b <= 11\)"),
        ({"rate": 2}, "outside its range"),
        ([3], "is a dict"),
    ],
)
def test_a_part_that_no_point_has_is_refused(start, cause):
    with pytest.raises((TypeError, ValueError), match=f"Starting point 1.*{cause}"):
        completed(start)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"creps", "ccmaes"}))
def test_every_method_starts_there(method):
    space = [RangeParameter("x", -5, 5, step=1), RangeParameter("y", 0, 8, step=1)]
    df = optimize(lambda x, y: x + y, space, method=method, initial_points={"x": 3}, max_evaluations=2).df
    assert (df.x[0], df.y[0]) == (3, 4)


def test_a_resume_and_a_rebuilt_optimizer_know_what_was_left_out(tmp_path):
    def run(start, budget):
        settings = {"method": "random", "max_evaluations": budget, "checkpoint": tmp_path}
        return optimize(lambda x0, x1: x0, box(2), initial_points=start, **settings)

    run({"x0": 1}, 2)
    assert run({"x0": 1}, 3).evaluations == 3
    with pytest.raises(CheckpointError, match="initial_points differ"):
        run({"x0": 1, "x1": 0}, 4)
    again = Result.load(tmp_path).rebuild_optimizer().result()
    np.testing.assert_array_equal(again.study.problem.hints, [[1, np.nan]])
