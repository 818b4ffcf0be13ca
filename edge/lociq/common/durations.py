"""Lengths of time as users type them: `250ms`, `1s`, `20min`, `6h`, `30d`."""

import re

from lociq.common.errors import LociqError

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    """Return seconds, always above zero. A bare number is seconds."""
    match = re.fullmatch(r"(\d{0,12}\.?\d{1,9})\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in _SECONDS or not float(match[1]):
        raise LociqError(
            f"{text!r} is no length of time; write it like 250ms, 1s, 20min, 6h or 30d"
        )
    return float(match[1]) * _SECONDS[match[2]]


def format_duration(seconds: float) -> str:
    """Such as `40 min` or `2.5 h`."""
    unit = next((unit for unit in ("d", "h", "min") if seconds >= 2 * _SECONDS[unit]), "s")
    count = seconds / _SECONDS[unit]
    return f"{count:.2g} {unit}" if count < 10 else f"{count:.0f} {unit}"
