"""Which workers are alive, and the order in which they have agreed to stand."""

import math
from collections import deque

import numpy as np

from lociq.cascade.layout import SOURCE
from lociq.cascade.messages import Envelope, Presence
from lociq.cascade.plan import Plan
from lociq.cascade.search import SOURCE_PROFILE, Offer, Probe
from lociq.cascade.worker import addressed, live_search
from lociq.common.arrays import Ints

DEAD_AFTER_S = 10.0
SURVEYED_SHARE = 1 / 16
_SURVEY_WINDOW = 128
_LEAST_SURVEYS = 32
_SURVEYS_PER_ROUND = 8
_ROUND_S = 5.0
"""A round that has brought no answer by then has lost a message, and is given up."""


class WorkerPool:
    def __init__(self, plan: Plan, needed: set[int], session: int, now: float) -> None:
        """The `needed` stages run nowhere but on workers, so their absence is reported."""
        self.chains = plan.chains
        self.alive: set[int] = set()
        self.dead: set[int] = set()
        self.notices: list[str] = []
        self._plan, self._needed = plan, needed
        self._due_at = dict.fromkeys(needed, now + DEAD_AFTER_S)
        self._search = live_search(plan, SOURCE)
        self._surveys: deque[int] = deque(maxlen=_SURVEY_WINDOW)
        self._fresh_surveys = 0
        self._round, self._round_ends_at = session, -math.inf

    def next_wake(self) -> float:
        return min(self._due_at.values(), default=math.inf)

    def tick(self, now: float) -> None:
        for stage in [stage for stage, at in self._due_at.items() if at <= now]:
            self.hear(Presence(stage, False), now)

    def hear(self, presence: Presence, now: float) -> None:
        stage, name = presence.stage, self._plan.query.names[presence.stage]
        if presence.alive:
            if stage in self.dead:
                self.notices.append(f"stage {name!r} has a worker again")
            self.alive.add(stage)
            self.dead.discard(stage)
            self._due_at[stage] = now + DEAD_AFTER_S
        elif self._due_at.pop(stage, None) is not None:
            self.alive.discard(stage)
            self.dead.add(stage)
            effect = "its readings stay unchecked" if stage in self._needed else "it runs here"
            self.notices.append(
                f"stage {name!r} of plan {self._plan.id} has no worker, so {effect}; "
                "start `lociq cascade worker` for it"
            )

    def route(self, chain: int) -> tuple[int, ...]:
        return tuple(stage for stage in self.chains[chain] if stage in self.alive)

    def note_surveys(self, tickets: Ints, now: float) -> list[Envelope]:
        """Take readings that every worker has judged, and start a round of search if one is due."""
        self._surveys.extend(tickets.tolist())
        self._fresh_surveys += len(tickets)
        enough = len(self._surveys) >= _LEAST_SURVEYS and self._fresh_surveys >= _SURVEYS_PER_ROUND
        if not enough or now < self._round_ends_at:
            return []
        self._round += 1
        self._fresh_surveys, self._round_ends_at = 0, now + _ROUND_S
        route = self.route(self._round % len(self.chains))
        if len(route) < 2:
            self._round_ends_at = now
            return []
        count = len(self._surveys)
        probe = Probe(self._round, (), route, np.ones(count), np.zeros(count, bool))
        return addressed(self._search.on_probe(probe, SOURCE_PROFILE), np.array(self._surveys))

    def on_offer(self, offer: Offer) -> None:
        for _, best in self._search.on_offer(offer):
            assert isinstance(best, Offer)
            self._round_ends_at = -math.inf
            chain, order = self.chains[self._round % len(self.chains)], best.order[1:]
            places = [place for place, stage in enumerate(chain) if stage in order]
            if len(places) == len(order) and [chain[place] for place in places] != list(order):
                for place, stage in zip(places, order, strict=True):
                    chain[place] = stage
                names = ", ".join(self._plan.query.names[stage] for stage in chain)
                self.notices.append(f"the workers have reordered themselves: {names}")
