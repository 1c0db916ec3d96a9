import functools
import itertools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from hone_ray import (
    ChoiceParameter,
    Constraint,
    FixedParameter,
    GridSearch,
    InfeasibleSearchSpace,
    Output,
    RandomSearch,
    RangeParameter,
    SearchSpace,
    optimize,
)
from hone_ray.space.stored import dump_space, load_space
from tests.support import box

x, y = RangeParameter("x", -4, 4), RangeParameter("y", -4, 4)
layers, units = RangeParameter("layers", 1, 4, integer=True), RangeParameter("units", 1, 9, integer=True)
model = ChoiceParameter("model", ["svm", "forest", "linear"])


def allows(space, **params):
    return bool(space.feasible(space.encode(params)[None])[0])


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, y: x * y <= 2,
        lambda x, y: x >= 2 * y,
        lambda x, y: x < y,
        lambda x, y: x * y > 2,
        lambda x, y: np.float64(1) > x + y,
        lambda x, y: abs(x - y) / 2 < 1.25,
        lambda x, y: 1 - x**2 > -y + 0.5,
        lambda x, y: 2**x + np.float64(3) * y <= 1,
        lambda x, y: np.float64(1) >= +x,
        lambda x, y: np.abs(x) - np.int64(2) / (5 + y) <= np.dot([1.5, 2], [x, y]),
        lambda x, y: sum([x, y]) >= 1 / (5 + y),
    ],
)
def test_an_expression_means_what_python_means(rule):
    space = SearchSpace([x, y], [rule(x, y)])
    for a, b in itertools.product(range(-4, 5), repeat=2):
        assert allows(space, x=a, y=b) == rule(a, b)


def test_rounding_does_not_decide_for_values_on_steps():
    a, b, c = (RangeParameter(name, 0, 1, step=0.1) for name in "abc")
    n = RangeParameter("n", 0, 2**53, integer=True)
    for rule, count in (a + b + c <= 0.3, 20), (1 - a - b - c >= 0, 286), (3 * a / 1e12 <= 9e-13, 484):
        assert len(GridSearch(SearchSpace([a, b, c], [rule])).ask(2000)) == count
    assert allows(SearchSpace([n], [0.1 * n <= 0.3]), n=3) and not allows(SearchSpace([n], [n <= 1e15]), n=10**15 + 1)
    assert not allows(SearchSpace([x, y], [x + y <= 0.3]), x=0.1, y=0.2)  # continuous ranges keep to Python's sums


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge])
def test_on_steps_an_expression_means_what_it_means_in_exact_arithmetic(compare):
    rng = random.Random(0)
    formulae = [
        lambda a, b: a + b,
        lambda a, b: abs(a - b),
        lambda a, b: 3 * (a - b) / 2,
        lambda a, b: (a - b) ** 2,
        lambda a, b: a * b,
    ]
    for formula, start in itertools.product(formulae, [0, 1, 100, 100_000]):
        a, b = (RangeParameter(name, start, start + 1, step=0.1) for name in "ab")
        values = [start + Fraction(rng.randrange(11), 10) for _ in range(6)]
        bound = formula(*values[:2])
        space = SearchSpace([a, b], [compare(formula(a, b), float(bound))])
        for one, other in itertools.product(values, repeat=2):
            assert allows(space, a=float(one), b=float(other)) == compare(formula(one, other), bound)


def test_a_small_margin_between_large_integers_is_not_taken_for_rounding():
    a, b = (RangeParameter(name, 0, 10**5, integer=True) for name in "ab")
    for rule in a + 1e-9 <= b, b - a >= 1e-9:
        assert not allows(SearchSpace([a, b], [rule]), a=10**4, b=10**4)


@pytest.mark.parametrize("test", [layers > 1, 1 < layers, np.int64(1) < layers, np.greater(layers, 1)])  # noqa: SIM300
def test_a_strict_test_does_not_hold_on_its_edge(test):
    switched = load_space(dump_space(SearchSpace([layers, units], conditions=[test >> units])))
    assert all(("units" in params) == (params["layers"] > 1) for params in switched.sample(50, 0))
    guarded = SearchSpace([layers, units], [test >> (units <= 2)])
    assert allows(guarded, layers=1, units=9) and not allows(guarded, layers=2, units=9)
    assert repr(test) == "(1 < layers)"


def chain(parameters, test=lambda parent: parent >= 0):
    return SearchSpace(parameters, conditions=[test(a) >> b for a, b in itertools.pairwise(parameters)])


def test_a_chain_of_conditions_works_up_to_its_limit_and_is_refused_beyond():
    fixed = [RangeParameter("x", 0, 1), *(FixedParameter(f"f{i}", 1) for i in range(1500))]
    for parameters, limit in (box(1501, 0, 1), 1000), (fixed, 100):
        assert len(chain(parameters[: limit + 1]).sample(1, 0)[0]) == limit + 1
        with pytest.raises(ValueError, match="at most 1,000 conditions, or 100 of fixed parameters"):
            chain(parameters[: limit + 2])
    with pytest.raises(ValueError, match="nested too deep"):  # each level would double the work
        chain(fixed[:40], lambda parent: parent * parent >= 0)


def test_a_stored_chain_beyond_the_limit_still_opens(monkeypatch):
    stored = dump_space(chain(box(5, 0, 1)))
    monkeypatch.setattr("hone_ray.space.checks.MAX_CHAIN", 2)
    assert dump_space(load_space(stored)) == stored


@pytest.mark.parametrize("rule", [1 / x >= 1, 1 / (1 / x) <= 1, (x - 1) ** 0.5 >= 0, ((x - 1) ** 0.5) ** 0 >= 0])
def test_what_cannot_be_computed_breaks_a_constraint(rule):
    assert not allows(SearchSpace([x], [rule]), x=0)


@pytest.mark.parametrize(
    "function", [lambda x: 1 / x, lambda x: math.sqrt(x - 1), lambda x: (x - 1) ** 0.5, lambda x: math.nan]
)
def test_so_does_a_function_that_cannot(function):
    assert not allows(SearchSpace([x], [Constraint.function(function)]), x=0)


def test_a_function_takes_choices_and_fixed_values_by_name():
    def stress(x, model, scale, margin=0):
        return x * scale - {"svm": 1, "forest": 4, "linear": 0}[model] + margin

    space = SearchSpace([x, y, model, FixedParameter("scale", 2)], [Constraint.function(stress)])
    assert allows(space, x=2, y=0, model="forest") and not allows(space, x=2, y=0, model="svm")


def test_a_constraint_applies_only_while_its_parameters_are_on():
    for rule in units <= 2, Constraint.function(lambda units: units - 2):
        space = SearchSpace([layers, units], [rule], [(layers >= 3) >> units])
        assert allows(space, layers=1) and allows(space, layers=3, units=2) and not allows(space, layers=3, units=3)


def test_a_conditional_constraint_applies_only_while_its_test_holds():
    space = SearchSpace([model, x], [model["svm", "linear"] >> (x <= 0)])
    assert [allows(space, model=choice, x=1) for choice in model.choices] == [False, True, False]


def test_conditions_nest_in_any_order_of_parameters():
    kernel, fixed = ChoiceParameter("kernel", ["linear", "rbf"]), FixedParameter("fixed", 7)
    space = SearchSpace([x, fixed, kernel, model], conditions=[kernel["rbf"] >> [x, fixed], model["svm"] >> kernel])
    shapes = {(params["model"], params.get("kernel"), len(params)) for params in space.sample(200, 0)}
    assert shapes == {("svm", "rbf", 4), ("svm", "linear", 2), ("forest", None, 1), ("linear", None, 1)}


def test_tests_on_tuples_and_subsets():
    shape, extras = ChoiceParameter("shape", [(8,), (8, 8), 8]), ChoiceParameter("extras", list("abc"), choose_n=2)
    space = SearchSpace([shape, extras, x, y], conditions=[shape[(8, 8)] >> x, extras["a"] >> y])
    for params in space.sample(100, 0):
        assert ("x" in params) == (params["shape"] == (8, 8)) and ("y" in params) == ("a" in params["extras"])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: 0 <= x - y <= 5, "chained comparison"),
        (lambda: (x <= 1) and (y <= 1), "two constraints"),
        (lambda: layers >= 3 >> units, "needs brackets"),
        (lambda: x >= y >> units, "needs brackets"),
        (lambda: model["svm"] >> x * y <= 2, "needs brackets"),
        (lambda: model["svm"] >> x <= 2, "needs brackets"),
        (lambda: model >> x, "must be a test"),
        (lambda: (layers == 3) >> units, "is no test"),
        (lambda: SearchSpace([x, y], [x != y]), "== makes a constraint"),
        (lambda: model + 1, "Constraint.function"),
        (lambda: math.sqrt(x), "Constraint.function"),
        (lambda: np.sqrt(x), r"square root is \*\* 0.5.*Constraint.function"),
        (lambda: np.maximum(x + 1, 0), "Constraint.function"),
        (lambda: max(x, y), "For min, max or if"),
        (lambda: np.ones(2) * x, "one number at a time"),
        (lambda: x <= 10**400, "finite numbers"),
        (lambda: functools.reduce(lambda rule, _: model["svm"] >> rule, range(5000), x <= 1), "at most 100 tests"),
        (lambda: (model == "svm") >> (x <= 1), r"index it: model\['svm'\]"),
        (lambda: ~model["svm"], "List constraints and choices"),
        (lambda: model["svm"] >> model["forest"] >> x, "nest conditions"),
        (lambda: x <= "3", "finite numbers, not '3'"),
        (lambda: SearchSpace([x], [lambda x: x]), "wrap a function"),
        (lambda: SearchSpace([x], [x + y <= 1]), "'y', which is not in the search space"),
        (lambda: SearchSpace([x], [Constraint.function(lambda xx: xx)]), "'xx'.*Did you mean 'x'"),
        (lambda: SearchSpace([x, model], [model["svm"] >> x]), "pass it in conditions"),
        (lambda: SearchSpace([x, model], conditions=[model["svm"] >> (x <= 1)]), "goes in constraints"),
        (lambda: SearchSpace([x, model], conditions=[model["svm"] >> x, model["forest"] >> x]), "two conditions"),
        (lambda: SearchSpace([x, y], conditions=[(x >= 0) >> y, (y >= 0) >> x]), "cycle"),
        (lambda: SearchSpace([x], conditions=[(Output("a") >= 0) >> x]), "only after the evaluation"),
        (lambda: RandomSearch(SearchSpace([x], [Constraint.function(lambda x: x < 1)])), "must return a number"),
    ],
)
def test_a_bad_rule_names_its_cause(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make()


@pytest.mark.parametrize("rules", [[x >= 1, x <= 0], [abs(x) + abs(y) <= 1e-5]])
def test_an_empty_or_tiny_region_is_refused_at_creation(rules):
    with pytest.raises(InfeasibleSearchSpace, match=r"100,000 random points.*rules out"):
        RandomSearch(SearchSpace([x, y], rules))


@pytest.mark.parametrize("method", ["auto", "random", "cmaes", "genetic", "tempering"])
def test_a_starting_point_opens_a_region_that_random_draws_miss(method):
    parts = box(12, 0, 1)
    space = SearchSpace(parts, [sum(parts) ** 2 <= 1])  # 2e-9 of the box, and not linear
    start = dict.fromkeys(space.names, 0)
    result = optimize(lambda **p: -p["x0"], space, method=method, max_evaluations=20, initial_points=start, seed=0)
    assert (
        result.evaluations == 20 and result.best_value < -0.1 and (result.df[space.names].sum(axis=1) < 1 + 1e-12).all()
    )
    with pytest.raises(InfeasibleSearchSpace, match="initial_points"):
        RandomSearch(space)


def test_a_broken_constraint_function_shows_its_error():
    with pytest.raises(InfeasibleSearchSpace, match="KeyError: 'steel'"):
        RandomSearch(SearchSpace([x], [Constraint.function(lambda x: {}["steel"])]))


def test_a_space_contains_its_parameters_and_their_names():
    assert [item in SearchSpace([x]) for item in (x, "x", y, "y")] == [True, True, False, False]


def test_a_narrow_region_is_sampled_evenly():
    parts = box(7, 0, 1)  # a 5,040th of the box
    points = np.array([list(params.values()) for params in SearchSpace(parts, [sum(parts) <= 1]).sample(400, 0)])
    assert len(np.unique(points, axis=0)) == 400 and (points.sum(axis=1) <= 1).all()
    assert np.allclose(points.mean(axis=0), 1 / 8, atol=0.03)


def test_a_long_sum_needs_no_recursion_and_a_huge_one_is_refused():
    parts = box(1500, 0, 1)
    space = load_space(dump_space(SearchSpace(parts, [sum(parts) <= 750])))
    assert all(sum(params.values()) <= 750 for params in space.sample(3, 0))
    with pytest.raises(ValueError, match="at most 100,000 terms"):
        term = x
        for _ in range(50):
            term = term * term
