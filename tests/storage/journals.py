"""A journal's files and records, by path."""

from hone_ray.storage import files
from hone_ray.storage.places import locate
from hone_ray.storage.store import Folder


def segments(folder):
    return [folder / name for name in files.segments(Folder(folder))]


def records_in(path, **options):
    return list(files.Journal(*locate(path)).read(**options))


def segment_lines(path):
    """By name, the lines of each segment in a folder or a bucket, or those of a saved result."""
    store, saved = locate(path)
    found = {}
    for name in [saved] if saved else files.segments(store):
        with store.read(name) as file:
            found[name] = file.read().splitlines(keepends=True)
    return found
