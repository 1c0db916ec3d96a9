"""Optuna's own test suite for samplers."""

from functools import partial

import pytest

from hone_ray.optuna import HoneSampler

suite = pytest.importorskip("optuna.testing.pytest_samplers")


class TestHoneSampler(suite.BasicSamplerTestCase, suite.RelativeSamplerTestCase, suite.MultiObjectiveSamplerTestCase):
    @pytest.fixture
    def sampler(self):
        return partial(HoneSampler, seed=0)
