"""How rows and steps are handed out, and what deaths of workers and actors mean."""

import copy
import functools
import itertools
import time
from collections import Counter
from concurrent.futures import Future

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import Optimizer, Result, SearchSpace, optimize
from hone_ray.executors.answers import ChunkResults
from hone_ray.executors.base import ActorLost, Chunk, Job, Returned, Services
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.interruption import Pause
from hone_ray.executors.outbox import Outbox
from tests.support import assert_same_rows, box, wait_until


def search(executor, method="cmaes", budget=40):
    return optimize(
        lambda x0, x1: x0**2 + x1**2, box(2), method=method, max_evaluations=budget, seed=1, executor=executor
    )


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


@pytest.mark.parametrize("method", ["genetic", "tempering"])
def test_lost_actors_are_rebuilt_and_change_nothing(method):
    class Frail:
        def __init__(self, instance):
            self.instance, self.calls = copy.deepcopy(instance), 0

        def call(self, name, step):
            future, self.calls = Future(), self.calls + 1
            if self.calls > 2:
                future.set_exception(ActorLost("its node is gone"))
            else:
                future.set_result(getattr(self.instance, name)(copy.deepcopy(step)))
            return future

        def close(self):
            lost.append(self)

    executor, lost = VirtualExecutor(4), []
    executor.has_actors, executor.actor = True, Frail
    assert_same_rows(search(executor, method, 200), search(VirtualExecutor(4), method, 200))
    assert lost


def test_chunks_grow_from_one_row_to_50_ms_of_work():
    sizes = []
    search(VirtualExecutor(2, lambda id: 0.001, fault=lambda chunk: sizes.append(len(chunk.ids))), "random", 2000)
    assert sizes[0] == 1 and 45 <= max(sizes) <= 50 and len(sizes) < 70


def test_a_worker_hands_back_the_rows_of_a_chunk_that_turns_out_slow(monkeypatch):
    monkeypatch.setattr(time, "time", functools.partial(next, itertools.count(0, 0.1)))
    job = Job(lambda x0: x0, SearchSpace(box(1)), 0, ["value"], [])
    services = Services(None, Outbox(print), Pause(0))
    services.outbox.marking = False
    assert list(evaluate(job, Chunk(np.arange(50), np.zeros((50, 1))), ChunkResults(), services).ids) == [0, 1, 2]


def test_a_slow_proposal_does_not_hold_up_the_recording_of_results(tmp_path):
    class Ponders(Optimizer):
        def run_step(self, batch_size):
            if len(self.history) == 1:
                (tmp_path / "pondering").touch()
                wait_until(lambda: Result.load(tmp_path / "run").evaluations == 2)
            return self.search_space.sample(batch_size, self.rng)

    def objective(x0, trial):
        while trial.id == 1 and not (tmp_path / "pondering").exists():
            time.sleep(0.01)
        return x0

    result = Ponders(box(1), max_evaluations=3).optimize(objective, workers=2, checkpoint=tmp_path / "run")
    assert list(result.df.status) == ["ok"] * 3
