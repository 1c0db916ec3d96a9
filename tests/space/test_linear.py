"""Equalities, mixtures and chains: what is refused, how they are sampled, and where rows of the cube land."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
import scipy.stats

from hone_ray import (
    ChoiceParameter,
    FixedParameter,
    GridSearch,
    InfeasibleSearchSpace,
    Output,
    ParallelTempering,
    RandomSearch,
    RangeParameter,
    SearchSpace,
)
from hone_ray.cli.rules import Parser
from hone_ray.space.starts import read_starts
from hone_ray.space.stored import dump_space, load_space

a, b, c = (RangeParameter(name, 0, 1) for name in "abc")
n, size = RangeParameter("n", 1, 9, integer=True), ChoiceParameter("size", [1, 2])
blend = ChoiceParameter("blend", ["two", "three", "free"])


def ranges(count, low=0, high=1, **options):
    return [RangeParameter(f"w{i}", low, high, **options) for i in range(count)]


def chain(w):
    return [low <= high for low, high in pairwise(w)]


def drawn(space, count=1000):
    points = space.from_unit(space.sample_unit(count, np.random.default_rng(0)))
    assert space.feasible(points).all()
    return points


def assert_alike(points, reference):
    """Kolmogorov and Smirnov's test of each column, at a level of 0.1% for them all."""
    assert scipy.stats.ks_2samp(points, reference, method="asymp").pvalue.min() > 0.001 / points.shape[1]


def test_the_truth_of_an_equality_is_identity():
    twin = RangeParameter("a", 0, 1)
    assert a == a and a != b and a != twin and not a == twin and not a + b == 1  # noqa: SIM201
    assert [1, "a", None, blend, size, b, a].index(a) == 6 and twin not in [a, b, 0.5]
    assert {a: 1, twin: 2}[a] == 1 and len({a, b, twin, a + b, Output("a")}) == 5
    assert (blend == "two") is False and (blend == a) is False
    rule = a == b
    assert not rule
    assert SearchSpace([a, b], [rule]).constraints[0] is rule


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: RandomSearch(SearchSpace([a, b], [a * b == 0.5])), "not linear.*compute it"),
        (lambda: RandomSearch(SearchSpace([a, b], [abs(a - b) == 0.5])), "not linear"),
        (lambda: RandomSearch(SearchSpace([a, b], [a / b == 2])), "not linear"),
        (lambda: RandomSearch(SearchSpace([a, b], [a / 0 == b])), "not linear"),
        (lambda: RandomSearch(SearchSpace([a, b], [a * b <= 0.5, a * b >= 0.5])), "opposite.*compute it"),
        (lambda: SearchSpace([a, n], [a + n == 3]), "'n'.*only continuous.*pair of <= and >="),
        (lambda: SearchSpace([a, size], [a == size]), "'size'.*only continuous"),
        (lambda: SearchSpace([a], [Output("gain") == 40]), r"band.*abs\(Output\('gain'\)"),
        (lambda: SearchSpace([a, b, c], [a == b == c]), "dropped what follows"),
        (lambda: SearchSpace([a, b, c], [a + b == 1 and b == c]), "dropped what follows"),
        (lambda: SearchSpace([a, b], list(np.array([a + b]) == 1)), "one at a time"),
        (lambda: SearchSpace([a, b, c], [a + b + c == 1], [(a >= 0.5) >> c]), "'a', which decides"),
        (lambda: SearchSpace(w := ranges(301), [sum(w) == 1]), "at most 300"),
        (lambda: GridSearch(SearchSpace([a, b], [a + b == 1]), sample_continuous=True), "grid.*method='random'"),
        (lambda: GridSearch(SearchSpace([a, b], [a <= b, a >= b]), sample_continuous=True), "grid"),
        (lambda: RandomSearch(SearchSpace([a, b], [a + b == 3])), r"No values.*a \+ b == 3.*Widen"),
        (lambda: RandomSearch(SearchSpace([a, b], [a + b == 1, a + b == 1 + 1e-8])), "together with"),
        (lambda: RandomSearch(SearchSpace([a, b], [a == b, a < b])), "together with"),
        (lambda: RandomSearch(SearchSpace([a, blend], [blend["two"] >> (a == 2)])), "No values"),
        (lambda: RandomSearch(SearchSpace([a, b], [a + b < 1, a + b >= 1])), "random points"),
        (lambda: RandomSearch(SearchSpace([a], [a - a == 1])), "rules out 100%"),
        (
            lambda: ParallelTempering(
                SearchSpace(w := ranges(2, 0.1, log=True), [sum(w) == 1]), population=1, temperatures=[1]
            ),
            "fixed temperatures",
        ),
    ],
)
def test_what_cannot_be_held_is_refused_with_the_way_out(make, cause):
    with pytest.raises((TypeError, ValueError, InfeasibleSearchSpace), match=cause):
        make()


@pytest.mark.parametrize("d", [3, 9, 50])
def test_mixtures_and_chains_are_sampled_evenly(d):
    w, rng = ranges(d), np.random.default_rng(1)
    shares, ordered = rng.dirichlet(np.ones(d), 4000), np.sort(rng.random((4000, d)))
    for rules, reference in [
        ([sum(w) == 1], shares),
        ([sum(w) <= 1, sum(w) >= 1], shares),
        ([abs(sum(w) - 1) <= 1e-6], shares),
        ([sum(w) <= 1], rng.dirichlet(np.ones(d + 1), 4000)[:, :d]),
        (chain(w), ordered),
        ([low < high for low, high in pairwise(w)], ordered),
        ([sum(w) == 1, *chain(w)], np.sort(shares)),
    ]:
        assert_alike(drawn(SearchSpace(w, rules), 500), reference)


def test_regions_that_are_no_simplex_are_sampled_evenly():
    rng, w = np.random.default_rng(1), ranges(12)
    box = rng.random((20_000, 12))
    box[:, -2:] = np.column_stack([box[:, :10].sum(axis=1) - 4.5, 2 * box[:, 0] - box[:, 1]])
    rules = [sum(w[:10]) - w[10] == 4.5, w[11] + w[1] == 2 * w[0]]
    assert_alike(drawn(SearchSpace(w, rules)), box[(abs(box - 0.5) < 0.5).all(axis=1)])
    shares = rng.dirichlet(np.ones(12), 100_000)
    for cap in 0.16, 0.25:
        assert_alike(drawn(SearchSpace(w := ranges(12, 0, cap), [sum(w) == 1])), shares[shares.max(axis=1) < cap])


def test_log_ranges_and_integers_keep_their_own_distributions():
    rng, w = np.random.default_rng(1), ranges(5, 1e-3, log=True)
    free = 10 ** rng.uniform(-3, 0, (400_000, 5))
    assert_alike(drawn(SearchSpace(w, [sum(w) == 1])), free[abs(free.sum(axis=1) - 1) < 0.005])
    assert_alike(drawn(SearchSpace(w, [sum(w) <= 0.02])), free[free.sum(axis=1) <= 0.02])
    assert_alike(drawn(SearchSpace(w := ranges(20, 1e-3, log=True), chain(w))), np.sort(free[:8000].reshape(-1, 20)))
    w = ranges(9, 1, 20, integer=True)
    subsets = np.sort(rng.random((4000, 20)).argsort()[:, :9]) + 1
    assert_alike(drawn(SearchSpace(w, [low < high for low, high in pairwise(w)])), subsets)
    assert_alike(drawn(SearchSpace(w := ranges(9, 1, 12, integer=True), chain(w))), subsets - np.arange(9))


def test_many_constraints_that_are_only_rare_together():
    w = ranges(50)
    points = drawn(SearchSpace(w, chain(w)[::2]))
    assert_alike(points, np.sort(np.random.default_rng(1).random((4000, 25, 2))).reshape(-1, 50))


@pytest.mark.parametrize("seed", range(30))
def test_any_row_lands_on_a_feasible_point_which_stays(seed):
    rng = np.random.default_rng(seed)
    d = int(rng.integers(3, 15))
    scales, logs = 10.0 ** rng.integers(-3, 4, d), rng.random(d) < 0.3 * (seed % 2)
    lows = scales * np.where(logs, 10 ** rng.uniform(-8, -1, d), rng.integers(-1, 1, d))
    w = [RangeParameter(f"w{i}", lows[i], scales[i], log=bool(logs[i])) for i in range(d)]
    matrix = (rng.integers(-2, 3, (6, d)) + 5 * np.eye(6, d) + 5 * np.eye(6, d, -3)) / scales
    ends, equal = matrix @ rng.uniform(lows, scales), int(rng.integers(1, 4))
    rules = [np.dot(row, w) == end for row, end in zip(matrix[:equal], ends, strict=False)]
    rules += [np.dot(row, w) < end + 0.1 for row, end in zip(matrix[equal:], ends[equal:], strict=True)]
    space = SearchSpace(w, [*rules, np.dot(3 * matrix[0], w) == 3 * ends[0]])
    unit = np.vstack([rng.normal(0.5, 10 ** rng.uniform(-2, 1, (40, 1)), (40, d)), rng.integers(0, 2, (20, d))])
    points = np.vstack([space.from_unit(unit), drawn(space, 10)])
    assert space.feasible(points).all()
    assert abs(points @ matrix[:equal].T - ends[:equal]).max() < 1e-12
    assert (points @ matrix[equal:].T < ends[equal:] + 0.1).all()
    assert abs((space.from_unit(space.to_unit(points)) - points) / scales).max() < 1e-10


W = ranges(16)
SQUARE = np.reshape(W, (4, 4))


@pytest.mark.parametrize(
    "rules",
    [
        [sum(line) == 1 for line in [*SQUARE, *SQUARE.T]],
        [sum(W) == 1, *(each <= 0.125 for each in W)],
        [sum(W) == 1, *(each <= 0.0625 for each in W)],
        [sum(W[:8]) <= 0, sum(W) >= 7],
        [*chain(W[:9]), W[8] <= W[0], *chain(W[8:])],
        [W[0] + W[1] == 1, W[1] + W[2] == 1, *(W[0] + each <= 1.5 for each in W[3:])],
        [low < high for i, low in enumerate(W) for high in W[i + 1 :]],
        [sum(W) == 1, *(low > high for low, high in pairwise(W))],
    ],
)
def test_corners_where_more_constraints_meet_than_they_need(rules):
    rng, space = np.random.default_rng(0), SearchSpace(W, rules)
    unit = np.vstack([rng.normal(0.5, 10 ** rng.uniform(-2, 1, (100, 1)), (100, 16)), rng.integers(-1, 3, (100, 16))])
    points, others = space.from_unit(unit), drawn(space, 20)
    assert space.feasible(points).all()
    assert np.einsum("nd,nmd->nm", unit - points, others - points[:, None]).max() < 1e-8  # so each is the nearest


def test_a_row_lands_on_the_nearest_point_and_exactly_on_bounds():
    space = SearchSpace([a, b, c], [a + b + c == 1])
    points = space.from_unit(np.array([[0.5, 0.5, 0.5], [0.9, 0.5, 0], [3, 0.2, 0.1]]))
    assert points == pytest.approx(np.array([[1 / 3] * 3, [0.7, 0.3, 0], [1, 0, 0]]))
    assert points[1, 2] == 0 and points[2].tolist() == [1, 0, 0]


@pytest.mark.parametrize("total", [1e-12, 100, 1e6])
def test_units_make_no_difference(total):
    w = ranges(20, 0, total)
    space = SearchSpace([*w, FixedParameter("total", total)], [sum(w) == FixedParameter("total", total)])
    assert abs(drawn(space).sum(axis=1) - total).max() <= 1e-15 * total
    assert not space.feasible(np.full((1, 20), total / 20 * (1 + 1e-7)))[0]


def test_each_branch_has_its_own_equality():
    rules = [blend["two"] >> (a + b == 1), a + b + c == 1]
    mixes = SearchSpace([blend, a, b, c], rules, [blend["three"] >> c]).sample(900, 0)
    for name, exact in ("two", True), ("three", True), ("free", False):
        sums = np.array([mix["a"] + mix["b"] + mix.get("c", 0) for mix in mixes if mix["blend"] == name])
        assert 250 < len(sums) < 350 and (abs(sums - 1).max() < 1e-12) == exact


def test_starting_points_are_completed_and_mended():
    space = SearchSpace([a, b, c], [a + b + c == 1])
    given = [{"a": 0.6}, {"a": 1}, {"a": 0.1, "b": 0.2}, dict.fromkeys("abc", 0.333333), {"a": 0.7, "b": 0.2, "c": 0.1}]
    starts, hints = read_starts(given, space)
    expected = [[0.6, 0.2, 0.2], [1, 0, 0], [0.1, 0.2, 0.7], [1 / 3] * 3, [0.7, 0.2, 0.1]]
    assert starts == pytest.approx(np.array(expected), abs=1e-3) and space.feasible(starts).all()
    assert starts[0, 0] == 0.6 and starts[4].tolist() == [0.7, 0.2, 0.1] and np.isnan(hints[0, 1:]).all()
    for wrong in {"a": 0.7, "b": 0.7}, dict.fromkeys("abc", 0.33):
        with pytest.raises(ValueError, match=r"breaks the constraint \(a \+ b \+ c == 1\)"):
            read_starts(wrong, space)
    w = ranges(19)
    assert read_starts({"w9": 0.1}, SearchSpace(w, chain(w)))[0][0, [4, 9, 14]] == pytest.approx(
        [0.05, 0.1, 0.55], 0.02
    )
    space = SearchSpace([blend, a, b, c], [a + b + c == 1], [blend["three"] >> [a, b, c]])
    assert read_starts({"a": 0.5}, space)[0][0] == pytest.approx([1, 0.5, 0.25, 0.25], 0.01)


def test_equalities_are_stored_pickled_and_read_from_text():
    space = SearchSpace([a, b, c, blend], [a + 2 * b == 1, blend["two"] >> (b == c)])
    parse = Parser(space).constraints
    parsed = SearchSpace(space.parameters, parse("a + 2 * b == 1") + parse("(blend == 'two') >> (b == c)"))
    for other in load_space(dump_space(space)), pickle.loads(pickle.dumps(space)), parsed:
        assert dump_space(other) == dump_space(space) and other.sample(5, 0) == space.sample(5, 0)
    assert list(map(repr, parse("a == b == c"))) == ["(a == b)", "(b == c)"]
    SearchSpace([a, b, c], parse("a == b == c"))
