"""A method, and the one call that moves it on. It is the same object in the driver and in an actor."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.blas import one_thread
from hone_ray.codec import Array
from hone_ray.core.limits import Units, owners
from hone_ray.optimizers.base import Method, Proposal, Request, Told


class Streams:
    """Random generators by name and counter. Seeding one generator again is 15 times cheaper than making one."""

    def __init__(self, seed: int, name: str) -> None:
        self._prefix = f"{seed} {name} ".encode()
        self._rng = np.random.Generator(np.random.PCG64(0))
        self._state: Any = self._rng.bit_generator.state

    def __getitem__(self, counter: int) -> np.random.Generator:
        digest = hashlib.blake2b(self._prefix + b"%d" % counter, digest_size=16).digest()
        self._state["state"]["state"] = int.from_bytes(digest)
        self._rng.bit_generator.state = self._state
        return self._rng


@dataclass(slots=True)
class Step:
    """Absorb a message, learn from results, then propose."""

    shard: int
    number: int
    told: Told | None = None
    request: Request | None = None
    message: Any = None
    save: bool = False


@dataclass(slots=True)
class Reply:
    shard: int
    proposal: Proposal | None  # its rows are feasible
    rejected: int = 0  # rows that were not
    export: Any = None
    saved: Any = None  # if asked for: the encoded state, and the summary


class Shard:
    def __init__(self, method: Method[Any], stream: int) -> None:
        """`stream` differs after a restart and with a history, whose rows the first one has already drawn."""
        self.method = method
        self._streams = Streams(method.problem.seed, f"shard {method.problem.shard} epoch {stream}")
        self._units = Units([[] for _ in owners(method.space)]) if method.space.limits else None

    def step(self, step: Step) -> Reply:
        if self.method.slow:
            with one_thread:
                return self._step(step)
        return self._step(step)

    def _step(self, step: Step) -> Reply:
        method, rng = self.method, self._streams[step.number]
        if step.message is not None:
            method.absorb(step.message)
        if step.told is not None:
            method.tell(self._in_units(step.told), rng)
        reply = Reply(step.shard, self._propose(step.request, rng) if step.request else None)
        if reply.proposal and method.space.constraints and len(reply.proposal.points):
            self._reject_infeasible(reply, reply.proposal, step)
        reply.export = method.export()
        if step.save:
            reply.saved = self.save()
        return reply

    def _in_units(self, told: Told) -> Told:
        """With the penalty of broken limits in units that the outputs' own do not change."""
        if not self._units or told.excess is None:
            return told
        measured = np.isfinite(told.penalty) & (True if told.pruned is None else ~told.pruned)
        penalty = told.penalty.copy()
        penalty[measured] = self._units.violations(told.excess[measured])
        return dataclasses.replace(told, penalty=penalty)

    def _propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        starts = self.method.problem.starts
        if request.proposed < len(starts):
            return Proposal(starts[request.proposed :][: request.n])
        return self.method.propose(request, rng)

    def _reject_infeasible(self, reply: Reply, proposal: Proposal, step: Step) -> None:
        met = self.method.space.feasible(proposal.points)
        if not met.all():
            memo = None if proposal.memo is None else proposal.memo[met]
            reply.proposal, reply.rejected = Proposal(proposal.points[met], memo, proposal.cursor), int((~met).sum())
            if step.request and step.request.contexts is not None:
                raise RuntimeError(f"{type(self.method).__name__} proposed an infeasible point for a context.")

    def save(self) -> tuple[Any, dict[str, Any]]:
        state = self.method.state
        return codec.encode((state, self._units) if self._units else state), self.method.summary()

    def load(self, state: Any) -> None:
        """Go back to a state from `save`, decoded."""
        self.method.state, self._units = state if type(state) is tuple else (state, None)  # format 1 has no units

    def summary(self, step: Step) -> dict[str, Any]:
        """The method's summary as it would be after a last step, which is not taken."""
        return {} if type(self.method).summary is Method.summary else self._after(step).summary()

    def favourites(self, step: Step) -> Array:
        """The method's feasible favourites as they would be after a last step, which is not taken."""
        method = self.method if type(self.method).favourites is Method.favourites else self._after(step)
        with one_thread if method.slow else contextlib.nullcontext():
            points = method.favourites()
        return points[method.space.feasible(points)]

    def _after(self, step: Step) -> Method[Any]:
        if step.told is None:
            return self.method
        copied = copy.copy(self)
        copied.method = copy.copy(self.method)
        copied.method.state, copied._units = copy.deepcopy((self.method.state, self._units))
        copied.step(step)
        return copied.method
