"""Budgets as users type them: `3B/reading`, `500MB/month`."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from lociq.common.errors import LociqError

_UNITS = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
LONGEST_PERIOD_S = {"hour": 3600, "day": 86400, "month": 31 * 86400}


@dataclass(frozen=True)
class Budget:
    """Per reading it caps data. Per hour, day or calendar month (UTC) it caps upkeep too."""

    bytes: float
    per: str

    @classmethod
    def parse(cls, text: str) -> Self:
        pattern = r"(\d{0,15}\.?\d{1,9})\s*([kmg]i?b|b)\s*/\s*(reading|hour|day|month)"
        match = re.fullmatch(pattern, text.strip().lower())
        if not match or not float(match[1]):
            raise LociqError(
                f"{text!r} is no budget; write bytes above zero per reading, hour, day or month, "
                "like 3B/reading or 500MB/month"
            )
        return cls(float(match[1]) * _UNITS[match[2]], match[3])

    def __str__(self) -> str:
        return f"{format_bytes(self.bytes)}/{self.per}"

    @property
    def by_time(self) -> bool:
        return self.per != "reading"

    def period_around(self, now: float) -> tuple[float, float]:
        """The start and end of the calendar period that holds `now`."""
        if self.per != "month":
            length = LONGEST_PERIOD_S[self.per]
            return now // length * length, (now // length + 1) * length
        today = datetime.fromtimestamp(now // 86400 * 86400, UTC)
        start = today.replace(day=1)
        return start.timestamp(), (start + timedelta(32)).replace(day=1).timestamp()

    def refuse_below(self, least_bytes: float, need: str) -> None:
        if self.bytes < least_bytes:
            step = 10.0 ** (math.floor(math.log10(least_bytes)) - 2)
            least = Budget(math.ceil(least_bytes / step) * step, self.per)
            raise LociqError(
                f"a budget of {self} cannot pay for {need}; the least that works is {least}"
            )


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.4g}{unit}"
    return f"{count:.4g}B"
