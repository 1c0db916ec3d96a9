"""How searches share the rows."""

import numpy as np
import pytest

from hone_ray.optimizers.base import Told
from hone_ray.optimizers.credit import Credit


def record(credit, search, costs, favour=(1, 1), penalty=0.0):
    told = Told(np.zeros(1, int), np.zeros((1, 1)), np.array([costs], float), np.array([penalty]), np.zeros((1, 0)))
    credit.record(told, np.array([search], float), np.array(favour, float))


@pytest.mark.parametrize("seed", range(5))
def test_the_search_that_gains_more_often_gets_most_rows_and_the_other_is_still_tried(seed):
    rng, credit, best, turns = np.random.default_rng(seed), Credit.start((0.3, 0.3), 5), 0.0, []
    for chances in (0.5, 0.0), (0.0, 0.5):
        for _ in range(300):
            turns.append(credit.next(np.ones(2)))
            gained = rng.random() < chances[turns[-1]]
            best -= gained
            record(credit, turns[-1], [best + (not gained)])
    assert 0 < np.mean(turns[:300]) < 0.2 and 0.8 < np.mean(turns[400:]) < 1


def test_pending_rows_count_toward_a_share():
    credit, favour, pending = Credit.start((0.3, 0.3, 0.3), 5), np.array([3.0, 1.0, 0.0]), np.array([np.nan])
    for _ in range(40):
        pending = np.append(pending, credit.next(favour, pending))
    assert [np.count_nonzero(pending == search) for search in range(3)] == [30, 10, 0]


@pytest.mark.parametrize(
    ("costs", "penalty", "gains"),
    [([1, 4], 1, True), ([0, 9], 1, False), ([1, 5], 1, False), ([9, 9], 0, True), ([0, 0], 2, False)],
)
def test_on_a_front_a_row_gains_if_it_dominates_or_is_nearer_to_feasible(costs, penalty, gains):
    credit = Credit.start((0, 0), 5)
    for known in [1, 5], [5, 1]:
        record(credit, np.nan, known, penalty=1)
    record(credit, 0, costs, penalty=penalty)
    assert (credit.gained[0] > 0) == gains
