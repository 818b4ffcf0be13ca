"""A column of times, in seconds. Dates count from 1970.

One cell seldom shows its format, so `time_format` looks at many. Where they could be read in two
ways it raises LociqError, whose message ends with the flag to give.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import groupby

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.dates import DAY_S, date_order, day_of, split_date, time_of_day
from lociq.parsing.names import UNITS_S, unit_in, words
from lociq.parsing.numbers import AmbiguousNumberError, decimal_mark, read_number
from lociq.parsing.zones import SUMMER_TIME_ZONES, zone_in_header, zone_of

EPOCH = datetime(1970, 1, 1)
_EPOCH_YEARS_S = (6e8, 4.2e9)  # 1989 to 2103
_SERIAL_DAYS = (36526, 55000)  # A spreadsheet's numbers for 2000 to 2050
_SERIAL_1970 = 25569
_COUNT = re.compile(r"[-+−]?[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?")
_STOPWATCH = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_starts_like_iso = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d").match
_AFTER_THE_HOUR = re.compile(r"[^:]*\d(:[0-5]\d(?::[0-5]\d(?:[.,]\d{1,9})?)?)")
_DIGITS_S = np.array([0, 600, 60, 0, 10, 1, 0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 0, 0, 0])
_HIGHEST_DIGITS = np.array([0, 5, 9, 0, 5, 9, 0, 9, 9, 9, 9, 9, 9, 9, 9, 9], np.uint8)
"""For each character of `:59:59.999999999`: the seconds that 1 is there, and its highest value."""
_CELLS_WORTH_A_PASS = 50
_SAMPLE_DATES = 500
_DAWN_H = 6
"""Recordings seldom start before it, so 03:10 may well be a stopwatch's and 08:10 is a clock's."""


@dataclass(frozen=True)
class TimeHints:
    unit_s: float | None = None
    """The user's word on what 1 means, in a count or in the last field of 12:30."""
    usual_unit_s: float | None = None
    """The same from a model's training, which yields to what the file itself says."""
    dates: str | None = None
    zone: str | None = None
    decimal: str | None = None
    heading: str = ""
    """Whatever stands above the header."""


@dataclass(frozen=True)
class CountedTimes:
    """Numbers, which count from 1970 or from the start of a recording."""

    unit_s: float
    dated: bool = False
    decimal: str | None = None

    def read(self, cells: Sequence[str]) -> Floats:
        return self.seconds(_counts(cells, self.decimal))

    def seconds(self, counts: Floats) -> Floats:
        if self.dated and self.unit_s == DAY_S:
            return ((counts - _SERIAL_1970) * DAY_S).round(3)
        with np.errstate(over="ignore"):
            return (counts * self.unit_s).round(6)


@dataclass
class ClockTimes:
    """What a clock or a stopwatch shows. With two fields, the last counts `unit_s` seconds."""

    unit_s: float
    wraps: bool = True
    """A step back of over half a day is midnight."""
    _days: int = 0
    _last_s: float = math.nan

    def read(self, cells: Sequence[str]) -> Floats:
        return np.array([self._read(cell) for cell in cells], np.float64).round(6)

    def _read(self, cell: str) -> float:
        if shown := _STOPWATCH.fullmatch(cell):
            seconds = int(shown[2]) * 60 + float(shown[3].replace(",", "."))
            seconds = seconds + int(shown[1]) * 3600 if shown[1] else seconds * self.unit_s
        elif (on_the_clock := time_of_day(cell)) is not None:
            seconds = on_the_clock
        else:
            return math.nan
        self._days += self.wraps and seconds - self._last_s < -DAY_S / 2
        self._last_s = seconds
        return seconds + self._days * DAY_S


@dataclass
class DatedTimes:
    order: str
    header_zone: str
    given_zone: str | None
    _last_s: float = -math.inf
    _shares_times: bool = False
    """Several rows have one time, so a repeated 02:00 is no sign that summer time has ended."""

    def read(self, cells: Sequence[str]) -> Floats:
        runs = (self._read_aligned(list(run)) for _, run in groupby(cells, len))
        return np.concatenate([np.empty(0), *runs]).round(6)

    def _read_aligned(self, cells: list[str]) -> Floats:
        """Cells of one length. Of those that differ only in their minutes and seconds, the first
        and the last are read in full, and the digits of the others are added to that hour."""
        if len(cells) < _CELLS_WORTH_A_PASS or not (clock := _AFTER_THE_HOUR.match(cells[0])):
            return np.array(list(map(self._read, cells)))
        text = bytearray("".join(cells), "latin-1", "replace")
        chars, width = np.frombuffer(text, np.uint8).reshape(len(cells), -1), len(clock[1])
        zeros = np.frombuffer(re.sub(r"\d", "0", clock[1]).encode(), np.uint8)
        digits = chars[:, slice(*clock.span(1))] - zeros
        if (digits > _HIGHEST_DIGITS[:width]).any() or text.count(b":") % len(cells):
            return np.array(list(map(self._read, cells)))
        within_s = digits @ _DIGITS_S[:width]
        chars[:, slice(*clock.span(1))] = zeros
        hours = np.frombuffer(text, f"S{len(cells[0])}")
        is_new = np.r_[True, (hours[1:] != hours[:-1]) | (np.diff(within_s) < 0), True]
        read = np.flatnonzero(is_new[:-1] | is_new[1:])
        hours_s = np.rint([self._read(cells[row]) for row in read.tolist()] - within_s[read])
        return np.asarray(np.repeat(hours_s, np.diff(read, append=len(cells))) + within_s)

    def _read(self, cell: str) -> float:
        try:  # ten times as quick as the general way
            moment = datetime.fromisoformat(cell if _starts_like_iso(cell) else "")
        except ValueError:
            date = split_date(cell)
            if date is None or (day := day_of(date.fields, self.order)) is None:
                return math.nan
            return self._in_zone(day * DAY_S + (date.seconds or 0), date.zone)
        if moment.tzinfo:
            return moment.timestamp()
        return self._in_zone((moment - EPOCH).total_seconds(), "")

    def _in_zone(self, local_s: float, written: str) -> float:
        if not (written or self.header_zone or self.given_zone):
            return local_s
        zone = zone_of(written or self.header_zone, self.given_zone)
        seconds = local_s - _offset_s(zone, local_s, repeated=False)
        is_same = seconds == self._last_s
        if seconds < self._last_s or (is_same and not (local_s % 3600 or self._shares_times)):
            seconds = local_s - _offset_s(zone, local_s, repeated=True)
        self._shares_times |= seconds == self._last_s
        self._last_s = seconds
        return seconds


def _offset_s(zone: tzinfo, local_s: float, repeated: bool) -> float:
    """`repeated` takes the second of the two hours that share a name when summer time ends."""
    offset = zone.utcoffset(None)
    if offset is None:
        offset = zone.utcoffset((EPOCH + timedelta(seconds=local_s)).replace(fold=repeated))
    return offset.total_seconds() if offset else 0.0


def zone_that_repeats(local_s: Floats) -> str | None:
    """A zone whose summer time ends where these times, which name none, go back by an hour."""
    steps_s = np.diff(local_s)
    if not (steps_s > 0).any():
        return None
    slack_s = max(2 * np.median(steps_s[steps_s > 0]), 600)
    for back in np.flatnonzero((steps_s < 0) & (np.abs(steps_s + 3600) < slack_s))[:1000].tolist():
        for name in SUMMER_TIME_ZONES:
            zone, pair_s = zone_of("", name), local_s[back : back + 2].tolist()
            if all(_offset_s(zone, s, False) > _offset_s(zone, s, True) for s in pair_s):
                return name
    return None


TimeFormat = CountedTimes | ClockTimes | DatedTimes
"""`read` takes a column's cells in their order, and gives NaN for one that is no time."""


def time_format(name: str, cells: Sequence[str], hints: TimeHints) -> TimeFormat:
    example = next(filter(None, cells), "")
    if is_count(example) or (example.isdigit() and not _are_dates(cells, hints)):
        mark = hints.decimal or decimal_mark(cells, "")
        counted = counted_times(name, _counts(cells, mark), hints)
        return CountedTimes(counted.unit_s, counted.dated, mark)
    if is_clock(example):
        return ClockTimes(_last_field_s(name, cells, hints))
    sample = [*cells[: -1 : len(cells) // _SAMPLE_DATES + 1], *cells[-1:]]
    dates = list(filter(None, map(split_date, [example] if _starts_like_iso(example) else sample)))
    order = date_order(dates, example, hints.dates)
    return DatedTimes(order, zone_in_header(name, hints.heading), hints.zone)


def is_count(cell: str) -> bool:
    return bool(_COUNT.fullmatch(cell)) and split_date(cell) is None


def _are_dates(figures: Sequence[str], hints: TimeHints) -> bool:
    """A count passes through 20260314 too, but soon reaches a number that is no date."""
    return not hints.unit_s and all(split_date(cell) for cell in figures if cell)


def is_clock(cell: str) -> bool:
    return bool(_STOPWATCH.fullmatch(cell)) or time_of_day(cell) is not None


def has_two_fields(cell: str) -> bool:
    """12:30 is hours and minutes, or minutes and seconds."""
    return cell.count(":") == 1 and bool(_STOPWATCH.fullmatch(cell))


def epoch_unit_s(count: float) -> float | None:
    """The unit in which `count` would be a date of our time."""
    units_s = (UNITS_S[unit] for unit in ("s", "ms", "us", "ns"))
    return next((u for u in units_s if _EPOCH_YEARS_S[0] < count * u < _EPOCH_YEARS_S[1]), None)


def _counts(cells: Sequence[str], mark: str | None) -> Floats:
    try:
        counts = [read_number(cell, mark) if _COUNT.fullmatch(cell) else None for cell in cells]
    except AmbiguousNumberError:
        raise LociqError(f"it has a number {AmbiguousNumberError.REMEDY}") from None
    return np.array(counts, np.float64)


def _last_field_s(name: str, cells: Sequence[str], hints: TimeHints) -> float:
    if hints.unit_s in (1, 60):
        return hints.unit_s
    short = [cell for cell in cells if has_two_fields(cell)]
    leading = [int(cell.partition(":")[0]) for cell in short]
    if not short or re.search(r"\bhh? mm?\b", words(name)):
        return 60.0
    has_fractions = not all(cell.replace(":", "").isdigit() for cell in short)
    if has_fractions or max(leading) > 24 or re.search(r"\bmm? ss?\b", words(name)):
        return 1.0
    if hints.usual_unit_s in (1, 60):
        return hints.usual_unit_s
    if leading[0] >= _DAWN_H and "elapsed" not in words(name):
        return 60.0
    raise LociqError(
        "it may be minutes and seconds, or hours and minutes; add --time-unit s or min, "
        "for the last field"
    )


def counted_times(name: str, counts: Floats, hints: TimeHints) -> CountedTimes:
    counts = counts[np.isfinite(counts)]
    unit_s = hints.unit_s or unit_in(name)
    if not len(counts):
        return CountedTimes(unit_s or 1.0)
    since_1970_s = epoch_unit_s(float(np.median(counts)))
    # A name such as `minute_ts` gives no unit to a count since 1970.
    if since_1970_s and (unit_s in (None, since_1970_s) or (unit_s or 0) > 1):
        return CountedTimes(since_1970_s, dated=True)
    unit_s = unit_s or hints.usual_unit_s
    serial = _SERIAL_DAYS[0] < counts.min() and counts.max() < _SERIAL_DAYS[1]
    if serial and (unit_s == DAY_S or ("date" in words(name) and not unit_s)):
        return CountedTimes(DAY_S, dated=True)
    if unit_s:
        return CountedTimes(unit_s)
    if serial and (np.abs(counts - counts.round(3)) > 1e-6).any():
        doubt = "may be a spreadsheet's dates; add --time-unit d if so, or else --time-unit s"
    elif re.search(r"(?i)millisec|\bms\b", hints.heading):
        doubt = "may be milliseconds, which the file's heading mentions; add --time-unit ms or s"
    elif np.median(counts) > _EPOCH_YEARS_S[1]:
        doubt = "are too large for seconds; add --time-unit ms, us or ns"
    elif step := _step_unlike_seconds(name, counts):
        doubt = f"are {step:g} apart, which may be milliseconds; add --time-unit ms or s"
    else:
        return CountedTimes(1.0)
    raise LociqError(f"its numbers {doubt}")


def _step_unlike_seconds(name: str, counts: Floats) -> float | None:
    """Boards count milliseconds since they started, in steady steps such as 16, 20 or 3000.
    Loggers that count seconds step by a few, or by quarters of a minute. A column called
    `timestamp` is more often a board's, so there only 1 and whole minutes pass."""
    steps = np.diff(counts)
    if len(steps := steps[steps > 0]) < 3:
        return None
    step = float(np.median(steps))
    steady = np.mean(np.abs(steps - step) <= step / 4) > 0.8
    few, round_s = (1.5, 60) if words(name) in ("timestamp", "time stamp", "ts") else (10.5, 15)
    like_seconds = step < few or (round(step) % round_s == 0 and round(step) % 1000 != 0)
    return step if steady and not like_seconds else None
