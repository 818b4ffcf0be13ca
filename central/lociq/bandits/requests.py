"""The short queue of labels that the central would like to have."""

import math
from typing import NamedTuple

from lociq.bandits.experts import Case

MAX_OPEN = 8


class LabelRequest(NamedTuple):
    case: Case
    state: int
    """What the central made of the reading."""
    expires_s: float


class LabelRequests:
    """Nothing waits for an answer: a request that gets none lapses, and makes room for another."""

    def __init__(self, lifetime_s: float) -> None:
        self._lifetime_s = lifetime_s
        self.open: tuple[LabelRequest, ...] = ()
        self.made = 0
        self.answered = 0

    @property
    def wake_at_s(self) -> float:
        return min((request.expires_s for request in self.open), default=math.inf)

    def add(self, case: Case, state: int) -> None:
        if len(self.open) < MAX_OPEN:
            self.open += (LabelRequest(case, state, case.time_s + self._lifetime_s),)
            self.made += 1

    def answer(self, case: Case) -> bool:
        """Close the request for this reading, and tell whether there was one."""
        asked = any(request.case is case for request in self.open)
        if asked:
            self.open = tuple(request for request in self.open if request.case is not case)
            self.answered += 1
        return asked

    def lapse(self, now_s: float) -> None:
        if now_s >= self.wake_at_s:
            self.open = tuple(request for request in self.open if now_s < request.expires_s)
