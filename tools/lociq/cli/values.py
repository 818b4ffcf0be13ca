"""Types for flags. The parser adds the flag's name to a LociqError that they raise."""

import math
from collections.abc import Callable
from contextlib import suppress

from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.protocol.topics import checked_name


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise LociqError(f"{text!r} is no whole number from {least} to {most}")
        return int(text)

    return convert


def subject_id(text: str) -> str:
    checked_name(text.removeprefix("group/"), "a device's id or a group's name")
    return text


def whole_seconds(text: str) -> int:
    return round(parse_duration(text))


def positive_number(text: str) -> float:
    with suppress(ValueError):
        if 0 < (number := float(text)) < math.inf:
            return number
    raise LociqError(f"{text!r} is no number above zero")


def fraction(text: str) -> float:
    """From `0.1` or `10%`."""
    number = positive_number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if number > 1:
        raise LociqError(f"{text!r} is above 1; give a share, such as 1% or 0.01")
    return number
