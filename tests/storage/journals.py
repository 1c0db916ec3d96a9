"""A journal's files and records, by path."""

from hone_ray.storage import files
from hone_ray.storage.places import locate
from hone_ray.storage.store import Folder


def segments(folder):
    return [folder / name for name in files.segments(Folder(folder))]


def records_in(path, **options):
    return list(files.Journal(*locate(path)).read(**options))
