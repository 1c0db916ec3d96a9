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
from hone_ray.cli.cells import guard, unguard
from hone_ray.cli.export import export
from hone_ray.cli.sheets import read_points, read_scores
from tests.support import rows

MODE, GAIN = ChoiceParameter("mode", ["fast", "exact é"]), RangeParameter("gain", 0, 1)
SPACE = SearchSpace([RangeParameter("x", -5000, 5000), MODE, GAIN], conditions=[MODE["fast"] >> GAIN])
POINTS = [{"x": -1234.5, "mode": "fast", "gain": 0.25}, {"x": 2, "mode": "exact é"}]
LABELS = ["=1+1", "+x", "-x", "@A1", "\t=x", "'q", "007", "1", 1, True, "true", "1/2", "MAR1", "", "NA", "a;=1", [1, 2]]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "rows.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "rows.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "x,mode,gain\n-1234.5,fast,0.25\n2,exact é,\n",
        "\ufeffsep=;\r\nx;mode;gain\r\n-1.234,5;fast;0,25\r\n;;\r\n2;exact é;n/a\r\n",
        "Trials of x,,\r\r X \tMode\tGAIN\t\r−1\u202f234.5\t FAST \t2.5E-01\t\r2\texact e\u0301\r",
        ',gain,note,mode,x\n0,.25,"a,\nb",fast,"-1,234.5"\n# a remark\n,gain,note,mode,x\n1,,,exact é,\'2',
    ],
)
def test_files_as_people_save_them_give_the_same_points(saved, text):
    assert read_points(saved(text), SPACE) == POINTS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("x;mode;value\n1.234;fast;2", "'1.234' in line 2 could have decimals or thousands"),
        ('x,mode,value\n"1,234",fast,2', "'1,234' in line 2 could have decimals or thousands"),
        ("x;mode;value\n1.5;fast;2\n1,5;fast;2", "'1.5' in line 2 has a decimal point, and '1,5' in line 3"),
        ("x,mode,value\n1,fast,2,5", "line 2 has 4 of the header's 3 cells"),
        ("x,mode,value\n1,fast,2\n1,fa", "line 3 has 2 of the header's 3 cells"),
        ('x,mode,value,note\n1,fast,2,"a\n2,fast,3,b\n', "a quote in line 2 is never closed"),
        ("x,mode,value\n\n1,fast,#DIV/0!", "line 3, column 'value': '#DIV/0!' is not a number"),
        ("run,x,mode,value\na,1,fast,2\nAverage,1,fast,2", "line 3 is a 'Average' of other rows"),
        ("x,mode,loss\n1,fast,2", "no column 'value'"),
        ("x,X,mode,value\n1,1,fast,2", "two columns are called 'x'"),
        ("x,mode,value\n", "no rows"),
        ("1,fast,2", "is a header"),
        ("x,mode,value\n1,exact é,2".encode("cp1252"), "line 2 is not UTF-8"),
    ],
)
def test_a_file_in_doubt_is_refused(saved, content, words):
    with pytest.raises(ValueError, match=f"rows.csv: .*{words}"):
        read_scores(saved(content), SPACE, ["value"])


def test_a_wrong_starting_point_is_named_by_its_line(saved):
    with pytest.raises(ValueError, match=r"line 4: .*'slow' is not one of its choices"):
        read_points(saved("x,mode\n1,exact é\n\n1,slow"), SPACE)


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
    again = RandomSearch(space, history=read_scores(path, space, ["value"])).result()
    pd.testing.assert_frame_equal(rows(again).drop(columns="imported"), rows(awkward), check_exact=True)
    assert repr(again.df["=label"].tolist()) == repr(awkward.df["=label"].tolist())  # 1 is not True
    assert read_points(path, space) == space.decode(awkward._table.points[:200])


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
