"""After a change of the objective, no view shows an earlier value as the best."""

import functools
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import Output, SearchSpace, optimize
from hone_ray.results.report import page
from tests.support import box


def one(x0, x1, shift):
    return x0**2 + x1**2 + shift


def two(x0, x1, shift):
    return one(x0, x1, shift), (x0 - 2) ** 2


def changed(folder, objective, shift=100, budget=30, limits=(), **settings):
    """Evaluations of an hour are too dear to check at the start, so the resume goes on and bars the earlier rows."""
    for each, evaluations in (0, 20), (shift, budget):
        settings |= {"max_evaluations": evaluations, "executor": VirtualExecutor(1, lambda id: 3600)}
        shifted = functools.partial(objective, shift=each)
        result = optimize(shifted, SearchSpace(box(2), limits), method="random", seed=0, checkpoint=folder, **settings)
    assert result.df.outdated.sum() == 20
    return result


def marks(ax):
    return {each.get_label(): np.asarray(each.get_offsets()) for each in ax.collections}


def listed(result):
    """The id and the first objective of each of the report's best rows."""
    return [(int(id), float(value)) for id, value in re.findall(r"<tr><td>(\d+)</td><td>(.+?)<", page(result, "run"))]


@pytest.mark.parametrize("noise", [False, True])
def test_the_views_agree_with_the_best_value(noise, tmp_path):
    result = changed(tmp_path, one, noise=noise)
    assert result.df.value.min() < 100 <= result.best_value
    assert f"{result.best_value:.6g}" in repr(result) and "infeasible" not in repr(result)
    history = result.plot.history(ax=Figure().add_subplot())
    best_row = result.df.value[~result.df.outdated].min() if noise else result.best_value  # with noise, not a mean
    assert history.lines[0].get_ydata()[-1] == best_row
    assert len(marks(history)["outdated"]) == 19 and "infeasible" not in marks(history)
    star = marks(result.plot.slices(figure=Figure())[0])["best"]
    assert star.tolist() == [pytest.approx([result.best_params["x0"], result.best_value])]
    assert listed(result)[0][1] == pytest.approx(best_row, rel=1e-5)


def test_the_views_agree_with_the_front(tmp_path):
    result = changed(tmp_path, two, objectives={"a": "minimize", "b": "minimize"})
    front = result.front
    assert result.df.a.min() < 100 <= front.a.min()
    assert f"{front.a.min():.6g} (minimize)" in repr(result)
    assert marks(result.plot.front(ax=Figure().add_subplot()))["front"].tolist() == front[["a", "b"]].values.tolist()
    assert listed(result) == [(id, pytest.approx(value, rel=1e-5)) for id, value in front.a.items()]


def test_the_views_have_no_best_if_only_outdated_rows_were_feasible(tmp_path):
    result = changed(tmp_path, one, budget=20, limits=[Output("value") <= 60])
    assert result.best_value is None and "no row is feasible since the objective changed" in repr(result)
    assert "best" not in marks(result.plot.slices(figure=Figure())[0])
    assert (
        "No feasible row: the closest" in page(result, "run")
        and float(repr(result).split("with value")[1].split()[0]) >= 100
    )
