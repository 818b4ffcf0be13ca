"""The virtual clock, and what is to happen on it."""

import heapq
import math
from collections.abc import Callable
from itertools import count


class Scheduler:
    def __init__(self) -> None:
        self.now = 0.0
        self._order = count()
        self._actions: list[tuple[float, int, Callable[[], object]]] = []

    def at(self, when: float, action: Callable[[], object]) -> None:
        """Actions for one instant run in the order in which they were given."""
        heapq.heappush(self._actions, (max(when, self.now), next(self._order), action))

    @property
    def next_action_at(self) -> float:
        return self._actions[0][0] if self._actions else math.inf

    def run_next_action(self) -> None:
        heapq.heappop(self._actions)[2]()
