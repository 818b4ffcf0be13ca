"""For how long devices were in each state, day by day, in any time zone.

A day is the totals at its end, less those at its start. The fleet's are stored added up. Those of
any other set of subjects take a look-up for each subject and day, so they are read in blocks of
days, each of which can be passed on before the next is read.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import pairwise, tee
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.store import bulk
from lociq.store.names import load_names
from lociq.store.schema import DAY_S, UNWATCHED, fleet_totals, subjects, totals
from lociq.store.totals import (
    GAP,
    MIDNIGHTS_S,
    SILENT,
    Counts,
    Names,
    Totals,
    add_named,
    cell_of,
    slot_of,
)

MAX_DAYS = 3660
FIRST_LOOKUPS = 64_000
"""Of subjects and days, in the first block. They take up to 0.7 s."""
BLOCK_DAYS = 400
"""SQLite joins at most 500 selects."""

_Figures = defaultdict[tuple[str, str], Floats]
"""Totals by state and `seconds` or `starts`. The gaps go under the empty name, and their own."""


@dataclass
class TimeInStates:
    """Added up over some subjects, in whole seconds."""

    seconds: dict[str, int]
    starts: dict[str, int]
    """Changes into each state from another. A gap in the midst of one state makes no start."""
    silent_s: int
    """With no state: switched off, out of reach, or with unsound input."""
    unwatched_s: int
    """While no central was listening, unless the device has since told what its state was."""
    availability: float | None = field(init=False)
    """The part of the watched time in which there was a state."""

    def __post_init__(self) -> None:
        known_s = sum(self.seconds.values())
        watched_s = known_s + self.silent_s
        self.availability = known_s / watched_s if watched_s else None


@dataclass
class DayInStates(TimeInStates):
    day: date


class DayBlock(NamedTuple):
    days: list[date]
    times: list[float]
    """The start of each day and the end of the last, or the present where that is earlier."""


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise LociqError(f"{name!r:.70} is no time zone; name one like Europe/Paris") from None


def midnight(day: date, zone: ZoneInfo) -> int:
    """The nearest end of a slot, which is the very moment for every zone of today."""
    utc_day, offset = divmod(int(datetime.combine(day, time(), zone).timestamp()), DAY_S)
    return utc_day * DAY_S + min((0, *MIDNIGHTS_S), key=lambda known: abs(known - offset))


def day_blocks(
    first: date, last: date, zone: ZoneInfo, now: float, subject_count: int, growth: int = 3
) -> Iterator[DayBlock]:
    """The first comes soon. Later ones are longer, since each reads every subject's row anew."""
    count = (last - first).days + 1
    if not (0 < count <= MAX_DAYS and first.year >= 1970 and last.year < 9999):
        raise LociqError(f"ask for 1 to {MAX_DAYS:,} days since 1970, the earliest first")
    days = [first + timedelta(n) for n in range(count + 1)]
    size = FIRST_LOOKUPS // (subject_count + 1) + 1
    while len(days) > 1:
        ends = days[: min(size, BLOCK_DAYS) + 1]
        yield DayBlock(ends[:-1], [min(midnight(day, zone), now) for day in ends])
        days, size = days[len(ends) - 1 :], min(size * growth, BLOCK_DAYS)


def days_together(
    connection: Connection, chosen: Collection[str] | None, block: DayBlock
) -> list[DayInStates]:
    """Added up over the `chosen` subjects, or over all devices."""
    names = load_names(connection)
    if chosen is None:
        sums = _tabulated(fleet_counts_at(connection, block.times), len(block.times), names)
    else:
        sums = defaultdict(lambda: np.zeros(len(block.times)))
        for part in bulk.in_chunks(sorted(set(chosen))):
            for key, values in _figures(connection, part, block.times, names).items():
                sums[key] += values.sum(axis=0)
    gains = _gains(sums)
    return [_day(day, {key: gains[key][n] for key in gains}) for n, day in enumerate(block.days)]


def days_apart(
    connection: Connection, chosen: Sequence[str], block: DayBlock
) -> Iterator[tuple[str, DayInStates]]:
    """By day, and then in the order of `chosen`. It holds a block's later days in memory."""
    names, parts = load_names(connection), bulk.in_chunks(chosen)
    read = (_gains(_figures(connection, part, block.times, names)) for part in parts)
    for n, (day, of_parts) in enumerate(zip(block.days, tee(read, len(block.days)), strict=True)):
        for part, gains in zip(parts, of_parts, strict=True):
            for place, subject in enumerate(part):
                yield subject, _day(day, {key: gains[key][place][n] for key in gains})


def totals_at(connection: Connection, at: float, *chosen: ColumnElement[bool]) -> Iterator[Totals]:
    """The row of each `chosen` subject that gives its totals `at` a midnight, or at present."""
    rows = connection.execute(_in_force(at).where(*chosen)).all()
    return (Totals._make(row) for row in rows if row[0] is not None)


class _Seconds(msgspec.Struct, array_like=True):
    """A cell of `Counts`, read without its starts."""

    seconds: float


def seconds_in(
    connection: Connection, states: Collection[str], at: float, rows: Iterable[Totals] | None
) -> dict[str, float]:
    """Each subject's total in those states together, from its row or else from the store."""
    names, found = load_names(connection), {}
    decode = msgspec.json.Decoder(dict[str, dict[str, _Seconds]]).decode

    @cache
    def classes_of(kind: str) -> set[str]:
        name_of = names.get(kind, {})
        return {c for c in (*states, *name_of) if name_of.get(c, c) in states and kind != GAP}

    needed = attrgetter("subject", "counts", "kind", "state", "at", "ended_at")
    query = _in_force(at).with_only_columns(*needed(totals.c))
    entries: Iterable[Any] = map(needed, rows) if rows else connection.execute(query)
    for subject, counts, kind, state, start, end in filter(itemgetter(0), entries):
        seconds = max(min(end, at) - start, 0) if state in classes_of(kind) else 0
        for kind, cells in decode(counts).items():
            for state in classes_of(kind):
                seconds += cells[state].seconds if state in cells else 0
        found[subject] = seconds
    return found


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
        slots = {"after": _slot_up_to(since), "last": _slot_up_to(at), "at": at}
        for kind, state, before, *more in connection.execute(query, slots):
            cell = so_far[kind, state, before]
            cell[:] = cell[0] + int(more[0]), cell[1] + more[1], cell[2] + int(more[2])
        counts: Counts = {}
        for (kind, state, before), (_, spent_s, starts) in so_far.items():
            cell_of(counts, kind, state)[0] += spent_s
            cell_of(counts, kind, state)[1][before] = starts
        yield counts


def _last_slot(bound: ColumnElement[int] | int) -> ColumnElement[int]:
    """Of the subject in the enclosing query."""
    earlier = totals.alias()
    own = earlier.c.subject == subjects.c.subject, earlier.c.slot <= bound
    last = sql.select(sql.func.max(earlier.c.slot)).where(*own)
    return last.correlate_except(earlier).scalar_subquery()


def _in_force(at: float) -> "sql.Select[Any]":
    its_last = totals.c.subject == subjects.c.subject, totals.c.slot == _last_slot(_slot_up_to(at))
    # An outer join keeps the order of the tables, so that only one row of each subject is read.
    return totals.select().select_from(subjects.outerjoin(totals, sql.and_(*its_last)))


def _slot_up_to(at: float) -> int:
    return slot_of(at - 1e-3)


def _figures(
    connection: Connection, chosen: Sequence[str], times: Sequence[float], names: Names
) -> _Figures:
    """By subject and time. It is `Totals.counts_at`, with each row read once for all its days."""
    slots, key_columns = list(map(_slot_up_to, times)), tuple(totals.primary_key)
    each = (sql.select(sql.literal(slot, sql.BigInteger).label("slot")) for slot in slots)
    ends = sql.union_all(*each).subquery()
    keys = sql.select(subjects.c.subject, _last_slot(ends.c.slot)).join(ends, sql.true())
    is_in_force = sql.tuple_(*key_columns).in_(keys.where(subjects.c.subject.in_(chosen)))
    query = totals.select().where(is_in_force).order_by(*key_columns)
    # The first row stands for the time before a subject had any.
    rows = [Totals("", 0, "{}", GAP, SILENT, np.inf), *connection.execute(query).all()]
    columns = dict(zip(Totals._fields, zip(*rows, strict=True), strict=True))
    place_of = {subject: place for place, subject in enumerate(chosen)}
    places = [place_of[subject] for subject in columns["subject"][1:]]
    firsts = np.searchsorted(slots, columns["slot"][1:])
    in_force = np.zeros((len(chosen), len(times)), int)
    in_force[places, firsts] = range(1, len(rows))
    in_force = np.maximum.accumulate(in_force, axis=1)

    figures: _Figures = defaultdict(lambda: np.zeros(in_force.shape))
    counts = map(msgspec.json.decode, columns["counts"])
    for key, values in _tabulated(counts, len(rows), names).items():
        figures[key] = values[in_force]
    bounds = (np.array(columns[n])[in_force] for n in ("at", "ended_at", "silent_at", "retired_at"))
    run_s, unwatched_s, silent_s = np.diff([np.minimum(bound, times) for bound in bounds], axis=0)
    figures["", UNWATCHED] += unwatched_s
    figures["", SILENT] += silent_s
    runs = list(zip(columns["kind"], columns["state"], strict=True))
    for kind, state in dict.fromkeys(runs):
        key = ("", state) if kind == GAP else (names.get(kind, {}).get(state, state), "seconds")
        figures[key] += run_s * np.array([run == (kind, state) for run in runs])[in_force]
    return figures


def _tabulated(entries: Iterable[Counts], count: int, names: Names) -> _Figures:
    figures: _Figures = defaultdict(lambda: np.zeros(count))
    for n, counts in enumerate(entries):
        for gap, (seconds, _) in counts.get(GAP, {}).items():
            figures["", gap][n] = seconds
        for state, total in add_named({}, counts, names).items():
            for figure, value in total.items():
                figures[state, figure][n] = value
    return figures


def _gains(figures: _Figures) -> dict[tuple[str, str], Any]:
    """From each time to the next. Both are rounded down, so that the days add up to the totals."""
    return {key: np.diff((values + 5e-4).astype(int)).tolist() for key, values in figures.items()}


def _day(day: date, gains: dict[tuple[str, str], int]) -> DayInStates:
    seen = {state: None for (state, _), gain in gains.items() if state and gain}
    seconds = {state: gains[state, "seconds"] for state in seen}
    starts = {state: gains.get((state, "starts"), 0) for state in seen}
    gaps = gains.get(("", SILENT), 0), gains.get(("", UNWATCHED), 0)
    return DayInStates(seconds, starts, *gaps, day)
