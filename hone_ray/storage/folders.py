"""The files of a run's evaluations: their own folders, and the states that they have saved."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

from hone_ray import codec
from hone_ray.core.curves import SavedState
from hone_ray.storage import checks, files
from hone_ray.storage.store import GONE, Folder, ignoring, sync_if_possible

_STATE = re.compile(r"([0-9]+-[0-9a-f]+)(\.json)?")


class Folders:
    """All below one root, which is made when something is first written. Any process may use it.

    A state is a folder, and counts once the file beside it that describes it is there.
    """

    def __init__(self, root: Path, name: str = "") -> None:
        self.root, self.name = root, name or root.name  # the name that it has in the checkpoint
        self.is_temporary = False

    @classmethod
    def temporary(cls) -> Folders:
        """Folders that last as long as this object."""
        folders = cls(Path(tempfile.gettempdir(), f"hone-trials-{secrets.token_hex(8)}").absolute())
        folders.is_temporary = True
        weakref.finalize(folders, _remove_unless_fork, folders.root, os.getpid())
        return folders

    def copy_from(self, other: Folders) -> None:
        other.gather()
        if other.root.exists():
            shutil.copytree(other.root, self.root, symlinks=True, dirs_exist_ok=True)
        for name in other.log_names():
            (self.make(self.root / "logs") / name).write_bytes(other.read_log(name))
            self.wrote_log(name)

    def gather(self) -> None:
        """Have all folders and states below the root."""

    def make(self, folder: Path) -> Path:
        self.root.mkdir(0o700 if self.root.name.startswith("hone-") else 0o777, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    # An evaluation's own folder

    def dir(self, id: int) -> Path:
        return self.root / str(id)

    def kept_dir(self, id: int, is_pending: bool) -> Path:
        """For the script to read."""
        return self.dir(id)

    def with_dirs(self) -> set[int]:
        return _ids_in(self.root)

    def set_aside(self, id: int) -> None:
        """Make way for an attempt that starts from nothing, and keep what the last one has written."""
        with ignoring(GONE):
            if os.listdir(self.dir(id)):
                self.dir(id).rename(self.make(self._attempts(id)) / secrets.token_hex(4))

    def _attempts(self, id: int) -> Path:
        return self.root / "attempts" / str(id)

    def remove_dir(self, id: int) -> None:
        for folder in self.dir(id), self._attempts(id):
            shutil.rmtree(folder, ignore_errors=True)

    # Saved states

    def _states(self, id: int) -> Path:
        return self.root / "states" / str(id)

    def state(self, id: int, name: str) -> Path:
        return self._states(id) / name

    def with_states(self) -> set[int]:
        return _ids_in(self.root / "states")

    def new_state(self, id: int, after: Iterable[str]) -> Path:
        """An empty folder, whose name sorts after some others."""
        number = 1 + max((int(name.partition("-")[0]) for name in after), default=0)
        return self.make(self.state(id, f"{number:09}-{secrets.token_hex(4)}"))

    def commit(self, state: SavedState, replaced: Iterable[str]) -> None:
        """Make a state count, with the evaluation's own files so far, and remove the states that it replaces."""
        for top in self.make(self.state(state.id, state.name)), self.dir(state.id):
            _sync_tree(top)
        record = {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}
        Folder(self._states(state.id)).replace(f"{state.name}.json", [files.to_line(codec.encode(record))])
        sync_if_possible(self._states(state.id))
        self._remove(state.id, replaced)

    def saved(self, id: int, point: str) -> list[SavedState]:
        """The whole states of the row with this point, the latest first. What is left of any other is removed."""
        found = self._whole(id, point)
        self._remove(id, self._names(id) - {state.name for state in found})
        return found

    def _names(self, id: int) -> set[str]:
        return {found[1] for found in map(_STATE.fullmatch, Folder(self._states(id)).names()) if found}

    def _whole(self, id: int, point: str) -> list[SavedState]:
        found = []
        for name in sorted(self._names(id), reverse=True):
            with contextlib.suppress(FileNotFoundError, TypeError, ValueError, KeyError):
                state = checks.saved_state(files.from_line(self.state(id, f"{name}.json").read_bytes()))
                if (state.id, state.name, state.point) == (id, name, point) and self.state(id, name).is_dir():
                    found.append(state)
        return found

    def inherit(self, id: int, point: str, donor: int, donors_point: str, step: float) -> bool:
        """Give a row, at a new point, the state that another had at a step. Returns False if that is gone."""
        for state in (each for each in self._whole(donor, donors_point) if each.step == step):
            folder = self.new_state(id, self._names(id))
            with contextlib.suppress(FileNotFoundError, shutil.Error):
                link_tree(self.state(donor, state.name), folder)
                if self.state(donor, f"{state.name}.json").exists():  # so none of it was being removed
                    self.commit(dataclasses.replace(state, id=id, name=folder.name, point=point), [])
                    return True
        return False

    def _remove(self, id: int, names: Iterable[str]) -> None:
        for name in names:
            self.state(id, f"{name}.json").unlink(missing_ok=True)
            shutil.rmtree(self.state(id, name), ignore_errors=True)

    def remove_states(self, id: int) -> None:
        self._remove(id, self._names(id))
        shutil.rmtree(self._states(id), ignore_errors=True)

    # Logs

    def wrote_log(self, name: str) -> None:
        """A file in logs/ has changed."""

    def log_names(self) -> set[str]:
        return set(Folder(self.root / "logs").names())

    def read_log(self, name: str) -> bytes:
        with ignoring(GONE):
            return (self.root / "logs" / name).read_bytes()
        return b""

    def tidy(self) -> None:
        """Remove our own folders where they are empty."""
        for folder in self.root / "states", self.root / "attempts", self.root:
            with contextlib.suppress(OSError):
                folder.rmdir()


def link_tree(source: Path, target: Path) -> None:
    """A copy that shares its files. States are only read, so that is safe."""
    shutil.copytree(source, target, symlinks=True, copy_function=_link, dirs_exist_ok=True)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # the file system has no hard links
        shutil.copy2(source, target)


def _ids_in(folder: Path) -> set[int]:
    return {int(name) for name in Folder(folder).names() if name.isdecimal()}


def _sync_tree(top: Path) -> None:
    for folder, _, names in os.walk(top):
        paths = (Path(folder, name) for name in names)
        for path in [*(path for path in paths if path.is_file() and not path.is_symlink()), Path(folder)]:
            sync_if_possible(path)


def _remove_unless_fork(root: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(root, ignore_errors=True)
