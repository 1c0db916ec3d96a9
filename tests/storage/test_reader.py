"""A reader that follows a journal sees what a new one sees, and reads only what is new."""

import io
import random
import shutil

import pytest

from hone_ray import CheckpointError, Result, optimize
from hone_ray.storage.places import locate
from hone_ray.storage.records import Reader
from hone_ray.storage.store import Folder
from tests.storage import test_fuzz
from tests.storage.journals import segments
from tests.storage.stored_runs import BUDGET, FOLDER, SCRIPTS
from tests.support import box


def search(folder, budget, seed=0, callback=lambda result: False):
    """A record for each row."""
    options = {"method": "random", "seed": seed, "callback": callback}
    return optimize(lambda x0: x0, box(1), max_evaluations=budget, checkpoint=folder, **options)


def assert_up_to_date(reader):
    followed, loaded = reader.read(), Reader(reader.store, reader.file).read()
    assert (followed is None) == (loaded is None)
    if loaded:
        assert (followed.lines, followed.table.issued) == (loaded.lines, loaded.table.issued)
        assert repr(followed.notes) == repr(loaded.notes) and followed.study.dump() == loaded.study.dump()
        one, other = (Result(each.study, each.table, each.notes) for each in (followed, loaded))
        assert one.df.equals(other.df) and one.best() == other.best() and list(one.ids) == list(other.ids)
    return followed


def follow(journal, folder, rng):
    """Copy a journal in pieces that end anywhere. Returns the run, which was never read a second time."""
    folder.mkdir()
    reader, seen = Reader(Folder(folder)), []
    for name, data in journal.items():
        with (folder / name).open("wb", buffering=0) as file:
            while data:
                size = rng.choice(
                    [1, data.index(b"\n"), data.index(b"\n") + 1, rng.randrange(3000), rng.randrange(9000)]
                )
                file.write(data[:size])
                data = data[size:]
                if rng.random() < 0.6:
                    seen.append(assert_up_to_date(reader))
    stored = assert_up_to_date(reader)
    assert all(each is None or each is stored for each in seen)
    return stored


@pytest.mark.parametrize("seed", range(8))
def test_any_increments_give_what_one_load_gives(seed, tmp_path):
    files, _ = test_fuzz.intact(list(test_fuzz.RUNS)[seed % 4])
    journal = {name: data for name, data in files.items() if name.startswith("journal")}
    assert len(journal) == 3 and any(b'"digest"' in data for data in journal.values())
    assert follow(journal, tmp_path / "run", random.Random(seed)).table.finished >= 18


def test_a_format_1_run_is_followed_into_format_2(tmp_path):
    SCRIPTS["mixed_space"](old := shutil.copytree(FOLDER / "mixed_space", tmp_path / "old"), BUDGET)
    journal = {path.name: path.read_bytes() for path in segments(old)}
    assert "restated" in follow(journal, tmp_path / "run", random.Random(0)).notes


def test_lines_that_were_written_after_a_takeover_are_taken_back(tmp_path):
    search(tmp_path / "run", 20)
    rival = shutil.copytree(tmp_path / "run", tmp_path / "rival")
    (first,) = segments(rival)
    first.write_bytes(b"".join(first.read_bytes().splitlines(keepends=True)[:6]))
    search(rival, 10)
    reader = Reader(Folder(tmp_path / "run"))
    assert reader.read().table.finished == 20
    shutil.copy(segments(rival)[1], tmp_path / "run")
    assert assert_up_to_date(reader).table.finished == 10


def test_a_run_that_is_stored_again_cut_short_or_replaced(tmp_path):
    def look(result):
        if result.evaluations == 5:
            assert reader.read()
            segments(folder)[0].unlink()

    folder = tmp_path / "run"
    reader = Reader(Folder(folder))
    search(folder, 10, callback=look)
    assert assert_up_to_date(reader).table.finished == 10
    search(folder, 20)
    assert assert_up_to_date(reader).table.finished == 20
    last = segments(folder)[-1]
    last.write_bytes(last.read_bytes()[: last.stat().st_size // 2])
    assert assert_up_to_date(reader).table.finished < 20
    shutil.rmtree(folder)
    search(folder, 30, seed=1)
    assert assert_up_to_date(reader).table.finished == 30


def test_a_saved_result_that_is_saved_again(tmp_path):
    reader = Reader(*locate(tmp_path / "saved"))
    for budget in 5, 9:
        search(None, budget).save(tmp_path / "saved")
        assert assert_up_to_date(reader) is reader.read() and reader.read().table.finished == budget


def test_damage_is_reported_and_a_mended_journal_is_read_again(tmp_path, caplog):
    search(tmp_path, 10)
    (segment,), reader = segments(tmp_path), Reader(Folder(tmp_path))
    lines = segment.read_bytes().splitlines(keepends=True)
    segment.write_bytes(b"".join([*lines[:5], b"damaged\n"]))
    assert reader.read().lines == reader.read().lines == 5 and caplog.text.count("is left out") == 1
    segment.write_bytes(b"".join([*lines[:7], b"damaged\n", *lines[8:]]))
    with pytest.raises(CheckpointError, match="Line 8 of"):
        reader.read()
    segment.write_bytes(b"".join(lines))
    assert assert_up_to_date(reader).table.finished == 10


def test_old_bytes_are_not_read_again(tmp_path, monkeypatch):
    sizes = []

    class Counted(io.FileIO):
        def readinto(self, buffer):
            sizes.append(super().readinto(buffer))
            return sizes[-1]

    history = [{"x0": i / 20_000, "value": 1.0} for i in range(20_000)]  # a long first record
    options = {"method": "random", "seed": 0, "history": history, "checkpoint": tmp_path}
    optimize(lambda x0: x0, box(1), max_evaluations=20_000, **options)
    reader = Reader(Folder(tmp_path))
    reader.read()
    optimize(lambda x0: x0, box(1), max_evaluations=20_005, **options)
    monkeypatch.setattr(io, "FileIO", Counted)
    assert reader.read().table.finished == 40_005
    assert 0 < sum(sizes) < segments(tmp_path)[0].stat().st_size / 5
