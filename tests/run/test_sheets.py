import pytest

from hone_ray import (
    ChoiceParameter,
    RandomSearch,
    RangeParameter,
    SearchSpace,
)
from hone_ray.run.history.sheets import read_points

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
        ("x,mode,value\n1,fast,2,5", "line 2 has 4 of the header's 3 cells"),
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


def test_a_space_that_begins_a_choice_is_kept(saved):
    space = SearchSpace([RangeParameter("x", 0, 5), ChoiceParameter("gap", ["a", " a"])])
    assert read_points(saved("x, gap\n1, a\n 2,a\n"), space) == [{"x": 1, "gap": " a"}, {"x": 2, "gap": "a"}]
