"""The flags that say how cells are read. Traces and live inputs take the same ones."""

import argparse
import codecs

from lociq.cli.flags import AddFlag
from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.parsing.dates import ORDERS
from lociq.parsing.names import UNITS_S
from lociq.parsing.zones import zone_named

DECIMAL_MARKS = {"point": ".", "comma": ","}


def add_parsing_arguments(add: AddFlag) -> None:
    add("--where COL=VALUE...", "read only the rows with this value, such as id=11", type=_pair)
    add(
        "--map OLD=NEW...",
        "rename a column, or the start of dotted names; * in OLD matches any text",
        type=_pair,
    )
    add(
        "--missing MARK...",
        "a number or word that marks a failed value (default: -127, -9999 and the like)",
    )
    add("--decimal", "the decimal mark, where 1,234 leaves it open", choices=DECIMAL_MARKS)
    add("--encoding NAME", "of the text, such as cp1251", type=_encoding)
    add(
        "--time-unit UNIT",
        f"the unit of numeric times ({', '.join(UNITS_S)}), or of the last field of 12:30; "
        "with no time column, the time between rows, such as 40ms",
    )
    add("--dates", "the order of day, month and year, as in 03/04/26", choices=ORDERS)
    add(
        "--zone ZONE",
        "of times that name none, such as Europe/Berlin or +01:00 (default: UTC)",
        type=_zone,
    )


def time_unit_s(args: argparse.Namespace) -> float | None:
    return (
        (UNITS_S.get(args.time_unit) or parse_duration(args.time_unit)) if args.time_unit else None
    )


def _pair(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise LociqError(f"{text!r} lacks a name, a = or a value")
    return name, value


def _encoding(name: str) -> str:
    try:
        b" ".decode(name, "replace")
    except LookupError:
        raise LociqError(f"{name!r} is no encoding, as cp1252 is") from None
    return codecs.lookup(name).name.removesuffix("-sig")  # a byte order mark is always skipped


def _zone(text: str) -> str:
    if zone_named(text) is None:
        raise LociqError(f"{text!r} is no zone, as Europe/Berlin and +01:00 are")
    return text
