"""Where shards take their steps: in the driver's thread, in a thread beside it, or in actors."""

from __future__ import annotations

import dataclasses
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass

from hone_ray import codec
from hone_ray.executors.base import FALSE_STARTS, ActorLost, Executor, LoadError
from hone_ray.scheduler.shard import Reply, Shard, Step

_SLOW = 0.02  # seconds of a step that would hold up the driver
_LOG = 200  # steps after which an actor sends its state


@dataclass(slots=True)
class Stepped:
    """In the driver's inbox: a step has ended."""

    host: Host
    future: Future[Reply]


class Host:
    """Keeps a shard in the driver."""

    def __init__(self, shard: Shard, executor: Executor) -> None:
        self._shard, self._executor = shard, executor
        self._beside = executor.parallel and executor.threads and shard.method.slow
        self._future: Future[Reply] | None = None

    def submit(self, step: Step) -> Reply | None:
        """Start a step. Without a reply at once, a `Stepped` comes later."""
        if self._beside:
            future: Future[Reply] = Future()
            self._await(future)
            threading.Thread(target=self._take, args=(step, future), daemon=True).start()
            return None
        began = time.monotonic()
        reply = self._shard.step(step)
        self._beside = self._executor.parallel and self._executor.threads and time.monotonic() - began > _SLOW
        return reply

    def _take(self, step: Step, future: Future[Reply]) -> None:
        began = time.monotonic()
        try:
            reply = self._shard.step(step)
        except BaseException as error:
            future.set_exception(error)
        else:
            self._beside = self._shard.method.slow or time.monotonic() - began > _SLOW / 10
            future.set_result(reply)

    def _await(self, future: Future[Reply]) -> None:
        self._future = future
        future.add_done_callback(lambda _: self._executor.inbox.put(Stepped(self, future)))

    def receive(self, future: Future[Reply]) -> Reply | None:
        self._future = None
        return future.result()

    def recall(self) -> Reply | None:
        """Bring the driver's shard up to date, and return the reply to a step that was under way."""
        return self.receive(self._future) if self._future else None

    def close(self) -> None:
        pass


class ActorHost(Host):
    """Keeps a shard in an actor. The driver's copy and the steps since it are enough to replace a lost one."""

    def __init__(self, shard: Shard, executor: Executor) -> None:
        super().__init__(shard, executor)
        self._actor = executor.actor(shard)
        self._log: list[Step] = []
        self._step: Step | None = None
        self._losses = 0  # since the last reply

    def submit(self, step: Step) -> None:
        self._step = step
        sent = dataclasses.replace(step, save=True) if len(self._log) >= _LOG else step
        self._await(self._actor.call("step", sent))

    def receive(self, future: Future[Reply]) -> Reply | None:
        assert self._step
        try:
            reply = future.result()
        except ActorLost as loss:
            self._losses += 1
            if self._losses >= FALSE_STARTS:
                raise LoadError(f"The actor that holds a population keeps dying: {loss}") from None
            self._actor.close()
            self._catch_up()
            self._actor = self._executor.actor(self._shard)
            self.submit(self._step)
            return None
        self._log.append(dataclasses.replace(self._step, request=None, save=False))
        self._step, self._losses = None, 0
        if reply.saved:
            self._shard.load(codec.decode(reply.saved[0]))
            self._log.clear()
        return reply

    def _catch_up(self) -> None:
        for step in self._log:
            self._shard.step(step)
        self._log.clear()

    def recall(self) -> Reply | None:
        self._catch_up()
        return self._shard.step(self._step) if self._step else None

    def close(self) -> None:
        self._actor.close()
