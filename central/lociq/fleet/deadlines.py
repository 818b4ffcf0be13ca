"""When to look at each device next, to see whether it is overdue."""

import heapq
import math
from collections.abc import Iterator


class Deadlines:
    """A deadline that moves later keeps its former time, at which the caller sets it anew."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._due_at: dict[str, float] = {}

    def next_wake(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def set(self, name: str, at: float) -> None:
        if at < self._due_at.get(name, math.inf):
            self._due_at[name] = at
            heapq.heappush(self._heap, (at, name))

    def take_due(self, now: float) -> Iterator[str]:
        while self._heap and self._heap[0][0] <= now:
            at, name = heapq.heappop(self._heap)
            if self._due_at.get(name) == at:
                del self._due_at[name]
                yield name
