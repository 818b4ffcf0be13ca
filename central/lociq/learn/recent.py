"""The latest readings of each subject, kept so that a late label can find them."""

from bisect import bisect_left, bisect_right
from collections import deque
from itertools import islice
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

_Item = TypeVar("_Item")
_time_of = itemgetter(0)


class Cached(NamedTuple, Generic[_Item]):
    at: float
    item: _Item


class ReadingCache(Generic[_Item]):
    """Each subject's items must come in the order of their times. The oldest of all go first."""

    def __init__(self, max_bytes: int) -> None:
        self._room_bytes = max_bytes
        self._order: deque[tuple[str, int]] = deque()
        self._items: dict[str, deque[Cached[_Item]]] = {}

    def add(self, subject: str, at: float, item: _Item, size_bytes: int) -> None:
        self._items.setdefault(subject, deque()).append(Cached(at, item))
        self._order.append((subject, size_bytes))
        self._room_bytes -= size_bytes
        while self._room_bytes < 0:
            oldest, freed_bytes = self._order.popleft()
            self._room_bytes += freed_bytes
            self._items[oldest].popleft()
            if not self._items[oldest]:
                del self._items[oldest]

    def between(
        self, subject: str, start: float, end: float, slack_s: float
    ) -> list[Cached[_Item]]:
        """Those in the interval or, if there is none, the nearest within `slack_s` of it."""
        items = self._items.get(subject, deque())
        first = bisect_left(items, start, key=_time_of)
        stop = bisect_right(items, end, key=_time_of)
        if first < stop:
            # A deque is quick to enter at either end only, and labels are mostly recent.
            return list(islice(reversed(items), len(items) - stop, len(items) - first))[::-1]

        def distance_s(cached: Cached[_Item]) -> float:
            return max(start - cached.at, cached.at - end)

        around = [items[index] for index in (first - 1, first) if 0 <= index < len(items)]
        return sorted((each for each in around if distance_s(each) <= slack_s), key=distance_s)[:1]
