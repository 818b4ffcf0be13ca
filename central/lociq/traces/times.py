"""Cells as times, in seconds. Dates count from 1970, and are UTC unless they give an offset."""

import re
from dataclasses import dataclass

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.traces.names import UNITS_S, unit_in, words
from lociq.traces.numbers import Numbers
from lociq.traces.table import Table, text
from lociq.traces.trace import Columns

_DAY_S = 86400
_EPOCH_YEARS_S = (6e8, 4.2e9)  # 1989 to 2103
_SERIAL_DAYS = (36526, 55000)  # A spreadsheet's numbers for 2000 to 2050
_SERIAL_1970 = 25569

_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(?:(\d{4})|(\d\d))(?:[ ,T]+|$)"
_COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[T_ ]?(\d\d):?(\d\d):?(\d\d)"
_MONTH_NAME = r"^(\d\d?[ -][A-Za-z]{3,9}[ -]|[A-Za-z]{3,9} \d\d?,? )\d{4}"
_TIME_OF_DAY = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?"
_CLOCKS_24H = (" %H:%M:%S", " %H:%M", " %H:%M:%S.%f", "")
_CLOCKS_12H = (" %I:%M:%S %p", " %I:%M %p", " %I:%M:%S.%f %p")
_NAMED_DATES = ("%d %b %Y", "%b %d %Y", "%d-%b-%Y", "%d %B %Y", "%B %d %Y")


def is_date(cell: str) -> bool:
    return any(re.match(pattern, cell) for pattern in (_YEAR_FIRST, _YEAR_LAST, _MONTH_NAME))


def is_time_of_day(cell: str) -> bool:
    return bool(re.fullmatch(_TIME_OF_DAY, cell))


@dataclass(frozen=True)
class Clock:
    """SQL for the time of a table's rows."""

    seconds: str
    written: str
    unit_s: float | None = None
    """The unit, where the times are numbers that count from the start of a recording."""
    wraps: bool = False

    def read(self, table: Table) -> Floats:
        seconds: Floats = np.asarray(table.fetch(self.seconds), np.float64).round(6)
        if self.wraps:
            seconds[1:] += _DAY_S * np.cumsum(np.diff(seconds) < -_DAY_S / 2)
        return seconds


def find_clock(
    table: Table, parts: tuple[int, ...], given: Columns, remembered: Columns, blanks: bool = False
) -> Clock:
    """`parts` is one column, or a date and a time of day. With `blanks`, empty cells give NaN."""
    column, written = parts[0], " || ' ' || ".join(map(text, parts))
    example = " ".join(map(table.example, parts))
    if re.fullmatch(r"[-+−]?[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?", example) and not (
        is_date(example) or re.match(_COMPACT + "$", example)
    ):
        number = Numbers(table, given.decimal or remembered.decimal).sql(column)
        clock = _counted(table, column, number, given.time_unit_s, remembered.time_unit_s)
    elif is_time_of_day(example):
        clock = Clock(_parsed(f"'1970-01-01 ' || {written}"), written, wraps=True)
    elif re.match(_YEAR_LAST, example):
        order = given.dates or remembered.dates
        clock = Clock(_year_last(table, column, written, order), written)
    elif re.match(_COMPACT, example):
        iso = rf"regexp_replace({written}, '{_COMPACT}', '\1-\2-\3 \4:\5:\6')"
        clock = Clock(_parsed(iso), written)
    else:
        clock = Clock(_parsed(written), written)
    if blanks:
        seconds = f"if({written} = '', 'nan'::double, {clock.seconds})"
        unread = f"{written} <> '' and not coalesce(isfinite({clock.seconds}), false)"
        clock = Clock(seconds, written, clock.unit_s)
    else:
        unread = f"not coalesce(abs({clock.seconds}) < 1e11, false)"
    remedy = "write it like 2026-03-01T18:26:49Z or in seconds, or name another column with --time"
    for part in parts[1:]:
        table.refuse(
            part,
            f"not regexp_full_match({text(part)}, '{_TIME_OF_DAY}')",
            f"which is no time; {remedy}",
        )
    table.refuse(column, unread, f"which is no time; {remedy}")
    return clock


def _parsed(cell: str) -> str:
    """SQL for a date with its year first, or its month by name."""
    dashed = rf"regexp_replace({cell}, '{_YEAR_FIRST}', '\1-\2-\3')"
    spaced = rf"regexp_replace(replace({dashed}, ',', ''), '\s*([AaPp][Mm])$', ' \1')"
    named = [date + clock for date in _NAMED_DATES for clock in (*_CLOCKS_24H, *_CLOCKS_12H)]
    twelve_hour = ["%Y-%m-%d" + clock for clock in _CLOCKS_12H]
    # A plain cast would take 04/03/24 for the year 4, and PM for a time zone.
    return (
        f"case when regexp_matches({cell}, '^[0-9]{{4}}-[^,Mm]+$') "
        f"then epoch(try_cast({cell} as timestamptz)) "
        f"when regexp_matches({cell}, '{_YEAR_FIRST}[^Mm]*$') "
        f"then epoch(try_cast(replace({dashed}, ',', '.') as timestamptz)) "
        f"when regexp_matches({cell}, '{_YEAR_FIRST}') "
        f"then epoch(try_strptime({spaced}, {twelve_hour})) "
        f"when regexp_matches({cell}, '{_MONTH_NAME}') "
        f"then epoch(try_strptime({spaced}, {named})) end"
    )


def _year_last(table: Table, column: int, written: str, order: str | None) -> str:
    """The dates themselves decide between day and month first, and then the user."""
    first, second = (
        f"try_cast(regexp_extract({written}, '{_YEAR_LAST}', {n}) as int)" for n in (1, 2)
    )
    day_first, month_first = table.summary(f"max({first}) > 12, max({second}) > 12")
    if day_first or month_first:
        order = "dmy" if day_first else "mdy"
    elif order is None and not re.match(r"\d+\.", table.example(column)):
        table.refuse(
            column,
            f"{first} <> {second}",
            "and no date shows whether the day or the month is first; add --dates dmy or mdy",
        )
    month_day = r"\1-\2" if order == "mdy" else r"\2-\1"
    iso = rf"regexp_replace({written}, '{_YEAR_LAST}', '\3\4-{month_day} ')"
    return _parsed(rf"trim(regexp_replace({iso}, '^(\d\d)-', '20\1-'))")


def _counted(
    table: Table, column: int, number: str, given_s: float | None, remembered_s: float | None
) -> Clock:
    name = table.names[column]
    finite = f"filter (isfinite({number}))"
    low, middle, high, fine = table.summary(
        f"min({number}) {finite}, quantile_disc({number}, 0.5) {finite}, max({number}) {finite}, "
        f"bool_or(abs({number} - round({number}, 3)) > 1e-6) {finite}"
    )
    unit_s = given_s or unit_in(name)
    if middle is None:
        return Clock(number, text(column))
    for epoch_unit_s in [unit_s] if unit_s else [UNITS_S[unit] for unit in ("s", "ms", "us", "ns")]:
        if epoch_unit_s <= 1 and _EPOCH_YEARS_S[0] < middle * epoch_unit_s < _EPOCH_YEARS_S[1]:
            return Clock(f"{number} * {epoch_unit_s!r}::double", text(column))
    unit_s = unit_s or remembered_s
    dated = "date" in words(name)
    serial = _SERIAL_DAYS[0] < low and high < _SERIAL_DAYS[1]
    if serial and (unit_s == _DAY_S or (dated and not unit_s)):
        return Clock(f"round(({number} - {_SERIAL_1970}) * {_DAY_S}, 3)", text(column))
    if unit_s is None:
        doubt = None
        if serial and fine:
            doubt = "may be a spreadsheet's dates; add --time-unit d if so, or else --time-unit s"
        elif re.search(r"(?i)millisec|\bms\b", table.preamble):
            doubt = (
                "may be milliseconds, which the file's heading mentions; add --time-unit ms or s"
            )
        elif middle > _EPOCH_YEARS_S[1]:
            doubt = "are too large for seconds; add --time-unit ms, us or ns"
        if doubt:
            raise LociqError(f"{table.path}: the numbers in {name!r} {doubt}")
    return Clock(f"{number} * {unit_s or 1.0!r}::double", text(column), unit_s or 1.0)
