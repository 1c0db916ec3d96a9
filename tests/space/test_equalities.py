"""Typed points against equalities: in history, in predictions and in the summary."""

import numpy as np
import pytest

from hone_ray import RandomSearch, RangeParameter, SearchSpace, optimize
from hone_ray.space.equalities import balanced


def mixture(total, step=None):
    a, b, c = shares = [RangeParameter(name, 0, total, step=step) for name in "abc"]
    return SearchSpace(shares, [a + b + c <= total, a + b + c >= total] if step else [a + b + c == total])


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ([33.3, 33.3, 33.3], [100 / 3] * 3),
        ([0, 66.6, 33.3], [0, 66.65, 33.35]),
        ([5.2, 4.3, 90.6], [5.2 - 0.1 / 3, 4.3 - 0.1 / 3, 90.6 - 0.1 / 3]),
        ([0.0123, 45.6, 54.4], [0.0123, 45.59385, 54.39385]),
        ([37.8, 39.8129798, 22.4], [37.7935101, 39.8129798, 22.3935101]),
        ([40, 30.5, 29.1], None),  # 40 stands for 40.0
        ([33.33, 33.33, 33.3], None),
        ([37.8, 39.8, 22.4], None),
    ],
)
def test_only_what_rounding_explains_is_moved(typed, expected):
    (point,) = balanced(mixture(100), np.array([typed], float)).tolist()
    assert point == (pytest.approx(expected, abs=1e-5) if expected else typed)


def test_history_takes_rounded_shares_and_says_so(caplog):
    history = [{"a": share, "b": share, "c": share, "value": 1} for share in (0.333, 0.3, 0.9)]
    assert RandomSearch(mixture(1), history=history).result().df["a"].tolist() == [pytest.approx(1 / 3)]
    assert "are moved onto it: 1." in caplog.text and "2 break a constraint" in caplog.text


@pytest.mark.parametrize("step", [None, 0.05])
def test_predict_refuses_a_point_off_an_equality(step):
    result = optimize(lambda a, b, c: a + 2 * b, mixture(1, step), method="random", max_evaluations=12, seed=0)
    with pytest.raises(ValueError, match=r"Point 1 breaks .*a \+ b \+ c is 2.7"):
        result.predict([result.best_params, dict.fromkeys("abc", 0.9)])
    assert len(result.predict(result.df)) == 12
    if not step:
        assert result.predict(dict.fromkeys("abc", 0.333))["mean"][0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("step", [None, 0.05])
@pytest.mark.parametrize("shares", [(0.5, 0.5, 0), (1, 0, 0)])
def test_a_share_of_nothing_or_all_is_no_edge_to_widen(step, shares):
    history = [dict(zip("abc", shares, strict=True), value=1)]
    assert "edge" not in repr(RandomSearch(mixture(1, step), history=history).result())
