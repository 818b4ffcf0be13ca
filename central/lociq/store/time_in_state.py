"""For how long devices were in each state, day by day, in any time zone."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection

from lociq.common.arrays import Ints
from lociq.common.errors import LociqError
from lociq.store.counters import MIDNIGHTS_S, SILENT, CountedSeries, Uncounted, stored_counts
from lociq.store.schema import DAY_S, UNWATCHED, counters

MAX_DAYS = 3660


class DayInStates(NamedTuple):
    """Added up over some subjects, in whole seconds."""

    day: date
    seconds: dict[str, int]
    starts: dict[str, int]
    """Changes into each state from another. A gap in the midst of one state makes no start."""
    silent_s: int
    """With no state: offline, stale, or with unsound input."""
    unwatched_s: int
    """While no central was listening, unless the device has since told what its state was."""

    @property
    def availability(self) -> float | None:
        """The part of the watched time in which there was a state."""
        known_s = sum(self.seconds.values())
        return known_s / (known_s + self.silent_s) if known_s or self.silent_s else None


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise LociqError(f"{name!r:.70} is no time zone; name one like Europe/Paris") from None


class TimeInState:
    def __init__(self, connection: Connection, now: float) -> None:
        self._uncounted = uncounted = Uncounted(connection, now)
        self._uncounted_since, size = uncounted.earliest, len(uncounted.series)
        self._stored = lru_cache(4)(lambda at: stored_counts(connection, at, size))
        first_counts_at = connection.scalar(sql.select(sql.func.min(counters.c.at)))
        self.earliest = min(self._uncounted_since, (first_counts_at or math.inf) - 1)
        """A time on the first day that has counts, in any zone."""
        self.subjects = sorted({series.subject for series in uncounted.series})

    @property
    def devices(self) -> list[str]:
        return [subject for subject in self.subjects if not subject.startswith("group/")]

    def days(
        self, sets: Mapping[str, Collection[str]], first_day: date, last_day: date, zone: ZoneInfo
    ) -> Iterator[tuple[str, DayInStates]]:
        """Each day, for each named set of subjects."""
        day_count = (last_day - first_day).days + 1
        if not (0 < day_count <= MAX_DAYS and first_day.year >= 1970 and last_day.year < 9999):
            raise LociqError(f"ask for 1 to {MAX_DAYS:,} days since 1970, the earliest first")
        totals = _Totals(self._uncounted.series, sets)
        for day in (first_day + timedelta(n) for n in range(day_count)):
            start, end = _midnight(day, zone), _midnight(day + timedelta(1), zone)
            yield from totals.of(day, self._between(start, end))

    def _between(self, start: int, end: int) -> Ints:
        """The counters start again from nothing at each UTC midnight."""
        utc_midnights = range((start // DAY_S + 1) * DAY_S, end, DAY_S)
        before = self._stored(start) if start % DAY_S else 0
        counts = sum(map(self._stored, utc_midnights)) + self._stored(end) - before
        if end > self._uncounted_since:
            counts += self._uncounted.between(start, end)
        return counts


class _Totals:
    """Adds up the series of each set of subjects, state by state."""

    def __init__(
        self, series: Sequence[CountedSeries], sets: Mapping[str, Collection[str]]
    ) -> None:
        sets_of: defaultdict[str, list[str]] = defaultdict(list)
        for name, subjects in sets.items():
            for subject in set(subjects):
                sets_of[subject].append(name)
        self._names = list(sets)
        self._cells: dict[tuple[str, str, str], int] = {}
        pairs = [
            (number, self._cells.setdefault((name, state, gap), len(self._cells)))
            for number, (subject, state, gap) in enumerate(series)
            for name in sets_of.get(subject, ())
        ]
        self._series, self._cell = np.array(pairs, np.int64).reshape(-1, 2).T

    def of(self, day: date, counts: Ints) -> Iterator[tuple[str, DayInStates]]:
        seconds: defaultdict[str, dict[str, int]] = defaultdict(dict)
        starts: defaultdict[str, dict[str, int]] = defaultdict(dict)
        gaps: defaultdict[tuple[str, str], int] = defaultdict(int)
        sums = (np.bincount(self._cell, row[self._series], len(self._cells)) for row in counts)
        for (name, state, gap), spent_s, started in zip(self._cells, *sums, strict=True):
            if gap:
                gaps[name, gap] = int(spent_s)
            elif spent_s or started:
                seconds[name][state], starts[name][state] = int(spent_s), int(started)
        for name in self._names:
            silent_s, unwatched_s = gaps[name, SILENT], gaps[name, UNWATCHED]
            yield name, DayInStates(day, seconds[name], starts[name], silent_s, unwatched_s)


def _midnight(day: date, zone: ZoneInfo) -> int:
    """The nearest moment that has counters, which is the very one for every zone of today."""
    utc_day, offset = divmod(int(datetime.combine(day, time(), zone).timestamp()), DAY_S)
    return utc_day * DAY_S + min((0, *MIDNIGHTS_S), key=lambda known: abs(known - offset))
