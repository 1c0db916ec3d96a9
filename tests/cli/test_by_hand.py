"""Experiments by hand: `ask` and `tell` through a spreadsheet, and points that nobody asked for."""

import csv
from pathlib import Path

import pytest
from click.testing import CliRunner

from hone_ray import CMAES, AutoOptimizer, RandomSearch, RangeParameter, Result, SearchSpace
from hone_ray.cli.main import main
from tests.support import assert_same_rows

PARAMETERS = """
[parameters]
heat = { minimum = 20, maximum = 100 }
salt = { choices = ["none", "=sea", "2"] }
grams = { minimum = 1, maximum = 9, integer = true, when = "salt == '=sea'" }
"""


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study()


def write_study(head="", parameters=PARAMETERS):
    Path("s.toml").write_text(f'method = "random"\nseed = 3\nmax_evaluations = 12\n{head}\n{parameters}')


def hone_ray(*arguments, status=0):
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome.output


def ask(n=4, name="a.csv", *more):
    hone_ray("ask", "s.toml", "-n", str(n), "-o", name, *more)
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def tell(rows, name="a.csv", status=0, delimiter=","):
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, list({key: 0 for row in rows for key in row}), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return hone_ray("tell", "s.toml", name, status=status)


def stored():
    return Result.load("s.run")


def test_a_sheet_is_told_in_parts_with_changes_additions_and_corrections():
    rows = ask(5)
    assert list(rows[0]) == ["id", "heat", "salt", "grams", "value"] and {row["value"] for row in rows} == {""}
    assert "nothing new. Still pending: 5" in hone_ray("tell", "s.toml", "a.csv")
    rows[0] |= {"value": 5, "remark": "cloudy"}
    rows[1] |= {"value": 4, "heat": 55}
    rows[2] |= {"value": "Failed"}
    rows += [{"heat": 30, "salt": "=sea", "grams": 2, "value": value} for value in (3, 3.5)]
    assert "3 results, 1 of them at a changed point, 2 added. Still pending: 2" in tell(rows)
    first = stored()
    assert first.df["status"].tolist() == ["ok", "ok", "failed", "ok", "ok"] and first.df.loc[0, "remark"] == "cloudy"
    assert first.df.loc[1, "heat"] == 55 and first.best_params == {"heat": 30, "salt": "=sea", "grams": 2}
    for again in rows, rows[::-1], rows[1:]:
        assert "nothing new" in tell(again)
    assert_same_rows(stored(), first)
    assert "Asked for and not told: 2" in hone_ray("status", "s.toml")
    rows[0]["value"], rows[2]["value"], rows[3]["value"], rows[5]["value"], rows[1]["heat"] = 0.5, 8, 7, 6, 56
    assert "1 result, 4 corrected" in tell(rows)
    assert stored().df["value"].tolist() == [0.5, 4, 8, 7, 6, 3.5] and stored().df.loc[1, "heat"] == 56
    assert [row["id"] for row in ask(1, "out.csv", "--pending")] == ["4"]
    later = ask(20, "b.csv")
    assert [row["id"] for row in later] == list(map(str, range(7, 12)))
    assert "1 added" in tell([later[0], rows[5] | {"value": 9}], "c.csv")  # a replicate in another sheet
    assert "nothing to ask" in hone_ray("ask", "s.toml", "-o", "d.csv", status=1)


def test_a_spreadsheet_may_round_change_its_separator_and_drop_the_ids():
    rows = ask()
    asked = [float(row["heat"]) for row in rows]
    saved = [
        {
            "ID": row["id"],
            " Heat": f"{float(row['heat']):.6g}".replace(".", ","),
            "salt": row["salt"],
            "grams": row["grams"],
            "Value": "1,5",
        }
        for row in rows
    ]
    assert "Recorded 2 results. " in tell(saved[:2], delimiter=";")
    assert "Recorded 2 results. " in tell([{**row, "id": "", "value": 2} for row in rows[2:]])
    assert stored().df["heat"].tolist() == asked and stored().df["value"].tolist() == [1.5, 1.5, 2, 2]


def test_a_failure_keeps_its_remark_which_can_be_corrected():
    (row,) = ask(1)
    for remark, recorded in ("boiled over", "1 result"), ("boiled over", "nothing new"), ("cracked", "1 corrected"):
        assert recorded in tell([row | {"value": "failed", "remark": remark}])
        assert stored().df.loc[0, ["status", "error", "remark"]].tolist() == ["failed", "told as failed", remark]


def test_rows_that_were_told_are_not_corrected_by_what_joins_their_column():
    first, second, third = ask(3)
    told = [first | {"value": 1, "minutes": 48}, second | {"value": 2, "minutes": "inf"}]
    tell([*told, third])
    assert "Recorded nothing new. " in tell([*told, third])
    assert "Recorded 1 result. " in tell([*told, third | {"value": 3, "minutes": "not timed"}])


def test_a_study_in_another_folder_finds_its_own_files():
    write_study("related = 'old.csv'")
    Path("lab").mkdir()
    Path("lab/s.toml").write_text(Path("s.toml").read_text().replace('"random"', '"auto"'))
    Path("lab/old.csv").write_text("heat,salt,value\n30,none,3\n50,none,1\n90,none,2\n")
    hone_ray("ask", "lab/s.toml", "-o", "a.csv")
    Path("a.csv").write_text(Path("a.csv").read_text().rstrip().removesuffix('""') + "1\n")
    assert "1 result" in hone_ray("tell", "lab/s.toml", "a.csv")
    assert [run["name"] for run in Result.load("lab/s.run").info["related"]] == ["old.csv"]


def test_blank_rows_may_lack_their_last_separator():
    ask(2)
    header, first, second = Path("a.csv").read_text("utf-8-sig").splitlines()
    Path("a.csv").write_text("\n".join([header, first[:-2] + "1", second[:-3]]))
    assert "1 result. Still pending: 1" in hone_ray("tell", "s.toml", "a.csv")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"value": "high"}, "line 3, column 'value'"),
        ({"heat": 105}, "line 3: Parameter 'heat': 105.0 is outside its range"),
        ({"heat": ""}, "no value for 'heat'"),
        ({"salt": "rock"}, "not one of its choices"),
        ({"id": 0}, "lines 2 and 3 both have the id 0"),
        ({"id": 900}, "no id 900"),
        ({"id": 7}, "7 was not asked for"),
    ],
)
def test_a_sheet_with_a_mistake_is_refused_whole(edit, cause):
    rows = [row | {"value": 1} for row in ask(2)]
    assert cause in tell([rows[0], rows[1] | edit], status=1)
    assert not stored().evaluations


def test_a_setting_beyond_the_range_is_told_once_the_study_is_wider():
    rows = [row | {"value": 1, "heat": 105 + n} for n, row in enumerate(ask(2))]
    assert "widen" in tell(rows, status=1)
    write_study(parameters=PARAMETERS.replace("100", "120"))
    tell(rows)
    assert stored().df["heat"].tolist() == [105, 106]


STEPPED = "[parameters]\ntemp = { minimum = 20, maximum = 90, step = 5 }"


def test_a_correction_is_printed_and_another_experiment_under_a_told_id_is_refused():
    write_study(parameters=STEPPED)
    ask(1)
    tell([{"id": 0, "temp": 85, "value": 99}])
    refusal = tell([{"id": 0, "temp": 80, "value": 20}], status=1)
    assert "line 2: the id 0 has been told" in refusal and "(temp 85 → 80, value 99 → 20)" in refusal
    assert "value 99 → failed" in tell([{"id": 0, "temp": 80, "value": "failed"}], status=1)
    assert "leave its id empty" in refusal and "1 added" in tell([{"id": "", "temp": 80, "value": 20}])
    assert "id 0: temp 85 → 75, note blank → 'typo'\n" in tell([{"id": 0, "temp": 75, "value": 99, "note": "typo"}])
    assert "id 0: value 99 → 9.9\n" in tell([{"id": 0, "temp": 75, "value": 9.9}])
    assert stored().df[["temp", "value"]].to_numpy().tolist() == [[75, 9.9], [80, 20]]


def test_a_row_of_history_is_never_overwritten():
    write_study("history = [{ temp = 60, value = 11 }]", STEPPED)
    assert "nothing new" in tell([{"id": 0, "temp": 60, "value": 11}])
    for temp, value in (55, 10), (60, 10), (55, 11):
        assert "a row of history" in tell([{"id": 0, "temp": temp, "value": value}], status=1)
    assert stored().df[["temp", "value"]].to_numpy().tolist() == [[60, 11]]


def test_a_setting_off_the_step_is_told_once_the_step_is_finer():
    write_study(parameters=STEPPED)
    first, second, third = (row | {"value": 1} for row in ask(3))
    assert "a finer step that divides 5" in tell([first, second | {"temp": 62}], status=1)
    tell([first])
    write_study(parameters=STEPPED.replace("5", "1"))
    tell([first, second | {"temp": 62}])
    refusal = tell([third | {"temp": 41.3}], status=1)
    assert "41.3 is not on its steps of 1; the nearest is 41." in refusal and "integer" not in refusal
    write_study(parameters=STEPPED.replace(", step = 5", ""))
    assert "corrected" not in tell([first, second | {"temp": 62}, third | {"temp": 41.3}])
    assert stored().df["temp"].tolist() == [int(first["temp"]), 62, 41.3] and len(ask(2, "b.csv")) == 2


def test_a_weighed_mixture_is_moved_onto_its_total():
    shares = "[parameters]\n" + "".join(f"{name} = {{ minimum = 0, maximum = 60 }}\n" for name in "abc")
    write_study("constraints = ['a + b + c == 100']", shares)
    (row,) = ask(1)
    refusal = tell([row | {"a": 37.8, "b": 39.8, "c": 22.1, "value": 1}], status=1)
    assert "as a + b + c is 99.7. Correct the row, or scale" in refusal
    rows = [row | {"a": 37.8, "b": 39.8, "c": 22.3, "value": 1}, {"a": 33, "b": 33, "c": 33, "value": 2}]
    assert tell(rows).count("were moved onto it") == 2
    assert stored().df["a"].tolist() == pytest.approx([37.8 + 0.1 / 3, 100 / 3])
    write_study("constraints = ['a + b + c == 100']", shares.replace("60", "90", 1))
    assert "nothing new" in (again := tell(rows)) and "moved" not in again


def test_a_pending_experiment_can_be_cancelled():
    rows = ask(3)
    assert "The next ask or tell takes that" in hone_ray("stop", "s.toml", "1")
    assert [row["id"] for row in ask(1, "out.csv", "--pending")] == ["0", "2"]
    hone_ray("stop", "s.toml", "2")
    assert "Still pending: 0" in (printed := tell([rows[0] | {"value": 1}, *rows[1:]])) and "error" not in printed
    tell([rows[1] | {"value": 2, "heat": 50}])  # it was run after all
    assert stored().df["status"].tolist() == ["ok", "ok", "pruned"]


def test_ask_never_overwrites_what_was_not_told():
    rows = ask(2)
    Path("a.csv").write_text(Path("a.csv").read_text().rstrip().removesuffix('""') + "1\n")
    Path("mine.csv").write_text("shopping,list\n")
    for name in "a.csv", "mine.csv":
        assert "Tell it first" in hone_ray("ask", "s.toml", "-o", name, status=1)
    hone_ray("tell", "s.toml", "a.csv")
    hone_ray("add", "s.toml", "heat=21", "salt=2")
    assert len(rows) == 2 and [(row["id"], row["heat"], row["salt"]) for row in ask(1)] == [("2", "21.0", "'2")]


def test_limits_and_several_objectives_get_columns_and_a_half_filled_row_waits():
    write_study("objectives = { taste = 'maximize', price = 'minimize' }\nconstraints = [\"Output('mass') <= 3\"]")
    rows = ask(3)
    assert list(rows[0])[-3:] == ["taste", "price", "mass"]
    filled = [{"taste": 1, "price": 2, "mass": 3}, {"taste": 9, "price": 0, "mass": 4}, {"taste": 1}]
    assert "line 4: it lacks some of its results" in tell([row | more for row, more in zip(rows, filled, strict=True)])
    assert stored().front.index.tolist() == [0]


def test_a_correction_takes_back_the_threshold_and_what_the_method_has_learned():
    def proposals(name, first_value):
        Path("s.toml").write_text(
            f"seed = 1\nthreshold = 0\ncheckpoint = '{name}'\n[parameters]\nx = {{ minimum = 0, maximum = 9 }}"
        )
        rows = [row | {"value": (float(row["x"]) - 7) ** 2 + 1} for row in ask(6, f"{name}.csv")]
        tell([rows[0] | {"value": first_value}, *rows[1:]])
        tell(rows)
        return ask(2, f"{name}-2.csv")

    assert proposals("low", -1) == proposals("high", 1000)


@pytest.mark.parametrize("kind", [AutoOptimizer, RandomSearch, CMAES])
def test_tell_takes_points_that_were_never_asked_for(kind):
    x, y = RangeParameter("x", 0, 5), RangeParameter("y", 0, 5)

    def optimizer():
        return kind(SearchSpace([x, y], [x + y <= 8]), max_evaluations=8, seed=0)

    with optimizer().checkpoint("run") as first:
        first.tell({"x": 4.0, "y": 1}, -1.0)
        (trial,) = first.ask()
        first.tell({"x": 3.0, "y": 1}, failed=True)
        for point, cause in ({"x": 5, "y": 5}, "breaks the constraint"), ({"x": 4, "y": 1}, "already been told"):
            with pytest.raises(ValueError, match=cause):
                first.tell(point, 1.0)
    with optimizer().checkpoint("run") as second:
        assert [each.id for each in second.pending] == [trial.id]
        second.tell(trial, 1.0)
        while trials := second.ask():
            second.tell(trials[0], 2.0)
        assert second.done and second.result().evaluations == 8
        second.tell({"x": 0.5, "y": 0.5}, 0.0)  # beyond the budget, but measured
    result = Result.load("run")
    assert (
        result.evaluations == 9
        and result.best_params == {"x": 4, "y": 1}
        and not result.df.duplicated(["x", "y"]).any()
    )


def test_the_search_learns_from_them():
    optimizer = AutoOptimizer([RangeParameter("x", 0, 10)], seed=0)
    for x in range(0, 11):
        optimizer.tell({"x": x + 0.0}, (x - 7.5) ** 2)
    assert min(abs(trial.params["x"] - 7.5) for trial in optimizer.ask(2)) < 0.3
