import csv
import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import (
    ChoiceParameter,
    EvaluationFailed,
    FixedParameter,
    Output,
    RandomSearch,
    RangeParameter,
    SearchSpace,
    optimize,
)
from hone_ray.tables.export import WRITERS, export
from hone_ray.tables.rows import read_points
from hone_ray.tables.spelling import guard, unguard
from tests.support import rows

LABELS = ["=1+1", "+x", "-x", "@A1", "\t=x", "'q", "007", "1", 1, True, "true", "1/2", "MAR1", "1-Mar", "", "NA"]
LABELS += ["a;=1", [1, 2]]
ALIKE = [1, 1.0, "1", "1.0", "01", "1,0", True, "True", None, "None", "none", "", "-", "a", "A", " a", "a\r\nb", (1,)]
ALIKE += [float("inf"), "null", '"a"', "1.250", 1.25, "Total", "# a", {1: None}, frozenset("ab"), 2**60 + 1, "1_0", 10]


@given(st.text("='+-@\t 1a.", max_size=4) | st.text())
def test_guarded_text_is_no_formula_and_comes_back(text):
    assert not re.match(r"[=+\-@\s]", guard(text)) and unguard(guard(text)) == text


@pytest.fixture(scope="module")
def awkward():
    label, n = ChoiceParameter("=label", LABELS), RangeParameter("status", 1, 9, integer=True)
    others = [RangeParameter("x", 1e-9, 1e9, log=True), ChoiceParameter("pair", ["a", "b", "c"], choose_n=2)]
    space = SearchSpace([label, n, *others, FixedParameter("k", "05")], [Output("size") <= 1], [(n >= 4) >> label])

    def objective(x, **_):
        if x > 1e6:
            raise EvaluationFailed('=HYPERLINK("a")\nsecond line')
        return {"value": -x / 3, "size": x, "-note": "=A1", "small": x < 1}

    return optimize(objective, space, method="random", max_evaluations=200, seed=0)


def test_an_exported_csv_holds_no_formula_and_reads_back_the_same(awkward, tmp_path):
    path, space = tmp_path / "rows.csv", awkward.search_space
    export(awkward, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert not [cell for cell in cells if re.match(r"[=+@\t]|-\D", cell)] and {"'007", "'MAR1", "'true"} <= cells
    again = RandomSearch(space, history=path).result()
    pd.testing.assert_frame_equal(rows(again).drop(columns="imported"), rows(awkward), check_exact=True)
    assert repr(again.df["=label"].tolist()) == repr(awkward.df["=label"].tolist())  # 1 is not True
    assert read_points(path, space) == space.decode(awkward.table.points[:200])


@pytest.mark.parametrize("suffix", WRITERS)
@given(st.lists(st.sampled_from(ALIKE), min_size=2, max_size=4, unique_by=repr), st.integers(1, 4))
def test_choices_that_look_alike_come_back_from_an_export(tmp_path_factory, suffix, choices, n):
    space, path = [ChoiceParameter("c", choices)], tmp_path_factory.getbasetemp() / f"alike{suffix}"
    export(optimize(lambda c: 0, space, initial_points=[{"c": c} for c in choices[:n]], max_evaluations=n), path)
    assert repr(RandomSearch(space, history=path).result().df["c"].tolist()[:n]) == repr(choices[:n])


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_json_and_parquet_read_back_the_same(awkward, tmp_path, suffix):
    export(awkward, tmp_path / f"rows{suffix}")
    again = RandomSearch(awkward.search_space, history=tmp_path / f"rows{suffix}").result()
    pd.testing.assert_frame_equal(rows(again).drop(columns="imported"), rows(awkward), check_exact=True)
    assert repr(again.df["=label"].tolist()) == repr(awkward.df["=label"].tolist())


def test_json_and_parquet_keep_values_and_tell_off_from_none(awkward, tmp_path):
    export(awkward, tmp_path / "rows.json")
    records = json.loads((tmp_path / "rows.json").read_text(), parse_constant=pytest.fail)
    assert [record["x"] for record in records] == awkward.df["x"].tolist()
    assert repr([record.get("=label", pd.NA) for record in records]) == repr(awkward.df["=label"].tolist())
    assert [record["value"] is None for record in records] == (awkward.df["status"] == "failed").tolist()
    export(awkward, tmp_path / "rows.parquet")
    table = pd.read_parquet(tmp_path / "rows.parquet").set_index("id")
    pd.testing.assert_series_equal(table["value"], awkward.df["value"])
    assert table["=label"].dropna().map(json.loads).tolist() == awkward.df["=label"].dropna().tolist()


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    ("parameter", "output", "mark"), [("x", "z", "front"), ("x", "front", "run_front"), ("front", "z", "run_front")]
)
def test_the_front_is_marked_and_the_mark_is_no_output(tmp_path, suffix, parameter, output, mark):
    def objective(y, **params):
        return {"a": params[parameter], "b": params[parameter] - y, output: y}

    space = SearchSpace([RangeParameter(parameter, 0, 1), RangeParameter("y", 0, 1)], [Output(output) >= 0.1])
    objectives, path = {"a": "minimize", "b": "maximize"}, tmp_path / f"rows{suffix}"
    export(
        result := optimize(objective, space, objectives=objectives, method="random", max_evaluations=30, seed=0), path
    )
    table = getattr(pd, f"read_{suffix[1:]}")(path)
    assert table["id"][table[mark]].tolist() == sorted(result.front.index)
    again = RandomSearch(space, objectives=objectives, history=path).result()
    pd.testing.assert_frame_equal(rows(again).drop(columns="imported"), rows(result), check_exact=True)
