"""The scheduler: it decides what each shard is told and asked, and when. It has neither I/O nor a clock.

It plans a step for a shard, and applies the shard's reply; whoever drives it carries steps and rows about.
"""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.curves import Continuation
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem, Study
from hone_ray.core.table import PENDING, Table
from hone_ray.optimizers.base import Method, Proposal, Request
from hone_ray.optimizers.custom import Custom
from hone_ray.scheduler.allowance import Allowance
from hone_ray.scheduler.budget import Budget
from hone_ray.scheduler.finals import Finals
from hone_ray.scheduler.ledger import Counters, Event, Positions, Save, Untold, empty_memo
from hone_ray.scheduler.pace import Pace
from hone_ray.scheduler.pricing import Pricing
from hone_ray.scheduler.shard import Reply, Shard, Step, Streams

Contexts = Callable[[int, np.random.Generator], Array]

_NO_IDS = np.zeros(0, np.int64)
_NOTHING = slice(0, 0)
_NEW_POINT_CREDIT = 10  # a method is stuck once more than this many repeats come with each new point
_EXCHANGE_STREAMS = 1 << 62
_BLOCKS = 16, 4096  # rows at a time from a method that does not adapt


class Scheduler:
    def __init__(
        self,
        study: Study,
        table: Table,
        config: OptimizerConfig,
        kind: type[Method[Any]],
        build: Callable[[Problem], Method[Any]],
    ) -> None:
        """`build` makes a method of the class `kind` for each shard."""
        self.study, self.table, self.config, self._kind, self._build = study, table, config, kind, build
        self.space = study.problem.space
        self.contexts: Contexts | None = None
        self.events: list[Event] | None = None  # the steps applied since the journal last took them
        self.continuations: list[Continuation] | None = None  # likewise
        self.pauses = True  # whether a method that plans steps may pause trainings
        self.allowance = Allowance(study, table, config) if config.max_total_steps or config.max_total_cost else None
        self.saves: dict[int, Save] | None = None  # see `ask_for_saves`
        # Contexts are drawn at negative counters, fill-ins at the next id, and exchanges from _EXCHANGE_STREAMS on.
        self._streams = Streams(study.problem.seed, "loop")
        self._every_row = config.noise or kind.repeats or kind.contextual
        self._open_budget()
        self._tells = kind.adaptive or self._finals.confirms  # rows are confirmed as they are told, which is repeatable
        self.begin(0, study.imported)
        self.pricing = Pricing(study, table, config) if self.method.weighs_cost and Pricing.applies(config) else None
        self.is_gated = bool(self.allowance or self.pricing)  # whether `room` may hold rows back

    def _open_budget(self) -> None:
        self.budget = Budget(self.study, self.table, self.config, self._every_row, self._kind.plans_steps)
        self._finals = Finals(self.study, self.table, self.config, self.budget)

    def begin(self, epoch: int, known: int) -> None:
        """Start the method afresh, and let it learn from the first `known` rows."""
        self.epoch, self.known = epoch, known
        problem = self.study.problem
        self.exchange = self._kind.exchange(problem, self.config)
        count = self.exchange.shards if self.exchange else 1
        starts = problem.starts
        problems = [
            dataclasses.replace(problem, starts=starts[: 0 if s else None], shard=s, shards=count) for s in range(count)
        ]
        self.shards = [Shard(self._build(each), epoch + self.study.imported) for each in problems]
        self.method = self.shards[0].method  # for its constants: the state may be elsewhere
        ids = np.arange(known if self._tells else 0)
        self.untold = [Untold(ids, empty_memo(len(ids), self.method.memo_size)) for _ in problems]
        self.counters = [Counters() for _ in problems]
        self.counters[0].proposed = len(starts) if known > self.study.imported else 0
        self.exports = [shard.method.export() for shard in self.shards]
        self.turn = self.exchanges = 0
        self._out: dict[int, tuple[Step, Positions]] = {}
        self._replies: dict[int, Reply] = {}
        self._unsaved: set[int] = set()
        self._unproposed = _NO_IDS  # rows that shard 0 did not propose, and takes on when its step is over

    def restart(self) -> None:
        """Replace the method with one that knows only the table."""
        self.begin(self.epoch + 1, self.table.issued)
        if self.events:
            self.events.clear()
        self.saves = None

    def tighten(self, judged_anew: bool) -> None:
        """Go on under stricter rules. `judged_anew` says that these have barred rows, or made some infeasible."""
        self._open_budget()
        learned = judged_anew and self._kind.adaptive and self._kind is not Custom  # whose state is the user's
        # Where a test no longer holds, a grid has points among those that it has passed.
        walked = self._kind.lists_space and self.space.size < math.inf
        if learned or walked:
            self.restart()

    # Planning

    @property
    def _pricing(self) -> Pricing | None:
        return self.pricing if self.pricing and self.method.weighs_cost else None

    def _out_now(self) -> Array:
        """The ids of the rows that have been taken, and have no result."""
        pending = np.flatnonzero(self.table.status[: min(self.table.issued, self.budget.limit)] == PENDING)
        return np.setdiff1d(pending, self.budget.ready.ids, assume_unique=True)

    @property
    def room(self) -> int | None:
        """How many more rows the budgets in steps, cost and time let start now; None if they have no say."""
        if not ((pricing := self._pricing) or self.allowance):
            return None
        out, waiting = self._out_now(), self.budget.ready.ids
        priced = bool(pricing and not pricing.in_seconds)
        room = self.allowance.room(len(out), priced) if self.allowance else sys.maxsize
        fitting = pricing.room(out, waiting, self.budget.ordered) if pricing else sys.maxsize
        return min(room, fitting) if fitting < len(waiting) else room

    @property
    def is_spent(self) -> bool:
        return self.room == 0 and not len(self._out_now())

    @property
    def stepping(self) -> bool:
        """Whether a reply is awaited."""
        return len(self._out) > len(self._replies)

    def plan(self, workers: int, demand: int, time_spent: float = 0, pace: Pace | None = None) -> list[Step]:
        """The steps that can start now.

        `demand` is how many rows the executor could use, running and queued. `time_spent` is a share of max_time.
        """
        self._finals.watch_time(max(time_spent, self.allowance.share) if self.allowance else time_spent)
        if not self.budget.searching:
            if self.exchange or not self._out:  # the method must be at rest to name its favourites
                self._finals.hold(workers, wait=True, favourites=self._favourites)
            if not self.budget.searching:  # with no finalist, the search gets the rest
                return []
        method, count = self.method, len(self.shards)
        if not self._tells:
            busy = self._out or self.table.issued - self.table.finished >= demand or self.counters[0].waiting
            return [] if busy else [self._step(0, _NOTHING, 1, workers)]
        workers = -(-workers // count)
        window = method.window(workers)
        if not self.budget.ordered:
            window = max(workers, min(window, -(-demand // count)))
            window = max(window, pace.window(method, workers)) if pace else window
        choose = self._in_order if self.budget.ordered else self._on_arrival
        shards = range(count if self.counters[0].steps else 1)  # the starting points get the first ids
        choices = [(s, choose(s, window)) for s in shards if s not in self._out]
        steps = [self._step(s, *choice, workers) for s, choice in choices if choice]
        if pace and not (self.budget.ordered or self.allowance):  # a budget in cost is dearer than idle workers
            for request in filter(None, (step.request for step in steps)):
                request.seconds = pace.step_seconds
        return steps

    def _in_order(self, s: int, window: int) -> tuple[Positions, int] | None:
        """Tell as few of the oldest entries as make room in the window: no timing can change that."""
        counters, ids = self.counters[s], self.untold[s].ids
        if self._sits_out(s):
            return None
        count = max(len(ids) - window + 1, int(counters.waiting)) if counters.steps else len(ids)
        if PENDING in self.table.status[ids[:count]].tobytes():
            return None
        pause = self.exchange and counters.steps and counters.since_exchange + count >= self.exchange.period
        return slice(0, count), 0 if pause else window - len(ids) + count

    def _on_arrival(self, s: int, window: int) -> tuple[Positions, int] | None:
        told, unfinished = self._finished(s)
        if unfinished >= window or (self.counters[s].waiting and unfinished == len(self.untold[s].ids)):
            return None
        return told, window - unfinished

    def _finished(self, s: int) -> tuple[Positions, int]:
        status = self.table.status[self.untold[s].ids]
        unfinished = status.tobytes().count(PENDING)
        return (status.nonzero()[0] if unfinished else slice(0, len(status))), unfinished

    def _is_dry(self, s: int) -> bool:
        return self.counters[s].waiting and not len(self.untold[s].ids)

    def _sits_out(self, s: int) -> bool:
        due = self.exchange is not None and self.counters[s].since_exchange >= self.exchange.period
        return due or self._is_dry(s)

    def plan_by_hand(self, n: int, workers: int, options: dict[str, Any] | None = None) -> Step | None:
        """A step toward n more rows, whatever is pending."""
        if not self.budget.searching:
            self._finals.hold(workers, wait=False, favourites=self._favourites)
            return None
        count = len(self.shards)
        for s in ((self.turn + i) % count for i in range(count)):
            told, unfinished = self._finished(s)
            if not self.counters[s].waiting or unfinished < len(self.untold[s].ids):
                n = min(n, self.budget.room)
                share = n if self.method.contextual else -(-n // count)
                step = self._step(s, told, share, -(-workers // count), options)
                if step.request:
                    step.request.asked = n
                return step
        return None

    def _step(self, s: int, told: Positions, n: int, workers: int, options: dict[str, Any] | None = None) -> Step:
        counters, untold = self.counters[s], self.untold[s]
        step = Step(s, counters.steps, untold.told(self.table, told), None, counters.message, s in self._unsaved)
        self._unsaved.discard(s)
        if not self._tells:
            # With noise the blocks stay small, so that a budget that is lowered later still has room for the finals.
            ahead = counters.proposed // (16 if self.budget.reserve else 1)
            n = min(max(ahead, _BLOCKS[0]), _BLOCKS[1])
            n = min(n, self.budget.room) if self.budget.reserve else n
        if n:
            left = untold.without(told)
            points = self.table.points.take(untold.ids[left], axis=0)
            step.request = Request(
                n, workers, points, untold.memo[left], counters.proposed, counters.cursor, None, options
            )
            starts = self.shards[s].method.problem.starts
            if counters.proposed < len(starts):
                step.request.n = min(len(starts) - counters.proposed, n if self.method.contextual else len(starts))
            if pricing := self._pricing:
                step.request.prices = pricing.prices(untold.ids[left], workers, self.budget.room)
            if self.contexts:
                step.request.contexts = self.contexts(step.request.n, self._streams[-1 - self.table.issued])
        self._out[s] = step, told
        return step

    # Applying

    def apply(self, *replies: Reply) -> None:
        """Take replies. In a repeatable run, one may have to wait: shards take turns at the next ids."""
        for reply in replies:
            self._replies[reply.shard] = reply
        count = len(self.shards)
        while self._replies:
            s = next(iter(self._replies))
            if self.budget.ordered and count > 1:
                s = next(t % count for t in range(self.turn, self.turn + count) if not self._sits_out(t % count))
                if s not in self._replies:
                    return
            self._apply(s, self._replies.pop(s))
            self.turn = (s + 1) % count
            if self.exchange:
                self._exchange_if_due()

    def _apply(self, s: int, reply: Reply) -> None:
        step, told = self._out.pop(s)
        counters, untold = self.counters[s], self.untold[s]
        ids, memo = _NO_IDS, untold.memo[:0]
        if step.told and self._finals.confirms:
            self._finals.confirm(step.told.ids)
        if reply.proposal and step.request:
            ids, memo = self._admit(counters, reply.proposal, reply.rejected, step.request)
        if not self._tells:
            ids, memo = ids[:0], memo[:0]
        if not s and len(added := self._unproposed):
            ids, memo = np.concatenate([ids, added]), np.vstack([memo, empty_memo(len(added), memo.shape[1])])
            self._unproposed = _NO_IDS
        untold.update(told, ids, memo)
        counters.steps += 1
        counters.message = None if counters.message is step.message else counters.message
        counters.since_exchange += len(step.told.ids) if step.told else 0
        self.exports[s] = reply.export
        if self.events is not None:
            self.events.append(Event(s, told, ids, memo, step.message))
        if reply.saved and self.saves is not None:
            self.saves[s] = Save(counters.steps, dataclasses.replace(untold), *reply.saved)

    def _admit(self, counters: Counters, proposal: Proposal, rejected: int, request: Request) -> tuple[Array, Array]:
        """Give ids to a proposal's new points, and return the entries that the shard is to be told."""
        method, budget, points, before = self.method, self.budget, proposal.points, self.table.issued
        memo = empty_memo(len(points), method.memo_size) if proposal.memo is None else proposal.memo
        if budget.reserve and len(points) > budget.room:
            if not budget.room:
                return _NO_IDS, memo[:0]
            points, memo = points[: budget.room], memo[: budget.room]
        if proposal.cursor is not None:
            counters.cursor = proposal.cursor
        counters.proposed += len(points) + rejected
        counters.waiting = not len(points) + rejected
        ids = budget.issue(points, request.contexts) if len(points) else _NO_IDS
        new = self.table.issued - before
        credit = new * (_NEW_POINT_CREDIT if method.fills_in else sys.maxsize)
        counters.stale = max(0, counters.stale + len(points) + rejected - new - credit)
        if counters.stale >= method.patience and not self.budget.used_up:
            if not method.fills_in:
                counters.waiting = True
                return _NO_IDS, memo[:0]
            counters.stale = 0
            fresh = budget.fill_in(request.workers, self._streams[before])
            ids, memo = np.concatenate([ids, fresh]), np.concatenate([memo, empty_memo(len(fresh), method.memo_size)])
        return ids, memo

    def _exchange_if_due(self) -> None:
        assert self.exchange
        shards = range(len(self.shards))
        if self.budget.ordered:
            due = all(map(self._sits_out, shards)) and not all(map(self._is_dry, shards))
        else:
            due = sum(counters.since_exchange for counters in self.counters) >= self.exchange.period * len(shards)
        if due:
            messages = self.exchange(self.exports, self._streams[_EXCHANGE_STREAMS + self.exchanges])
            self.exchanges += 1
            for counters, message in zip(self.counters, messages, strict=True):
                counters.message, counters.since_exchange = message, 0

    def ask_for_saves(self) -> None:
        """Have each shard put itself in `saves` with its next reply."""
        self.saves, self._unsaved = {}, set(range(len(self.shards)))

    def save_now(self) -> dict[int, Save]:
        """The shards in the driver, or nothing if one is in the middle of a step."""
        shards = () if self._out else enumerate(self.shards)
        return {s: Save(self.counters[s].steps, self.untold[s], *shard.save()) for s, shard in shards}

    # Ending

    def reopen(self, ids: Array) -> None:
        """Make rows pending again. They cost no budget, and the method is told them when they have run."""
        self.table.reopen(ids)
        if not self._tells:
            return
        if self._out or not np.isfinite(self.table.penalty[self.table.finished_ids]).any():
            self.restart()
        else:
            self._take_on(np.setdiff1d(ids, np.concatenate([untold.ids for untold in self.untold])))

    def add(self, point: Array, in_any_case: bool) -> int | None:
        """See `Budget.add`."""
        issued = self.table.issued
        id = self.budget.add(point, in_any_case)
        if self._tells and self.table.issued > issued and not self.method.plans_steps:
            self._take_on(np.arange(issued, self.table.issued))
        return id

    def _take_on(self, ids: Array) -> None:
        """Have shard 0 told rows that it did not propose, once they have run."""
        if 0 in self._out:
            self._unproposed = np.concatenate([self._unproposed, ids])
            return
        memo = empty_memo(len(ids), self.method.memo_size)
        self.untold[0].update(_NOTHING, ids, memo)
        self.counters[0].steps += 1
        if self.events is not None:
            self.events.append(Event(0, _NOTHING, ids, memo, None))

    @property
    def dry(self) -> bool:
        """Whether no new point will ever come."""
        return self.budget.used_up or (self.counters[0].waiting and all(map(self._is_dry, range(len(self.shards)))))

    @property
    def exhausted(self) -> bool:
        """Whether the space has run out before the budget."""
        return self.method.fills_in and self.dry and self.table.issued < self.budget.limit

    @property
    def waits_for_order(self) -> bool:
        """Whether it has nothing to propose only because results are used in the order of their ids."""
        return self.budget.ordered and self.budget.searching and not self.stepping

    def stop_reason(self) -> str | None:
        """Why the run is over, if it is."""
        budget, spent = self.budget, self.table.issued >= self.budget.limit
        if budget.reached and (not budget.ordered or budget.settled):
            return "threshold"
        if self.is_gated and self.is_spent:
            by_time = self.pricing and self.pricing.in_seconds and not (self.allowance and not self.allowance.room(0))
            return "time" if by_time else "budget"
        if budget.reached or not (spent or self.dry) or not budget.settled:
            return None
        if spent:
            return "budget"
        left = not self.method.fills_in and len(budget.seen.fresh(1, self._streams[self.table.issued]))
        return "converged" if left else "exhausted"

    def info(self) -> dict[str, Any]:
        """What the method and the exchange report, with all results taken into account."""
        return {**self.shards[0].summary(self._last_step()), **(self.exchange.summary() if self.exchange else {})}

    def _favourites(self) -> Array:
        """The points that the method expects to be best. Several shards name none: their progress depends on timing."""
        return self.table.points[:0] if self.exchange else self.shards[0].favourites(self._last_step())

    def _last_step(self) -> Step:
        """The step that would tell shard 0 all that has finished."""
        told = None if 0 in self._out else self.untold[0].told(self.table, self._finished(0)[0])
        return Step(0, self.counters[0].steps, told)
