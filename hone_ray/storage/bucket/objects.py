"""The objects below one URL, through fsspec."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from hone_ray.errors import CheckpointError
from hone_ray.storage.bucket.urls import Address
from hone_ray.storage.store import Stat

_THREADS = 10  # as many connections as an S3 client keeps
_BLOCK, _BLOCKS = 16 << 20, 9000  # the bytes of an upload that are in memory; S3 takes 10,000 parts
_TIMES = "LastModified", "mtime", "last_modified", "created"  # file systems name the time of writing differently

T = TypeVar("T")


class BucketError(CheckpointError, OSError):
    """A request has failed."""


class MissingObjectError(BucketError, FileNotFoundError):
    errno = errno.ENOENT


class Objects:
    """Keys are relative to the URL. Any thread may use it. Every failure is a BucketError, free of credentials."""

    def __init__(self, address: Address) -> None:
        self.url, self._address = address.url, address
        self.answered = time.monotonic()  # when the store last did
        self._listing, self._turn = threading.Lock(), threading.RLock()

    @functools.cached_property
    def _connection(self) -> tuple[Any, str]:
        import fsspec

        system, root = fsspec.url_to_fs(self._address.target, skip_instance_cache=True, **self._address.options)
        return system, root.rstrip("/")

    @contextlib.contextmanager
    def _request(self, key: str) -> Iterator[tuple[Any, str]]:
        """The file system, and the key's path in it. One that is not asynchronous may have just one connection."""
        try:
            system, root = self._connection
            with contextlib.nullcontext() if system.async_impl else self._turn:
                yield system, f"{root}/{key}" if key else root
            self.answered = time.monotonic()
        except Exception as error:
            cause = str(error).strip().rstrip(".") or type(error).__name__
            for secret in sorted(self._address.secrets, key=len, reverse=True):
                cause = re.sub(re.escape(secret), "***", cause, flags=re.IGNORECASE)
            kind = MissingObjectError if isinstance(error, FileNotFoundError) else BucketError
            raise kind(f"Cannot use {self.url / key}: {cause:.500}.") from None

    def listing(self, key: str = "") -> dict[str, Stat | None]:
        """What is directly in a folder, with None for a folder. An object lists itself, under the name ""."""
        # fsspec caches listings, so without the lock another thread's older one could answer.
        with contextlib.suppress(MissingObjectError), self._listing, self._request(key) as (system, path):
            system.invalidate_cache()
            return _by_name(path, system.ls(path, detail=True))
        return {}

    def tree(self, key: str) -> list[str]:
        """The names of all objects below a folder."""
        with contextlib.suppress(MissingObjectError), self._request(key) as (system, path):
            system.invalidate_cache()  # or s3fs would deny that it has an object that an earlier listing lacks
            return [name for name in _by_name(path, system.find(path, detail=True).values()) if name]
        return []

    def get(self, key: str, start: int | None = None, end: int | None = None) -> bytes:
        with self._request(key) as (system, path):
            return system.cat_file(path, start=start, end=end)

    def put(self, key: str, data: bytes) -> None:
        with self._writing(key) as (system, path):
            system.pipe_file(path, data)

    def delete(self, key: str) -> None:
        with contextlib.suppress(MissingObjectError), self._request(key) as (system, path):
            system.rm_file(path)

    def download(self, key: str, file: Path) -> None:
        with self._request(key) as (system, path):
            system.get_file(path, str(file))

    def upload(self, file: Path, key: str, is_wanted: Callable[[], bool]) -> None:
        """A file that grows meanwhile is stored as long as it was."""
        with file.open("rb") as source:
            size = os.fstat(source.fileno()).st_size
            block = max(_BLOCK, size // _BLOCKS)
            with self._writing(key) as (system, path), system.open(path, "wb", block_size=block) as target:
                for offset in range(0, size, block):
                    if is_wanted():
                        target.write(source.read(min(block, size - offset)))
                        self.answered = time.monotonic()

    @contextlib.contextmanager
    def _writing(self, key: str) -> Iterator[tuple[Any, str]]:
        """An object store needs no folders, and s3fs would create a mistyped bucket."""
        with self._request(key) as (system, path):
            if not system.async_impl:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            yield system, path


def _by_name(folder: str, entries: Iterable[dict[str, Any]]) -> dict[str, Stat | None]:
    found: dict[str, Stat | None] = {}
    for entry in entries:
        name = entry["name"].strip("/").removeprefix(folder.strip("/")).lstrip("/")
        if entry["type"] != "directory" and not entry["name"].endswith("/"):
            written: Any = next((entry[key] for key in _TIMES if entry.get(key)), time.time())
            found[name] = Stat(entry["size"], written.timestamp() if hasattr(written, "timestamp") else written)
        elif name:
            found[name] = None
    return found


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Unlike a ThreadPoolExecutor's, these threads do not hold up the exit while a store hangs."""
    waiting = list(enumerate(items))[::-1]
    results: list[Any] = [None] * len(waiting)
    errors: list[Exception] = []

    def work() -> None:
        while not errors:
            try:
                at, item = waiting.pop()
            except IndexError:
                return
            try:
                results[at] = function(item)
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(_THREADS, len(waiting)) - 1)]
    for thread in threads:
        thread.start()
    work()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return results
