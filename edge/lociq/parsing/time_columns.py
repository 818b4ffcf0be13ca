"""Which columns of a table give a row's time. Their cells, joined by spaces, are that time."""

import re
import time
from collections.abc import Collection, Sequence
from itertools import takewhile

import numpy as np

from lociq.parsing.dates import DAY_S, split_date
from lociq.parsing.names import words
from lociq.parsing.times import epoch_unit_s, is_clock

_CALENDAR = (
    *("year|yr|yy(yy)?", "month|mon?|mm", "day|dd|dy"),
    *("hour|hr|hh", "min(ute)?|m[mn]", "sec(ond)?|ss"),
)
_EPOCH = re.compile(r"(1[3-9]|2\d)\d{8}(\d{3}){0,3}([.,]\d+)?")
"""From 2011 on, in seconds or down to nanoseconds."""
_ZONE = re.compile(r"tz( .+)?|time ?zone|(utc|gmt) offset")


def time_columns(
    names: Sequence[str],
    rows: Sequence[Sequence[str]],
    named: int | None,
    taken: Collection[int | None],
) -> tuple[int, ...]:
    """`named` is the column whose name says that it is the time. It yields only if it plainly does
    not advance with the `rows`, which are a sample in the table's order."""
    free = [at for at in range(len(names)) if at not in taken]
    row = [next((cells[at] for cells in rows if cells[at]), "") for at in range(len(names))]
    columns = _date_and_clock(row, named, free) or _calendar(names, row, free)

    def moments(columns: tuple[int, ...]) -> int:
        return len({tuple(cells[at] for at in columns) for cells in rows}) if columns else 0

    is_sound = named in columns and moments(columns) > 1
    if not is_sound or (len(columns) == 1 and _may_be_no_time(row[columns[0]])):
        others = [(at,) for at in free if _holds_dates([cells[at] for cells in rows], row[at])]
        most = max(map(moments, others), default=0)
        if is_sound and most and not split_date(row[columns[0]]):
            columns = ()
        columns = next((one for one in [columns, *others] if 2 * moments(one) > most), ())
    written = " ".join(row[at] for at in columns)
    if columns and columns[-1] + 1 in free and row[columns[-1] + 1].upper() in ("AM", "PM"):
        columns += (columns[-1] + 1,)
    zone = next((at for at in free if _ZONE.fullmatch(words(names[at]))), None)
    if zone is not None and not any("utc" in words(names[at]) for at in columns):
        without, with_zone = split_date(written), split_date(f"{written} {row[zone]}")
        if without and with_zone and with_zone.zone and not without.zone:
            columns += (zone,)
    return columns


def _may_be_no_time(cell: str) -> bool:
    """A day is coarse. A huge count that is no date is some tool's own, as WinCC's `Time_ms` is."""
    count = re.match(r"\d{11,}", cell)
    return _is_bare_date(cell) or bool(count and not epoch_unit_s(float(count[0])))


def _holds_dates(cells: list[str], example: str) -> bool:
    """Dates with a time of day, or counts since 1970 that move one way, or that are today's."""
    if (date := split_date(example)) and date.seconds is not None and len(example) > 10:
        return True
    if not (_EPOCH.fullmatch(example) and all(map(_EPOCH.fullmatch, cells))):
        return False
    counts = np.array([cell.replace(",", ".") for cell in cells], np.float64)
    ages_s, steps = time.time() - counts * (epoch_unit_s(counts[0]) or 0), np.diff(counts)
    fewer, more = sorted((int(np.sum(steps < 0)), int(np.sum(steps > 0))))
    moves = more >= max(2, 5 * fewer) and ages_s.min() > -366 * DAY_S
    return bool(moves or np.abs(ages_s).max() < DAY_S)


def _date_and_clock(row: Sequence[str], named: int | None, free: list[int]) -> tuple[int, ...]:
    example = "" if named is None else row[named]
    if named is not None and not (_is_bare_date(example) or is_clock(example)):
        return (named,)
    # Without a name to say so, 20260314 is a measurement, unless a time of day stands beside it.
    clock = next((at for at in (named, *free) if at is not None and is_clock(row[at])), None)
    others = [at for at in free if clock is not None or len(row[at]) > 10 or not row[at].isdigit()]
    wanted = _is_bare_date if is_clock(example) else split_date
    date = next((at for at in (named, *others) if at is not None and wanted(row[at])), None)
    if date is not None and not _is_bare_date(row[date]):
        return (date,)
    return tuple(column for column in (date, clock) if column is not None)


def _calendar(names: Sequence[str], row: Sequence[str], free: list[int]) -> tuple[int, ...]:
    """Neighbours named year, month, day, and perhaps hour, minute and second."""

    def fits(at_and_pattern: tuple[int, str]) -> bool:
        at, pattern = at_and_pattern
        return at in free and bool(re.fullmatch(pattern, words(names[at])))

    for year in (at for at in free if re.fullmatch(r"(19|20)\d\d", row[at])):
        columns = tuple(at for at, _ in takewhile(fits, enumerate(_CALENDAR, year)))
        if len(columns) >= 3:
            return columns
    return ()


def _is_bare_date(cell: str) -> bool:
    date = split_date(cell)
    return date is not None and date.seconds is None
