"""The latest readings, kept so that a late label meets what the experts said at the time."""

from bisect import bisect_left, bisect_right
from collections import deque
from itertools import islice
from operator import attrgetter

from lociq.bandits.experts import Case

MAX_BYTES = 64 << 20
_time_of = attrgetter("time_s")


class Recent:
    """Each subject's cases must come in the order of their times."""

    def __init__(self, features: int, classes: int, runs_per_reading: int) -> None:
        self._limit = MAX_BYTES // (800 + 4 * features + runs_per_reading * (400 + 8 * classes))
        self._order: deque[str] = deque()
        self._cases: dict[str, deque[Case]] = {}

    def add(self, case: Case) -> None:
        self._cases.setdefault(case.subject, deque()).append(case)
        self._order.append(case.subject)
        if len(self._order) > self._limit:
            subject = self._order.popleft()
            self._cases[subject].popleft()
            if not self._cases[subject]:
                del self._cases[subject]

    def covered(self, subject: str, start_s: float, end_s: float, slack_s: float) -> list[Case]:
        """Those in the interval or, failing that, the nearest within `slack_s` of it."""
        cases = self._cases.get(subject, deque())
        first, end = (
            bisect_left(cases, start_s, key=_time_of),
            bisect_right(cases, end_s, key=_time_of),
        )
        if first < end:
            # A deque is quick to enter at either end only, and labels are mostly recent.
            return list(islice(reversed(cases), len(cases) - end, len(cases) - first))[::-1]

        def distance_s(case: Case) -> float:
            return max(start_s - case.time_s, case.time_s - end_s)

        around = [cases[index] for index in (first - 1, first) if 0 <= index < len(cases)]
        return sorted((case for case in around if distance_s(case) <= slack_s), key=distance_s)[:1]
