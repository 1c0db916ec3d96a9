"""What Ray's workers call first. It travels by value and imports nothing of hone_ray, which their node may lack.

Ray's own `py_modules` lasts only if it is given to `ray.init`, which the user may have called already.
"""

import atexit
import contextlib
import importlib
import importlib.util
import os
import pickle
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import ray

Code = tuple[str, str, dict[str, bytes]]  # of hone_ray: a digest, its folder in the driver, and its files


def run_chunk(run: str, references: list[Any], request: bytes, *awaited: Any) -> bytes:
    """`references` are the code and the job. Inside a list, Ray passes them on unfetched.

    The task starts once the `awaited` references are ready.
    """
    if getattr(sys, "hone_ray_run", None) != run:
        install(ray.get(references[0]))
        vars(sys)["hone_ray_run"] = run
    return importlib.import_module("hone_ray.executors.ray.tasks").run_chunk(run, references[1], request)


class Holder:
    """An actor that holds any object. It loads that at the first call, so that the caller learns why it cannot."""

    def __init__(self) -> None:
        self._instance, self._kept = None, contextlib.ExitStack()
        atexit.register(self._kept.close)

    def call(self, given: list[Any], method: str, arguments: bytes) -> Any:
        """Call a method with a pickled tuple of arguments.

        `given` refers to the object. As an argument of the constructor, Ray would log that a restart may lack it.
        """
        if self._instance is None:
            code, packed, what = ray.get(given[0])
            install(code)
            unpack = importlib.import_module("hone_ray.executors.shipping.unpacking").unpack
            self._instance = unpack(packed, what, self._kept, _folder(os.urandom(8).hex()))[0]
        return getattr(self._instance, method)(*pickle.loads(arguments))


def autoscaler_command(session: str) -> str:
    """The command line of the autoscaler that a Ray session has on this machine, or ""."""
    import psutil  # Ray brings a copy, for a head that lacks hone_ray's dependencies

    commands = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    return next((each for each in commands if re.search(r"/autoscaler/\w+/monitor.py ", each) and session in each), "")


def install(code: Code) -> None:
    """Make the driver's hone_ray the one that is imported. An equal copy on this node is preferred."""
    digest, origin, files = code
    importlib.invalidate_caches()
    spec = importlib.util.find_spec("hone_ray")
    if spec and spec.origin and _holds(Path(spec.origin).parents[1], files):
        return
    if not spec and _holds(Path(origin), files):
        sys.path.append(origin)
    else:
        sys.path.insert(0, _write(digest, files))


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    try:
        return all((folder / name).read_bytes() == content for name, content in files.items())
    except OSError:
        return False


def _folder(name: str) -> str:
    """Among the files of Ray's session."""
    return os.path.join(ray._private.worker.global_worker.node.get_session_dir_path(), "hone_ray", name)


def _write(digest: str, files: dict[str, bytes]) -> str:
    """The node's workers share one copy."""
    folder = Path(_folder(digest))
    for name, content in files.items():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, path)
    return str(folder)
