"""Both ends of what a Ray worker asks of its run. Files move only if the worker's node lacks the run's folders."""

from __future__ import annotations

import contextlib
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hone_ray.core.curves import SavedState
from hone_ray.executors import relay
from hone_ray.executors.base import Link
from hone_ray.executors.ray.mailbox import Mailbox
from hone_ray.executors.ray.transfer import here, mirror, on_node
from hone_ray.storage.folders import Folders


class NodeLink(Link):
    """The worker's end. `ask` has the driver call a method of `DriverLink`, and `staging` is for copies of folders."""

    def __init__(self, root: str, driver: str | None, mailbox: Mailbox, staging: str, ask: Callable[..., Any]) -> None:
        self._own, self._staging = Folders(Path(root)), Folders(Path(staging))
        self._mailbox, self._ask = mailbox, ask
        self._shared: bool | None = relay.node == driver or None

    def root(self) -> str:
        if self._shared is None:
            self._shared = False
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                (witness := self._own.root.parent / f".hone-{secrets.token_hex(8)}").touch()
                stack.callback(witness.unlink)
                self._shared = self._ask("sees", str(witness))
        return str((self._own if self._shared else self._staging).root)

    def fetch(self, id: int, name: str) -> None:
        if self.root() and not self._shared:
            self._ask("send", self.root(), id, name)

    def commit(self, state: SavedState, replaced: list[str]) -> None:
        if self._shared:
            return self._own.commit(state, replaced)
        self._ask("commit", self.root(), state, replaced)
        shutil.rmtree(self._staging.state(state.id, state.name))

    def hand_in(self) -> None:
        """After a chunk, however it has ended."""
        if self._shared is False:
            try:
                if ids := self._staging.with_dirs():
                    self._ask("collect", self.root(), ids)
            finally:
                shutil.rmtree(self._staging.root, ignore_errors=True)

    def swap(self, news: bytes | None, read: int | None) -> list[bytes]:
        return self._mailbox.swap(news, read)


class DriverLink:
    """The driver's end, for one node. `is_wanted` says whether the chunk is still this worker's."""

    def __init__(self, folders: Folders, node: str, is_wanted: Callable[[], bool]) -> None:
        self._folders, self._on_node, self._is_wanted = folders, on_node(node), is_wanted

    def _there(self, *call: Any) -> Any:
        answer = self._on_node(*call)
        if not self._is_wanted():
            raise ConnectionError("The run has given this evaluation up.")
        return answer

    def sees(self, path: str) -> bool:
        return Path(path).exists()

    def send(self, staging: str, id: int, name: str) -> None:
        own, theirs = self._folders, Folders(Path(staging))
        mirror(here, str(own.dir(id)), self._there, str(theirs.dir(id)))
        mirror(here, str(own.state(id, name)), self._there, str(theirs.state(id, name)))

    def collect(self, staging: str, ids: set[int]) -> None:
        own, theirs = self._folders, Folders(Path(staging))
        own.make(own.root)
        for id in ids:
            mirror(self._there, str(theirs.dir(id)), here, str(own.dir(id)))

    def commit(self, staging: str, state: SavedState, replaced: list[str]) -> None:
        own, theirs = self._folders, Folders(Path(staging))
        self.collect(staging, {state.id})
        mirror(self._there, str(theirs.state(state.id, state.name)), here, str(own.state(state.id, state.name)))
        own.commit(state, replaced)
