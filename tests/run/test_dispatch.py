"""What deaths of workers and actors mean, with scripted faults."""

from collections import Counter
from concurrent.futures import Future

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.virtual_clock import VirtualExecutor
from hone_ray import optimize
from hone_ray.executors.base import ActorLost, Returned
from tests.support import assert_same_rows, box


def search(executor, method="cmaes"):
    return optimize(lambda x0, x1: x0**2 + x1**2, box(2), method=method, max_evaluations=40, seed=1, executor=executor)


@given(st.randoms(use_true_random=False))
def test_lost_nodes_and_a_few_deaths_change_nothing(random):
    deaths = Counter()

    def fault(chunk):
        kind = random.choice(["none", "none", "node", "crash", "kill", "start"])
        deaths[kind, chunk.ids[0]] += 1
        if kind == "node":
            return Returned(chunk)
        if kind != "none" and deaths[kind, chunk.ids[0]] <= 2:
            return Returned(chunk, None, None if kind == "start" else chunk.ids[:1], "it died", kind == "kill")

    assert_same_rows(search(VirtualExecutor(4)), search(VirtualExecutor(4, fault=fault)))


def test_only_a_point_that_lacks_memory_on_its_own_is_blamed():
    def fault(chunk):
        if 5 in chunk.ids or (executor._due and chunk.ids[0] < 20):  # 5 is too large, and the others fit one at a time
            return Returned(chunk, None, chunk.ids, "no memory", killed=True)

    executor = VirtualExecutor(4, fault=fault)
    df = search(executor).df
    assert df.index[df.status != "ok"].tolist() == [5] and len(df) == 40


def test_an_actor_that_never_lives_ends_the_run():
    class Doomed(VirtualExecutor):
        has_actors = True

        def actor(self, instance):
            return self

        def call(self, *arguments):
            future = Future()
            future.set_exception(ActorLost("no such library"))
            return future

    with pytest.raises(RuntimeError, match="keeps dying: no such library"):
        search(Doomed(4), "tempering")
