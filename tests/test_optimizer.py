"""Ask and tell, and custom optimizers."""

import numpy as np
import pytest

from benchmarks.virtual_clock import VirtualExecutor, lognormal
from hone_ray import CMAES, CMAESConfig, Optimizer, OptimizerConfig, RandomSearch, RangeParameter, Result, SearchSpace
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
