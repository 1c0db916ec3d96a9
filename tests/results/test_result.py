import json
import math

import numpy as np
import pandas as pd
import pytest

from hone_ray import (
    CheckpointError,
    ChoiceParameter,
    Constraint,
    FixedParameter,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from tests.support import assert_same_rows, run_script

x = RangeParameter("x", 0, 1)


def reloaded(result, folder):
    result.save(folder / "result.json")
    return Result.load(folder / "result.json")


def test_s6_choices_keep_type_and_value_and_none_is_not_off(tmp_path):
    choices = [None, (8,), 1, True, "1"]
    on, choice = ChoiceParameter("on", [True, False]), ChoiceParameter("choice", choices)
    calls = []

    def objective(on, choice="off"):
        calls.append(choice)
        return float(choice is not None)

    space = SearchSpace([on, choice], conditions=[on[True] >> choice])
    result = optimize(objective, space, method="grid", checkpoint=tmp_path / "run")
    assert repr(calls) == repr([*choices, "off"])
    for each in result, reloaded(result, tmp_path), Result.load(tmp_path / "run"):
        assert repr(list(each.df.choice)) == repr([*choices, pd.NA])
        assert each.best_params == {"on": True, "choice": None}


def test_columns_and_their_types(tmp_path):
    on, n = ChoiceParameter("on", ["yes", "no"]), RangeParameter("n", 1, 9, integer=True)
    space = [on, n, x, RangeParameter("value", 1, 3, integer=True), FixedParameter("mode", "fast")]

    def objective(on, value, mode, n=None, x=None):
        return {"value": -value, "on": 1, "status": "mine", "losses": np.array([1, 2]), **({"size": n} if n else {})}

    space = SearchSpace(space, conditions=[on["yes"] >> [n, x]])
    result = optimize(objective, space, method="random", max_evaluations=20, maximize=True, seed=0)
    df = result.df
    assert list(df.columns) == [
        *("on", "n", "x", "param_value", "mode", "value", "status", "error", "duration", "start", "worker"),
        *("losses", "output_on", "size", "output_status"),
    ]
    assert [str(df[name].dtype) for name in ("n", "x", "param_value", "size")] == ["Int64", "Float64", "int64", "Int64"]
    assert df.index.name == "id" and (df.n.isna() == (df.on == "no")).all() and (df.value == -df.param_value).all()
    assert result.best_value == -1 and abs(df.start[0] - pd.Timestamp.now("UTC")) < pd.Timedelta("5min")
    pd.testing.assert_frame_equal(reloaded(result, tmp_path).df, df)


@pytest.mark.parametrize("outputs", [[2**60 + 1, 0.5], [10**400, 0.5], [10**400, 1]])
def test_a_large_integer_among_outputs_keeps_its_digits(outputs):
    result = optimize(lambda i: {"value": i, "hash": outputs[i]}, [ChoiceParameter("i", [0, 1])], method="grid")
    assert result.df["hash"].tolist() == outputs


def test_a_result_keeps_its_rows_while_the_run_goes_on():
    optimizer = RandomSearch([x])
    trials = optimizer.ask(2)
    optimizer.tell(trials[0], 5)
    early = optimizer.result()
    optimizer.tell(trials[1], 1)
    assert (early.evaluations, early.best_value, len(early.df), optimizer.result().best_value) == (1, 5, 1, 1)


class Material:
    pass


def stress(x, material):
    return x - 0.5


def test_a_stored_run_is_plain_json_that_opens_without_the_users_code(tmp_path):
    space = SearchSpace(
        [x, ChoiceParameter("material", [Material(), Material(), math.sin])], [Constraint.function(stress)]
    )
    optimize(
        lambda x, material: x + (material is not math.sin),
        space,
        method="random",
        max_evaluations=30,
        checkpoint=tmp_path / "run",
    )
    lines = [line for file in (tmp_path / "run").glob("*.json*") for line in file.read_text().splitlines()]
    assert all(map(json.loads, lines)) and not any(" at 0x" in line for line in lines)
    source = """
        import sys, hone_ray
        result = hone_ray.Result.load("run")
        print(result.best_params["material"], len(result.df), "ray" in sys.modules)
    """
    assert run_script(tmp_path, source)[0] == "sin 30 False\n"


def test_rebuild_optimizer_asks_for_what_was_stored_by_name(tmp_path):
    def objective(x, material):
        return material(x)

    material = ChoiceParameter("material", [math.sin, math.cos])
    space = SearchSpace([x, material], [Constraint.function(stress), material[math.sin] >> (x >= 0.1)])
    start = {"x": 0.25, "material": math.cos}
    result = optimize(
        objective, space, method="random", sampling="sobol", max_evaluations=20, seed=4, initial_points=start
    )
    loaded = reloaded(result, tmp_path)
    with pytest.raises(ValueError, match=r"functions=\{'stress': \.\.\., 'sin': \.\.\., 'cos': \.\.\.\}"):
        loaded.rebuild_optimizer()
    for optimizer in (
        result.rebuild_optimizer(),
        loaded.rebuild_optimizer(functions={"stress": stress, "sin": math.sin, "cos": math.cos}),
        loaded.rebuild_optimizer(functions={"stress": stress, "material": [math.sin, math.cos]}),
        Result.load(tmp_path / "result.json", {"sin": math.sin, "cos": math.cos}).rebuild_optimizer({"stress": stress}),
    ):
        assert_same_rows(result, optimizer.optimize(objective))


def test_loading_something_else_names_the_cause(tmp_path):
    optimize(lambda x: x, [x], method="random", max_evaluations=3).save(tmp_path / "whole")
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:-20])
    (tmp_path / "table.csv").write_text("x,value\n1,2\n")
    (tmp_path / "empty").mkdir()
    for name, cause in ("cut", "not a whole"), ("table.csv", "not a stored run"), ("empty", "holds no run"):
        with pytest.raises(CheckpointError, match=cause):
            Result.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        Result.load(tmp_path / "absent")
