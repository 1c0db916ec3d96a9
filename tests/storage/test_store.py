"""What every Store must do. A new one joins by an entry in STORES."""

import contextlib
import errno
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hone_ray import CheckpointError, Result, optimize
from hone_ray.storage.places import checkpoint_store
from hone_ray.storage.records import Reader
from hone_ray.storage.store import Folder
from tests.support import assert_same_rows, box, wait_until

STORES = {
    "folder": lambda tmp_path: Folder(tmp_path / "new/run"),
    "memory": lambda tmp_path: checkpoint_store(f"memory:/{tmp_path}/new/run"),
    "local": lambda tmp_path: checkpoint_store(f"local://{tmp_path}/new/run"),
}


@pytest.fixture(params=STORES)
def connect(request, tmp_path):
    """Each call gives another client of one place, which is empty at first."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(STORES[request.param](tmp_path)))


def content(store, name, offset=0):
    with store.read(name, offset) as file:
        return file.read()


def test_a_new_store_is_empty(connect):
    store = connect()
    assert store.names() == [] and store.stat("a") is None
    with pytest.raises(FileNotFoundError):
        store.read("a")


def test_others_read_what_is_synced_from_any_offset(connect):
    writer, reader = connect(), connect()
    for name in "ab":
        writer.create(name, b"012")
        writer.append(name.encode())
        writer.sync(name)
    assert sorted(reader.names()) == ["a", "b"] and reader.stat("a") == (4, pytest.approx(time.time(), abs=600))
    assert [content(reader, "a", offset) for offset in (0, 3, 4, 9)] == [b"012a", b"a", b"", b""]
    with reader.read("b", 1) as file:
        assert file.read(2) == b"12" and file.seek(0, os.SEEK_END) == 4


def test_only_one_client_creates_a_name(connect):
    connect().create("a", b"first")
    with pytest.raises(FileExistsError):
        connect().create("a", b"second")
    assert content(connect(), "a") == b"first"


def test_a_file_is_replaced_whole_or_not_at_all(connect):
    def failing():
        yield b"half"
        raise OSError("full")

    store = connect()
    store.lock()
    store.replace("a", [b"old"])
    store.replace("a", [b"n", b"ew"])
    with pytest.raises(OSError, match="full"):
        store.replace("a", failing())
    assert content(store, "a") == b"new"
    assert [name for name in store.names() if not re.match("lock|driver", name)] == ["a"]


def test_a_file_in_a_subfolder_is_replaced_and_read(connect):
    with pytest.raises(FileNotFoundError) as caught:
        connect().read("deep/er/a")
    assert caught.value.errno == errno.ENOENT
    for data in b"old", b"new":
        connect().replace("deep/er/a", [data])
        assert content(connect(), "deep/er/a") == data


def test_a_folder_lists_its_own_files_as_they_are_now(connect):
    writer, reader = connect(), connect()
    assert reader.names("in") == []
    for name in "in/a", "inner/c", "in/b":
        writer.replace(name, [b"text"])
        assert name.partition("/")[2] in reader.names(name.partition("/")[0])
    assert sorted(reader.names("in")) == ["a", "b"] and not {"a", "in/a"} & set(reader.names())


@pytest.mark.parametrize("folder", ["", "in"])
def test_a_removed_file_is_gone_for_everyone_and_may_be_removed_again(connect, folder):
    writer, reader = connect(), connect()
    gone, kept = (f"{folder}/{name}".lstrip("/") for name in ("a", "ab"))
    writer.lock()
    for name in gone, kept:
        writer.replace(name, [b"text"])
    assert writer.stat(gone) and "a" in reader.names(folder)
    for _ in range(2):
        writer.remove(gone)
    assert not writer.stat(gone) and "a" not in reader.names(folder) and content(reader, kept) == b"text"
    with pytest.raises(FileNotFoundError):
        content(reader, gone)


def test_a_beat_shows_as_a_later_time_and_changes_no_file(connect):
    def latest():
        return max(reader.stat(name).modified for name in reader.names())

    driver, reader = connect(), connect()
    driver.beat()
    assert reader.names() == []
    driver.lock()
    driver.create("a", b"text")
    before, names = latest(), sorted(reader.names())
    wait_until(lambda: driver.beat() or latest() > before, 10)
    assert sorted(reader.names()) == names and content(reader, "a") == b"text"
    driver.close()
    names = sorted(reader.names())
    driver.beat()
    assert sorted(reader.names()) == names


def test_of_clients_that_create_a_name_at_once_at_most_one_does(connect):
    def create(store, name):
        barrier.wait()
        with contextlib.suppress(FileExistsError):
            store.create(name, data := b"%d" % id(store))
            return data

    stores, barrier = [connect() for _ in range(4)], threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        for name in "abcde":
            winners = list(filter(None, pool.map(create, stores, name * 4)))
            assert len(winners) <= 1 and all(content(connect(), name) == data for data in winners)


def test_the_lock_is_held_until_closing(connect):
    first, second = connect(), connect()
    assert first.lock() and first.lock(renew=True) and not second.lock()
    first.close()
    assert second.lock()


def test_a_run_is_stored_and_resumed_through_the_interface_alone(connect, tmp_path, monkeypatch, caplog):
    def search(checkpoint, budget, seed=0):
        return optimize(
            lambda x0: x0**2, box(1), method="cmaes", seed=seed, max_evaluations=budget, checkpoint=checkpoint
        )

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hone_ray.storage.checkpoint.checkpoint_store", lambda path: connect())
    search("unused", 15)
    with pytest.raises(CheckpointError, match="a different run"):
        search("unused", 30, seed=1)
    resumed, stored = search("unused", 30), Reader(connect()).read()
    assert_same_rows(resumed, search(None, 30))
    assert resumed.df.equals(Result(stored.study, stored.table, stored.notes).df)
    assert {"journal-000002.jsonl", "snapshot.json"} <= set(connect().names()) and "starts again" not in caplog.text
    assert set(os.listdir()) <= {"new"}
