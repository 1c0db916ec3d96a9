"""What a URL may hold, and how a growing file is kept as pieces."""

import errno
import fcntl
import os
import traceback
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import CheckpointError, Result, optimize
from hone_ray.cli.main import main
from hone_ray.storage.bucket import store
from hone_ray.storage.bucket.urls import parse
from hone_ray.storage.places import checkpoint_store
from tests.support import box


def search(checkpoint, **options):
    return optimize(lambda x0: x0, box(1), method="random", max_evaluations=3, checkpoint=checkpoint, **options)


@pytest.mark.parametrize(
    ("url", "shown", "target", "options"),
    [
        ("s3://b/run@2/", "s3://b/run@2", "s3://b/run@2", {}),
        ("s3://KEY:se/c@r%2Bt@b/run", "s3://b/run", "s3://b/run", {"key": "KEY", "secret": "se/c@r+t"}),
        ("s3://b/run?anon=false&token=t", "s3://b/run", "s3://b/run", {"anon": False, "token": "t"}),
        ("sftp://me:secret@host:22/run", "sftp://host:22/run", "sftp://me:secret@host:22/run", {}),
        ("sftp://host:22/run@2", "sftp://host:22/run@2", "sftp://host:22/run@2", {}),
        (
            "s3://b/run?secret=s&endpoint_url=http://u:p@h",
            *["s3://b/run"] * 2,
            {"secret": "s", "endpoint_url": "http://u:p@h"},
        ),
        ("abfs://box@account/run?sas_token=t", *["abfs://box@account/run"] * 2, {"sas_token": "t"}),
    ],
)
def test_a_url_is_parted_from_its_credentials(url, shown, target, options):
    assert parse(url)[:3] == (shown, target, options)


@pytest.mark.parametrize("url", ["nosuch://me:hunter2@b/run", "nosuch://b/run?token=hunter2", "memory://hunter2@b/no"])
def test_no_error_shows_a_credential(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uses = [Result.load, lambda url: search(None, history=url), lambda url: search(None, related=[url])]
    for use in [*uses, lambda url: search(Path(url)), *[search] * url.startswith("nosuch")]:
        with pytest.raises(ValueError, match="://b/") as caught:
            use(url)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    done = CliRunner().invoke(main, ["status", url])
    assert done.exit_code == 1 and "://b/" in done.output and "hunter2" not in done.output and not os.listdir()


def test_no_run_stores_or_logs_a_credential(tmp_path, caplog):
    url = f"memory:/{tmp_path}?token=hunter2"
    search(url)
    search(url)
    result = optimize(lambda x0: x0, box(1), max_evaluations=3, checkpoint=tmp_path, related=[url])
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert result.info["related"][0]["name"] == f"memory:/{tmp_path}" and f"Resuming memory:/{tmp_path}:" in caplog.text
    assert "hunter2" not in f"{stored}{caplog.text}"


@given(st.lists(st.tuples(st.integers(0, 300), st.booleans()), max_size=40))
def test_a_reader_follows_a_file_whose_pieces_merge_and_whose_writes_fail(writes):
    def put_and_fail(key, data):
        put(key, data)
        raise store.BucketError("the answer was lost")

    name = uuid.uuid4()
    writer, reader, whole = checkpoint_store(f"memory://{name}"), checkpoint_store(f"memory://{name}"), b"first"
    writer.create("a", whole)
    put, early = writer.objects.put, reader.read("a")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_LARGEST", 500)
        for number, (size, fails) in enumerate(writes):
            writer.append(data := bytes([number]) * size)
            whole += data
            writer.objects.put = put_and_fail if fails else put
            try:
                writer.sync("a")
            except store.BucketError:
                assert fails
            assert reader.names() == ["a"] and reader.read("a", size).read() == whole[size:]
    assert early.read(5) == b"first"
    system, root = writer.objects._connection
    system.rm(root, recursive=True)


def test_a_mount_that_takes_a_file_only_in_one_go_is_refused(tmp_path, monkeypatch):
    def no_rename(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(Path, "replace", no_rename)
    with pytest.raises(CheckpointError, match="give its URL instead"):
        search(tmp_path)
    assert not os.listdir(tmp_path)


def test_a_sync_reaches_a_macs_drive_and_a_mount_that_uploads_on_close(tmp_path, monkeypatch):
    calls, close, folder = [], os.close, checkpoint_store(tmp_path)
    folder.create("a", b"1")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, command: calls.append((command, os.fstat(file).st_size)))
    monkeypatch.setattr(os, "close", lambda file: calls.append(("close", os.fstat(file).st_size)) or close(file))
    folder.append(b"2")
    folder.sync("a")
    assert calls == [(51, 2), ("close", 2)]
    folder.close()
