"""Which columns hold the time, the source and the label."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from lociq.parsing.headers import is_value
from lociq.parsing.names import LABEL, SOURCE, TIME
from lociq.parsing.time_columns import time_columns
from lociq.parsing.times import is_count
from lociq.traces.measurements import FEWEST_ROWS
from lociq.traces.sources import is_cause
from lociq.traces.table import Table
from lociq.traces.trace import Columns

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ColumnRoles:
    time: tuple[int, ...]
    """The columns whose cells, joined by spaces, are the time."""
    source: int | None
    label: int | None


def find_roles(table: Table, given: Columns, remembered: Columns) -> ColumnRoles:
    """A flag must name a column. A remembered name counts where the file has it."""
    asked = {
        role: table.require(name, f"--{role}")
        for role in ("time", "source", "label")
        if (name := getattr(given, role))
    }
    ignored = [table.find(name) for name in (*given.ignore, *remembered.ignore)]
    taken = [*asked.values(), *ignored]

    def choose(role: str, patterns: Sequence[str]) -> int | None:
        if role in asked:
            return asked[role]
        name = getattr(remembered, role)
        column = table.find(name) if name else None
        if column is None or column in taken:
            column = table.named_like(patterns, but=taken)
            if role == "source" and column is not None and is_cause(table, column):
                column = table.named_like(patterns, but=[*taken, column])
        taken.append(column)
        return column

    label, source, time = choose("label", LABEL), choose("source", SOURCE), choose("time", TIME)
    rows = list(zip(*table.sample, strict=True))
    if time is not None and not any(table.sample[time]):
        rows = [tuple(map(table.example, range(len(table.names))))]
    parts = time_columns(table.names, rows, time, taken)
    if "time" in asked:
        parts = parts if time in parts else (asked["time"],)
    elif table.rows >= FEWEST_ROWS and all(len({*table.sample[at]}) == 1 for at in parts):
        parts = ()
    return ColumnRoles(parts, source, label)


def without_footer(table: Table, time: tuple[int, ...]) -> Table:
    """Last rows such as a total or a count, which have no time."""
    example, cells = table.example(time[0]), table.sample[time[0]][::-1]
    kind = (is_value(example), is_count(example))
    footer = list(takewhile(lambda cell: (is_value(cell), is_count(cell)) != kind, cells[:4]))
    if not 0 < len(footer) < 4 or table.rows < FEWEST_ROWS:
        return table
    log.warning("%s: leaving out the rows at its end that have no time", table.path)
    return table.take(np.arange(table.rows) < table.rows - len(footer))
