"""Dates with a time of day, in any order and with any separator."""

import re
import time
from collections.abc import Iterable, Sequence
from datetime import date
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from lociq.common.errors import LociqError
from lociq.parsing.zones import ZONE

DAY_S = 86400
ORDERS = ("dmy", "mdy", "ymd")
_FIRST_DAY = date(1970, 1, 1).toordinal()
_MONTHS = "jan feb mar|mär|mrz apr may|mai jun jul aug sep oct|okt nov dec|dez"
_MONTH = {
    name: number for number, names in enumerate(_MONTHS.split(), 1) for name in names.split("|")
}
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|t|at|st|nd|rd|th|[年月日]")
_TIME_OF_DAY = re.compile(
    r"(?<![\d:+])(\d\d?)[:h](\d\d?)(?:(?::|min|m)(\d\d?)(?:[.,:](\d+))?s?)?"
    r"(?: ?([AaPp])(?:(?:\. ?)?[Mm])?\b\.?)?"
)
_ZONE = re.compile(rf" ?\[?({ZONE})\]?(?: [A-Z]{{3,5}}$| ?\(.*\)$)?")
_WITHOUT_COLONS = (
    (
        re.compile(r"^((?:19|20)\d\d)(\d\d)(\d\d)[T_ -]?(\d\d):?(\d\d):?(\d\d)"),
        r"\1-\2-\3 \4:\5:\6",
    ),
    (re.compile(r"^((?:19|20)\d\d)([01]\d)([0-3]\d)(?=[ T]\d\d?:)"), r"\1-\2-\3"),
    (re.compile(r"^([\d./-]{6,10})[ T_](\d\d?)[.-](\d\d)[.-](\d\d)"), r"\1 \2:\3:\4"),
)
_ONLY_FIGURES = (
    re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)(\d\d)?(\d\d)?(\d\d)?"),
    re.compile(r"(\d{4}) (\d\d?) (\d\d?) (\d\d?)(?: (\d\d?))?(?: (\d\d?(?:\.\d+)?))?"),
)
"""From the year on: 2026031408, or 2026 3 14 8 from a column for each."""

DateFields = tuple[str, ...]
"""Day, month and year as they are written, in an order that is not yet known."""


class WrittenDate(NamedTuple):
    fields: DateFields
    seconds: float | None
    """Since midnight; None for a bare date."""
    zone: str


def split_date(cell: str) -> WrittenDate | None:
    cell = cell.replace("\u202f", " ").replace("\u00a0", " ").strip()
    if cell.count(":") < 2 or cell[:8].isdigit():
        cell = _with_separators(cell)
    if not (clock := _TIME_OF_DAY.search(cell)):
        fields, seconds, zone = _fields(cell), None, None
    elif (seconds := _since_midnight(clock)) is None:
        return None
    else:
        zone = _ZONE.match(cell, clock.end())
        fields = _fields(f"{cell[: clock.start()]} {cell[(zone or clock).end() :]}")
    return WrittenDate(fields, seconds, zone[1] if zone else "") if fields else None


def _with_separators(cell: str) -> str:
    for pattern in _ONLY_FIGURES:
        if figures := pattern.fullmatch(cell):
            year, month, day, *clock = figures.groups("0")
            return f"{year}-{month}-{day} {':'.join(clock) if figures[4] else ''}"
    for pattern, spelt_out in _WITHOUT_COLONS:
        cell = pattern.sub(spelt_out, cell)
    return cell


def time_of_day(cell: str) -> float | None:
    clock = _TIME_OF_DAY.fullmatch(cell.replace("\u202f", " "))
    return _since_midnight(clock) if clock else None


def _since_midnight(clock: re.Match[str]) -> float | None:
    hours, minutes = int(clock[1]), int(clock[2])
    seconds = float(f"{clock[3] or 0}.{clock[4] or 0}")
    if clock[5] and hours <= 12:
        hours = hours % 12 + (12 if clock[5] in "Pp" else 0)
    if hours > 24 or minutes > 59 or seconds >= 61:  # 24:00 and leap seconds exist
        return None
    return hours * 3600 + minutes * 60 + seconds


@lru_cache(256)
def _fields(text: str) -> DateFields | None:
    tokens = re.findall(r"[0-9]+|[^\W\d_]+", text.lower())
    fields = tuple(token for token in tokens if not _FILLER.fullmatch(token))
    is_list = re.search(r"\d,\d+,\d", text)
    if len(fields) != 3 or is_list or all(day_of(fields, order) is None for order in ORDERS):
        return None
    return fields


@lru_cache(256)
def day_of(fields: DateFields, order: str) -> int | None:
    """Days since 1970. Neither 2026-03-04 nor 4 Mar 2026 needs an order."""
    if len(fields[0]) == 4 and fields[0].isdigit():
        order = "ymd"
    elif not fields[0].isdigit():
        order = "mdy"
    elif not fields[1].isdigit() and len(fields[2]) == 4:
        order = "dmy"
    year, month, day = (fields[order.index(part)] for part in "ymd")
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 70 else 1900
        moment = date(century + int(year), _MONTH.get(month[:3]) or int(month), int(day))
    except (ValueError, OverflowError):
        return None
    return moment.toordinal() - _FIRST_DAY


def date_order(dates: Sequence[WrittenDate], example: str, given: str | None) -> str:
    """Which of day, month and year comes first. Raise LociqError if the dates do not show it."""
    written = [date.fields for date in dates]
    written = written[:1] + [after for before, after in pairwise(written) if after != before]
    days = {order: _known(day_of(fields, order) for fields in written) for order in ORDERS}
    orders = [order for order in ORDERS if len(days[order]) == max(map(len, days.values()))]
    if given in orders:
        return given
    if all(days[order] == days[orders[0]] for order in orders):
        return orders[0]

    # An order that takes days for years makes the readings travel 365 times as far.
    travel = {order: sum(abs(b - a) for a, b in pairwise(days[order])) for order in orders}
    orders = [order for order in orders if travel[order] <= 100 * min(travel.values())]
    orders = [order for order in orders if _runs_through_midnight(dates, order)] or orders
    next_year = time.time() / DAY_S + 366
    orders = [order for order in orders if max(days[order]) < next_year] or orders
    # Few tools put a short year first, so that reading stays only if it gives the latest dates.
    if "ymd" in orders and max(days["ymd"]) < max(max(days[order]) for order in orders):
        orders.remove("ymd")
    if {"dmy", "mdy"} <= set(orders) and re.match(r"(?i)\d+\.(?!.*[ap]m)", example):
        orders.remove("mdy")  # no country with a 24-hour clock writes the month first with points
    if any(days[order] != days[orders[0]] for order in orders):
        raise LociqError(
            "no date shows whether the day, the month or the year is first; "
            f"add --dates {' or '.join(orders)}"
        )
    return orders[0]


def _known(days: Iterable[int | None]) -> list[int]:
    return [day for day in days if day is not None]


def _runs_through_midnight(dates: Sequence[WrittenDate], order: str) -> bool:
    """Whether some change of date is a step in time like those within a day."""
    within_days, between_days = [], []
    for before, after in pairwise(dates):
        step_s = (after.seconds or 0) - (before.seconds or 0)
        if before.fields == after.fields:
            within_days.append(abs(step_s))
        else:
            days = (day_of(after.fields, order) or 0) - (day_of(before.fields, order) or 0)
            between_days.append(abs(days * DAY_S + step_s))
    moving = sorted(step_s for step_s in within_days if step_s)
    return bool(moving and between_days) and min(between_days) <= 3 * moving[len(moving) // 2]
