"""Turns a user's path or URL into a Store, and finds the evaluations' files that belong with it."""

import itertools
import os
import re
from pathlib import Path
from typing import Any

from hone_ray.core.notes import Notes
from hone_ray.errors import CheckpointError
from hone_ray.storage.bucket.folders import BucketFolders
from hone_ray.storage.bucket.objects import Objects
from hone_ray.storage.bucket.store import PIECE, Bucket
from hone_ray.storage.bucket.urls import Url, is_url, parse, shown
from hone_ray.storage.folders import Folders
from hone_ray.storage.store import Folder, Store


def local_path(path: Any) -> Path | None:
    """None for the URL of another file system."""
    if is_url(path):
        return Path(path.removeprefix("file://")) if path.startswith("file://") else None
    if ":/" in str(path) and Path(path).parts[0].endswith(":") and not os.path.exists(path):
        url = shown(str(path).replace(":/", "://", 1))
        raise CheckpointError(f"Give {url} as a string, with both slashes. A Path drops one of them.")
    return Path(path).expanduser()


def checkpoint_store(path: str | os.PathLike[str]) -> Store:
    """The store that a user's `checkpoint` argument names."""
    if not isinstance(path, str | os.PathLike) or not str(path):
        raise CheckpointError(f"checkpoint must name a folder or a URL, not {path!r}.")
    if re.match(r"(sqlite|postgresql|mysql)(\+\w+)?://", str(path)):
        raise CheckpointError("checkpoint names a folder or a bucket, such as 'runs/first', and not a database.")
    if folder := local_path(path):
        path = folder.resolve()
        if "/runtime_resources/working_dir_files/" in f"{path}/":
            raise CheckpointError(
                f"{path} is inside Ray's temporary copy of the job's folder, and would vanish with the job. "
                "Give a bucket's URL, or an absolute path on storage that lasts."
            )
        if not path.is_file():
            return _in_folder(path)
    elif "" not in (store := Bucket(Objects(parse(str(path))))).names():
        return store
    raise CheckpointError(f"checkpoint must name a folder, and {shown(path)} is a file.")


def locate(path: str | os.PathLike[str]) -> tuple[Store, str | None]:
    """The store of a run to be read; and the name of its file, if it is a saved result rather than a checkpoint."""
    if folder := local_path(path):
        return (_in_folder(folder), None) if folder.is_dir() else file_at(folder)
    store = Bucket(Objects(parse(str(path))))
    return file_at(path) if "" in store.names() else (store, None)


def file_at(path: str | os.PathLike[str]) -> tuple[Store, str]:
    if file := local_path(path):
        return Folder(file.parent), file.name
    address = parse(str(path))
    url, _, name = address.url.rpartition("/")
    return Bucket(Objects(address._replace(url=Url(url), target=address.target.rpartition("/")[0]))), name


def _in_folder(folder: Path) -> Store:
    """It may hold a bucket's run, downloaded or mounted."""
    store = Folder(folder)
    if any(name.startswith("journal-") and PIECE.fullmatch(name) for name in store.names()):
        return Bucket(Objects(parse("file://")._replace(url=Url(folder), target=str(folder.absolute()))))
    return store


def folders_of(store: Store, notes: Notes) -> Folders:
    """Those that the notes name. New ones get the first name that is free, so a user's own folder is left alone."""
    names = (f"trials.{n}" if n else "trials" for n in itertools.count())
    name = notes.get("folder") or next(name for name in names if not store.stat(name))
    if isinstance(store, Bucket):
        return BucketFolders(store.objects, name)
    return Folders(Path(store.path, name).absolute())
