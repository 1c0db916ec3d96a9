"""The names under which the methods' states are stored."""

import numpy as np

from hone_ray import SearchSpace, codec
from hone_ray.optimizers.sqp.descent import Descent
from hone_ray.optimizers.sqp.rows import Rows
from tests.support import box


def test_a_state_is_stored_and_found_under_the_name_that_it_declares():
    centre = Rows(np.arange(1), np.full((1, 2), 0.5), np.zeros(1), np.ones((1, 1)), np.zeros((1, 0)))
    stored = codec.encode(Descent.start(SearchSpace(box(2)), centre))
    assert stored["name"] == "SQPDescent" and "stored_as" not in stored["fields"]
    assert type(codec.decode(stored)) is Descent
