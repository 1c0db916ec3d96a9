import io
import math
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import (
    ASHA,
    ChoiceParameter,
    EvaluationFailed,
    FixedParameter,
    Output,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from hone_ray.tables.export import export
from tests.support import assert_same_rows, box

X, Y = RangeParameter("x", 0, 1), RangeParameter("y", 0, 1)


def search(space, objective=lambda trial, **params: trial.id, n=40, **settings):
    return optimize(objective, space, **{"method": "random", "seed": 0, **settings}, max_evaluations=n, progress=False)


def imported(history, space, **settings):
    """The rows that a new run starts with. By default a row's value is its id in the earlier run."""
    return RandomSearch(space, history=history, **settings).result().df


def through_csv(df):
    return pd.read_csv(io.StringIO(df.to_csv()))


def as_file(write, name="rows.csv"):
    def form(result):
        path = Path(tempfile.mkdtemp(dir="."), name)
        write(result, path)
        return path

    return form


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


FORMS = {
    "result": lambda result: result,
    "df": lambda result: result.df,
    "dicts": lambda result: result.df.astype(object).apply(dict, axis=1).tolist(),
    "csv": lambda result: through_csv(result.df),
    "file": as_file(lambda result, path: result.df.to_csv(path)),
    "export": as_file(export),
    "json": as_file(export, "rows.json"),
    "parquet": as_file(export, "rows.parquet"),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def assert_kept(df, old, columns):
    pd.testing.assert_frame_equal(
        df[[*columns, "value"]], old[[*columns, "value"]].reset_index(drop=True).rename_axis("id"), check_dtype=False
    )
    assert len(df)


@pytest.mark.parametrize("method", ["random", "grid", "genetic", "bayesian"])
def test_scored_rows_are_not_evaluated_again_and_can_be_the_best(method):
    space = [RangeParameter(name, 0, 5, integer=True) for name in "ab"]
    table = pd.DataFrame([{"a": a, "b": b, "value": a + b} for a in range(5) for b in range(6)])
    calls = []
    result = search(space, lambda a, b: calls.append((a, b)) or a + b, method=method, history=table)
    assert sorted(calls) == [(5, b) for b in range(6)]
    assert (result.evaluations, result.best_params, result.df.imported.sum()) == (6, {"a": 0, "b": 0}, 30)


@pytest.mark.parametrize(("method", "n"), [("bayesian", 4), ("cmaes", 12), ("genetic", 12)])
def test_they_inform_the_method(method, n):
    def bowl(**params):
        return sum((value - 3) ** 2 for value in params.values())

    wins = 0
    for seed in range(5):
        earlier = search(box(3), bowl, 30, seed=seed + 10)
        warm, cold = (search(box(3), bowl, n, method=method, seed=seed, history=rows).df for rows in (earlier, None))
        wins += warm.value[30:].median() < cold.value.median() / 1.5
    assert wins >= 4


def test_the_checkpoint_holds_them_and_resumes_exactly(tmp_path):
    earlier = search([X, Y], lambda x, y: {"value": x + y, "note": "old"})
    settings = {"objective": lambda x, y: x + y, "method": "cmaes", "history": earlier}
    search([X, Y], **settings, checkpoint=tmp_path, callback=lambda result: result.evaluations >= 7)
    assert_same_rows(search([X, Y], **settings, checkpoint=tmp_path), search([X, Y], **settings))
    assert Result.load(tmp_path).df.note[:40].eq("old").all()


@each_form
def test_changed_ranges_keep_the_rows_inside(form, caplog):
    old = search([X, RangeParameter("n", 1, 9, integer=True)])
    assert_kept(imported(form(old), [RangeParameter("n", 0, 99), RangeParameter("x", -1, 2)]), old.df, "xn")
    assert not caplog.text
    narrow = [RangeParameter("x", 0.2, 0.7, log=True), RangeParameter("n", 1, 8, integer=True, step=2)]
    assert_kept(imported(form(old), narrow), old.df.query("0.2 <= x <= 0.7 and n in (1, 3, 5, 7)"), "xn")
    assert "of 40 rows of history" in caplog.text and "'x'" in caplog.text and "'n'" in caplog.text


@each_form
def test_choices_are_matched_by_value_not_by_position(form):
    old = search([X, ChoiceParameter("c", [64, 128, 256])])
    assert_kept(imported(form(old), [X, ChoiceParameter("c", [512, 128, 64])]), old.df.query("c < 256"), "xc")
    assert_kept(imported(form(old), [X, RangeParameter("c", 100, 300, integer=True)]), old.df.query("c > 64"), "xc")
    assert_kept(imported(form(old), [X, FixedParameter("c", 128)]), old.df.query("c == 128"), "xc")


@each_form
def test_a_new_parameter_needs_a_value_where_it_is_on(form):
    old = search([X, ChoiceParameter("model", ["a", "b"])])
    model = ChoiceParameter("model", ["a", "b", "c"])
    with pytest.raises(ValueError, match=r"40 have no value for 'y'.*add a column|no column 'y'"):
        imported(form(old), [X, model, Y])
    assert set(imported(old.df.assign(y=0.5), [X, model, Y]).y) == {0.5}
    space = SearchSpace([X, model, Y, FixedParameter("z", 1)], conditions=[model["b", "c"] >> Y])
    assert_kept(imported(form(old), space), old.df.query("model == 'a'"), ["x", "model"])


@each_form
def test_a_parameter_that_was_fixed_can_be_searched_or_left_out(form):
    old = search([X, FixedParameter("y", 0.25)])
    assert_kept(imported(form(old), [X, Y]), old.df, "xy")
    assert_kept(imported(form(old), [X]), old.df, "x")
    with pytest.raises(ValueError, match=r"'y' that is not in the space, such as '?0\.25"):
        imported(form(old), [X, FixedParameter("y", 0.5)])


@each_form
def test_scores_that_depend_on_a_removed_parameter_are_left_out(form):
    old = search([X, Y])
    with pytest.raises(ValueError, match=r"depend on 'y'.*remove its column"):
        imported(form(old), [X])
    assert len(imported(old.df.drop(columns="y"), [X])) == 40
    old = search(SearchSpace([X, Y], conditions=[(X >= 0.5) >> Y]))
    assert_kept(imported(form(old), [X]), old.df.query("x < 0.5"), "x")


@each_form
def test_new_conditions_and_constraints(form):
    old = search([X, Y])
    df = imported(form(old), SearchSpace([X, Y], [X <= 0.8], [(X >= 0.5) >> Y]))
    assert_kept(df, old.df.query("x <= 0.8"), "x")
    assert (df.y.isna() == (df.x < 0.5)).all()


@each_form
def test_every_kind_of_cell_comes_back(form):
    model = ChoiceParameter("model", ["tree", "NA", "007", "True"])
    others = [
        RangeParameter("depth", 1, 9, integer=True),
        RangeParameter("rate", 1e-5, 1e-3, log=True),
        RangeParameter("share", 0, 1, step=0.1),
        ChoiceParameter("mixed", [None, (8,), (8, 4), 2, True, "sqrt", 1 / 3, math.sqrt, {"a": 1}]),
        ChoiceParameter("dtype", [np.float32, np.float64]),
        ChoiceParameter("flag", [True, False]),
        ChoiceParameter("limit", [None, 1, 2]),
        ChoiceParameter("decay", np.logspace(-4, -1, 7)),
        ChoiceParameter("subset", ["a", 1, "1", (2, 3)], choose_n=2),
        FixedParameter("status", "x"),
    ]
    space = SearchSpace([model, *others], conditions=[model["tree", "007"] >> others])
    old = search(space, n=200)
    assert_kept(imported(form(old), space), old.df, [*space.names[:-1], "param_status"])


@given(st.floats(1e-12, 1e12), st.floats(1.001, 1e6))
def test_the_ends_of_a_range_survive_a_csv_file(low, ratio):
    table = through_csv(pd.DataFrame({"x": [low, low * ratio, low * (1 - 1e-8)], "value": [0, 1, 2]}))
    assert imported(table, [RangeParameter("x", low, low * ratio)]).value.tolist() == [0, 1]


def test_choices_that_look_alike_are_kept_apart_or_refused():
    space = [X, ChoiceParameter("c", [None, 1, True, "1"])]
    old = search(space)
    for history in (old, old.df, *(FORMS[name](old) for name in ("dicts", "export", "json", "parquet"))):
        assert list(map(repr, imported(history, space).c)) == list(map(repr, old.df.c))
    for history in (through_csv(old.df), FORMS["file"](old)):
        with pytest.raises(ValueError, match=r"could be any of the choices \[1, '1'\]"):
            imported(history, space)


@each_form
def test_a_count_and_a_share_of_one_stay_apart(form):
    space = [X, ChoiceParameter("features", [1, 1.0, "sqrt"])]
    old = search(space)
    assert repr(imported(form(old), space).features.tolist()) == repr(old.df.features.tolist())


def test_a_parameter_that_was_off_is_not_taken_for_none():
    c = ChoiceParameter("c", [None, "a"])
    old = search(SearchSpace([X, c], conditions=[(X >= 0.5) >> c]))
    for history in (old, old.df, *(FORMS[name](old) for name in ("export", "json", "parquet"))):
        assert_kept(imported(history, [X, c]), old.df.query("x >= 0.5"), "xc")


def test_objects_are_found_by_their_labels(tmp_path):
    def space(*choices):
        return [X, ChoiceParameter("f", choices)]

    first, second, third = (lambda: 1), (lambda: 2), (lambda: 3)
    old = search(space(math.sin, first, second))
    old.save(tmp_path / "saved")
    loaded, sines = Result.load(tmp_path / "saved"), old.df[old.df.f == math.sin]
    assert_kept(imported(loaded, space(math.cos, first, second, math.sin)), old.df, "xf")
    for history in (loaded, tmp_path / "saved", str(tmp_path / "saved")):
        assert_kept(imported(history, space(math.sin, second)), sines, "xf")
    for history in (loaded.df, FORMS["export"](loaded)):
        assert_kept(imported(history, space(math.cos, math.sin)), sines, "xf")
    assert_kept(imported(loaded, space(math.sin, third, first, second)), sines, "xf")
    for history in (old, old.df):
        assert_kept(imported(history, space(second, first, math.sin)), old.df, "xf")
        assert_kept(imported(history, space(math.sin, second, third)), old.df[old.df.f != first], "xf")
        assert_kept(imported(history, space(math.sin, third)), sines, "xf")


def train(trial, x):
    if x > 0.9:
        raise EvaluationFailed("too large")
    for step in (1, 2, 3):
        trial.report(step, x / step)
    return {"value": x / 3, "size": round(100 * x), "error": 1 - x, "tag": "run"}


@each_form
def test_statuses_outputs_and_curves_are_kept(form):
    old = search([X], train, pruner=ASHA(max_step=3))
    assert set(old.df.status) == {"ok", "pruned", "failed"}
    df = imported(form(old), [X])
    assert_kept(df, old.df, ["x", "status", "error", "curve", "size", "output_error", "tag", "duration"])
    assert set(df.columns) == {*old.df.columns, "imported"}


@each_form
def test_an_output_can_become_the_objective_or_get_a_limit(form):
    old = search([X], train, pruner=ASHA(max_step=3))
    df = imported(form(old), [X], objectives={"error": "minimize"})
    assert "pruned" not in set(df.status) and "curve" not in df
    assert df.error.dropna().tolist() == pytest.approx(old.df.output_error.dropna().tolist())
    df = imported(form(old), SearchSpace([X], [Output("size") >= 10]))
    assert df.feasible.tolist() == (old.df["size"] >= 10).fillna(False).tolist()
    with pytest.raises(ValueError, match=r"no (scores called|column) 'stress'"):
        imported(form(old), SearchSpace([X], [Output("stress") >= 10]))


@each_form
def test_objectives_are_matched_by_name(form):
    both = {"error": "minimize", "size": "maximize"}
    old = search([X], lambda x: {"error": x, "size": 2 * x}, objectives=both)
    df = imported(form(old), [X], objectives=dict(reversed(both.items())))
    assert np.allclose(df[["error", "size"]], old.df[["error", "size"]])
    assert np.allclose(imported(form(old), [X], objectives={"error": "minimize"})["size"], old.df["size"])
    with pytest.raises(ValueError, match=r"no scores called 'value'.*rename|no column 'value'"):
        imported(form(old), [X])


@each_form
def test_a_removed_parameter_is_noticed_also_when_the_objective_changes(form):
    old = search([X, Y], lambda x, y: {"loss": x + y, "size": y}, objectives={"loss": "minimize"})
    with pytest.raises(ValueError, match="depend on 'y'"):
        imported(form(old), [X], objectives={"size": "minimize"})


@each_form
def test_names_that_differ_only_in_case_or_clash_stay_apart(form):
    space = SearchSpace([X], [Output("duration") <= 2])
    old = search(space, lambda x: {"value": x, "Value": -x, "X": 1 - x, "Status": "late", "duration": 3 * x})
    assert_kept(imported(form(old), space), old.df, ["x", "Value", "X", "Status", "output_duration", "feasible"])


def test_a_removed_parameter_is_noticed_in_json_also_if_the_first_row_lacks_it():
    old = search(SearchSpace([X, Y], conditions=[(X >= 0.5) >> Y]), initial_points={"x": 0.1})
    assert_kept(imported(FORMS["json"](old), [X]), old.df.query("x < 0.5"), "x")


@pytest.mark.parametrize(
    ("text", "words"), [("[" * 10**5, "nested too deeply"), (" [1]", "not a list of objects")], ids=["deep", "numbers"]
)
def test_json_that_is_no_table_is_refused(text, words):
    Path("rows.json").write_text(text)
    with pytest.raises(ValueError, match=f"rows.json: it is {words}"):
        imported("rows.json", [X])


def test_a_saved_result_may_be_called_json():
    old = search([X])
    old.save("saved.json")
    assert_kept(imported("saved.json", [X]), old.df, "x")


def test_a_changed_direction_is_refused():
    old = search([X], maximize=True)
    assert RandomSearch([X], history=old, maximize=True).result().best_value == 39
    with pytest.raises(ValueError, match="run to maximize 'value'"):
        imported(old, [X])


def test_a_new_parameter_does_not_take_a_column_that_only_shares_its_name():
    old = search([X], lambda x: {"value": x, "y": 0.5})
    for history, parameter in ((old, Y), (old.df, RangeParameter("duration", 0, 1))):
        with pytest.raises(ValueError, match="have no value for"):
            imported(history, [X, parameter])


@each_form
def test_contexts_are_kept_and_must_fit(form):
    def contextual(contexts, **settings):
        return search([X], lambda x, context: x + context[0], 10, method="ccmaes", contexts=contexts, **settings)

    old = contextual([[1, 2], [3, 4]])
    assert_kept(contextual([[5, 6]], history=form(old)).df[:10], old.df, ["x", "context_0", "context_1"])
    with pytest.raises(ValueError, match="those of history have 2"):
        contextual([5], history=form(old))
    with pytest.raises(ValueError, match="depend on contexts"):
        imported(form(old), [X])
    with pytest.raises(ValueError, match="needs each row's context"):
        contextual([5], history=form(search([X])))


def test_a_list_of_dicts():
    c = ChoiceParameter("c", [None, 1, True])
    space = SearchSpace([X, c, Y], conditions=[c[None] >> Y])
    rows = [{"x": 0, "c": True, "value": 2, "note": "a"}, {"x": 1, "c": None, "y": 0.5, "value": 1}, {"x": 0.5, "c": 1}]
    result = RandomSearch(space, history=rows).result()
    assert result.best_params == {"x": 1, "c": None, "y": 0.5} and repr(result.df.c.tolist()) == "[True, None, 1]"
    assert result.df.status.tolist() == ["ok", "ok", "failed"] and imported([], space).empty


def test_a_typed_table():
    table = pd.read_csv(io.StringIO("x, kind, value, note\n0.5, a, 2, fine\n.25, b , , broke\n\n1, B, 1,\n"))
    df = imported(table, [X, ChoiceParameter("kind", ["a", "b"])])
    assert df[["x", "kind", "status"]].values.tolist() == [[0.5, "a", "ok"], [0.25, "b", "failed"], [1, "b", "ok"]]


def test_bad_tables():
    table = pd.DataFrame({"x": [0.5], "value": [1.0]})
    assert imported(table[:0], [X]).empty
    for history, message in [
        (table.assign(value="0,5"), "'0,5', which is not a number"),
        (table.assign(status="aborted"), "the status 'aborted'"),
        (pd.concat([table, table.x], axis=1), "two columns called 'x'"),
        ({"x": 0.5, "value": 1}, r"a list of rows such as \{'x': ..., 'value': ...\}"),
        ([({"x": 0.5}, 1)], "a list of rows"),
        ("rows.xlsx", "Save this table as CSV"),
        (table.assign(x=None), "1 have no value for 'x'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            imported(history, [X])


@pytest.mark.parametrize("variance", [-1, math.inf])
def test_a_variance_that_tell_would_refuse_is_refused(variance):
    with pytest.raises(ValueError, match="'variance' holds .* 0 or more"):
        imported([{"x": 0.5, "value": 1, "variance": variance}], [X])
