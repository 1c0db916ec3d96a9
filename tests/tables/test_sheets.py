import os

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import (
    ChoiceParameter,
    RandomSearch,
    RangeParameter,
    SearchSpace,
)
from hone_ray.tables.rows import read_points
from hone_ray.tables.sources import MAX_BYTES

MODE, GAIN = ChoiceParameter("mode", ["fast", "exact é"]), RangeParameter("gain", 0, 1)
SPACE = SearchSpace([RangeParameter("x", -5000, 5000), MODE, GAIN], conditions=[MODE["fast"] >> GAIN])
POINTS = [{"x": -1234.5, "mode": "fast", "gain": 0.25}, {"x": 2, "mode": "exact é"}]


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
        "```csv\nx,mode,gain\n-1234.5,fast,0.25\n2,exact é,-\n```\n",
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
        ('x,mode,value\n1.250,fast,1\n3.125,fast,"4,5"', "'1.250' in line 2 could have .* '4,5' in line 3"),
        ('x,mode,value\n1.250,fast,"2,5"\n3.125,fast,"4,5"', "'1.250' in line 2 could have .* '2,5' in line 2"),
        ('x,mode,value\n1.250,fast,1\n3.125,fast,"1.004,5"', "'1.250' in line 2 could have .* '1.004,5' in line 3"),
        ("x;mode;value\n1.250;fast;1\n3.125;fast;4,5", "'1.250' in line 2 could have .* '4,5' in line 3"),
        ("x\tmode\tvalue\n1,250\tfast\t1\n3,125\tfast\t4.5", "'1,250' in line 2 could have .* '4.5' in line 3"),
        ("x,mode,value\n1_0,fast,2", "line 2, column 'x': '1_0' is not a number"),
        ("mode,x,value\nfast,1,2\nTotal,1,2", "line 3 is the 'Total' of other rows"),
        ("x,mode,value,status,duration,worker\n1,fast,2", "line 2 has 3 of the header's 6 cells"),
        ("x,mode,value\n1,fast,2,5", "line 2 has '5' beyond the header's 3 columns. Give that column a name"),
        ("x,mode,value\n1,fast,2\n1,fa", "line 3 has 2 of the header's 3 cells"),
        ('x,mode,value,note\n1,fast,2,"a\n2,fast,3,b\n', "a quote in line 2 is never closed"),
        ("x,mode,value\n\n1,fast,#DIV/0!", "line 3, column 'value': '#DIV/0!' is not a number"),
        ("run,x,mode,value\na,1,fast,2\nAverage,1,fast,2", "line 3 is the 'Average' of other rows"),
        ("x,mode,loss\n1,fast,2", "no column 'value'"),
        ("x,X,mode,value\n1,1,fast,2", "two columns are called 'x'"),
        ("x,mode,value\n", "no rows"),
        ("1,fast,2", "is a header"),
        ("x,mode,value\n1,exact é,2".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_file_in_doubt_is_refused(saved, content, words):
    with pytest.raises(ValueError, match=f"rows.csv: .*{words}"):
        RandomSearch(SPACE, history=saved(content))


@pytest.mark.parametrize(
    ("choices", "cell", "meant"),
    [
        (["none", "nickel"], "None", "none"),
        (["none", "NA"], "None", "none"),
        (["None", "nickel"], "none", "None"),
        ([None, "nickel"], "NONE", None),
        ([None, "none"], "None", None),
        ([None, "none"], "none", "none"),
        (["na", "k"], "NA", "na"),
    ],
)
def test_case_is_ignored_also_in_a_choice_that_looks_like_a_blank(saved, choices, cell, meant):
    space = [ChoiceParameter("catalyst", choices)]
    result = RandomSearch(space, history=saved(f"catalyst,value\n{cell},1")).result()
    assert result.best_params == {"catalyst": meant}


def test_a_score_may_read_failed(saved):
    df = RandomSearch(SPACE, history=saved("x,mode,value\n1,exact é, Failed\n2,exact é,3")).result().df
    assert df["status"].tolist() == ["failed", "ok"] and df["value"].isna().tolist() == [True, False]


def test_a_wrong_status_is_named_by_its_line(saved):
    with pytest.raises(ValueError, match="the status 'done' in line 3"):
        RandomSearch(SPACE, history=saved("x,mode,value,status\n1,exact é,2,ok\n2,exact é,3,done"))


def test_a_wrong_starting_point_is_named_by_its_line(saved):
    with pytest.raises(ValueError, match=r"line 4: .*'slow' is not one of its choices"):
        read_points(saved("x,mode\n1,exact é\n\n1,slow"), SPACE)


def test_a_row_of_history_that_is_left_out_is_named_by_its_line(saved, caplog):
    assert len(RandomSearch(SPACE, history=saved("x,mode,value\n1,exact é,2\n\n1,slow,3")).result().df) == 1
    assert "such as 'slow' in line 4" in caplog.text


def test_numbers_among_choices_follow_the_file_and_labels_do_not(saved):
    space = SearchSpace(
        [ChoiceParameter("share", ["auto", 0.5, 2**60, 2**60 + 1]), ChoiceParameter("n", ["1,5", "1.5"])]
    )
    points = read_points(saved(f"share;n\n0,50;1.5\nAUTO;1,5\n{2**60 + 1};1,5"), space)
    assert [tuple(point.values()) for point in points] == [(0.5, "1.5"), ("auto", "1,5"), (2**60 + 1, "1,5")]


def test_a_choice_may_keep_its_decimal_point_among_decimal_commas(saved):
    space = SearchSpace([SPACE["x"], ChoiceParameter("share", ["auto", 0.5])])
    assert read_points(saved("x;share\n1,5;0.5"), space) == [{"x": 1.5, "share": 0.5}]


def test_a_spelled_choice_is_not_taken_for_thousands(saved):
    space = SearchSpace([SPACE["x"], ChoiceParameter("share", ["auto", 1.125, 0.5])])
    points = read_points(saved("x;share\n1,5;1.125\n2,5;0,5"), space)
    assert points == [{"x": 1.5, "share": 1.125}, {"x": 2.5, "share": 0.5}]


def test_a_removed_label_says_nothing_of_the_decimal_mark(saved):
    space = [SPACE["x"], ChoiceParameter("layers", ["8,4", "16,8"])]
    df = RandomSearch(space, history=saved('x,layers,value\n0.5,"8,4",1\n1.5,"4,2",2')).result().df
    assert df[["x", "layers"]].values.tolist() == [[0.5, "8,4"]]


def test_a_space_that_begins_a_choice_is_kept(saved):
    space = SearchSpace([RangeParameter("x", 0, 5), ChoiceParameter("gap", ["a", " a"])])
    assert read_points(saved("x, gap\n1, a\n 2,a\n"), space) == [{"x": 1, "gap": " a"}, {"x": 2, "gap": "a"}]


@pytest.mark.parametrize(
    "text", ["x;value\n1.250;0,5\n3.125;2,0", 'x,value\n"1,250",0.5\n"3,125",2.0', "x\tvalue\n1.250\t0,5\n3.125,0\t2"]
)
def test_the_other_numbers_settle_thousands(saved, text):
    df = RandomSearch([SPACE["x"]], history=saved(text)).result().df
    assert df[["x", "value"]].values.tolist() == [[1250, 0.5], [3125, 2]]


@given(
    st.lists(st.integers(-4_999_999, 4_999_999), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([".", ",", ".,", ",.", ", ", ".'"]),
    st.sampled_from(["{:,.0f}", "{:,.1f}", "{:,.3f}", "{:,.4f}"]),
)
def test_numbers_in_any_style_are_read_right_or_refused(tmp_path_factory, thousandths, separator, marks, form):
    path, plain = tmp_path_factory.getbasetemp() / "styles.csv", [form.format(x / 1000) for x in thousandths]
    style = {ord("."): marks[0], ord(","): marks[1:]}
    # Without a number that has decimals, nothing tells 1.250 for 1250 from 1.250 for 1.25.
    pd.DataFrame({"x": [text.translate(style) for text in (*plain, "0.5")]}).to_csv(path, sep=separator)
    try:
        assert [p["x"] for p in read_points(path, SearchSpace([SPACE["x"]]))] == [*map(number, plain), 0.5]
    except ValueError as error:
        assert "could have decimals or thousands" in str(error) and form == "{:,.0f}"


def number(text):
    return float(text.replace(",", ""))


def test_an_empty_cell_is_the_choice_none_where_the_parameter_is_on(saved):
    depth = ChoiceParameter("depth", [None, 3])
    space = SearchSpace([MODE, depth], conditions=[MODE["fast"] >> depth])
    points = read_points(saved("mode,depth\nfast,\nexact é,\nfast,3.0"), space)
    assert points == [{"mode": "fast", "depth": None}, {"mode": "exact é"}, {"mode": "fast", "depth": 3}]


def test_an_empty_cell_is_not_taken_for_a_label(saved):
    space = SearchSpace([SPACE["x"], ChoiceParameter("region", ["NA", "EU"])])
    assert read_points(saved("x,region\n1,NA\n2,"), space) == [{"x": 1, "region": "NA"}, {"x": 2}]


def test_starting_points_may_lack_cells_and_columns_but_not_by_a_slip(saved):
    model, width = ChoiceParameter("model", ["linear", "net"]), ChoiceParameter("width", [16, 64])
    space = SearchSpace([SPACE["x"], model, width], conditions=[model["net"] >> width])
    assert read_points(saved("x;width;remark\n1,5;;old\n;64;new"), space) == [{"x": 1.5}, {"width": 64}]
    with pytest.raises(ValueError, match="'widht' is no parameter. Call it 'width'"):
        read_points(saved("x,widht\n1,64"), space)
    with pytest.raises(ValueError, match="line 2: 'width' is switched off"):
        read_points(saved("model,width\nlinear,64"), space)


@pytest.mark.parametrize("name", ["rows.csv", "rows.json", "rows.parquet"])
def test_an_endless_or_huge_file_is_refused_unread(tmp_path, name):
    path = tmp_path / name
    os.mkfifo(path)
    with pytest.raises(ValueError, match="not a regular file.*at most 250 MB"):
        RandomSearch(SPACE, history=path)
    path.unlink()
    path.write_text("[")
    os.truncate(path, MAX_BYTES + 1)
    with pytest.raises(ValueError, match="too large.*at most 250 MB"):
        RandomSearch(SPACE, history=path)


def test_short_rows_under_a_wide_header_are_not_filled_without_limit(saved):
    header = ",".join(["x", "mode", *(f"c{i}" for i in range(10_000))])
    with pytest.raises(ValueError, match="over the limit of 50,000,000 cells"):
        read_points(saved(header + "\n1,fast" * 5000), SPACE)
