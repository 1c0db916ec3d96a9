"""Strict rules, labels and ranges of one value in history, plots and runs by hand."""

import shutil

import pytest
from matplotlib.figure import Figure

from hone_ray import ChoiceParameter, GeneticOptimizer, RandomSearch, RangeParameter, Result, optimize
from hone_ray.tables.export import export
from tests.space.old_runs import BUDGET, FOLDER, ORDERED, SCRIPTS, clients, prompt


def axes():
    return Figure().add_subplot()


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("old", [False, True])
def test_a_history_finds_objects_that_have_one_label(old, exported, tmp_path):
    if not old:
        optimize(prompt, clients("large", "mini"), method="random", max_evaluations=8, checkpoint=tmp_path / "run")
    history = Result.load(FOLDER / "objects" if old else tmp_path / "run")
    if exported:
        export(history, history := tmp_path / "rows.csv")
    df = RandomSearch(clients("large", "mini"), history=history).result().df
    assert len(df) == 8 and list(df.value) == pytest.approx(list(map(prompt, df.client, df.low)))


def test_a_history_leaves_out_barred_rows(tmp_path):
    result = SCRIPTS["condition"](shutil.copytree(FOLDER / "condition", tmp_path / "run"), BUDGET)
    assert RandomSearch(result.search_space, history=result).result().best_value == result.best_value


def test_a_withdrawn_trial_may_still_be_told(tmp_path):
    optimizer = GeneticOptimizer(ORDERED, max_evaluations=BUDGET, seed=0)
    with optimizer.checkpoint(folder := shutil.copytree(FOLDER / "by_hand", tmp_path / "run")):
        known = {trial.id for trial in optimizer.pending} | set(optimizer.result().df.index)
        optimizer.tell(id := min(set(range(19)) - known), -5.0)
    result = Result.load(folder)
    assert result.df.value[id] == -5 and result.best_value > 0


def test_plots_name_objects_apart_and_show_a_range_of_one_value():
    single = [RangeParameter("zero", 0, 0), RangeParameter("rate", 0.1, 0.1, log=True)]
    single.append(RangeParameter("n", 3, 3, integer=True))
    space = [ChoiceParameter("client", [object(), object()]), RangeParameter("x", 0, 1), *single]
    plot = optimize(lambda x, **others: x, space, method="random", max_evaluations=20, seed=0).plot
    ticks = [[label.get_text() for label in ax.get_xticklabels()] for ax in plot.slices(figure=Figure())]
    assert len(set(ticks[0])) == 2 and ticks[2:] == [["0"], ["0.1"], ["3"]]
    for ax in plot.parallel(ax=axes()), plot.contour("x", "zero", ax=axes()), plot.contour("n", "rate", ax=axes()):
        ax.figure.draw_without_rendering()
        assert ax.collections
