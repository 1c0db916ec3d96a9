"""The loop with several shards, on a method simple enough to check by eye."""

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import Optimizer, codec
from hone_ray.optimizers.base import Exchange, Method, Proposal
from tests.support import assert_same_rows, box


def climbers():
    """Defined in a function, so that Ray's actors get the classes by value."""

    class Best(Exchange):
        shards, period, state = 3, 12, 0

        def __call__(self, exports, rng):
            self.state += 1
            return [min(exports, key=lambda export: export[0])] * len(exports)

        def summary(self):
            return {"exchanges": self.state}

    class Climb(Method):
        memo_size = 1

        def __init__(self, problem, config):
            super().__init__(problem, config)
            self.state = [np.inf, np.full(self.space.dimension, 0.5)]

        @classmethod
        def exchange(cls, problem, config):
            return Best()

        def propose(self, request, rng):
            unit = self.state[1] + rng.normal(0, 0.03, (max(request.n, 4), self.space.dimension))
            return Proposal(self.space.from_unit(unit), np.full((len(unit), 1), float(self.problem.shard)))

        def tell(self, told, rng):
            assert (told.memo == self.problem.shard).all()
            self.absorb([float(told.values.min()), self.space.to_unit(told.points)[told.values.argmin()]])

        def absorb(self, message):
            self.state = min(self.state, message, key=lambda each: each[0])

        def export(self):
            return codec.decode(codec.encode(self.state))

    class Climbers(Optimizer):
        method_class = Climb

    return Climbers(box(3), max_evaluations=400, seed=3)


def bowl():
    return lambda **params: sum((value - 2) ** 2 for value in params.values())


@pytest.mark.parametrize("workers", [1, 2, 16])
def test_timing_and_resumes_change_nothing(workers, tmp_path):
    unbroken = climbers().optimize(bowl(), executor="inline", workers=workers)
    assert unbroken.best_value < 0.5 and unbroken.info["exchanges"] >= 5
    for stop in range(30, 460, 47):
        executor = VirtualExecutor(workers, lognormal(1, 1, stop))
        options = {"checkpoint": tmp_path, "callback": lambda result, stop=stop: result.evaluations >= stop}
        result = climbers().optimize(bowl(), executor=executor, **options)
        if stop % 2:
            (tmp_path / "snapshot.json").unlink(missing_ok=True)
    assert_same_rows(unbroken, result)


@pytest.mark.slow
def test_actors_give_the_same_table(shared_ray):
    assert_same_rows(*(climbers().optimize(bowl(), executor=executor, workers=2) for executor in ("ray", "inline")))
