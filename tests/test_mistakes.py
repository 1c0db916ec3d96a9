"""Ordinary ways to use the product that could give a wrong result without a word."""

import enum
import math

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import (
    CMAES,
    CheckpointError,
    ChoiceParameter,
    Constraint,
    ExhaustedSearchSpaceError,
    FixedParameter,
    ObjectiveError,
    Optimizer,
    OptimizerConfig,
    Output,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from tests.support import assert_same_rows

x, y = RangeParameter("x", 0, 1), RangeParameter("y", 0, 1)


def search(objective, space=(x,), **settings):
    return optimize(objective, space, **{"method": "random", "max_evaluations": 20, "seed": 0, **settings})


def first(x, **others):
    return x


def noisy(x, trial):
    return x + np.random.default_rng(trial.seed).normal()


def test_an_objective_may_edit_its_arguments():
    def objective(options, sizes, x):
        sizes.append(1)
        return options["inner"].pop("k") + len(sizes)

    options = ChoiceParameter("options", [{"inner": {"k": 1}}, {"inner": {"k": 2}}])
    result = search(objective, [options, FixedParameter("sizes", [8]), x])
    assert set(result.df.value) == {3, 4} and result.best_params["options"] == {"inner": {"k": 1}}


class Model:
    def __init__(self, depth):
        self.depth = depth


class Colour(enum.Enum):
    RED = 1


def test_choices_are_stored_as_they_were_given_and_told_apart(tmp_path):
    def objective(model, x):
        model.depth = x
        return x

    space = [ChoiceParameter("model", [Model(1), Model(50)]), x]
    search(objective, space, checkpoint=tmp_path)
    assert search(objective, space, checkpoint=tmp_path, max_evaluations=22).evaluations == 22
    assert set(Result.load(tmp_path).df.model) == {"<Model object> (1 of 2)", "<Model object> (2 of 2)"}


def test_large_data_stays_out_of_the_checkpoint_but_a_change_is_noticed(tmp_path):
    space = [x, FixedParameter("colour", Colour.RED)]
    search(first, [*space, FixedParameter("data", np.zeros(10**6))], checkpoint=tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 20_000
    assert Result.load(tmp_path).best_params["colour"] == "Colour.RED"
    with pytest.raises(CheckpointError, match="'data'"):
        search(first, [*space, FixedParameter("data", np.ones(10**6))], checkpoint=tmp_path)


def test_a_tightened_constraint_function_or_another_history_is_refused(tmp_path):
    def run(bound, known):
        space = SearchSpace([x], [Constraint.function(lambda x: x - bound)])
        return search(first, space, checkpoint=tmp_path, history=pd.DataFrame({"x": [known], "value": [1.0]}))

    run(0.9, 0.1)
    with pytest.raises(CheckpointError, match="<lambda>.*has changed"):
        run(0.2, 0.1)
    with pytest.raises(CheckpointError, match="history holds other points"):
        run(0.9, 0.15)


def test_constraint_functions_of_one_name_are_both_rebuilt(tmp_path):
    low_x, low_y = (lambda x: x - 0.5), (lambda y: y - 0.5)
    result = search(first, SearchSpace([x, y], map(Constraint.function, [low_x, low_y])))
    result.save(tmp_path / "saved")
    rebuilt = Result.load(tmp_path / "saved").rebuild_optimizer({"<lambda>": low_x, "<lambda>_2": low_y})
    assert_same_rows(result, rebuilt.optimize(first))


def test_no_optimizer_reports_the_mean():
    result = search(noisy, method="none")
    assert result.best_value == pytest.approx(result.df.value.mean())


@pytest.mark.parametrize("method", ["random", "cmaes", "genetic"])
def test_a_noisy_threshold_is_not_reached_by_luck(method):
    settings = {"noise": True, "max_evaluations": 300, "method": method, "workers": 4}
    assert search(noisy, threshold=-2, executor="inline", **settings).stop_reason == "budget"
    reached = search(noisy, threshold=0, executor="inline", **settings)
    assert reached.stop_reason == "threshold" and (reached.df.x == reached.best_params["x"]).sum() >= 4
    assert_same_rows(reached, search(noisy, threshold=0, executor=VirtualExecutor(4, lognormal(1, 1)), **settings))


def test_a_measured_winner_outlives_a_raised_budget_and_a_warm_start(tmp_path):
    done = search(noisy, noise=True, max_evaluations=100, checkpoint=tmp_path)
    stop = {"callback": lambda result: result.evaluations > 100}
    assert search(noisy, noise=True, max_evaluations=1000, checkpoint=tmp_path, **stop).best_params == done.best_params
    warm = search(noisy, noise=True, max_evaluations=9, history=done)
    assert warm.best_params == done.best_params and not warm.df.x[~warm.df.imported].isin(done.df.x).any()


def test_s4_a_noisy_grid_spends_its_budget():
    space = [RangeParameter("x", 0, 3, integer=True)]
    assert search(noisy, space, method="grid", noise=True, max_evaluations=50).evaluations == 50


def test_a_run_without_a_success_tries_again(tmp_path):
    scores = [math.nan]

    def objective(x):
        return scores[0]

    with pytest.raises(ObjectiveError, match="None of the 20"):
        search(objective, checkpoint=tmp_path)
    scores[0] = 1.0
    assert list(search(objective, checkpoint=tmp_path).df.status) == ["ok"] * 20


def test_a_stored_run_takes_nothing_outside_its_checkpoint(tmp_path):
    optimizer = RandomSearch([x], max_evaluations=3)
    while not optimizer.done:
        with optimizer.checkpoint(tmp_path):
            (trial,) = optimizer.ask()
        with pytest.raises(CheckpointError, match="inside `with"):
            optimizer.tell(trial, 1.0)
        with optimizer.checkpoint(tmp_path):
            optimizer.tell(trial, 1.0)
    assert Result.load(tmp_path).evaluations == 3


def test_another_runs_trial_is_refused():
    one, other = RandomSearch([x]), RandomSearch([x])
    one.ask()
    with pytest.raises(ValueError, match="another run"):
        one.tell(other.ask()[0], 1.0)


def test_ask_comes_back_empty_while_results_are_owed():
    optimizer, out = RandomSearch([RangeParameter("n", 1, 3, integer=True)], max_evaluations=30), []
    while not optimizer.done:
        out += optimizer.ask(2)
        optimizer.tell(out.pop(), 1.0)
    assert optimizer.result().stop_reason == "exhausted"


def test_a_callback_that_only_looks_changes_nothing():
    optimizer = CMAES([x, y], max_evaluations=40, seed=0)
    watched = optimizer.optimize(first, callback=lambda result: [optimizer.done, optimizer.pending])
    assert_same_rows(watched, CMAES([x, y], max_evaluations=40, seed=0).optimize(first))


class Steps(Optimizer):
    def __init__(self, domain, *args, **kwargs):
        self.state = {"left": [0.1, 0.2, 0.3]}
        super().__init__(domain)

    def run_step(self, batch_size):
        assert not self.pending and not self.done
        if not self.state["left"]:
            raise ExhaustedSearchSpaceError
        return [{"x": self.state["left"].pop()}]


def test_a_custom_optimizer_with_its_own_constructor_gets_the_settings():
    result = search(first, method=Steps, maximize=True, initial_points=pd.DataFrame({"x": [0.0]}))
    assert (list(result.df.x), result.best_value, result.stop_reason) == ([0, 0.3, 0.2, 0.1], 0.3, "converged")


def test_a_custom_optimizer_keeps_its_own_config_and_gets_its_state_back(tmp_path):
    class Config(OptimizerConfig):
        step: float = 0.1

    class Count(Optimizer):
        def run_step(self, batch_size):
            self.state["n"] = self.state.get("n", 0) + 1
            return [{"x": self.state["n"] * self.config.step}]

    for _ in range(2):
        optimizer = Count([x], Config(step=0.25), max_evaluations=3)
        assert list(optimizer.optimize(first, checkpoint=tmp_path).df.x) == [0.25, 0.5, 0.75]
        assert optimizer.state == {"n": 3}


def test_numpy_and_pandas_values_keep_their_numbers():
    def objective(c, x):
        return {"value": np.ma.masked if x > 0.5 else x, "losses": pd.Series([1.0, 2.0])}

    df = search(objective, [ChoiceParameter("c", list(np.logspace(0, 2, 3))), x]).df
    assert ((df.status == "failed") == (df.x > 0.5)).all() and df.c.dtype == float and list(df.losses[0]) == [1, 2]
    assert set(search(lambda x: {"value": x, "n": 3}, vectorized=True).df.n) == {3}
    assert search(first, SearchSpace([x], [Output("value") >= 0.5])).best_value >= 0.5


def test_rows_of_a_table_serve_as_starting_points():
    switch = ChoiceParameter("switch", [False, True])
    space = SearchSpace([switch, x, y], conditions=[switch[True] >> y])
    known = search(first, space).df
    assert search(first, space, initial_points=known[space.names]).df.value.equals(known.value)


def test_an_infinite_max_time_is_no_limit(tmp_path):
    search(first, checkpoint=tmp_path, max_time=math.inf, max_evaluations=5, progress=True)
    assert Result.load(tmp_path).rebuild_optimizer().config.max_time == math.inf
    result = search(first, checkpoint=tmp_path, max_time=math.inf, max_evaluations=9)
    assert (result.evaluations, Result.load(tmp_path).stop_reason) == (9, "budget")
    assert search(first, max_time=math.inf, max_evaluations=None, threshold=0.01).stop_reason == "threshold"
    for wrong in math.nan, -math.inf:
        with pytest.raises(ValueError, match="max_time"):
            search(first, max_time=wrong)
