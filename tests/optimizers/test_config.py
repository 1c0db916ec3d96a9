"""The methods' settings."""

import re

import pytest

from hone_ray import OptimizerConfig
from hone_ray.catalog import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_the_docstring_covers_every_field(method):
    cls = METHODS[method].config_class
    shared = () if cls is OptimizerConfig else OptimizerConfig.model_fields
    wanted = {"OptimizerConfig" if name in shared else name for name in cls.model_fields}
    assert wanted <= set(re.findall(r"\w+", cls.__doc__))
