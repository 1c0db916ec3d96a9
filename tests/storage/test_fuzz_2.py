"""The runs of format 2 damaged at random: a CheckpointError or the run as it once was, and nothing else."""

import contextlib
import json
import random
import re
import shutil

import pytest

from hone_ray import CheckpointError, Result
from hone_ray.storage.places import locate
from hone_ray.storage.records import Reader
from tests.storage.format_2_scripts import FOLDER, RUNS
from tests.storage.journals import segment_lines
from tests.storage.store_runs import contents
from tests.storage.test_fuzz import forge_record, spoil_bytes

NAMES = ["trainings", "folds", "paused", "pbt", "related", "equalities", "residuals", "steered", "widened", "changed"]
NAMES += ["stored_again", "from_format_1", "bucket", "saved"]
_OURS = re.compile(r"journal-.*|result\.jsonl|.*\.json|.*/logs/.*")  # and not what an objective has written


def earlier_forms(name, lines, scratch):
    """What the intact run held when its journal had so many lines, with each of its drivers as the last."""
    scratch.mkdir()
    for segment, held in segment_lines(FOLDER / name).items():
        (scratch / segment).write_bytes(b"".join(line for line in held if json.loads(line)["record"]["line"] < lines))
        with contextlib.suppress(CheckpointError):
            yield contents(Result.load(scratch), with_files=False)


def check(damage, seed, folder, resumes=True):
    rng = random.Random(seed)
    name = rng.choice(NAMES)
    shutil.rmtree(folder, ignore_errors=True)
    place = shutil.copytree(FOLDER / name, folder / name)
    paths = sorted(str(path.relative_to(place)) for path in place.rglob("*") if path.is_file())
    files = {path: (place / path).read_bytes() for path in paths if _OURS.fullmatch(path)}
    files = {
        path: data for path, data in files.items() if data.startswith(b'{"crc"' if damage is forge_record else b"")
    }
    files = {path: data for path, data in files.items() if data and data != b"the user's own"}
    journal = [path for path in files if path.startswith(("journal", "result"))]
    for path, data in damage(files, rng.choice(rng.choice([journal, list(files)])), rng).items():
        (place / path).unlink() if data is None else (place / path).write_bytes(data)
    source = place / "result.jsonl" if name == "saved" else place
    with contextlib.suppress(CheckpointError, FileNotFoundError):
        result = Result.load(source)
        found = contents(result, with_files=False)
        assert repr(result) and (name == "saved" or contents(result))
        result.save(folder / "again")
        if damage is spoil_bytes and name == "saved":
            assert found == json.loads((FOLDER / "saved.json").read_text())
        elif damage is spoil_bytes:
            assert found in earlier_forms(name, Reader(*locate(place)).read().lines, folder / "earlier")
    if resumes and name != "saved":
        with contextlib.suppress(CheckpointError):
            resumed = RUNS[name].script(place)
            assert resumed.stop_reason and contents(resumed) == contents(Result.load(place))


@pytest.mark.parametrize("damage", [spoil_bytes, forge_record])
def test_damage_gives_a_clear_error_or_the_run_as_it_once_was(damage, tmp_path):
    for seed in range(20):
        check(damage, seed, tmp_path / "run", resumes=seed < 4)
