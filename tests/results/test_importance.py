import math

import pytest

from hone_ray import ChoiceParameter, FixedParameter, RandomSearch, RangeParameter, SearchSpace, optimize
from tests.support import box


def shares(objective, space, n, seed=0, method="random", **settings):
    return optimize(objective, space, method=method, max_evaluations=n, seed=seed, **settings).importance()


def weighted(x0, x1, x2, x3):
    return 0 * x0 + 9 * x1**2 + x2**2 + 3 * x3**2


@pytest.mark.parametrize(("method", "n", "ranked"), [("random", 300, 4), ("cmaes", 3000, 3)])
def test_it_ranks_weighted_squares(method, n, ranked):
    orders = [list(shares(weighted, box(4), n, seed, method).index[:ranked]) for seed in range(5)]
    assert orders.count(["x1", "x3", "x2", "x0"][:ranked]) >= 4


def test_it_finds_the_total_indices_of_the_ishigami_function():
    found = shares(
        lambda x0, x1, x2: math.sin(x0) * (1 + 0.1 * x2**4) + 7 * math.sin(x1) ** 2, box(3, -math.pi, math.pi), 1500
    )
    assert found[["x0", "x1", "x2"]].tolist() == pytest.approx([0.448, 0.356, 0.196], abs=0.07)  # x2 only interacts


def test_log_scales_choices_conditions_and_failures():
    kind, rate = ChoiceParameter("kind", list("abc")), RangeParameter("rate", 1e-6, 1, log=True)
    idle = ChoiceParameter("idle", list(range(6)), choose_n=2)
    space = SearchSpace([idle, rate, kind, FixedParameter("k", 1), *box(1)], conditions=[kind["a"] >> rate])

    def objective(kind, x0, rate=1e-3, **_):
        return math.nan if x0 > 4 else 1e-30 * (6 * (kind == "b") + math.log10(rate))

    found = shares(objective, space, 300)
    assert list(found.index[:2]) == ["kind", "rate"] and found[["idle", "x0"]].max() < 0.01
    assert "k" not in found and found.sum() == pytest.approx(1)


def test_a_choice_without_effect_gets_nothing_in_a_rugged_landscape():
    found = shares(lambda x0, x1, c: math.cos(6 * x0) + math.cos(6 * x1), [*box(2), ChoiceParameter("c", [0, 1])], 600)
    assert found["c"] < 0.02


def test_a_few_parameters_that_matter_are_found_among_many():
    found = shares(lambda x7, x250, **_: x7**2 + 3 * x250, box(400), 500)
    assert set(found.index[:2]) == {"x7", "x250"} and found.iloc[:2].sum() > 0.9 and len(found) == 400


def test_one_diverged_row_does_not_hide_the_rest():
    values = iter([1e12])
    assert shares(lambda x0, x1, x2: next(values, x1), box(3), 200)["x1"] > 0.9


def test_each_objective_has_its_own_and_a_flat_one_has_none():
    objectives = {"a": "minimize", "b": "maximize", "c": "minimize"}
    result = optimize(
        lambda x0, x1: {"a": x0, "b": x1, "c": 1},
        box(2),
        method="random",
        objectives=objectives,
        max_evaluations=50,
        seed=0,
    )
    assert result.importance().index[0] == "x0" and result.importance("b").index[0] == "x1"
    assert result.importance("c").tolist() == [0, 0]
    with pytest.raises(ValueError, match="at least 2"):
        RandomSearch(box(2)).result().importance()
