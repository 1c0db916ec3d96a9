"""What the tests of trainings share."""

import pytest

from hone_ray import RangeParameter, optimize

X = [RangeParameter("x", 0, 1)]
WORKERS = {
    "processes": {"executor": "processes"},
    "ray": {"executor": "ray"},
    "child": {"executor": "ray", "timeout": 99},
}
in_workers = pytest.mark.parametrize("where", WORKERS.values(), ids=WORKERS)
everywhere = pytest.mark.parametrize("where", [{"executor": "inline"}, *WORKERS.values()], ids=["inline", *WORKERS])


def search(objective, **options):
    usual = {"method": "random", "seed": 0, "max_evaluations": 2, "workers": 1, "executor": "inline"}
    return optimize(objective, X, progress=False, **usual | options)


def once(signs, name):
    return not (signs / name).exists() and not (signs / name).touch()
