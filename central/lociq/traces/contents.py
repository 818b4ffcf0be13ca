"""What one file contributes to a trace."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.counters import counter_of
from lociq.parsing.failures import FailureCodes, likely_code
from lociq.parsing.names import fold, renamed, why_no_measurement, words
from lociq.parsing.numbers import MISSING
from lociq.parsing.selection import UNAVAILABLE
from lociq.traces.limits import check_size
from lociq.traces.names import listed
from lociq.traces.numbers import NumberColumns
from lociq.traces.pivot import widen
from lociq.traces.roles import (
    FEWEST_ROWS,
    ColumnRoles,
    find_roles,
    why_not_by_values,
    without_footer,
)
from lociq.traces.sources import device_columns
from lociq.traces.table import CodedColumn, Table
from lociq.traces.tags import bad_rows, quality_columns
from lociq.traces.times import TableTimes, read_times, time_hints, written_times
from lociq.traces.trace import Columns

log = logging.getLogger(__name__)

_DESCRIBES_THE_RECORDING = re.compile(
    r"(.+ )?(label|class|activity|category|target|truth|subject|user|session|run|trial|batch|file"
    r"|split|notes?|comments?)( .+)?"
)


@dataclass(frozen=True)
class ReadRequest:
    given: Columns
    remembered: Columns
    features: Sequence[str] | None
    include: Sequence[str]
    keep: Sequence[str]
    keep_time_texts: bool
    where: Sequence[tuple[str, str]]
    mapping: Sequence[tuple[str, str]]


@dataclass
class FileContents:
    path: Path
    names: tuple[str, ...]
    rows: int
    times: TableTimes | None = None
    time_texts: NDArray[Any] | None = None
    source: CodedColumn | None = None
    label: CodedColumn | None = None
    features: dict[str, Floats] = field(default_factory=dict)
    counters: set[str] = field(default_factory=set)
    """Those features that are to be rates, and still hold the counter's level."""
    is_held: bool = False
    words: dict[str, CodedColumn] = field(default_factory=dict)
    """Text columns of at most two words. All the files together decide whether one is a feature."""
    left_out: dict[str, str] = field(default_factory=dict)
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)


def read_contents(table: Table, request: ReadRequest) -> FileContents:
    names = table.names
    table, roles, times = _with_times(table, request)
    check_size(table.path, table.rows, len(table.names))
    contents = FileContents(table.path, (*table.names, *names), table.rows, times)
    contents.is_held = table.is_held
    if times and request.keep_time_texts:
        contents.time_texts = np.array(written_times(table, roles.time), object)
    if roles.label is not None:
        contents.label = table.coded(roles.label)
    reader = _ColumnReader(table, contents, request, roles)
    reader.read_source()
    reader.read_extras()
    if request.features is None:
        reader.choose_features()
    else:
        reader.take_features(request.features)
    return contents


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


def word_feature(column: CodedColumn, word: str) -> Floats:
    """1 where the cell is `word`, and 0 where it is another."""
    cells, codes = column
    values = [UNAVAILABLE if fold(cell) in MISSING else fold(cell) == fold(word) for cell in cells]
    return np.where(np.array(cells) == "", np.nan, values)[codes]


class _ColumnReader:
    """Fills a file's contents with the columns that are neither its time nor its label."""

    def __init__(
        self, table: Table, contents: FileContents, request: ReadRequest, roles: ColumnRoles
    ) -> None:
        self._table, self._contents, self._request, self._roles = table, contents, request, roles
        self._columns = request.given.over(request.remembered)
        self._numbers = NumberColumns(table, self._columns.decimal, self._columns.missing or ())
        self._times_s = contents.times.seconds if contents.times else None
        self._taken = {*roles.time, roles.source, roles.label, *map(table.find, request.keep)}
        self._ignored = set(map(table.find, self._columns.ignore))
        self._qualities = quality_columns(table)

    def read_source(self) -> None:
        table, column, request = self._table, self._roles.source, self._request
        if column is None:
            wanted = [name.partition("=")[0] for name in request.features or request.include]
            others = {*self._taken, *self._ignored, *map(table.find, wanted)}
            columns, self._contents.source = device_columns(table, self._times_s, others)
            self._taken.update(columns)
            return
        self._contents.source = table.coded(column)
        if "" in self._contents.source[0]:
            problem = "so the row has no source; fill it in, or --ignore the column"
            table.refuse_cell(column, "", problem)

    def read_extras(self) -> None:
        for name in self._request.keep:
            column = self._table.require(name, "this command")
            values = self._numbers.read(column)
            kept = (
                self._table.texts(column)
                if values is None
                else np.where(np.isinf(values), np.nan, values)
            )
            self._contents.extras[name] = kept

    def take_features(self, features: Sequence[str]) -> None:
        table = self._table
        for name in features:
            if (column := table.find(name)) is None:
                self._take_derived(name)
            elif (values := self._measured(column, needed=True)) is not None:
                self._contents.features[name] = values
        if features and not self._contents.features:
            raise LociqError(
                f"{table.path} has none of the model's columns, {listed(features)}; "
                f"it has {listed(table.names)}"
            )

    def choose_features(self) -> None:
        table, include = self._table, self._request.include
        included = set(map(table.find, include))
        self._taken.update(self._take_derived(name) for name in include if table.find(name) is None)
        by_name = why_no_measurement(table.names)
        by_name |= {table.names[column]: "a quality" for column in self._qualities.values()}
        for column, name in enumerate(table.names):
            if column in self._taken or not (name or table.example(column)):
                continue
            asked = column in included
            reason = "ignored" if column in self._ignored else None if asked else by_name.get(name)
            if reason := reason or self._try_feature(column, asked):
                self._contents.left_out[name or f"column {column + 1}"] = reason

    def _try_feature(self, column: int, asked: bool) -> str | None:
        """Add the column to the features, or return why it is none."""
        table, name = self._table, self._table.names[column]
        values = self._measured(column, needed=False)
        if values is None:
            if asked and not self._has_two_words(column):
                raise LociqError(
                    f"{table.path}: {name!r} is text; name the word that counts as 1, "
                    f"like --feature {f'{name}={table.example(column)[:30]}'!r}"
                )
            if self._has_two_words(column):
                self._contents.words[name] = table.coded(column)
            return f"text, such as {table.example(column)[:30]!r}"
        if not asked and (reason := why_not_by_values(name, values, self._times_s)):
            return reason
        table.unique(column)
        if not self._columns.missing and (code := likely_code(values)):
            log.warning(
                "%s: %r holds %g in %d rows, far from its other values; if that marks a failed "
                "value, add --missing=%.10g",
                *(table.path, name, code, np.count_nonzero(values == code), code),
            )
        self._contents.features[name] = values
        return None

    def _has_two_words(self, column: int) -> bool:
        table = self._table
        if table.rows < FEWEST_ROWS or _DESCRIBES_THE_RECORDING.fullmatch(
            words(table.names[column])
        ):
            return False
        cells = {*table.cells(column)}
        return len(cells) < 100 and len({*map(fold, cells)} - MISSING) <= 2

    def _take_derived(self, feature: str) -> int | None:
        """A feature such as `mode=eco` or `pulses/s`. Return its column, if the table has it."""
        if (counter := counter_of(feature)) and (column := self._table.find(counter)) is not None:
            if (values := self._measured(column, needed=True)) is not None:
                self._contents.features[feature] = values
                self._contents.counters.add(feature)
            return column
        name, _, word = feature.partition("=")
        column = self._table.find(name) if word else None
        if column is not None:
            self._contents.features[feature] = word_feature(self._table.coded(column), word)
        return column

    def _measured(self, column: int, needed: bool) -> Floats | None:
        values = self._numbers.read(column, needed)
        if values is None:
            return None
        if (quality := self._qualities.get(column)) is not None:
            values[bad_rows(self._table, quality)] = UNAVAILABLE
        if (failed := FailureCodes(self._columns.missing or ()).find(values)) is None:
            return values
        log.warning(
            "%s: %r holds %.10g in %d rows, which marks a failed value and counts as missing%s",
            *(self._table.path, self._table.names[column], values[failed][0], failed.sum()),
            "" if self._columns.missing else "; if it is a real value, add --missing none",
        )
        return np.where(failed, UNAVAILABLE, values)
