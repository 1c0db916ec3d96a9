"""Finds the source files that a cluster's nodes may lack: hone_ray, and the user's own modules that a parcel needs."""

import hashlib
import os
import site
import sys
import sysconfig
from pathlib import Path

from hone_ray.executors.parcel import Parcel
from hone_ray.executors.ray.bootstrap import Code


def gather(parcel: Parcel) -> Code:
    """A module counts as needed if the pickle or a needed module mentions its name, so late imports are found too."""
    candidates = _own_modules()
    candidates.pop("hone_ray", None)
    code, texts = {"hone_ray": _read(Path(__file__).parents[2])}, [parcel[0]]
    while texts:
        text = texts.pop()
        for name in [name for name in candidates if name.encode() in text]:
            code[name] = _read(candidates.pop(name))
            texts += code[name][2].values()
    return code


def _own_modules() -> dict[str, Path]:
    """The top-level modules and packages that are not installed libraries."""
    prefixes = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]

    def is_own(path: Path) -> bool:
        installed = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, prefixes))
        return not installed and os.path.exists(path)

    found: dict[str, Path] = {}
    for folder in filter(is_own, (Path(entry).absolute() for entry in reversed(sys.path))):
        for path in folder.glob("*"):
            if path.suffix == ".py" or (not path.suffix and os.path.isfile(path / "__init__.py")):
                found[path.stem] = path
    for name, module in list(sys.modules.items()):  # what is imported wins, and may be where no search finds it
        if "." not in name:
            found.pop(name, None)
            spec = getattr(module, "__dict__", {}).get("__spec__")
            place = spec and next(iter(spec.submodule_search_locations or [spec.origin]))
            if place and (path := Path(place)).is_absolute() and path.stem == name and is_own(path):
                found[name] = path
    return {name: path for name, path in found.items() if name.isidentifier() and name != "__main__"}


def _read(path: Path) -> tuple[str, str, dict[str, bytes]]:
    paths = [path] if path.suffix == ".py" else []
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(name for name in inner if name.isidentifier() and name != "__pycache__")
        paths += [Path(folder, name) for name in sorted(names) if name.endswith(".py")]
    files = {str(file.relative_to(path.parent)): file.read_bytes() for file in paths if os.access(file, os.R_OK)}
    return hashlib.sha256(repr(files).encode()).hexdigest()[:16], str(path.parent), files
