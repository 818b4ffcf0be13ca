"""For how long devices were in each state, day by day, in any time zone."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection

from lociq.common.errors import LociqError
from lociq.store import bulk
from lociq.store.names import load_names
from lociq.store.schema import DAY_S, UNWATCHED, fleet_totals, subjects, totals
from lociq.store.totals import (
    GAP,
    MIDNIGHTS_S,
    SILENT,
    ByState,
    Counts,
    Names,
    Totals,
    add_named,
    cell_of,
    slot_of,
)

MAX_DAYS = 3660


class DayInStates(NamedTuple):
    """Added up over some subjects, in whole seconds."""

    day: date
    seconds: dict[str, int]
    starts: dict[str, int]
    """Changes into each state from another. A gap in the midst of one state makes no start."""
    silent_s: int
    """With no state: switched off, out of reach, or with unsound input."""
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


def midnight(day: date, zone: ZoneInfo) -> int:
    """The nearest end of a slot, which is the very moment for every zone of today."""
    utc_day, offset = divmod(int(datetime.combine(day, time(), zone).timestamp()), DAY_S)
    return utc_day * DAY_S + min((0, *MIDNIGHTS_S), key=lambda known: abs(known - offset))


def totals_at(connection: Connection, at: float, *chosen: ColumnElement[bool]) -> Iterator[Totals]:
    """The row of each `chosen` subject that gives its totals `at` a midnight, or at present."""
    earlier = totals.alias()
    own = earlier.c.subject == subjects.c.subject, earlier.c.slot <= slot_of(at - 1e-3)
    slot = sql.select(sql.func.max(earlier.c.slot)).where(*own).correlate(subjects)
    its_last = (totals.c.subject == subjects.c.subject) & (totals.c.slot == slot.scalar_subquery())
    # An outer join keeps the order of the tables, so that only one row of each subject is read.
    query = sql.select(totals).select_from(subjects.outerjoin(totals, its_last)).where(*chosen)
    return (Totals._make(row) for row in connection.execute(query).all() if row[0] is not None)


def counts_at(
    connection: Connection, at: float, chosen: Collection[str] | None
) -> Iterator[tuple[str, Counts]]:
    """Of the `chosen` subjects, or of all."""
    parts = [[subjects.c.subject.in_(part)] for part in bulk.in_chunks(chosen or ())]
    for part in [[]] if chosen is None else parts:
        for row in totals_at(connection, at, *part):
            yield row.subject, row.counts_at(at)


def fleet_counts_at(
    connection: Connection, times: Sequence[float], *chosen: ColumnElement[bool]
) -> Iterator[Counts]:
    """Of all devices together. `times` are midnights in order, and may end with the present."""
    slot, devices = fleet_totals.c.slot, fleet_totals.c.devices
    keys = fleet_totals.c.kind, fleet_totals.c.state, fleet_totals.c.before
    seconds = fleet_totals.c.seconds + devices * (sql.bindparam("at", type_=sql.Double) - slot)
    sums = map(sql.func.sum, (devices, seconds, fleet_totals.c.starts))
    between = slot > sql.bindparam("after"), slot <= sql.bindparam("last")
    query = sql.select(*keys, *sums).where(*between, *chosen).group_by(*keys)
    so_far: defaultdict[tuple[str, str, str], list[float]] = defaultdict(lambda: [0, 0.0, 0])
    for since, at in pairwise([-1.0, *times]):
        for cell in so_far.values():
            cell[1] += cell[0] * (at - since)
        slots = {"after": slot_of(since - 1e-3), "last": slot_of(at - 1e-3), "at": at}
        for kind, state, before, *more in connection.execute(query, slots):
            cell = so_far[kind, state, before]
            cell[:] = cell[0] + int(more[0]), cell[1] + more[1], cell[2] + int(more[2])
        counts: Counts = {}
        for (kind, state, before), (_, spent_s, starts) in so_far.items():
            cell_of(counts, kind, state)[0] += spent_s
            cell_of(counts, kind, state)[1][before] = starts
        yield counts


def days_in_states(
    connection: Connection,
    sets: Mapping[str, Collection[str] | None],
    first_day: date,
    last_day: date,
    zone: ZoneInfo,
    now: float,
) -> Iterator[tuple[str, DayInStates]]:
    """Each day, for each named set of subjects. None stands for all devices, and comes alone."""
    day_count = (last_day - first_day).days + 1
    if not (0 < day_count <= MAX_DAYS and first_day.year >= 1970 and last_day.year < 9999):
        raise LociqError(f"ask for 1 to {MAX_DAYS:,} days since 1970, the earliest first")
    days = [first_day + timedelta(n) for n in range(day_count + 1)]
    times, names = [min(midnight(day, zone), now) for day in days], load_names(connection)
    sums = _sums_at(connection, sets, times, names)
    for day, (start, end) in zip(days, pairwise(sums), strict=False):
        for name in sets:
            yield name, _day_between(day, start[name], end[name])


def _sums_at(
    connection: Connection,
    sets: Mapping[str, Collection[str] | None],
    times: Sequence[float],
    names: Names,
) -> Iterator[Mapping[str, ByState]]:
    if None in sets.values():
        for counts in fleet_counts_at(connection, times):
            yield dict.fromkeys(sets, _add_with_gaps({}, counts, names))
        return
    sets_of: defaultdict[str, list[str]] = defaultdict(list)
    for name, members in sets.items():
        for subject in set(members or ()):
            sets_of[subject].append(name)
    for at in times:
        sums: defaultdict[str, ByState] = defaultdict(dict)
        for subject, counts in counts_at(connection, at, sets_of):
            for name in sets_of[subject]:
                _add_with_gaps(sums[name], counts, names)
        yield sums


def _add_with_gaps(total: ByState, counts: Counts, names: Names) -> ByState:
    """The gaps go under the empty name, which no state has."""
    gaps = total.setdefault("", {SILENT: 0.0, UNWATCHED: 0.0})
    for gap, (seconds, _) in counts.get(GAP, {}).items():
        gaps[gap] += seconds
    return add_named(total, counts, names)


def _day_between(day: date, start: ByState, end: ByState) -> DayInStates:
    def gain(state: str, figure: str) -> int:
        """Each end is rounded down, so that the days add up to the totals."""
        first, last = (int(total.get(state, {}).get(figure, 0) + 5e-4) for total in (start, end))
        return last - first

    seen = [state for state in end if state and (gain(state, "seconds") or gain(state, "starts"))]
    seconds, starts = ({s: gain(s, figure) for s in seen} for figure in ("seconds", "starts"))
    return DayInStates(day, seconds, starts, gain("", SILENT), gain("", UNWATCHED))
