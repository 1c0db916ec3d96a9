"""What the genetic optimizer and parallel tempering both promise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.harness.virtual_clock import VirtualExecutor, busy_share, lognormal
from hone_ray import ChoiceParameter, RangeParameter, SearchSpace, optimize
from tests.support import assert_same_rows, box

METHODS = ["genetic", "tempering"]


def mixed():
    """An objective and a space with every kind of parameter and rule. The optimum is 0."""
    model, x, y = ChoiceParameter("model", ["a", "b", "c"]), *box(2)
    n, picks = RangeParameter("n", 1, 100, integer=True, log=True), ChoiceParameter("picks", range(12), choose_n=3)

    def objective(model, n, picks, x0, x1=None):
        return (x0 - 1) ** 2 + (1 if x1 is None else (x1 - 2) ** 2) + abs(n - 7) + sum(picks) - 3

    return objective, SearchSpace([model, x, y, n, picks], [x + y <= 3.5], [model["b"] >> y])


@pytest.mark.parametrize("method", METHODS)
def test_every_kind_of_parameter_is_optimized(method):
    assert sum(optimize(*mixed(), method=method, max_evaluations=1500, seed=s).best_value < 0.1 for s in range(3)) >= 2


@settings(max_examples=15)
@given(st.sampled_from(METHODS), st.integers(2, 5), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_a_finite_space_is_used_up_with_any_population(method, size, workers, choose_n, repeatable):
    space = [ChoiceParameter("picks", ["a", "b", "c"], choose_n=choose_n), RangeParameter("n", 0, 6, integer=True)]
    options = {"population_size": size} if method == "genetic" else {"population": size - 1}
    options |= {"executor": VirtualExecutor(workers), "repeatable": repeatable, "seed": 0, "max_evaluations": 50}
    result = optimize(lambda picks, n: n, space, method=method, **options)
    assert (result.stop_reason, result.evaluations) == ("exhausted", SearchSpace(space).size)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("workers", "seconds"), [(32, 20), (1024, 2)])
def test_in_arrival_order_no_worker_waits_even_for_a_straggler(method, workers, seconds):
    usual = lognormal(1, 1)
    executor = VirtualExecutor(workers, lambda id: 1e6 if id == 3 else usual(id))
    options = {"executor": executor, "max_time": seconds, "seed": 0, "repeatable": False}
    optimize(lambda **params: np.square(list(params.values())).sum(), box(5), method=method, **options)
    assert busy_share(executor) > 0.999


@pytest.mark.parametrize("method", METHODS)
def test_shards_resume_exactly(method, tmp_path):
    options = {"method": method, "max_evaluations": 500, "seed": 1}
    unbroken = optimize(*mixed(), executor="inline", workers=3, **options)
    for stop in 131, 290, 500:
        stopping = {"checkpoint": tmp_path, "callback": lambda result, stop=stop: result.evaluations >= stop}
        result = optimize(*mixed(), executor=VirtualExecutor(3, lognormal(1, 1, stop)), **options, **stopping)
        if stop == 290:
            (tmp_path / "snapshot.json").unlink()  # so the journal alone is replayed
    assert_same_rows(unbroken, result)


@pytest.mark.parametrize(("method", "own"), [("genetic", {"islands": 3}), ("tempering", {"population": 8})])
@pytest.mark.slow
def test_p6_actors_give_the_same_table_with_few_cpus(method, own, shared_ray):
    options = {"method": method, "max_evaluations": 300, "seed": 0, "workers": 2, **own}
    on_ray, inline = (optimize(*mixed(), executor=executor, **options) for executor in ("ray", "inline"))
    assert_same_rows(on_ray, inline)
    assert on_ray.info == inline.info
