"""What one file contributes to a trace."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lociq.common.arrays import Floats
from lociq.parsing.failures import FailureCodes
from lociq.parsing.headers import is_data
from lociq.parsing.names import fold, renamed, why_no_measurement
from lociq.parsing.selection import UNAVAILABLE
from lociq.traces.numbers import NumberColumns
from lociq.traces.pivot import widen
from lociq.traces.roles import ColumnRoles, find_roles, without_footer
from lociq.traces.sources import device_columns
from lociq.traces.table import CodedColumn, Table
from lociq.traces.tags import bad_rows, qualities_of
from lociq.traces.times import TableTimes, read_times, time_hints
from lociq.traces.trace import Columns

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadRequest:
    given: Columns
    remembered: Columns
    features: Sequence[str] | None
    include: Sequence[str]
    keep: Sequence[str]
    where: Sequence[tuple[str, str]]
    mapping: Sequence[tuple[str, str]]


class FileContents:
    """Its table with one reading a row, and that table's times, sources and labels."""

    def __init__(self, table: Table, request: ReadRequest) -> None:
        self.written_names = table.names
        table, self.roles, self.times = _with_times(table, request)
        self.table, roles, columns = table, self.roles, request.given.over(request.remembered)
        self._missing = columns.missing or ()
        self.numbers = NumberColumns(table, columns.decimal, self._missing)
        self._qualities = qualities_of(table)
        self.label = None if roles.label is None else table.coded(roles.label)
        self.ignored = {table.names[at] for at in map(table.find, columns.ignore) if at is not None}
        self._taken = {*roles.time, roles.source, roles.label, *map(table.find, request.keep)}
        self.source = self._source(request.features or request.include)

    def _source(self, features: Sequence[str]) -> CodedColumn | None:
        table, column = self.table, self.roles.source
        if column is None:
            wanted = [*self.ignored, *(name.partition("=")[0] for name in features)]
            times_s = self.times.seconds if self.times else None
            used, source = device_columns(table, times_s, {*self._taken, *map(table.find, wanted)})
            self._taken.update(used)
            return source
        if "" in (source := table.coded(column))[0]:
            problem = "so the row has no source; fill it in, or --ignore the column"
            table.refuse_cell(column, "", problem)
        return source

    def candidates(self) -> dict[str, str | None]:
        """The columns that have no role, each with any reason that its name gives against it."""
        table, names = self.table, self.table.names
        reasons = why_no_measurement(names) | dict.fromkeys(self.ignored, "ignored")
        reasons |= {names[column]: "a quality" for column in self._qualities.values()}
        return {
            name or f"column {at + 1}": reasons.get(name)
            for at, name in enumerate(names)
            if at not in self._taken and (name or table.example(at))
        }

    @cached_property
    def number_names(self) -> set[str]:
        free = {name for name, reason in self.candidates().items() if not reason}
        examples = {name: self.table.example(at) for at, name in enumerate(self.table.names)}
        return {fold(name) for name in free if is_data(examples[name])}

    def measured(self, column: int, needed: bool) -> Floats | None:
        """Without the values that have failed. None if the column is text and not `needed`."""
        if (values := self.numbers.read(column, needed)) is None:
            return None
        if (quality := self._qualities.get(column)) is not None:
            values[bad_rows(self.table, quality)] = UNAVAILABLE
        if (failed := FailureCodes(self._missing).find(values)) is None:
            return values
        log.warning(
            "%s: %r holds %.10g in %d rows, which marks a failed value and counts as missing%s",
            *(self.table.path, self.table.names[column], values[failed][0], failed.sum()),
            "" if self._missing else "; if it is a real value, add --missing none",
        )
        return np.where(failed, UNAVAILABLE, values)


def _with_times(table: Table, request: ReadRequest) -> tuple[Table, ColumnRoles, TableTimes | None]:
    """The chosen rows, with one reading a row and their columns renamed."""
    given, remembered, mapping = request.given, request.remembered, request.mapping
    for name, value in request.where:
        table = table.only(name, value)
    table = replace(table, names=tuple(renamed(name, mapping) for name in table.names))
    # The label may be one of the series that are still rows.
    is_series = given.label and table.find(given.label) is None
    roles = find_roles(table, replace(given, label=None) if is_series else given, remembered)
    if not roles.time:
        return table, find_roles(table, given, remembered), None
    table = without_footer(table, roles.time)
    times = read_times(table, roles.time, time_hints(given, remembered))
    ignore = (*given.ignore, *remembered.ignore)
    features = request.features or ()
    if not (wide := widen(table, roles, times.seconds, ignore, features, mapping)):
        return table, find_roles(table, given, remembered) if is_series else roles, times
    roles = replace(find_roles(wide[0], replace(given, time=None), remembered), time=(0,))
    return wide[0], roles, replace(times, seconds=wide[1])
