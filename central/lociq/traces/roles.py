"""Which columns hold the time, the source and the label, and which are no measurements."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lociq.common.arrays import Floats
from lociq.traces import names
from lociq.traces.table import Table
from lociq.traces.times import is_date, is_time_of_day
from lociq.traces.trace import Columns

_FEWEST_COUNTED = 10


@dataclass(frozen=True)
class Roles:
    time: tuple[int, ...]
    """No column, one, or a date and a time of day."""
    source: int | None
    label: int | None


def find_roles(table: Table, given: Columns, remembered: Columns) -> Roles:
    """A flag must name a column. A remembered name counts where the file has it."""
    asked = {
        role: table.require(name, f"--{role}")
        for role in ("time", "source", "label")
        if (name := getattr(given, role))
    }
    ignored = [table.find(name) for name in (*given.ignore, *remembered.ignore)]
    taken = [*asked.values(), *(column for column in ignored if column is not None)]

    def choose(role: str, patterns: Sequence[str]) -> int | None:
        if role in asked:
            return asked[role]
        name = getattr(remembered, role)
        column = table.find(name) if name else None
        if column is None or column in taken:
            column = table.named_like(patterns, but=taken)
        if column is not None:
            taken.append(column)
        return column

    label, source = choose("label", names.LABEL), choose("source", names.SOURCE)
    return Roles(_time_columns(table, choose("time", names.TIME), taken), source, label)


def _time_columns(table: Table, named: int | None, taken: list[int]) -> tuple[int, ...]:
    """Complete a date with its time of day, or the reverse. Unnamed times show by their looks."""
    example = "" if named is None else table.example(named)
    if named is not None and not (_is_bare_date(example) or is_time_of_day(example)):
        return (named,)
    row = table.db.execute("select columns(*)::varchar from cells limit 1").fetchall()[0]
    free = {i: (row[i] or "").strip() for i in range(len(table.names)) if i not in taken}
    if named is not None:
        free = {named: example} | free
    clock = next((i for i, cell in free.items() if is_time_of_day(cell)), None)
    wanted = _is_bare_date if is_time_of_day(example) else is_date
    date = next((i for i, cell in free.items() if wanted(cell)), None)
    if date is not None and not _is_bare_date(free[date]):
        return (date,)
    return tuple(column for column in (date, clock) if column is not None)


def _is_bare_date(cell: str) -> bool:
    return is_date(cell) and ":" not in cell


def why_not_by_name(name: str) -> str | None:
    words = names.words(name)
    if name in ("", "#"):
        return "unnamed"
    if re.fullmatch(names.CLOCK, words):
        return "a time"
    if re.fullmatch("|".join([names.IDENTIFIER, *names.SOURCE]), words):
        return "an id or a row number"
    return "another label" if words in names.LABEL else None


def why_not_by_values(values: Floats, times_s: Floats | None) -> str | None:
    """Counters and clocks tell the order of a recording, and a classifier would learn just that."""
    if not np.isfinite(values).any():
        return "empty"
    if len(values) < _FEWEST_COUNTED or not np.isfinite(values).all():
        return None
    steps = np.diff(values)
    # A count may start again with each recording, and skip rows that were filtered out.
    if (steps == 1).mean() > 0.9 and (steps != 0).all():
        return "a row number"
    if times_s is not None and steps.any():
        elapsed_s = np.diff(times_s)
        for unit_s in names.UNITS_S.values():
            if np.allclose(steps[:9] * unit_s, elapsed_s[:9], rtol=0.01, atol=0) and (
                np.isclose(steps * unit_s, elapsed_s, rtol=0.01, atol=0)[elapsed_s > 0].sum()
                > 0.9 * max((elapsed_s > 0).sum(), _FEWEST_COUNTED - 1)
            ):
                return "a time"
    return None
