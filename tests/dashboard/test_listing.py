import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray.dashboard.listing import matching

FRAME = pd.DataFrame(
    {
        "error rate": [0.1, 0.5, np.nan, 2e-3],
        "rate": pd.array([1, 2, None, 4], "Int64"),
        "kind": pd.array(["Adam", None, "sgd (fast)", "adamw"], "string"),
        "mixed": [3, "three", (1, 2), pd.NA],
        "digits": ["1", "02", None, "2"],
        "huge": pd.Series([10**400, [1], {}, 2.5], dtype=object),
        "flag": [True, False, True, False],
        "error": [None] * 4,
        "start": pd.to_datetime([0, 1, 2, None], unit="s", utc=True),
    }
)


@pytest.mark.parametrize(
    ("terms", "rows"),
    {
        "": [0, 1, 2, 3],
        "error rate<=1e-1": [0, 3],
        "rate >= 2 error rate > 0.1": [1],
        "rate!=2": [0, 3],
        "kind=adam": [0],
        "kind!=adam": [2, 3],
        "ADAM": [0, 3],
        'kind=="sgd (fast)"': [2],
        "(": [2],
        "mixed=3": [0],
        "mixed>2": [0],
        "mixed=three": [1],
        "digits=2": [3],
        "huge<9": [3],
        "flag=true": [0, 2],
        "error=x": [],
    }.items(),
)
def test_a_filter(terms, rows):
    assert np.flatnonzero(matching(FRAME, terms)).tolist() == rows


def test_a_wrong_filter_is_explained():
    with pytest.raises(ValueError, match="Did you mean 'rate'"):
        matching(FRAME, "rat<1")
    with pytest.raises(ValueError, match="needs a number, not 'a'"):
        matching(FRAME, "rate<a")


@given(st.lists(st.sampled_from([*FRAME, *'<>=!" \\(', "1", "nan", "a"]), max_size=6).map("".join))
def test_a_filter_judges_each_row_alone(terms):
    with contextlib.suppress(ValueError):
        assert matching(FRAME, terms)[1:].tolist() == matching(FRAME[1:], terms).tolist()
