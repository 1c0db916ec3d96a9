"""Format 2 is frozen: what store_runs.py has stored opens whole, and its unchanged script continues it."""

import json
import re
import shutil

import pytest

from hone_ray import Result
from hone_ray.catalog import BY_NAME
from hone_ray.core.notes import Notes
from tests.space import old_runs
from tests.storage import store_runs
from tests.storage.format_2_scripts import BUDGET, FOLDER, RUNS, STEPS
from tests.storage.journals import segment_lines
from tests.storage.store_runs import contents
from tests.support import ROOT, run_script

SAVED = FOLDER / "saved/result.jsonl"


def expected(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def rounded(value):
    """Sums and policies are computed anew, with another machine's rounding."""
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.12g}"))


@pytest.mark.parametrize("name", [*RUNS, "saved"])
def test_it_opens_whole(name):
    found = contents(Result.load(SAVED), with_files=False) if name == "saved" else contents(Result.load(FOLDER / name))
    assert rounded(found) == rounded(expected(name)) and found["rows"] == expected(name)["rows"]


def segments_of(result, id):
    """The steps from which a training has started."""
    return list(map(int, re.findall(r"from step (\d+)", result.log(id))))


def trainings_went_on(result, place):
    assert [segments_of(result, id) for id in range(5)] == [[0], [0, 0], [0, 2], [0], [0]]
    assert result.curves.step.tolist() == [*range(1, STEPS + 1)] * 5
    assert all((result.dir(id) / "model").read_text() == repr(x) for id, x in result.df.x.items())


def bucket_went_on(result, place):
    assert [segments_of(result, id) for id in range(4)] == [[0], [0, 2], [0], [0, 2]]
    assert result.df.x.tolist().count(0.75) == 1 and (result.dir(0) / "empty").is_dir()
    assert all((result.dir(id) / "latest").read_text() == repr(x) for id, x in result.df.x.items())


def no_training_lost_its_state(result, place):
    assert all(segments_of(result, id).count(0) == 1 or id in unsaved(place) for id in result.df.index)


def unsaved(place):
    return [row["id"] for row in expected(place.name)["running"] if row["step"] is None]


def requests_were_taken(result, place):
    df = result.df
    assert df.status.tolist() == ["ok", "pruned", "ok", "pruned", "ok"] and df.x[[2, 4]].tolist() == [0.25, 0.75]
    assert RUNS["steered"].script(place).df.equals(df) and not list((place / "requests").iterdir())


def users_files_are_kept(result, place):
    assert {(place / name).read_text() for name in ("snapshot.json", "trials/notes.txt")} == {"the user's own"}
    assert result.dir(0).parent.name == "trials.1" and segments_of(result, 3) == [0, 2]


def holds(condition):
    def check(result, place):
        assert condition(result)

    return check


CHECKS = {
    "trainings": trainings_went_on,
    "bucket": bucket_went_on,
    "paused": no_training_lost_its_state,
    "pbt": no_training_lost_its_state,
    "steered": requests_were_taken,
    "stored_again": users_files_are_kept,
    "costs": holds(lambda result: 12 < result.total_cost < 16),
    "related": holds(lambda result: result.info["related"][0]["rows"] == 16),
    "equalities": holds(lambda result: (abs(result.df.eval("x + y + z") - 1) < 1e-9).all()),
    "limits": holds(lambda result: result.best_outputs["stress"] < 3),
    "residuals": holds(lambda result: result.best_value == pytest.approx(sum(result.best_outputs["residuals"] ** 2))),
    "changed": holds(lambda result: result.best_value >= 2),
    "by_sheet": holds(lambda result: result.df.value[0] == 7 and result.df.x[1] == 0.5),
    "from_format_1": holds(lambda result: result.best_params["low"] < result.best_params["high"]),
}
ROWS = dict.fromkeys(["trainings", "tracked", "steered", "stored_again", "bucket"], 5)
ROWS |= {"pbt": 4, "paused": None, "unsaved": None, "threshold": None, "costs": None, "from_format_1": old_runs.BUDGET}


@pytest.mark.parametrize("name", RUNS)
def test_it_continues(name, tmp_path, caplog):
    place, before = shutil.copytree(FOLDER / name, tmp_path / name), expected(name)
    result = RUNS[name].script(place)
    after = contents(Result.load(place))
    assert after == contents(result)
    assert after["evaluations"] > before["evaluations"] if name != "threshold" else after["rows"] == before["rows"]
    assert ROWS.get(name, BUDGET) in (None, result.evaluations)
    rows = {row["id"]: row for row in after["rows"]}
    for row in before["rows"]:
        assert rows[row["id"]] | {"outdated": None} == row | {"outdated": None}
        for kind in "logs", "files":
            assert after[kind].get(str(row["id"])) == before[kind].get(str(row["id"]))
    if result.method == "random":  # it has no state that a release would change
        assert "starts again" not in caplog.text
    if name in CHECKS:
        CHECKS[name](result, place)


def test_they_open_without_ray_or_the_users_code(tmp_path):
    source = """
        import sys
        sys.modules["ray"] = sys.modules["tests"] = None
        from hone_ray import Result
        print(sum(len(Result.load(path).df) > 0 for path in sys.argv[1:]))
    """
    assert int(run_script(tmp_path, source, SAVED, *map(FOLDER.joinpath, RUNS))[0]) == len(RUNS) + 1


def test_they_are_small_name_no_machine_and_are_never_overwritten():
    paths = list(FOLDER.rglob("*"))
    stored = [path.read_bytes() + bytes(path.relative_to(FOLDER)) for path in paths if path.is_file()]
    assert sum(map(len, stored)) < 1_500_000 and not any(path.is_symlink() for path in paths)
    assert not any(re.search(rb'["\s:]/(tmp|home|root|Users|var|work)/', data) for data in stored)
    assert {host for data in stored for host in re.findall(rb'"host":"(.*?)"', data)} == {b"host"}
    assert {row["worker"] for name in RUNS for row in expected(name)["rows"]} == {"host:1"}
    with pytest.raises(SystemExit, match="none is ever overwritten"):
        store_runs.main()


def test_they_hold_every_method_and_just_the_keys_that_the_page_on_the_format_names():
    assert {expected(name)["method"] for name in RUNS} == set(BY_NAME)
    found = set()
    segments = [lines for path in (SAVED, *map(FOLDER.joinpath, RUNS)) for lines in segment_lines(path).values()]
    for record in (json.loads(line)["record"] for lines in segments for line in lines):
        parts = [record.get(key, {}) for key in ("study", "issued", "moved", "finished", "steps", "notes")]
        parts += [record, record.get("driver", {}), parts[3].get("extras", {}), *record.get("trainings", ())]
        found |= {key for each in parts for key in each if not key.startswith("output:")}
    page = (ROOT / "docs/checkpoint-format.md").read_text()
    assert {key for key in found if f"`{key}`" not in page} == set()
    tables = (
        page[page.index("## Records") : page.index("| Rule |")] + page[page.index("## Notes") : page.index("## Fol")]
    )
    named = {key for cell in re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE) for key in re.findall(r"\w+", cell)}
    assert named - found == set() and set(Notes.__annotations__) <= named
