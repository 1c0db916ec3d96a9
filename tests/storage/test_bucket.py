"""Runs in an object store. Here fsspec's local file system stands in for one; tests/integrations has them on S3."""

import contextlib
import functools
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import fsspec
import pytest
from click.testing import CliRunner
from fsspec.implementations.local import LocalFileSystem

from hone_ray import CheckpointError, RandomSearch, Result, optimize
from hone_ray.cli.main import main
from hone_ray.storage.bucket import folders, store, uploader
from hone_ray.storage.places import checkpoint_store
from hone_ray.storage.records import Reader
from tests.support import assert_same_rows, box


class Place:
    """A URL with nothing below it, whose store counts requests and can be away."""

    def __init__(self, url):
        self.url, self.requests, self.is_away = url, 0, False

    @functools.cached_property
    def _reader(self):
        return Reader(checkpoint_store(self.url))

    def rows(self):
        return stored.table.finished if (stored := self._reader.read()) else 0

    @functools.cached_property
    def system(self):
        return fsspec.url_to_fs(self.url, skip_instance_cache=True)[0]

    def names(self):
        self.system.invalidate_cache()
        return [key.split("/run/", 1)[1] for key in self.system.find(self.url)]

    def stored(self):
        return b"".join(self.system.cat(self.url, recursive=True, on_error="omit").values())


@pytest.fixture
def place(tmp_path, monkeypatch):
    def counted(method):
        def request(*arguments, **options):
            place.requests += sys._getframe(1).f_globals["__name__"].startswith("hone_ray")
            if place.is_away:
                raise ConnectionError("away")
            return method(*arguments, **options)

        return request

    place = Place(f"local://{tmp_path}/bucket/run")
    for name in "ls", "find", "cat_file", "pipe_file", "rm_file", "get_file", "open":
        monkeypatch.setattr(LocalFileSystem, name, counted(getattr(LocalFileSystem, name)))
    return place


@pytest.fixture(autouse=True)
def quick_rounds(monkeypatch, tmp_path):
    monkeypatch.setattr(uploader, "_ROUND", 0.05)
    monkeypatch.chdir(tmp_path)


def bowl(x0, x1):
    return x0**2 + x1**2


def search(checkpoint, budget, objective=bowl, **options):
    options = {"method": "cmaes", "seed": 0, "executor": "inline", "progress": False} | options
    return optimize(objective, box(2), max_evaluations=budget, checkpoint=checkpoint, **options)


def writes(x0, x1, trial):
    (trial.dir / "model").write_text(str(x0))
    print("trained", trial.id)
    return bowl(x0, x1)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_run_resumes_exactly_and_opens_through_every_door(place, tmp_path):
    search(place.url, 8, writes)
    result = search(place.url + "/", 14, writes)
    assert_same_rows(result, search(None, 14, writes))
    for each in result, Result.load(place.url):
        assert each.df.equals(result.df) and (each.best_dir / "model").read_text() == str(result.best_params["x0"])
        assert [each.log(id) for id in (0, 13)] == ["trained 0\n", "trained 13\n"]
    assert (pickle.loads(pickle.dumps(result)).dir(3) / "model").read_text() == str(result.df.x0[3])
    assert search(None, 1, history=place.url, method="random").evaluations == 1
    result.save(f"{place.url}.jsonl")
    assert Result.load(f"{place.url}.jsonl").df.equals(result.df)
    with pytest.raises(CheckpointError, match="is a file"):
        search(f"{place.url}.jsonl", 1)
    for command, text in (["status"], "14 evaluations"), (["logs", "5"], "trained 5"), (["export", "-o", "a.csv"], ""):
        done = CliRunner().invoke(main, [command[0], place.url, *command[1:]])
        assert done.exit_code == 0 and text in done.output, done.output
    assert set(os.listdir()) <= {"bucket", "a.csv"} and not [key for key in place.names() if "driver" in key]


def test_a_folder_comes_back_as_it_was(place):
    names = ["a b#?*[1].txt", "ü/%41", "deep/" * 130 + "end", os.fsdecode(b"\xff")]

    def objective(x0, x1, trial):
        for name in names:
            (trial.dir / name).parent.mkdir(parents=True, exist_ok=True)
            (trial.dir / name).write_bytes(os.fsencode(name))
        (trial.dir / "empty").mkdir()
        (trial.dir / "run.sh").touch(0o755)
        (trial.dir / "last").symlink_to(trial.dir / names[0])
        os.mkfifo(trial.dir / "pipe")
        return 0.0

    search(place.url, 1, objective)
    folder = Result.load(place.url).dir(0)
    assert [(folder / name).read_bytes() for name in names] == list(map(os.fsencode, names))
    assert (folder / "empty").is_dir() and os.access(folder / "run.sh", os.X_OK)
    assert os.readlink(folder / "last") == names[0]


def test_a_reader_gets_objects_that_came_after_its_last_look(place):
    writer, reader = (checkpoint_store(place.url).objects for _ in range(2))
    for part in "1", "2":
        writer.put(f"logs/7/{part}", b"text")
        assert part in reader.tree("logs/7") and reader.get(f"logs/7/{part}") == b"text"


def test_finished_folders_leave_the_disk_and_keep_files_reaches_the_bucket(place):
    def objective(x0, x1, trial):
        if trial.id == 11:
            until(lambda: not any(name.isdecimal() and name != "11" for name in os.listdir(trial.dir.parent)))
        return writes(x0, x1, trial)

    result = search(place.url, 12, objective, keep_files=2, on_error="raise")
    kept = {int(key.split("/")[1]) for key in place.names() if key.endswith("/model")}
    assert kept == set(result.df.value.nsmallest(2).index) and (result.best_dir / "model").exists()


def test_an_earlier_drivers_files_are_removed_also_before_the_first_upload(place, monkeypatch):
    search(place.url, 3, writes)
    monkeypatch.setattr(uploader, "_ROUND", 100)
    result = search(place.url, 4, writes, keep_files=1)
    assert [int(key.split("/")[1]) for key in place.names() if key.endswith("/model")] == [result.best_id]


def test_a_store_that_is_away_loses_nothing(place, caplog):
    logged = caplog.handler.stream  # through `caplog`, the objective's fingerprint would reach all of pytest

    def objective(x0, x1, trial):
        if trial.id == 5:
            place.is_away = True
        if trial.id == 15:
            until(lambda: "The run goes on" in logged.getvalue())
            place.is_away = False
            until(lambda: place.rows() == 15)
        return writes(x0, x1, trial)

    result, loaded = search(place.url, 20, objective, on_error="raise"), Result.load(place.url)
    assert loaded.df.equals(result.df) and all((loaded.dir(id) / "model").exists() for id in range(20))
    assert loaded.log(7) == "trained 7\n" and "answers again" in caplog.text


@pytest.mark.parametrize("returns", [True, False])
def test_a_store_that_is_away_at_the_end_is_waited_for(place, returns, monkeypatch, caplog):
    def objective(x0, x1, trial):
        place.is_away |= trial.id == 5
        return writes(x0, x1, trial)

    def come_back():
        until(lambda: "the run is kept in" in caplog.text)
        place.is_away = False

    if returns:
        threading.Thread(target=come_back).start()
        assert search(place.url, 8, objective).df.equals(Result.load(place.url).df)
        assert not list(Path().glob("hone-ray-unsent-*"))
        return
    monkeypatch.setattr(folders, "PATIENCE", 0.5)
    with pytest.raises(CheckpointError, match="The whole run is in") as caught:
        search(place.url, 8, objective)
    aside = re.search(r"is in (\S+),", str(caught.value))[1]
    assert (Result.load(aside).dir(7) / "model").exists()
    assert_same_rows(search(aside, 12, writes, keep_results=True), search(None, 12))


def test_a_second_driver_on_this_host_is_refused(place):
    with RandomSearch(box(2)).checkpoint(place.url), pytest.raises(CheckpointError, match="Another driver"):
        search(place.url, 1)


def test_a_driver_that_was_overtaken_harms_neither_the_rows_nor_the_files(place, monkeypatch):
    def second(x0, x1, trial):
        (trial.dir / "model").write_text("second")
        return bowl(x0, x1)

    def first(x0, x1, trial):
        if trial.id == 4:
            until(lambda: place.rows() == 4)
            with monkeypatch.context() as patch, frozen:
                patch.setattr("socket.gethostname", lambda: "another host")
                results.append(search(place.url, 10, second, keep_results=True))
        (trial.dir / "model").write_text("first")
        return bowl(x0, x1) - 100 * (trial.id >= 4)

    def round_unless_frozen(self, last):
        uploaders.append(self)
        with frozen if self is uploaders[0] else contextlib.nullcontext():
            return one_round(self, last)

    results, uploaders, frozen, one_round = [], [], threading.Lock(), uploader.Uploader._round
    monkeypatch.setattr(uploader.Uploader, "_round", round_unless_frozen)
    with pytest.raises(CheckpointError, match="taken over"):
        search(place.url, 9, first, on_error="raise")
    loaded = Result.load(place.url)
    assert loaded.df.equals(results[0].df)
    assert [(loaded.dir(id) / "model").read_text() for id in range(10)] == ["first"] * 4 + ["second"] * 6


def test_an_emptied_bucket_gets_the_run_again(place, caplog, monkeypatch):
    logged = caplog.handler.stream

    def objective(x0, x1, trial):
        if trial.id == 6 and not logged.tell():
            until(lambda: place.rows() == 6)
            for key in place.names():
                with contextlib.suppress(FileNotFoundError):
                    place.system.rm_file(f"{place.url}/{key}")
        return bowl(x0, x1)

    monkeypatch.setattr(store, "_LARGEST", 1)  # or the next piece would hold all that was lost
    search(place.url, 12, objective, on_error="raise")
    assert_same_rows(search(place.url, 20, keep_results=True), search(None, 20))
    assert "stored there again" in caplog.text


def test_a_lost_piece_is_named_and_not_taken_for_the_end(place):
    writer = checkpoint_store(place.url)
    writer.create("a", b"1" * 100)
    for size in 20, 4:
        writer.append(b"2" * size)
        writer.sync("a")
    place.system.rm_file(f"{place.url}/a.bytes-{100:012}-{120:012}")
    with pytest.raises(CheckpointError, match="byte 100 is missing"):
        checkpoint_store(place.url).read("a").read()


def test_a_long_run_opens_with_few_requests(place):
    optimizer = RandomSearch(box(2), seed=0)
    with optimizer.checkpoint(place.url):
        for _ in range(150):
            (trial,) = optimizer.ask()
            optimizer.tell(trial, bowl(**trial.params))
            optimizer._checkpoint.sync()
    before = place.requests
    assert Result.load(place.url).evaluations == 150 and place.requests - before <= 10 and len(place.names()) <= 7


def test_a_run_moves_between_a_folder_and_a_bucket(place, tmp_path):
    search("folder", 6, writes)
    place.system.put("folder/", place.url, recursive=True)
    search(place.url, 10, writes)
    place.system.get(place.url + "/", "back", recursive=True)
    result = search("back", 14, writes)
    assert_same_rows(result, search(None, 14, writes))
    loaded = Result.load("back")
    for id in 2, 8, 12:
        assert (loaded.dir(id) / "model").read_text() == str(result.df.x0[id]) and loaded.log(id) == f"trained {id}\n"


def test_an_optimizer_takes_its_logs_into_a_bucket_and_out_again(place):
    def go_on(rows, checkpoint):
        options = {"executor": "inline", "callback": lambda result: result.evaluations >= rows}
        return optimizer.optimize(writes, checkpoint=checkpoint, **options)

    optimizer = RandomSearch(box(2), seed=0, max_evaluations=5)
    results = [go_on(2, None), go_on(3, place.url), Result.load(place.url), go_on(4, place.url), go_on(5, None)]
    for result in results:
        assert [result.log(id) for id in result.df.index] == [f"trained {id}\n" for id in result.df.index]


TRAINING = """
import os, sys, time
from hone_ray import RangeParameter, optimize
from hone_ray.storage.bucket import uploader

url, executor, size = sys.argv[1:]
uploader._ROUND, uploader._HEAVY = 0.1, 1 << 20

def train(x, trial):
    def save(folder):
        (folder / "total").write_text(repr(total))
        (folder / "weights").write_bytes(bytes(int(size)))

    total = float((trial.restored / "total").read_text()) if trial.restored else 0.0
    for step in range(trial.step + 1, 7):
        with open("steps", "a") as steps:
            print(trial.id, step, file=steps)
        total += x * step
        (trial.dir / f"{step}").touch()
        print("step", step)
        while (trial.id, step) == (1, 4) and os.path.exists("hold"):
            time.sleep(0.02)
        trial.report(step, total, save)
    (trial.dir / "model").write_bytes(repr(total).encode().ljust(int(size)))
    return total

options = {"executor": executor, "workers": 1, "save_every": 0, "keep_results": True, "progress": False}
optimize(train, [RangeParameter("x", 0, 1)], method="random", seed=0, max_evaluations=3, checkpoint=url, **options)
"""


@pytest.mark.parametrize(
    ("number", "executor", "size"), [(signal.SIGKILL, "inline", 10), (signal.SIGTERM, "processes", 2 << 20)]
)
def test_a_training_goes_on_from_the_bucket_alone(place, number, executor, size):
    def has_saved_step_3():
        manifests = [f"{place.url}/{name}" for name in place.names() if re.fullmatch(r".*states/1/[^/]*json", name)]
        with contextlib.suppress(FileNotFoundError):
            saved = any(b"states/1/000000003" in place.system.cat_file(each) for each in manifests)
            return saved and b"step 4" in place.system.cat_file(f"{place.url}/trials/logs/1/000001")

    Path("script.py").write_text(TRAINING)
    Path("hold").touch()
    command = [sys.executable, "script.py", place.url, executor, str(size)]
    with subprocess.Popen(command) as driver:
        try:
            until(lambda: place.rows() == 1 and has_saved_step_3())
        finally:
            driver.send_signal(number)
            time.sleep(0.5)
            os.remove("hold")
    assert driver.returncode in (-9, 143)
    subprocess.run(command, check=True)
    result = Result.load(place.url)
    steps = [line.split()[1] for line in Path("steps").read_text().splitlines() if line.startswith("1 ")]
    assert steps == list("1234456" if number == signal.SIGKILL else "123456")
    assert result.curves.step.tolist() == [1, 2, 3, 4, 5, 6] * 3
    assert re.findall(r"step (\d)", result.log(1)) == steps
    for id in range(3):
        assert sorted(os.listdir(result.dir(id))) == [*"123456", "model"]
        assert float((result.dir(id) / "model").read_bytes()) == result.df.value[id]
    left = [key for key in place.names() if "/states/" in key or key.endswith("/1")]
    assert len(left) == 3, left


def test_a_result_with_heavy_files_holds_up_no_other(place, monkeypatch):
    def objective(x0, x1, trial):
        (trial.dir / "model").write_bytes(bytes(1 << 20 if trial.id == 0 else 1))
        return bowl(x0, x1)

    def upload(self, file, key, is_wanted):
        if key.startswith("trials/0/"):
            until(lambda: place.rows() == 3)
            seen.append(Result.load(place.url).df.index.tolist())
        real(self, file, key, is_wanted)

    seen, real = [], store.Objects.upload
    monkeypatch.setattr(store.Objects, "upload", upload)
    monkeypatch.setattr(uploader, "_HEAVY", 1 << 19)
    search(place.url, 4, objective, method="random", executor="processes", workers=2, repeatable=False)
    assert seen == [[1, 2, 3]] and (Result.load(place.url).dir(0) / "model").stat().st_size == 1 << 20


@pytest.mark.parametrize("method", [None, "pbt"])
def test_paused_trainings_go_on_after_a_resume(place, method):
    def train(x0, x1, trial):
        done = int((trial.restored / "done").read_text()) if trial.restored else 0
        assert done == trial.step
        for step in range(done + 1, 7):
            trained.append(step)
            if len(trained) == 14:
                os.kill(os.getpid(), signal.SIGINT)
            trial.report(step, bowl(x0, x1) + 1 / step, lambda folder, n=step: (folder / "done").write_text(str(n)))
        return bowl(x0, x1)

    trained = []
    options = {"steps_per_trial": 6, "max_total_steps": 36, "on_error": "raise", "keep_results": True}
    options |= {"method": method, "population": 6, "interval": 2} if method else {"method": "auto"}
    assert search(place.url, None, train, **options).stop_reason == "interrupted"
    result = search(place.url, None, train, **options)
    assert result.best_value is not None and len(trained) <= 36 and trained.count(1) == result.evaluations
