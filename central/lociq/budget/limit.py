"""Budgets as users type them: `3B/reading`, `500MB/month`, `500MB/10y`."""

import calendar
import math
import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Self

from lociq.common.errors import LociqError

_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
LONGEST_PERIOD_S = {
    "hour": 3600,
    "day": 86400,
    "week": 7 * 86400,
    "month": 31 * 86400,
    "year": 366 * 86400,
}
_MONTHS = {"month": 1, "year": 12}
_SPELLINGS = {"h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year", "yr": "year"}
_SPELLINGS |= {unit + plural: unit for unit in LONGEST_PERIOD_S for plural in ("", "s")}
_BUDGET = re.compile(r"(\d{0,15}\.?\d{1,9})\s*([kmg]i?b|b)\s*/\s*([1-9]\d{0,2})?\s*([a-z]+)")
_FIRST_MONDAY = date(1970, 1, 5)


@dataclass(frozen=True)
class Budget:
    """Per reading it caps data. Per period of time it caps every byte."""

    bytes: float
    per: str
    """`reading`, or a unit of time with any count before it: `month`, `30 days`, `10 years`."""
    cycle_start: date | None = None
    """The first day of any one period, in UTC. Without it, periods follow the calendar."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _BUDGET.fullmatch(text.strip().lower())
        unit = match and (_SPELLINGS.get(match[4]) or (match[4] == "reading" and not match[3]))
        if not (match and unit and float(match[1])):
            raise LociqError(
                f"{text!r} is no budget; write bytes above zero per reading, hour, day, week, "
                "month or year, like 3B/reading, 500MB/month, 1GB/30d or 500MB/10y"
            )
        unit = _SPELLINGS.get(match[4], "reading")
        per = f"{match[3]} {unit}s" if match[3] not in (None, "1") else unit
        return cls(float(match[1]) * _BYTES[match[2]], per)

    def __str__(self) -> str:
        return f"{format_bytes(self.bytes)}/{self.per.replace(' ', '')}"

    @property
    def by_time(self) -> bool:
        return self.per != "reading"

    @property
    def period_s(self) -> int:
        """The longest that a period can be."""
        count, unit = self._period
        return count * LONGEST_PERIOD_S[unit]

    def period_around(self, now: float) -> tuple[float, float]:
        """The start and end of the period that holds `now`."""
        count, unit = self._period
        first = self.cycle_start or (_FIRST_MONDAY if unit == "week" else date(1970, 1, 1))
        if unit not in _MONTHS:
            start = now - (now - _months_after(first, 0)) % self.period_s
            return start, start + self.period_s
        today, months = datetime.fromtimestamp(now, UTC), count * _MONTHS[unit]
        passed = (12 * (today.year - first.year) + today.month - first.month) // months * months
        if _months_after(first, passed) > now:
            passed -= months
        return _months_after(first, passed), _months_after(first, passed + months)

    @property
    def _period(self) -> tuple[int, str]:
        count, _, unit = self.per.rpartition(" ")
        return int(count or 1), _SPELLINGS[unit]

    def refuse_below(self, least_bytes: float, need: str) -> None:
        if self.bytes < least_bytes:
            step = 10.0 ** (math.floor(math.log10(least_bytes)) - 2)
            least = replace(self, bytes=math.ceil(least_bytes / step) * step)
            raise LociqError(
                f"a budget of {self} cannot pay for {need}; the least that works is {least}"
            )


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.4g}{unit}"
    return f"{count:.4g}B"


def parse_cycle_start(text: str) -> date:
    """A date, or a day of the month."""
    try:
        return (
            date(1970, 1, int(text)) if len(text.strip()) <= 2 else date.fromisoformat(text.strip())
        )
    except ValueError:
        raise LociqError(
            f"{text!r} is no start of a cycle; write a day of the month, or a date like 2026-03-14"
        ) from None


def _months_after(first: date, months: int) -> float:
    """A cycle that starts on the 31st starts on the last day of a shorter month."""
    year, month = divmod(12 * first.year + first.month - 1 + months, 12)
    day = min(first.day, calendar.monthrange(year, month + 1)[1])
    return datetime(year, month + 1, day, tzinfo=UTC).timestamp()
