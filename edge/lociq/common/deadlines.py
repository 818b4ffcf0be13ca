"""When to look at each of many things next, such as a device that may be overdue."""

import heapq
import math
from collections.abc import Iterator
from typing import Generic, TypeVar

_Key = TypeVar("_Key")


class Deadlines(Generic[_Key]):
    """A deadline that moves later keeps its former time, at which the caller sets it anew.

    Keys must be of a type that can be sorted.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, _Key]] = []
        self._due_at: dict[_Key, float] = {}

    def next_wake(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def set(self, key: _Key, at: float) -> None:
        if at < self._due_at.get(key, math.inf):
            self._due_at[key] = at
            heapq.heappush(self._heap, (at, key))

    def move(self, key: _Key, at: float) -> None:
        """As `set`, but the very next deadline does move, which saves a wake in vain."""
        if self._heap and self._heap[0][1] == key:
            heapq.heappop(self._heap)
            self._due_at.pop(key, None)
        self.set(key, at)

    def take_due(self, now: float) -> Iterator[_Key]:
        while self._heap and self._heap[0][0] <= now:
            at, key = heapq.heappop(self._heap)
            if self._due_at.get(key) == at:
                del self._due_at[key]
                yield key
