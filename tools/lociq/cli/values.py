"""Types for argparse, whose errors name the flag."""

import argparse
import math
from collections.abc import Callable
from typing import TypeVar

from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError

_Value = TypeVar("_Value")


def parsed_by(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    def convert(text: str) -> _Value:
        try:
            return parse(text)
        except LociqError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is no whole number from {least} to {most}")
        return int(text)

    return convert


duration = parsed_by(parse_duration)


def whole_seconds(text: str) -> int:
    return round(duration(text))


def positive_number(text: str) -> float:
    try:
        if 0 < (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is no number above zero")


def fraction(text: str) -> float:
    """From `0.1` or `10%`."""
    number = positive_number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if number > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is above 1; give a share, such as 1% or 0.01")
    return number
