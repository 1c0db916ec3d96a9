"""What Ray's workers call first. It travels by value and imports nothing of hone_ray, which their node may lack.

Ray's own `py_modules` lasts only if it is given to `ray.init`, which the user may have called already.
"""

import importlib
import importlib.util
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import ray

Code = dict[str, tuple[str, str, dict[str, bytes]]]  # by top-level module: a digest, the driver's folder, its files


def run_chunk(run: str, references: list[Any], request: bytes) -> bytes:
    """`references` are the code, the job and the judge. Inside a list, Ray passes them on without fetching them."""
    if getattr(sys, "hone_ray_run", None) != run:
        install(ray.get(references[0]))
        vars(sys)["hone_ray_run"] = run
    return importlib.import_module("hone_ray.executors.ray.tasks").run_chunk(run, *references[1:], request)


class Holder:
    """An actor that holds any object. It loads that at the first call, so that the caller learns why it cannot."""

    def __init__(self) -> None:
        self._instance, self._born = None, os.urandom(8)

    def call(self, given: list[Any], method: str, calls: list[bytes]) -> Any:
        """Call a method with each pickled tuple of arguments, and return the last answer.

        `given` refers to the object. As an argument of the constructor, Ray would log that a restart may lack it.
        Without it, an actor that has not loaded the object answers None.
        """
        if self._instance is None:
            if not given:
                return None
            code, parcel, what = ray.get(given[0])
            install(code)
            self._instance = importlib.import_module("hone_ray.executors.parcel").unpack(parcel, what)
        return [getattr(self._instance, method)(*pickle.loads(arguments)) for arguments in calls][-1]

    def born(self) -> bytes:
        """Differs after a restart."""
        return self._born


def install(code: Code) -> None:
    """Make the driver's version of each module the one that is imported. An equal copy on this node is preferred."""
    known = vars(sys).setdefault("hone_ray_digests", {})
    if any(known.get(name, digest) != digest for name, (digest, _, _) in code.items()):  # edited since the last run
        stale = code.keys() - {"hone_ray"}
        for name in [name for name in sys.modules if name.partition(".")[0] in stale]:
            del sys.modules[name]
    importlib.invalidate_caches()
    for name, (digest, origin, files) in code.items():
        known[name] = digest
        spec = importlib.util.find_spec(name)
        place = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]))
        if place and _holds(Path(place).parent, files):
            continue
        if not place and _holds(Path(origin), files):
            sys.path.append(origin)
        else:
            sys.path.insert(0, _write(digest, files))


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    try:
        return all((folder / name).read_bytes() == content for name, content in files.items())
    except OSError:
        return False


def _write(digest: str, files: dict[str, bytes]) -> str:
    """The node's workers share one copy, among the files of Ray's session."""
    folder = Path(ray._private.worker.global_worker.node.get_session_dir_path(), "hone_ray", digest)
    for name, content in files.items():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, path)
    return str(folder)
