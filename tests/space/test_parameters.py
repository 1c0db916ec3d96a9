import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import ChoiceParameter, FixedParameter, RangeParameter, SearchSpace


def draws(parameter, n=6000):
    return [params[parameter.name] for params in SearchSpace([parameter]).sample(n, 0)]


def test_s5_log_integers_fill_each_decade_and_reach_both_ends():
    values = draws(RangeParameter("n", 1, 1000, integer=True, log=True), 60_000)
    decades = Counter(min(len(str(value)), 3) for value in values)
    assert all(abs(count / len(values) - 1 / 3) < 0.02 for count in decades.values())
    assert (min(values), max(values)) == (1, 1000)


def test_s5_a_range_written_with_integers_gives_floats():
    values = draws(RangeParameter("x", 0, 1), 100)
    assert {type(value) for value in values} == {float} and len(set(values)) == 100


def test_both_ends_of_an_integer_range_have_full_weight():
    counts = Counter(draws(RangeParameter("n", -1, 1, integer=True)))
    assert set(counts) == {-1, 0, 1} and all(abs(count - 2000) < 150 for count in counts.values())


def test_a_log_range_is_even_in_its_logarithm():
    counts = Counter(math.floor(math.log10(value)) for value in draws(RangeParameter("x", 1e-3, 1e3, log=True)))
    assert set(counts) == set(range(-3, 3)) and all(abs(count - 1000) < 120 for count in counts.values())


@pytest.mark.parametrize(
    ("parameter", "values"),
    [
        (RangeParameter("x", 0, 0.7, step=0.1), {0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7}),
        (RangeParameter("x", 0.05, 0.5, step=0.2), {0.05, 0.25, 0.45}),
        (RangeParameter("x", 16, 70, step=16, integer=True), {16, 32, 48, 64}),
        (RangeParameter("x", 2, 8, step=2, integer=True, log=True), {2, 4, 6, 8}),
        (RangeParameter("x", 1e-5, 3e-5, step=1e-5), {1e-5, 2e-5, 3e-5}),
    ],
)
def test_steps_give_the_numbers_a_person_would_write(parameter, values):
    assert set(draws(parameter, 500)) == values


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"step": 16}, int),
        ({"step": np.int64(16)}, int),
        ({"step": 16.0}, float),
        ({"step": 16, "integer": False}, float),
    ],
)
def test_steps_written_as_integers_give_integers(arguments, kind):
    values = draws(RangeParameter("batch", 16, 128, **arguments), 100)
    assert set(values) == set(range(16, 129, 16)) and set(map(type, values)) == {kind}


@given(st.integers(-(10**9), 10**9), st.integers(1, 999), st.integers(1, 10**9), st.integers(0, 3))
def test_the_last_step_is_never_lost_to_rounding(first, step, steps, decimals):
    first, last, step = (number / 10**decimals for number in (first, first + steps * step, step))
    parameter = RangeParameter("x", first, last, step=step)
    assert parameter.count == steps + 1 and SearchSpace([parameter]).from_unit(np.ones((1, 1))) == last


def test_equal_coordinates_still_choose_n():
    space = SearchSpace([ChoiceParameter("c", ["a", "b", "c", "d"], choose_n=2)])
    points = space.from_unit(np.array([[0.5, 0.5, 0.5, 0.5], [0, 0, 0, 1], [0, 1, 1, 1]]))
    assert [params["c"] for params in space.decode(points)] == [["a", "b"], ["a", "d"], ["b", "c"]]


def test_choose_n_gives_each_subset_equally_in_the_given_order():
    counts = Counter(map(tuple, draws(ChoiceParameter("c", ["z", "y", "x", "w"], choose_n=2))))
    assert set(counts) == {("z", "y"), ("z", "x"), ("z", "w"), ("y", "x"), ("y", "w"), ("x", "w")}
    assert all(abs(count - 1000) < 120 for count in counts.values())


def test_choices_arrive_as_the_objects_given():
    choices = [object(), ([1],), np.eye(2), len, lambda: 1, lambda: 2]
    parameter = ChoiceParameter("c", choices)
    assert {id(value) for value in draws(parameter, 200)} == set(map(id, choices))
    assert [parameter.find(choice) for choice in choices] == list(range(6))


def test_equal_values_of_different_types_are_different_choices():
    parameter = ChoiceParameter("c", [1, True, "1", 64])
    assert [parameter.find(value) for value in (1, True, "1", 64.0, np.int64(64), False)] == [0, 1, 2, 3, 3, None]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: RangeParameter("x", 1, 0), r"'x'.*minimum 1.0 must be below"),
        (lambda: RangeParameter("x", 1, 1, step=0), "step must be positive"),
        (lambda: RangeParameter("x", 0, math.inf), "maximum must be a finite number"),
        (lambda: RangeParameter("x", "0", 1), "minimum must be a finite number, not '0'"),
        (lambda: RangeParameter("x", 0, 1, log=True), "positive minimum"),
        (lambda: RangeParameter("x", 1e15, 1e15 + 1, log=True), "too narrow for a log scale"),
        (lambda: RangeParameter("x", 0.5, 3, integer=True), "whole number"),
        (lambda: RangeParameter("x", 0, 1, step=2), "step must be positive and fit"),
        (lambda: RangeParameter("x", 0, 1, step=0), "step must be positive"),
        (lambda: RangeParameter("x", -1e308, 1e308), "wider than a float"),
        (lambda: RangeParameter("x", 0, 10**400), "maximum must be a finite number"),
        (lambda: RangeParameter("x", 0, 1, step=1e-320), "finer than a float"),
        (lambda: ChoiceParameter("c", [1, 2], choose_n=True), "choose_n must be a whole number"),
        (lambda: RangeParameter(3, 0, 1), "name must be a non-empty string"),
        (lambda: ChoiceParameter("c", []), "no choices"),
        (lambda: ChoiceParameter("c", "abc"), "must be a list"),
        (lambda: ChoiceParameter("c", {"a", "b"}), "order is the same in every run"),
        (lambda: ChoiceParameter("c", ["a", "b", "a"]), "'a' is given twice"),
        (lambda: ChoiceParameter("c", ["a"], choose_n=2), "choose_n"),
        (lambda: ChoiceParameter("c", ["a"])["b"], "'b' is not one of its choices"),
        (lambda: SearchSpace([RangeParameter("x", 0, 1), FixedParameter("x", 1)]), "'x' is used 2 times"),
        (lambda: SearchSpace([FixedParameter("x", 1)]), "at least one range or choice"),
        (lambda: SearchSpace({"x": (0, 1)}), "list of RangeParameter"),
    ],
)
def test_a_bad_definition_names_its_cause(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make()


@st.composite
def ranges(draw):
    integer, log = draw(st.booleans()), draw(st.booleans())
    numbers = st.integers(1 if log else -(10**6), 10**6) if integer else st.floats(1e-6 if log else -1e6, 1e6)
    minimum = draw(numbers)
    width = draw(st.integers(1, 10**6) if integer else st.floats(1e-3, 1e6))
    step = draw(st.none() | (st.integers(1, width) if integer else st.floats(width / 1000, width / 2)))
    return RangeParameter("x", minimum, minimum + width, integer=integer, log=log, step=step)


@given(ranges(), st.lists(st.floats(-1, 2), min_size=1, max_size=20))
def test_any_unit_row_gives_a_valid_value_that_maps_back(parameter, unit):
    space = SearchSpace([parameter])
    points = space.from_unit(np.array([0.0, 1.0, *unit])[:, None])
    assert points[0, 0] == parameter.minimum and (points <= parameter.maximum).all()
    assert np.array_equal([space.encode(params) for params in space.decode(points)], points)
    back = space.from_unit(space.to_unit(points))
    assert np.array_equal(back, points) if parameter.spacing else np.allclose(back, points, rtol=1e-9, atol=1e-9)
