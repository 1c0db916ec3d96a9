"""The expected hypervolume improvement, against exact volumes and sampling."""

import numpy as np
import pytest

from hone_ray.optimizers.bayesian.fronts import expected_volume
from hone_ray.optimizers.pareto import hypervolume, non_dominated

REFERENCE = np.full(3, 1.1)


def random_front(rng, rows):
    costs = rng.integers(0, 6, (rows, 3)) / 5  # with ties and repeated rows
    front = costs[non_dominated(costs)]
    return front - front.min(axis=0)


def added(front, points):
    return np.array([hypervolume(np.vstack([front, at]), REFERENCE) for at in points]) - hypervolume(front, REFERENCE)


@pytest.mark.parametrize("rows", [1, 2, 5, 10, 30])
def test_a_sure_point_adds_its_exact_volume(rows):
    rng = np.random.default_rng(rows)
    front, points = random_front(rng, rows), rng.uniform(-0.3, 1.3, (50, 3))
    found = expected_volume(front, extension=1)(points.T, np.full((3, 50), 1e-9))
    np.testing.assert_allclose(found, added(front, points), atol=1e-8)


def test_the_expectation_agrees_with_sampling():
    rng = np.random.default_rng(0)
    front, mean, spread = random_front(rng, 10), np.array([0.2, 0.1, 0.4]), np.array([0.1, 0.3, 0.2])
    found = expected_volume(front, extension=1)(mean[:, None], spread[:, None])
    assert found[0] == pytest.approx(added(front, rng.normal(mean, spread, (3000, 3))).mean(), rel=0.1)


def test_volume_beyond_an_end_is_discounted():
    found = expected_volume(np.zeros((1, 3)), extension=0.25)(np.array([[-1], [0.1], [0.1]]), np.full((3, 1), 1e-9))
    assert found[0] == pytest.approx(0.25)
