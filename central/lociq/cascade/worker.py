"""One stage as a worker. The state machine does no I/O: it takes and returns messages."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from statistics import median

import numpy as np

from lociq.cascade.layout import SOURCE
from lociq.cascade.messages import Envelope, Message, Presence, ScoringJob, TicketedProbe
from lociq.cascade.plan import Plan
from lociq.cascade.search import Offer, PartialSearch, Probe, StageProfile, StageSearch, usual_p
from lociq.common.arrays import Floats, Ints
from lociq.inference.gate import Scorer, rejects

HEARTBEAT_S = 1.0
_REMEMBERED_READINGS = 1 << 17
_TIMED_JOBS = 31
_MARGIN = 0.1
"""The share of time that a new order must save, so that noise does not reorder the chain."""


def live_search(plan: Plan, stage: int) -> StageSearch:
    """Errors do not depend on the order, so a live search needs no labels, only times."""
    return StageSearch(stage, PartialSearch(usual_p(len(plan.layout))), margin=_MARGIN)


def addressed(outbox: list[tuple[int, Probe | Offer]], tickets: Ints) -> list[Envelope]:
    return [(to, TicketedProbe(tickets, m) if isinstance(m, Probe) else m) for to, m in outbox]


class Worker:
    def __init__(
        self, plan: Plan, stage: int, scorer: Scorer, timer: Callable[[], float] = time.perf_counter
    ) -> None:
        self.stage = stage
        self.judged = 0
        self.heartbeat_at = -np.inf
        self._scorer, self._threshold, self._timer = scorer, plan.thresholds[stage], timer
        self._search = live_search(plan, stage)
        self._scores: OrderedDict[int, float] = OrderedDict()
        """By ticket. A job that comes again is answered from here, and so is a probe."""
        self._times_s: deque[float] = deque(maxlen=_TIMED_JOBS)

    def tick(self, now: float) -> list[Envelope]:
        if now < self.heartbeat_at:
            return []
        self.heartbeat_at = now + HEARTBEAT_S
        return [(SOURCE, Presence(self.stage, True))]

    def receive(self, message: Message) -> list[Envelope]:
        match message:
            case ScoringJob() if message.route[:1] == (self.stage,):
                return [self._work(message)]
            case TicketedProbe(tickets, probe) if self._times_s:
                passes = np.where(rejects(self._recalled(tickets), self._threshold), 0.0, 1.0)
                profile = StageProfile(median(self._times_s), True, lambda _: passes)
                return addressed(self._search.on_probe(probe, profile), tickets)
            case Offer():
                return addressed(self._search.on_offer(message), np.empty(0, np.int64))
        return []

    def _work(self, job: ScoringJob) -> Envelope:
        scores = self._recalled(job.tickets)
        if count := int((new := np.isnan(scores)).sum()):
            start = self._timer()
            scores[new] = self._scorer(job.rows[new])
            self._times_s.append((self._timer() - start) / count)
            self.judged += count
            self._scores.update(zip(job.tickets[new].tolist(), scores[new].tolist(), strict=True))
            while len(self._scores) > _REMEMBERED_READINGS:
                self._scores.popitem(last=False)
        route = job.route[1:]
        onward = (job.surveyed | ~rejects(scores, self._threshold)) & bool(route)
        judged = np.stack([np.full_like(job.tickets, self.stage), job.tickets])
        return route[0] if onward.any() else SOURCE, job._replace(
            route=route,
            tickets=job.tickets[onward],
            rows=job.rows[onward],
            surveyed=job.surveyed[onward],
            judged=np.hstack([job.judged, judged]),
            scores=np.append(job.scores, scores),
        )

    def _recalled(self, tickets: Ints) -> Floats:
        return np.array([self._scores.get(ticket, np.nan) for ticket in tickets.tolist()])
