"""Stores each run of format_2_scripts.py that is missing, with the facts that a reader must find in it.

    python -m tests.storage.store_runs

It never overwrites one: users hold files like these.
"""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

from hone_ray import Result
from hone_ray.space.stored import dump_space
from tests.storage.format_2_scripts import FOLDER, RUNS, SAVED
from tests.storage.stored_runs import facts_of, rows_of


def records_of(frame):
    return json.loads(frame.reset_index().to_json(orient="records", date_format="iso", double_precision=15))


def files_in(folder):
    def content(path):
        return (
            f"-> {os.readlink(path)}" if path.is_symlink() else path.read_bytes().decode() if path.is_file() else None
        )

    return {str(path.relative_to(folder)): content(path) for path in sorted(folder.rglob("*"))}


def contents(result, with_files=True):
    """All that a user can read of a run, as JSON values."""
    ids, problem = range(result.table.issued), result.study.problem
    found = facts_of(result) | {
        "space": dump_space(result.search_space),
        "starts": [problem.starts.tolist(), problem.hints.tolist()],
        "related": [[run.name, run.rows, run.unit.tolist(), run.ranks.tolist()] for run in problem.related],
        "spent": [result.total_steps, result.total_cost],
        "rows": rows_of(result),
        "curves": records_of(result.curves),
        "running": records_of(result.running.drop(columns="start")),
        "schedule": records_of(result.schedule) if result.method == "pbt" and result.feasible else None,
    }
    if with_files:
        found["logs"] = {id: log for id in ids if (log := result.log(id))}
        found["files"] = {id: files for id in ids if (files := files_in(result.dir(id)))}
    return json.loads(json.dumps(found), parse_constant=str)


def killed(script, calls):
    def run():
        os.environ["CALLS_UNTIL_KILL"] = str(calls)
        script()

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL, "the script has ended before it was killed"


def store(name, target):
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("hone_ray.executors.answers.worker_name", lambda: "host:1"),
        mock.patch("socket.gethostname", lambda: "host"),
        mock.patch("hone_ray.storage.writer.process_table", lambda: "pid:[1]"),
        mock.patch("hone_ray.storage.recorder.DIGEST_EVERY", 8),
    ):
        place = Path(scratch, "run")
        if name == "saved":
            RUNS[SAVED].script(place).save(place := Path(scratch, "saved", "result.jsonl"))
            expected, place = contents(Result.load(place), with_files=False), place.parent
        else:
            RUNS[name].prepare(place, killed)
            expected = contents(Result.load(place))
        for file in place.rglob("*"):  # git keeps no empty folder
            assert not file.is_symlink()
            if file.is_file() and file.name != "lock":
                (copy := target / name / file.relative_to(place)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
        (target / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    missing = [name for name in (*RUNS, "saved") if not (FOLDER / name).exists()]
    if not missing:
        sys.exit(f"Every run is already in {FOLDER}, and none is ever overwritten.")
    for name in missing:
        store(name, FOLDER)
        print(f"Stored {name}.")


if __name__ == "__main__":
    main()
