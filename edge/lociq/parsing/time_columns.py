"""Which columns of a table give a row's time. Their cells, joined by spaces, are that time."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile

from lociq.parsing.dates import split_date
from lociq.parsing.names import words
from lociq.parsing.times import is_clock

_CALENDAR = (
    *("year|yr|yy(yy)?", "month|mon?|mm", "day|dd|dy"),
    *("hour|hr|hh", "min(ute)?|m[mn]", "sec(ond)?|ss"),
)
_ZONE = re.compile(r"tz( .+)?|time ?zone|(utc|gmt) offset")


def time_columns(
    names: Sequence[str], row: Sequence[str], named: int | None, taken: Collection[int | None]
) -> tuple[int, ...]:
    """`named` is the column whose name says that it is the time. Others show by `row`'s cells."""
    free = [at for at in range(len(names)) if at not in taken]
    columns = _date_and_clock(row, named, free) or _calendar(names, row, free)
    written = " ".join(row[at] for at in columns)
    if columns and columns[-1] + 1 in free and row[columns[-1] + 1].upper() in ("AM", "PM"):
        columns += (columns[-1] + 1,)
    zone = next((at for at in free if _ZONE.fullmatch(words(names[at]))), None)
    if zone is not None and not any("utc" in words(names[at]) for at in columns):
        without, with_zone = split_date(written), split_date(f"{written} {row[zone]}")
        if without and with_zone and with_zone.zone and not without.zone:
            columns += (zone,)
    return columns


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
