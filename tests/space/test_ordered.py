import math
from fractions import Fraction

import numpy as np
import pytest

from hone_ray import CheckpointError, ChoiceParameter, RangeParameter, Result, SearchSpace, optimize
from hone_ray.catalog import METHODS
from hone_ray.cli.study import read_study
from hone_ray.results.plots.scales import ParameterScale, Rows

SHUFFLED = [int(each) for each in np.random.default_rng(0).permutation(21)]


def bowl(a, b, c):
    return (a - 4) ** 2 + (b - 13) ** 2 + (c - 17) ** 2


@pytest.mark.parametrize(
    ("choices", "options", "order"),
    [
        ([32, 8, 0.5], {}, [2, 1, 0]),
        (np.array([2.0, math.inf, 1.0]), {"ordered": True}, [2, 0, 1]),
        ([32, 8], {"ordered": False}, None),
        ([3, 10, None], {"ordered": True}, [0, 1, 2]),
        ([3, 10, None], {}, None),
        ([True, False], {}, None),
        ([1, math.nan], {}, None),
        ([Fraction(1, 2), 1], {}, None),  # a stored run has only its label
        ([3, 2, 1], {"choose_n": 2}, None),
    ],
)
def test_which_choices_have_an_order(choices, options, order):
    assert ChoiceParameter("c", choices, **options).order == order


@pytest.mark.parametrize("options", [{"ordered": "yes"}, {"ordered": True, "choose_n": 2}])
def test_an_order_that_means_nothing_is_refused(options):
    with pytest.raises(ValueError, match="'c'.*ordered"):
        ChoiceParameter("c", [1, 2, 3], **options)


@pytest.mark.parametrize("seed", range(10))
def test_the_cube_rises_with_the_values_and_maps_back(seed):
    rng = np.random.default_rng(seed)
    gate, c = ChoiceParameter("gate", ["on", "off"]), ChoiceParameter("c", rng.normal(size=rng.integers(1, 30)))
    space = SearchSpace([gate, c], conditions=[gate["on"] >> c])
    points = space.from_unit(np.column_stack([rng.random(200), np.linspace(-0.1, 1.1, 200)]))
    values = [params["c"] for params in space.decode(points) if "c" in params]
    assert values == sorted(values) == space.numbers("c", points)[space.is_on("c", points)].tolist()
    np.testing.assert_array_equal(space.from_unit(space.locate(points)), points)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"grid", "creps", "ccmaes"}))
def test_every_method_searches_them_as_it_does_a_stepped_range(method):
    ranges, choices = (
        [RangeParameter(n, 0, 20, integer=True) for n in "abc"],
        [ChoiceParameter(n, SHUFFLED) for n in "abc"],
    )
    one, other = (optimize(bowl, space, method=method, max_evaluations=14, seed=0).df for space in (ranges, choices))
    assert one[list("abc")].equals(other[list("abc")])


def test_numbers_take_part_in_constraints_and_conditions_also_once_stored(tmp_path):
    batch, steps = ChoiceParameter("batch", [64, 8, 16]), ChoiceParameter("steps", [0.3, 0.1, 0.2], ordered=False)
    extra = ChoiceParameter("extra", ["a"])
    space = SearchSpace([batch, steps, extra], [batch * (steps + 0.1) <= 4.8], [(batch >= 16) >> extra])
    df = optimize(lambda **_: 0, space, method="grid", checkpoint=tmp_path).df
    assert set(zip(df.batch, df.steps, strict=True)) == {(8, 0.1), (8, 0.2), (8, 0.3), (16, 0.1), (16, 0.2)}
    assert (df.extra.notna() == (df.batch == 16)).all()
    loaded = Result.load(tmp_path).search_space
    assert loaded.categorical.tolist() == [False, True, True] and loaded.sample(9, 0) == space.sample(9, 0)
    for choices in ["a", "b"], [1, math.inf]:
        with pytest.raises(TypeError, match="not always a finite number"):
            ChoiceParameter("c", choices, ordered=True) * 2


def test_a_resume_refuses_another_order(tmp_path):
    def run(budget, **options):
        space = [ChoiceParameter(name, SHUFFLED, **options) for name in "abc"]
        return optimize(bowl, space, method="genetic", max_evaluations=budget, checkpoint=tmp_path)

    run(3)
    assert run(5, ordered=True).evaluations == 5
    with pytest.raises(CheckpointError, match="ordered was True and is now False"):
        run(7, ordered=False)


def test_plots_show_them_in_order():
    result = optimize(lambda c: c, [ChoiceParameter("c", [30, 10, 20])], method="grid")
    scale = ParameterScale(Rows(result, None), "c", np.arange(3))
    assert scale.labels == ["10", "20", "30"] and np.argsort(scale.unit(np.arange(3))).tolist() == [1, 2, 0]


def test_a_study_file_orders_and_compares_them(tmp_path):
    (tmp_path / "study.toml").write_text(
        'command = ["echo", "{n}", "{size}"]\nconstraints = ["n <= 8"]\n[parameters]\n'
        'n = { choices = [16, 4, 8] }\nsize = { choices = ["s", "m", "l"], ordered = true }\n'
    )
    space = read_study(tmp_path / "study.toml")["search_space"]
    assert not space.categorical.any() and {params["n"] for params in space.sample(30, 0)} == {4, 8}
