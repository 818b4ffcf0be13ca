"""A table's times, in seconds. DuckDB reads plain ISO 8601, and `lociq.parsing` all the rest."""

from dataclasses import dataclass, replace

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.dates import time_of_day
from lociq.parsing.times import (
    DatedTimes,
    TimeFormat,
    TimeHints,
    counted_times,
    is_clock,
    is_count,
    time_format,
)
from lociq.traces.numbers import NumberColumns
from lociq.traces.table import Table, text
from lociq.traces.trace import Columns

_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?"
_ISO_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
_REMEDY = "write it like 2026-03-01T18:26:49Z or in seconds, or name another column with --time"


@dataclass(frozen=True)
class TableTimes:
    seconds: Floats
    format: TimeFormat
    example: str


def time_hints(given: Columns, remembered: Columns) -> TimeHints:
    chosen = given.over(remembered)
    return TimeHints(
        given.time_unit_s, remembered.time_unit_s, chosen.dates, chosen.zone, chosen.decimal
    )


def written_time(parts: tuple[int, ...]) -> str:
    """SQL for the time as the file has it. `parts` are its columns."""
    return " || ' ' || ".join(map(text, parts))


def read_times(
    table: Table, parts: tuple[int, ...], hints: TimeHints, blanks: bool = False
) -> TableTimes:
    """With `blanks`, an empty cell gives NaN."""
    column, example = parts[0], " ".join(map(table.example, parts))
    for part in parts[1:]:
        _check_part(table, part)
    counts = NumberColumns(table, hints.decimal).read(column, True) if is_count(example) else None
    name = " ".join(table.name_and_unit(part) for part in parts)
    hints = replace(hints, heading=table.heading)
    try:
        if counts is None:
            format, seconds = _read_texts(table, written_time(parts), name, example, hints)
        else:
            format = counted_times(name, counts, hints)
            seconds = format.seconds(counts)
    except LociqError as error:
        raise LociqError(
            f"{table.path}: {table.names[column]!r} holds {example[:60]!r}, and {error}"
        ) from error
    unread = ~(np.abs(seconds) < 1e11)
    if unread.any():
        cells = table.fetch(text(column))[unread]
        if bad_cells := [cell for cell in cells[:100_000] if cell or not blanks]:
            table.refuse_cell(column, bad_cells[0], f"which is no time; {_REMEDY}")
    return TableTimes(seconds, format, example)


def _check_part(table: Table, part: int) -> None:
    """A date without its time of day or its zone would still pass for a time."""
    holds_clocks = is_clock(table.example(part))
    for cell in table.fetch(text(part)):
        if not cell or (holds_clocks and time_of_day(cell.split(" ")[0]) is None):
            table.refuse_cell(part, cell, f"which is no time; {_REMEDY}")


def _read_texts(
    table: Table, written: str, name: str, example: str, hints: TimeHints
) -> tuple[TimeFormat, Floats]:
    if not table.first("1", f"not regexp_full_match({written}, '{_ISO}{_ISO_ZONE}?')"):
        format = time_format(name, [example], hints)
        in_utc = isinstance(format, DatedTimes) and not (format.header_zone or format.given_zone)
        if in_utc or not table.first("1", f"regexp_full_match({written}, '{_ISO}')"):
            seconds = table.fetch(f"epoch(try_cast({written} as timestamptz))")
            return format, np.ma.filled(seconds, np.nan).round(6)
    cells = table.fetch(written).tolist()
    format = time_format(name, cells, hints)
    return format, format.read(cells)
