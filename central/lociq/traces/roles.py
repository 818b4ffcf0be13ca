"""Which columns hold the time, the source and the label, and which only count or tell the time."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from lociq.common.arrays import Floats
from lociq.parsing.headers import is_value
from lociq.parsing.names import LABEL, SOURCE, TIME, UNITS_S, words
from lociq.parsing.time_columns import time_columns
from lociq.parsing.times import epoch_unit_s, is_count
from lociq.traces.sources import is_cause
from lociq.traces.table import Table
from lociq.traces.trace import Columns

log = logging.getLogger(__name__)

FEWEST_ROWS = 10
"""Fewer rows than this show nothing about their column."""
_COUNTER = re.compile("t|n|ms|s|sec(ond)?s?|ticks?|sample|frame")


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


def why_not_by_values(name: str, values: Floats, times_s: Floats | None) -> str | None:
    """Counters and clocks tell the order of a recording, and a classifier would learn just that."""
    known = np.isfinite(values)
    if not known.any():
        return "empty"
    if known.sum() < FEWEST_ROWS:
        return None
    steps = np.diff(values[known])
    # A count may start again with each recording, and skip rows that were lost or filtered out.
    if (steps == 1).mean() > 0.6 and np.isin(steps, (1, 2, 3)).mean() > 0.9 and steps.all():
        return "a row number"
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    times_s = None if times_s is None else times_s[known]
    if _is_date(values[known], times_s, seldom_falls=bool(falls <= len(steps) / 10)):
        return "a time"
    if times_s is not None and rises >= 3 and _keeps_time(steps, np.diff(times_s)):
        return "a time"
    if _COUNTER.fullmatch(words(name)) and rises > 0.9 * len(steps):
        return "a row number" if np.median(steps) % 1 == 0 else "a time"
    return None


def _is_date(values: Floats, times_s: Floats | None, seldom_falls: bool) -> bool:
    unit_s = epoch_unit_s(values.min())
    if not unit_s or unit_s != epoch_unit_s(values.max()):
        return False
    if times_s is not None and np.median(np.abs(values * unit_s - times_s)) < 7 * UNITS_S["d"]:
        return True
    return seldom_falls and values.min() < values.max()


def _keeps_time(steps: Floats, elapsed_s: Floats) -> bool:
    """Whether a column gains what the clock gains, to within one of its own ticks."""
    counted = (elapsed_s > 0) & (steps >= 0)
    ticks = steps[counted & (steps > 0)]
    if len(ticks) <= FEWEST_ROWS * np.count_nonzero((elapsed_s > 0) & (steps < 0)):
        return False
    gained, passed_s, tick = steps[counted].cumsum(), elapsed_s[counted].cumsum(), np.median(ticks)
    return any(
        np.abs(gained * unit_s - passed_s).max() <= max(tick * unit_s, passed_s[-1] / 200)
        for unit_s in UNITS_S.values()
    )
