"""A table's times, in seconds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.dates import split_date, time_of_day
from lociq.parsing.times import (
    DatedTimes,
    TimeFormat,
    TimeHints,
    counted_times,
    is_clock,
    is_count,
    time_format,
    zone_that_repeats,
)
from lociq.traces.numbers import NumberColumns
from lociq.traces.table import Table
from lociq.traces.trace import Columns

_BATCH = 10_000
_HEAD_CELLS = 500
_REMEDY = "write it like 2026-03-01T18:26:49Z or in seconds, or name another column with --time"


@dataclass(frozen=True)
class TableTimes:
    seconds: Floats
    format: TimeFormat
    example: str
    zone: str | None
    """The likely one, where they name none and repeat the hour in which summer time ends."""

    @cached_property
    def span_s(self) -> tuple[float, float]:
        return self.seconds.min(), self.seconds.max()


def time_hints(given: Columns, remembered: Columns) -> TimeHints:
    chosen = given.over(remembered)
    return TimeHints(
        given.time_unit_s, remembered.time_unit_s, chosen.dates, chosen.zone, chosen.decimal
    )


def written_times(table: Table, parts: tuple[int, ...]) -> list[str]:
    """As the file has them. `parts` are their columns."""
    if len(parts) == 1:
        return table.cells(parts[0])
    return list(map(" ".join, zip(*map(table.cells, parts), strict=True)))


def read_times(
    table: Table, parts: tuple[int, ...], hints: TimeHints, blanks: bool = False
) -> TableTimes:
    """With `blanks`, an empty cell gives NaN."""
    column, example = parts[0], " ".join(map(table.example, parts))
    for part in parts[1:]:
        _check_part(table, part)
    counts = NumberColumns(table, hints.decimal).read(column, True) if is_count(example) else None
    name = " ".join(" ".join([table.names[at], *table.units[at : at + 1]]) for at in parts)
    hints = replace(hints, heading=table.heading)
    try:
        if counts is None:
            format, seconds = _read_texts(written_times(table, parts), name, hints)
        else:
            format = counted_times(name, counts, hints)
            seconds = format.seconds(counts)
    except LociqError as error:
        raise LociqError(
            f"{table.path}: {table.names[column]!r} holds {example[:60]!r}, and {error}"
        ) from error
    unread = ~(np.abs(seconds) < 1e11)
    if unread.any():
        cells = table.texts(column)[unread]
        if bad_cells := [cell for cell in cells[:100_000] if cell or not blanks]:
            table.refuse_cell(column, bad_cells[0], f"which is no time; {_REMEDY}")
    zone, date = None, split_date(example)
    if isinstance(format, DatedTimes) and not (
        format.header_zone or hints.zone or (date and date.zone)
    ):
        zone = zone_that_repeats(seconds[:: _direction(seconds)])
    return TableTimes(seconds, format, example, zone)


def _check_part(table: Table, part: int) -> None:
    """A date without its time of day or its zone would still pass for a time."""
    holds_clocks = is_clock(table.example(part))
    for cell in dict.fromkeys(table.cells(part)):
        if not cell or (holds_clocks and time_of_day(cell.split(" ")[0]) is None):
            table.refuse_cell(part, cell, f"which is no time; {_REMEDY}")


def _read_texts(cells: list[str], name: str, hints: TimeHints) -> tuple[TimeFormat, Floats]:
    format = time_format(name, cells, hints)
    # Only in their order do local times show the repeated hour.
    is_dated = isinstance(format, DatedTimes)
    order = _direction(replace(format).read(cells[:_HEAD_CELLS])) if is_dated else 1
    cells = cells[::order]
    parts = (format.read(cells[at : at + _BATCH]) for at in range(0, len(cells), _BATCH))
    return format, np.concatenate(list(parts))[::order]


def _direction(seconds: Floats) -> int:
    """-1 if the newest rows come first."""
    steps_s = np.diff(seconds)
    return -1 if np.count_nonzero(steps_s < 0) > np.count_nonzero(steps_s > 0) else 1
