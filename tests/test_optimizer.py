"""Ask and tell, and custom optimizers."""

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import (
    CMAES,
    CMAESConfig,
    ExhaustedSearchSpaceError,
    FixedParameter,
    GridSearch,
    Optimizer,
    OptimizerConfig,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from tests.support import assert_same_rows, box

x = RangeParameter("x", 0, 1)


def test_ask_stops_at_the_budget_and_tell_takes_ids_dicts_and_variances():
    optimizer = RandomSearch([x], max_evaluations=3)
    first, second, third = optimizer.ask(5)
    assert optimizer.ask() == [] and not optimizer.done and optimizer.result().best_params is None
    optimizer.tell(third.id, {"value": 2, "size": 7}, variance=0.5)
    optimizer.tell(first, failed=True)
    assert [trial.id for trial in optimizer.pending] == [second.id]
    optimizer.tell(second, 3.0)
    result = optimizer.result()
    assert (optimizer.done, result.stop_reason, result.best_params) == (True, "budget", third.params)
    assert (result.df.variance[2], result.df["size"][2]) == (0.5, 7)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda o: o.tell(0, 1.0), "already been told"),
        (lambda o: o.tell(2, 1.0), "No trial with the id 2"),
        (lambda o: o.tell({"x": 50}, 1.0), "outside its range"),
        (lambda o: o.tell(o.pending, 1.0), "ask gives a list"),
        (lambda o: o.tell(1), "either a value or failed"),
        (lambda o: o.tell(1, "high"), "must be a number"),
        (lambda o: o.tell(1, 1.0, variance=-1), "variance"),
        (lambda o: o.ask(0), "1 or more"),
        (lambda o: o.ask(1, model=3), "takes no 'model'"),
    ],
)
def test_a_mistake_by_hand_loses_nothing(mistake, cause):
    optimizer = RandomSearch([x])
    optimizer.tell(optimizer.ask(2)[0], 5.0)
    with pytest.raises((ValueError, TypeError), match=cause):
        mistake(optimizer)
    optimizer.tell(1, 4.0)
    assert list(optimizer.result().df.value) == [5, 4]


def test_a_run_by_hand_is_stored_and_resumed_with_its_pending_trials(tmp_path):
    def session(optimizer, rounds):
        for _ in range(rounds):
            for trial in optimizer.pending[:3]:
                optimizer.tell(trial, sum(trial.params.values()))
            optimizer.ask(4)

    unbroken = CMAES(box(2), CMAESConfig(seed=0))
    session(unbroken, 12)
    for _ in range(3):
        optimizer = CMAES(box(2), CMAESConfig(seed=0))
        with optimizer.checkpoint(tmp_path):
            session(optimizer, 4)
    assert [(t.id, t.params) for t in optimizer.pending] == [(t.id, t.params) for t in unbroken.pending]
    assert_same_rows(Result.load(tmp_path), unbroken.result())


def test_optimize_finishes_what_was_begun_by_hand(tmp_path):
    optimizer = CMAES(box(2), max_evaluations=30)
    told, out = optimizer.ask(2)
    optimizer.tell(told, -99.0)
    optimizer.optimize(lambda x0, x1: x0, checkpoint=tmp_path)
    df = Result.load(tmp_path).df
    assert len(df) == 30 and list(df.value[:2]) == [-99, out.params["x0"]]


class Shrink(Optimizer):
    """Samples ever closer to the best point."""

    def run_step(self, batch_size):
        radius = self.state["radius"] = self.state.get("radius", np.ones(1)) * 0.95
        history = self.history
        centre = history.x[history.value.idxmin()] if len(history) else 0.5
        return [{"x": float(np.clip(centre + radius[0] * self.rng.normal(), 0, 1))} for _ in range(batch_size)]


def distance(x):
    return abs(x - 0.3)


def test_a_custom_optimizer_gets_constraints_order_and_exact_resume(tmp_path):
    def make():
        return Shrink(SearchSpace([x], [x >= 0.35]), OptimizerConfig(max_evaluations=80, seed=0))

    unbroken = make().optimize(distance, workers=3, executor="inline")
    assert unbroken.df.x.min() >= 0.35 and unbroken.best_value < 0.06
    for stop in (11, 40, 80):
        executor = VirtualExecutor(3, lognormal(1, 1, stop))
        result = make().optimize(
            distance, executor=executor, checkpoint=tmp_path, callback=lambda r, n=stop: r.evaluations >= n
        )
    assert_same_rows(unbroken, result)
    assert_same_rows(unbroken, make().optimize(distance, workers=3, executor="processes"))


def test_reset_gives_a_custom_optimizer_its_first_state():
    optimizer = Shrink([x], max_evaluations=10, seed=0)
    first = optimizer.optimize(distance)
    optimizer.reset()
    assert optimizer.state == {}
    assert_same_rows(first, optimizer.optimize(distance))


def custom(proposal, space=(x,)):
    class Fixed(Optimizer):
        def run_step(self, batch_size):
            return proposal(self)

    return Fixed(space, max_evaluations=20)


@pytest.mark.parametrize(
    "proposal", [lambda self: [{"x": 0.5}], lambda self: [] if len(self.history) else [{"x": 0.5}]]
)
def test_a_custom_optimizer_with_nothing_new_has_converged(proposal):
    result = custom(proposal).optimize(distance)
    assert (result.evaluations, result.stop_reason) == (1, "converged")


@pytest.mark.parametrize(
    ("proposal", "cause"),
    [
        (lambda self: [{"x": 2}], "Fixed.run_step proposed.*outside its range"),
        (lambda self: {"x": 1}, "must return a list"),
        (lambda self: self.state.update(f=object()) or [], r"Fixed\.state.*cannot be stored"),
    ],
)
def test_a_custom_optimizers_mistake_is_named(proposal, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        custom(proposal).optimize(distance)


def test_a_custom_optimizer_that_proposes_only_infeasible_points_is_told_so():
    with pytest.raises(ValueError, match="Fixed.*break a constraint"):
        custom(lambda self: [{"x": 0.0}], SearchSpace([x], [x >= 0.5])).optimize(distance)


@pytest.mark.parametrize("stored", [False, True])
def test_rows_told_past_the_threshold_stay_when_optimize_goes_on(stored, tmp_path):
    def make():
        return RandomSearch([x], max_evaluations=50, threshold=-1, seed=0)

    optimizer = make()
    with optimizer.checkpoint(tmp_path):
        for trial, value in zip(optimizer.ask(5)[1:], [-2.0, 3.0, -5.0, 4.0], strict=True):
            optimizer.tell(trial, value)
    result = make().optimize(distance, checkpoint=tmp_path) if stored else optimizer.optimize(distance)
    assert (result.stop_reason, result.best_value, list(result.df.index)) == ("threshold", -5, [0, 1, 2, 3, 4])


def test_a_look_by_hand_does_not_bring_back_rows_past_the_threshold():
    optimizer = RandomSearch([x], max_evaluations=500, threshold=0.01, seed=0)
    result = optimizer.optimize(distance, executor=VirtualExecutor(8, lognormal(1, 1)))
    assert optimizer.done and optimizer.result().df.equals(result.df)


def test_what_run_step_gives_can_be_told_and_random_search_repeats_a_small_space():
    optimizer = RandomSearch([RangeParameter("n", 1, 3, integer=True)])
    for _ in range(2):
        points = optimizer.run_step(10)
        assert len(points) == 10
        for params in points:
            optimizer.tell(trial_or_id=params, value=params["n"])
    assert sorted(optimizer.result().df.value) == [1, 2, 3]


def test_only_a_grid_says_that_nothing_is_left_while_trials_are_out():
    space = [RangeParameter("n", 1, 3, integer=True)]
    grid, random = GridSearch(space, max_evaluations=9), RandomSearch(space)
    assert len(grid.ask(4)) == len(random.ask(4)) == 3 and random.ask() == []
    with pytest.raises(ExhaustedSearchSpaceError):
        grid.ask()


def test_a_custom_constructor_runs_once_and_sees_the_settings():
    seen = []

    class Narrow(Shrink):
        def __init__(self, space):
            super().__init__([RangeParameter("x", 0, 1), FixedParameter("added", 1)], noise=True)
            seen.append((self.config.max_evaluations, self.config.noise))
            self.state["radius"] = np.full(1, 1e-3)

    df = optimize(lambda x, added: x, [x], method=Narrow, max_evaluations=5, initial_points={"x": 0.2}).df
    assert seen == [(5, True)] and np.allclose(df.x, 0.2, atol=0.02)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: CMAES([x]).optimize(distance, max_evaluations=5), r"write CMAES\(space, max_evaluations="),
        (lambda: CMAES([x], workers=2), r"workers is a run option: give it to \.optimize"),
        (lambda: optimize(distance, [x], n_trials=5), "Did you mean 'max_evaluations'"),
        (lambda: optimize(distance, [x], method="CMAES"), "Did you mean 'cmaes'"),
        (lambda: (o := CMAES([x], max_evaluations=5)).optimize(distance, callback=lambda r: o.reset()), "callback"),
        (lambda: (o := CMAES([x], max_time=5)).optimize(distance, callback=lambda r: o.optimize(distance)), "callback"),
    ],
)
def test_a_misplaced_or_foreign_word_is_put_right(mistake, cause):
    with pytest.raises((ValueError, RuntimeError), match=cause):
        mistake()


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_tuple_gives_the_objectives_in_their_order(vectorized):
    settings = {"objectives": {"a": "minimize", "b": "maximize"}, "method": "random", "vectorized": vectorized}
    df = optimize(lambda x: (x, -x), [x], max_evaluations=2, **settings).df
    assert df.a.equals(df.x) and df.b.equals(-df.x)


def test_rows_that_confirm_a_noisy_threshold_wait_their_turn_by_hand(tmp_path):
    def make():
        return RandomSearch([x], max_evaluations=200, noise=True, threshold=0.5, seed=0)

    with make().checkpoint(tmp_path) as optimizer:
        optimizer.tell(optimizer.ask()[0], 0.0)
        out = [trial.id for trial in optimizer.ask(16)]
    with make().checkpoint(tmp_path) as optimizer:
        assert [trial.id for trial in optimizer.pending] == out == list(range(1, 17))
