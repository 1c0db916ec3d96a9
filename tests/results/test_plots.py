import base64
import io
import math
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

from benchmarks.harness.browser import FLAGS
from hone_ray import (
    ASHA,
    ChoiceParameter,
    EvaluationFailed,
    Output,
    RandomSearch,
    RangeParameter,
    SearchSpace,
    optimize,
)
from hone_ray.results.plots.timeline import _busy
from hone_ray.results.report import page
from tests.support import box

matplotlib.use("agg")
HOSTILE = "<script>document.title='run'</script>"
MATH = r"$\bad{$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def mixed():
    model, rate = ChoiceParameter("model", [MATH, HOSTILE, None, "漢\0"]), RangeParameter("$r^$", 1e-5, 1, log=True)
    others = [RangeParameter("n", 1, 9, integer=True), ChoiceParameter("<b>", list("abc"), choose_n=2)]
    space = SearchSpace([model, rate, *others], [Output("size") <= 7], [model[MATH, HOSTILE] >> rate])

    def objective(n, **params):
        if n == 1:
            raise EvaluationFailed(f"{HOSTILE}</pre><img src=x>")
        return {"value": -((math.log10(params.get("$r^$", 1)) + 2) ** 2) - n, "size": n}

    return optimize(objective, space, method="random", max_evaluations=120, maximize=True, seed=0)


def rendered(ax):
    ax.figure.savefig(io.BytesIO(), format="svg")
    return ax


def drawn(ax, label):
    (artist,) = [each for each in (*ax.collections, *ax.lines) if each.get_label() == label]
    return artist.get_xydata() if artist in ax.lines else np.asarray(artist.get_offsets())


def test_history_shows_each_kind_of_row_and_the_best_feasible_value(mixed):
    ax, df = mixed.plot.history(), mixed.df
    assert sorted(drawn(ax, "ok")[:, 0]) == df.index[df["feasible"]].tolist()
    assert drawn(ax, "failed")[:, 0].tolist() == df.index[df["status"] == "failed"].tolist()
    assert len(drawn(ax, "infeasible")) == (df["n"] > 7).sum()
    best = drawn(ax, "best so far")[:, 1]
    assert (np.diff(best) >= 0).all() and best[-1] == mixed.best_value


def test_slices_have_log_scales_choices_and_a_place_for_off(mixed):
    model, rate, _, subset = mixed.plot.slices()
    assert rate.get_xscale() == "log" and rate.get_xticklabels()[0].get_text() == "off"
    assert (drawn(rate, "ok")[:, 0] < 1e-5).sum() == (mixed.df["$r^$"].isna() & mixed.df["feasible"]).sum()
    assert model.get_xticklabels()[2].get_text() == "None"
    assert [label.get_text() for label in subset.get_xticklabels()] == ["a, b", "a, c", "b, c"]
    assert drawn(rate, "best").tolist() == [[pytest.approx(mixed.best_params["$r^$"]), mixed.best_value]]


def test_names_may_come_from_the_importance(mixed):
    assert len(mixed.plot.slices(mixed.importance().index[:2])) == 2


def test_a_contour_of_very_many_choices_shows_just_the_rows():
    space = [ChoiceParameter(name, range(2000)) for name in "ab"]
    ax = optimize(lambda a, b: a + b, space, method="random", max_evaluations=50, seed=0).plot.contour("a", "b")
    assert [len(each.get_offsets()) for each in ax.collections] == [51, 1]


def test_the_contour_is_best_where_the_function_is():
    result = optimize(
        lambda x0, x1: (x0 - 2) ** 2 + (x1 + 1) ** 2, box(2), method="random", max_evaluations=400, seed=0
    )
    lowest = result.plot.contour("x0", "x1").collections[0].get_paths()[0]
    assert lowest.contains_point((2, -1)) and np.abs(lowest.vertices - [2, -1]).max() < 2.5


@pytest.mark.parametrize("seed", range(4))
def test_pruned_rows_shape_the_contour_and_have_lines(seed):
    sign = -1 if seed % 2 else 1

    def train(trial, x0, x1):
        for step in range(1, 28):
            trial.report(step, value := sign * ((x0 - 1) ** 2 + 30 / step))
        return value

    options = {"pruner": ASHA(max_step=27), "maximize": sign < 0}
    result = optimize(train, box(2), method="random", max_evaluations=150, seed=seed, **options)
    ax, pruned = result.plot.contour("x0", "x1"), (result.df["status"] == "pruned").sum()
    bands = ax.collections[0].get_paths()
    assert np.abs(bands[0].vertices[:, 0] - 1).max() < 1 and bands[-1].vertices[:, 0].max() < -3
    assert len(drawn(ax, "pruned")) == pruned
    (lines,) = [each for each in result.plot.parallel().collections if each.get_label() == "pruned"]
    assert len(lines.get_paths()) == pruned and "The two most important parameters" in page(result, "pruned")


@pytest.mark.parametrize("beyond", [math.nan, {"value": 0, "size": 2}])
def test_the_contour_is_blank_where_rows_fail_or_break_a_limit(beyond):
    def objective(x0, x1):
        return beyond if x0 > 0 else {"value": -x0, "size": 0}

    space = SearchSpace(box(2), [Output("size") <= 1])
    ax = optimize(objective, space, method="random", max_evaluations=300, seed=0).plot.contour("x0", "x1")
    assert -0.5 < np.vstack([band.vertices for band in ax.collections[0].get_paths()])[:, 0].max() < 1.5


def test_the_front_and_the_ladder_show_the_result():
    objectives = {"a": "minimize", "b": "maximize"}
    result = optimize(
        lambda x0, x1: {"a": x0, "b": x0 - x1**2},
        box(2),
        objectives=objectives,
        method="random",
        max_evaluations=60,
        seed=0,
    )
    assert drawn(result.plot.front(), "front").tolist() == result.front.sort_values("a")[["a", "b"]].values.tolist()
    assert f"Front: {len(result.front)} rows" in page(result, "two")
    result = optimize(lambda x0: x0**2, box(1), method="tempering", max_evaluations=1500, seed=0)
    ax = rendered(result.plot.ladder())
    assert drawn(ax, "replica")[:, 0].tolist() == result.info["temperatures"]
    assert [bar.get_height() for bar in ax.patches] == result.info["swap_rates"]


def test_the_timeline_has_a_bar_for_each_row_and_shades_idle_time(mixed):
    assert sum(len(bars.get_paths()) for bars in mixed.plot.timeline().collections) == 120
    starts = np.arange(6000.0)
    shares = _busy(starts, starts + np.tile([2, 0.5], 3000), np.tile([0, 1], 3000), 6000)
    assert np.allclose(shares[0], 1) and np.allclose(shares[1], 0.25)


@pytest.mark.parametrize(
    "values", [[], [math.nan], [3.0], [0.0, 0.0, 0.0], [0.0, 1e-9, 1.0, 1e200], [-1e308, 1.0, 1e308]]
)
def test_every_plot_copes_with_little_to_show(values):
    optimizer = RandomSearch(box(2), seed=0)
    for value in values:
        optimizer.tell(optimizer.ask()[0], value)
    plot = optimizer.result().plot
    axes = [
        plot.history(),
        plot.importance(),
        plot.slices()[0],
        plot.contour("x0", "x1"),
        plot.parallel(),
        plot.timeline(),
    ]
    for ax in axes:
        assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()
    assert bool(rendered(axes[0]).texts) == (not np.isfinite(values).any())


@pytest.mark.parametrize("sign", [1, -1])
def test_a_few_bad_values_leave_room_for_the_others(sign):
    def objective(x0):
        return sign * (-0.1 if x0 > 4 else -0.95 + x0 / 1000)

    ax = rendered(
        optimize(objective, box(1), method="random", max_evaluations=50, maximize=sign < 0, seed=0).plot.history()
    )
    heights = (ax.transData + ax.transAxes.inverted()).transform(drawn(ax, "ok"))[:, 1]
    assert np.ptp(np.quantile(heights, [0.2, 0.8])) > 0.1 and 0 < heights.min() < heights.max() < 1


def test_many_rows_are_thinned_and_keep_the_best():
    result = optimize(lambda x0, x1: x0**2 + x1**2, box(2), method="random", max_evaluations=50_000, vectorized=True)
    ax = result.plot.history()
    assert len(dots := drawn(ax, "ok")) < 5000 and dots[:, 1].min() == result.best_value
    assert len(result.plot.timeline().images) == 1


def test_wrong_requests_name_the_way_out(mixed):
    with pytest.raises(ValueError, match="Did you mean 'model'"):
        mixed.plot.contour("modle", "n")
    with pytest.raises(ValueError, match="several objectives"):
        mixed.plot.front()
    with pytest.raises(ValueError, match="tempering"):
        mixed.plot.ladder()


@pytest.fixture(scope="module")
def report(mixed):
    return page(mixed, HOSTILE)


def test_the_report_is_self_contained_and_labels_stay_text(report):
    assert "<script" not in report and "<img src=x" not in report and "<b>" not in report
    sources = re.findall(r'(?:src|href)="([^"]*)"', report)
    pictures = [
        ElementTree.fromstring(base64.b64decode(each.removeprefix("data:image/svg+xml;base64,"))) for each in sources
    ]
    texts = {text for picture in pictures for text in picture.itertext()}
    assert len(pictures) == 7 and {MATH, "$r^$", "<b>", r"漢\x00"} <= texts


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_finds_no_element_in_the_labels(report, tmp_path):
    (tmp_path / "report.html").write_text(report, encoding="utf-8")
    flags = [*FLAGS, f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True).stdout
    assert dom.count("<img ") == 7 and "<title>&lt;script&gt;" in dom and "&lt;/pre&gt;&lt;img src=x&gt;" in dom


def test_an_output_is_drawn_with_its_limit_and_the_best_row(mixed):
    ax, best = mixed.plot.history(output="size"), mixed.best_outputs["size"]
    assert drawn(ax, "limit")[:, 1].tolist() == [7, 7] and drawn(ax, "best so far")[-1, 1] == best
    assert set(drawn(ax, "infeasible")[:, 1]) == {8, 9} and mixed.importance(output="size")["n"] > 0.99
    assert drawn(mixed.plot.slices("n", "size")[0], "best").tolist() == [[best, best]]
    assert drawn(mixed.plot.front("size"), "front")[0].tolist() == [best, mixed.best_value]
    assert mixed.plot.contour("n", "$r^$", "size").figure.axes[1].get_yticklabels()[-1].get_text() == "9"
    assert mixed.plot.parallel(output="size").get_xticklabels()[-1].get_text() == "size"
    with pytest.raises(ValueError, match="Did you mean 'size'"):
        mixed.plot.history("sise")


def test_an_output_may_be_missing_or_text_and_a_metric_has_curves():
    def train(trial, x0, x1):
        for step in 1, 2:
            trial.report(step, x0, accuracy=step * x1)
        return {"value": x0, "some": x1 if x0 > 0 else None, "note": "text"}

    result = optimize(train, box(2), method="random", max_evaluations=30, seed=0)
    assert sorted(drawn(result.plot.history("some"), "ok")[:, 1]) == sorted(result.df["some"].dropna())
    assert result.plot.history("note").texts and result.plot.contour("x0", "x1", "some")
    (line,) = [each for each in result.plot.curves("accuracy").collections if each.get_label() == "best"]
    assert line.get_segments()[0][:, 1].tolist() == [result.best_params["x1"] * step for step in (1, 2)]


def test_parameters_may_be_named_one_by_one_and_the_report_qualifies_their_importance():
    result = optimize(lambda x0, x1, x2: {"value": x0, "size": x1}, box(3), method="random", max_evaluations=12, seed=0)
    for names in ["x1", "x0"], ["x2", "x0", "x1"]:
        assert [ax.get_xlabel() for ax in result.plot.slices(*names)] == names
    assert [ax.get_ylabel() for ax in result.plot.slices("x0", "size")] == ["size"]
    assert page(result, "run").count("knows only where the search went") == 1
