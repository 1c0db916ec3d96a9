"""What every Store must do. A new one joins by an entry in STORES."""

import contextlib
import io
import os
import time
from pathlib import Path

import pytest

from hone_ray import CheckpointError, Result, optimize
from hone_ray.storage.records import Reader
from hone_ray.storage.store import Folder, Stat
from tests.support import assert_same_rows, box


class Memory:
    """Stores that are given the same dicts are clients of one place."""

    path = Path("memory")

    def __init__(self, files, locks):
        self.files, self.locks = files, locks

    def names(self):
        return list(self.files)

    def stat(self, name):
        return Stat(len(self.files[name]), time.time()) if name in self.files else None

    def read(self, name, offset=0):
        if name not in self.files:
            raise FileNotFoundError(2, "No such file", name)
        file = io.BytesIO(self.files[name])
        file.seek(offset)
        return file

    def create(self, name, data):
        if name in self.files:
            raise FileExistsError(name)
        self.files[name] = self.last = bytearray(data)

    def append(self, data):
        self.last += data

    def sync(self, name):
        pass

    def replace(self, name, lines):
        self.files[name] = b"".join(lines)

    def lock(self, renew=False):
        return self.locks.setdefault("driver", self) is self

    def close(self, in_fork=False):
        if self.locks.get("driver") is self:
            self.locks.clear()


def in_memory(tmp_path):
    files, locks = {}, {}
    return lambda: Memory(files, locks)


STORES = {"folder": lambda tmp_path: lambda: Folder(tmp_path / "new/run"), "memory": in_memory}


@pytest.fixture(params=STORES)
def connect(request, tmp_path):
    """Each call gives another client of one place, which is empty at first."""
    client = STORES[request.param](tmp_path)
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(client()))


def content(store, name, offset=0):
    with store.read(name, offset) as file:
        return file.read()


def test_a_new_store_is_empty(connect):
    store = connect()
    assert store.names() == [] and store.stat("a") is None
    with pytest.raises(FileNotFoundError):
        store.read("a")


def test_a_whole_file_can_be_in_subfolders(connect):
    for data in b"old", b"new":
        connect().replace("a/b/c", [data])
        assert content(connect(), "a/b/c") == data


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
    store.create("a", b"old")
    store.replace("a", [b"n", b"ew"])
    with pytest.raises(OSError, match="full"):
        store.replace("a", failing())
    assert content(store, "a") == b"new" and store.names() == ["a"]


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
