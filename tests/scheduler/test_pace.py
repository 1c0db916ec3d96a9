"""In arrival order, a run proposes ahead and cuts its steps short, so that workers do not wait."""

import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import optimize
from hone_ray.scheduler import pace
from tests.support import assert_same_rows, box


def bowl(**params):
    return sum((value - 0.3) ** 2 for value in params.values())


def search(method, workers, seconds, budget, **settings):
    """The result, and the most rows that were ever pending."""
    pending = []
    settings = {
        "seed": 0,
        "repeatable": False,
        "executor": VirtualExecutor(workers, lognormal(seconds, 0.3)),
        **settings,
    }
    note = lambda result: pending.append(result.table.issued - result.table.finished)  # noqa: E731
    result = optimize(bowl, box(3), method=method, max_evaluations=budget, callback=note, progress=False, **settings)
    return result, max(pending)


def test_cmaes_proposes_ahead_only_where_evaluations_are_too_quick_for_one_generation():
    slow, quick = (search("cmaes", 2, seconds, 600, restarts=None) for seconds in (1, 1e-5))
    assert slow[1] <= 16 < quick[1] <= 48
    assert quick[0].best_value < 1e-3


@pytest.mark.parametrize(("method", "generation"), [("auto", 32), ("bayesian", 0)])
def test_steps_without_time_still_spend_the_whole_budget(method, generation, monkeypatch):
    """What the default's models have no time for goes to its cheap search, which proposes a whole generation."""
    monkeypatch.setattr(pace, "_STEP_SHARE", 0)
    result, pending = search(method, 32, 1, 120)
    assert result.evaluations == len(result.df.drop_duplicates(["x0", "x1", "x2"])) == 120
    assert 16 <= pending <= 40 + generation and result.best_value < 0.01


def test_a_repeatable_run_ignores_the_pace():
    assert_same_rows(*(search("auto", 8, seconds, 40, repeatable=True)[0] for seconds in (1e-5, 100)))
