"""Sends readings through the workers of a live cascade.

It does no I/O: it takes readings, messages and the time.
It keeps each reading until it has given its one verdict, so a lost message only costs a retry,
and a repeated one changes nothing. A reading passes only with a score from every stage in hand.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lociq.cascade.messages import Envelope, Message, Presence, ScoringJob
from lociq.cascade.plan import Plan
from lociq.cascade.pool import SURVEYED_SHARE, WorkerPool
from lociq.cascade.query import DEVICE
from lociq.cascade.search import Offer
from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.inference.gate import Scorer, Verdict, conclude, rejects

RETRY_S = 5.0
GIVE_UP_S = 60.0
"""How long a reading waits for a worker, before it is given up as unchecked."""
MAX_PENDING = 8192
_BATCHES_IN_FLIGHT = 8
_BATCH_READINGS = 128
_BATCH_MS = 200
"""A worker sends no heartbeat while it scores."""


class Verdicts(NamedTuple):
    tickets: Ints
    verdicts: Ints
    confidences: Floats
    scores: Floats


@dataclass(eq=False)
class _Batch:
    tickets: Ints
    rows: Readings
    surveyed: Mask
    scores: Floats
    since: float
    awaited: set[int] = field(default_factory=set)
    """The chains that have a job out."""
    retry_at: float = math.inf


class Dispatcher:
    def __init__(self, plan: Plan, here: Mapping[int, Scorer], session: int, now: float) -> None:
        """The stages in `here` run here, unless a worker offers to. Tickets count up from
        `session`, which must be random: workers remember them across a dispatcher's restart."""
        self.plan, self.here = plan, here
        self.pool = WorkerPool(plan, set(range(len(plan.layout))) - set(here), session, now)
        self.outbox: list[Envelope] = []
        self.verdicts: list[Verdicts] = []
        self.pending = 0
        slowest_ms = max(stage.cost_ms or 0 for stage in plan.query.stages)
        self.batch_readings = int(np.clip(_BATCH_MS / max(slowest_ms, 1e-9), 1, _BATCH_READINGS))
        self._trunk = plan.stages_on(DEVICE)
        self._next_ticket = self._next_batch = session
        self._rng = np.random.default_rng(session)
        self._waiting: deque[_Batch] = deque()
        self._in_flight: dict[int, _Batch] = {}
        self._parked: deque[_Batch] = deque()
        """Those that only a missing worker can take further."""

    def submit(self, rows: Readings, now: float, gated: bool = False) -> Ints:
        """Take at most `batch_readings`; `gated` ones have passed the device's stages already."""
        tickets = self._next_ticket + np.arange(len(rows))
        self._next_ticket += len(rows)
        scores = np.full((len(self.plan.layout), len(rows)), np.nan)
        scores[self._trunk] = 1.0 if gated else np.nan
        surveyed = self._rng.random(len(rows)) < SURVEYED_SHARE * (len(self.pool.alive) > 1)
        self._waiting.append(_Batch(tickets, rows, surveyed, scores, now))
        self.pending += len(rows)
        self._advance(now)
        return tickets

    def receive(self, message: Message, now: float) -> None:
        match message:
            case Presence():
                if message.alive and message.stage not in self.pool.alive:
                    self._waiting.extendleft(reversed(self._parked))
                    self._parked.clear()
                self.pool.hear(message, now)
            case Offer():
                self.pool.on_offer(message)
            case ScoringJob() if batch := self._in_flight.get(message.batch):
                stages, tickets = message.judged
                ours = np.isin(tickets, batch.tickets)
                by_ticket = np.argsort(batch.tickets)
                columns = by_ticket[np.searchsorted(batch.tickets, tickets[ours], sorter=by_ticket)]
                batch.scores[stages[ours], columns] = message.scores[ours]
                batch.awaited.discard(message.chain)
                if not batch.awaited:
                    self._step(self._in_flight.pop(message.batch), now)
        self._advance(now)

    def next_wake(self) -> float:
        expiries = [queue[0].since + GIVE_UP_S for queue in (self._parked, self._waiting) if queue]
        retries = [batch.retry_at for batch in self._in_flight.values()]
        return min([self.pool.next_wake(), *expiries, *retries])

    def tick(self, now: float) -> None:
        self.pool.tick(now)
        for number in [n for n, batch in self._in_flight.items() if batch.retry_at <= now]:
            self._step(self._in_flight.pop(number), now)
        self._advance(now)

    def _advance(self, now: float) -> None:
        while self._waiting and len(self._in_flight) < _BATCHES_IN_FLIGHT:
            self._step(self._gathered(), now)
        for queue in (self._parked, self._waiting):
            while queue and (self.pending > MAX_PENDING or now >= queue[0].since + GIVE_UP_S):
                self._settle(queue.popleft(), now, giving_up=True)

    def _gathered(self) -> _Batch:
        """Readings that had to wait share a message."""
        parts = [self._waiting.popleft()]
        count = len(parts[0].tickets)
        while (
            self._waiting
            and (count := count + len(self._waiting[0].tickets)) <= self.batch_readings
        ):
            parts.append(self._waiting.popleft())
        return _Batch(
            np.concatenate([part.tickets for part in parts]),
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.surveyed for part in parts]),
            np.hstack([part.scores for part in parts]),
            min(part.since for part in parts),
        )

    def _step(self, batch: _Batch, now: float) -> None:
        """Score what can be scored here, settle what is decided, and send out the rest."""
        for stage in (step.stage for step in self.plan.layout if step.stage in self.here):
            if stage in self._trunk or stage not in self.pool.alive:
                rejected = rejects(batch.scores, self.plan.thresholds[:, None]).any(axis=0)
                if (due := np.isnan(batch.scores[stage]) & ~rejected).any():
                    batch.scores[stage, due] = self.here[stage](batch.rows[due])
        self._settle(batch, now, giving_up=now >= batch.since + GIVE_UP_S)
        if not len(batch.tickets):
            return
        self._next_batch += 1
        batch.awaited, batch.retry_at = set(), now + RETRY_S
        for chain in range(len(self.pool.chains)):
            route = tuple(s for s in self.pool.route(chain) if np.isnan(batch.scores[s]).any())
            if route:
                batch.awaited.add(chain)
                readings = batch.tickets, batch.rows, batch.surveyed
                unjudged = np.empty((2, 0), np.int64), np.empty(0)
                self.outbox.append(
                    (route[0], ScoringJob(self._next_batch, chain, route, *readings, *unjudged))
                )
        if batch.awaited:
            self._in_flight[self._next_batch] = batch
        else:
            self._parked.append(batch)

    def _settle(self, batch: _Batch, now: float, giving_up: bool) -> None:
        """Give the verdicts that can be given, and take those readings out of the batch."""
        verdicts, confidences = conclude(batch.scores, self.plan.thresholds)
        complete = ~np.isnan(batch.scores).any(axis=0)
        done = complete | (verdicts == Verdict.REJECTED) | giving_up
        if not done.any():
            return
        self.outbox += self.pool.note_surveys(batch.tickets[batch.surveyed & complete], now)
        self.pending -= int(done.sum())
        self.verdicts.append(
            Verdicts(batch.tickets[done], verdicts[done], confidences[done], batch.scores[:, done])
        )
        batch.tickets, batch.rows = batch.tickets[~done], batch.rows[~done]
        batch.surveyed, batch.scores = batch.surveyed[~done], batch.scores[:, ~done]
