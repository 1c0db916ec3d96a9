"""A quick objective, whose chunks are large, gets the same arguments as any other."""

import numpy as np
import pytest

from hone_ray import ChoiceParameter, FixedParameter, RangeParameter, optimize

ROWS = 2000


@pytest.mark.parametrize("name", ["x", "a.b", "None", "__debug__", "ﬁ", "row", "f", "1), print(2", np.str_("y")])
def test_any_name_and_any_kind_of_value_arrives_as_it_is(name):
    space = [RangeParameter(name, 0, 1), RangeParameter("n", 0, 9, integer=True), FixedParameter("own", [])]
    space += [ChoiceParameter("kind", ["a", None]), ChoiceParameter("pair", ["p", "q", "r"], choose_n=2)]
    calls = []

    def objective(**params):
        params["own"].append(0)
        calls.append(params)
        return 0.0

    result = optimize(objective, space, method="random", max_evaluations=ROWS, executor="inline", on_error="raise")
    expected = [params | {"own": [0]} for params in result.search_space.decode(result.table.points[:ROWS])]
    assert calls == expected and {type(params["n"]) for params in calls} == {int}
