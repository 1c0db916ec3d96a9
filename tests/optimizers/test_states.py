"""The names under which the methods' states are stored."""

import numpy as np

from hone_ray import SearchSpace, codec
from hone_ray.optimizers.auto.bfgs import BFGS
from hone_ray.optimizers.auto.portfolio import PortfolioState
from hone_ray.optimizers.bayesian.local import TrustRegion
from hone_ray.optimizers.cma.strategy import Strategy
from tests.support import box


def test_a_renamed_state_is_stored_and_found_under_its_first_name():
    row = np.full(2, 0.5)
    states = {
        "Newton": BFGS.start(row),
        "Shares": PortfolioState(Strategy(SearchSpace(box(2))).start(row, 0.1), "first", {}, {}),
        "Region": TrustRegion(0, np.arange(2), [], 0.3, np.zeros((0, 2))),
    }
    for name, state in states.items():
        stored = codec.encode(state)
        assert stored["name"] == name and "stored_as" not in stored["fields"]
        assert type(codec.decode(stored)) is type(state)
