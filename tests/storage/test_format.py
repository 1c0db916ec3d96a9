"""Format 1 is frozen: what stored_runs.py has stored opens and continues, whatever becomes of the methods."""

import dataclasses
import json
import re
import shutil

import pytest

from hone_ray import CMAES, CheckpointError, CMAESConfig, Result, codec
from hone_ray.catalog import METHODS
from hone_ray.storage import files
from hone_ray.storage.store import Folder
from tests.storage import stored_runs
from tests.storage.journals import records_in, segments
from tests.storage.stored_runs import BUDGET, FOLDER, SAVED, SCRIPTS, facts_of, rows_of
from tests.support import ROOT, run_script

RESTART = "starts again from the results"


def expected(name):
    facts, *rows = map(json.loads, (FOLDER / name / "expected.jsonl").read_text().splitlines())
    return facts, rows


def copy(name, tmp_path):
    return shutil.copytree(FOLDER / name, tmp_path / "run")


def assert_continues(name, folder):
    result = SCRIPTS[name](folder, BUDGET)
    rows = {row["id"]: row for row in rows_of(Result.load(folder))}
    assert result.evaluations == BUDGET and list(rows.values()) == rows_of(result)
    for row in expected(name)[1]:  # a resume takes the attributes out of labels
        assert rows[row["id"]] == row | ({"kind": "<Layer object>"} if row.get("kind") == "Layer(width=3)" else {})
    return result


@pytest.mark.parametrize("place", [*SCRIPTS, f"{SAVED}/saved.jsonl"])
def test_it_opens_whole(place):
    result, (facts, rows) = Result.load(FOLDER / place), expected(place.partition("/")[0])
    assert rows_of(result) == rows
    assert facts_of(result) == {key: pytest.approx(value) for key, value in facts.items()}


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_continues(name, tmp_path, caplog):
    df = assert_continues(name, copy(name, tmp_path)).df
    if name == "custom":  # its state is the user's, so no release may start it again
        assert list(df.n) == list(range(1, BUDGET + 1)) and RESTART not in caplog.text


@pytest.mark.parametrize("name", METHODS)
def test_it_continues_after_its_method_is_revised(name, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(METHODS[name].method_class, "revision", 10**6)
    folder = copy(name, tmp_path)
    SCRIPTS[name](folder, 15)
    assert_continues(name, folder)
    assert caplog.text.count(RESTART) == 1


@pytest.mark.parametrize("change", ["gained a field", "lost a field", "renamed"])
@pytest.mark.parametrize("name", ["cmaes", "objectives", "tempering", "creps", "by_hand"])
def test_it_continues_after_its_state_has_changed(name, change, tmp_path, monkeypatch, caplog):
    class Later(dict):
        """The state classes as a later release might declare them, with the same revision."""

        def __getitem__(self, key):
            names = [field.name for field in dataclasses.fields(super().__getitem__(key))]
            fields = {"gained a field": [*names, ("new", int, 0)], "lost a field": names[1:]}
            return dataclasses.make_dataclass(key, fields[change])  # a KeyError, if it is renamed

    monkeypatch.setattr(codec, "_STATES", Later(codec._STATES))
    assert_continues(name, copy(name, tmp_path))
    assert RESTART in caplog.text


def test_it_continues_after_settings_have_come_and_defaults_have_changed(tmp_path, monkeypatch):
    class Later(CMAESConfig):
        __module__ = CMAESConfig.__module__
        initial_step: float = 0.123
        new: int = 1

    monkeypatch.setattr(CMAES, "config_class", Later)
    assert_continues("cmaes", copy("cmaes", tmp_path))


def test_trials_that_were_out_are_still_pending(tmp_path):
    optimizer = CMAES([stored_runs.x, stored_runs.n], seed=0, initial_points={"x": 1, "n": 2})
    with optimizer.checkpoint(copy("by_hand", tmp_path)):
        assert [trial.id for trial in optimizer.pending] == [0, 1, 2] and optimizer.pending[0].params == {
            "x": 1,
            "n": 2,
        }


def test_they_open_without_ray_or_the_users_code(tmp_path):
    source = """
        import pathlib, sys
        sys.modules["ray"] = sys.modules["tests"] = None
        from hone_ray import Result
        print(sum(len(Result.load(path).df) > 0 for path in pathlib.Path(sys.argv[1]).glob("*/")))
    """
    assert int(run_script(tmp_path, source, FOLDER)[0]) == len(SCRIPTS)


def test_they_are_small_name_no_machine_and_are_never_overwritten():
    texts = [file.read_text() for file in FOLDER.glob("*/*")]
    assert sum(map(len, texts)) < 500_000
    assert not any(re.search(r'["\s]/(tmp|home|root|Users|var|work)/', text) for text in texts)
    assert {row["worker"] for name in SCRIPTS for row in expected(name)[1]} <= {"host:1", "history"}
    with pytest.raises(SystemExit, match="none is ever overwritten"):
        stored_runs.main()


def append(folder, record):
    line = sum(len(segment.read_bytes().splitlines()) for segment in segments(folder))
    (folder / "journal-1000000.jsonl").write_bytes(files.to_line({**record, "line": line}))


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_newer_format_is_refused_and_left_alone(from_the_start, tmp_path):
    folder = copy("cmaes", tmp_path)
    if from_the_start:
        (folder / "journal-000001.jsonl").write_bytes(files.to_line({"format": 3}) + b"anything\nelse\n")
    else:
        append(folder, {"format": 3})
    before = {file: file.read_bytes() for file in folder.iterdir()}
    for opening in Result.load, lambda folder: SCRIPTS["cmaes"](folder, BUDGET):
        with pytest.raises(CheckpointError, match="format 3, from a newer hone_ray.*Upgrade"):
            opening(folder)
    assert before == {file: file.read_bytes() for file in folder.iterdir() if file.name != "lock"}


def test_new_records_state_format_2_and_old_ones_stay_as_they_are(tmp_path):
    folder = copy("cmaes", tmp_path)
    assert_continues("cmaes", folder)
    SCRIPTS["cmaes"](tmp_path / "new", BUDGET).save(tmp_path / "saved")
    formats = [[part.opening["format"] for part in files.parts(Folder(each))] for each in (folder, tmp_path / "new")]
    assert formats == [[1, 2], [2]] and records_in(tmp_path / "saved")[0]["format"] == 2
    assert segments(folder)[0].read_bytes() == segments(FOLDER / "cmaes")[0].read_bytes()


def test_keys_from_a_later_release_are_passed_over(tmp_path):
    append(folder := copy("random", tmp_path), {"later": 1, "notes": {"later": [2]}})
    assert_continues("random", folder)
    assert segments(folder)[-1].name == "journal-1000001.jsonl"


def test_the_page_on_the_format_names_every_key_and_has_a_true_example(tmp_path):
    page = (ROOT / "docs/checkpoint-format.md").read_text()
    assert files.from_line(re.search(r"```json\n(.*\n)```", page)[1].encode())
    optimizer = CMAES([stored_runs.x], seed=0)
    with optimizer.checkpoint(tmp_path):
        optimizer.ask()
        segments(tmp_path)[0].unlink()
    folders = [tmp_path, *(FOLDER / name for name in SCRIPTS)]
    records = [record for folder in folders for record in records_in(folder, in_full_from=0)]
    parts = [record.get(key, {}) for record in records for key in ("study", "issued", "finished", "steps", "notes")]
    assert {key for each in records + parts for key in each if f"`{key}`" not in page} == set()
