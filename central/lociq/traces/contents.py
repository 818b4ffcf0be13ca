"""What one file contributes to a trace."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.parsing.failures import FailureCodes, likely_code
from lociq.parsing.names import fold, renamed, why_no_measurement, words
from lociq.parsing.numbers import MISSING
from lociq.traces.limits import check_size
from lociq.traces.names import listed
from lociq.traces.numbers import NumberColumns
from lociq.traces.pivot import widen
from lociq.traces.roles import FEWEST_ROWS, ColumnRoles, find_roles, why_not_by_values
from lociq.traces.sources import device_columns
from lociq.traces.table import CodedColumn, Table, text
from lociq.traces.times import TableTimes, read_times, time_hints, written_time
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
    features: dict[str, Readings] = field(default_factory=dict)
    words: dict[str, CodedColumn] = field(default_factory=dict)
    """Text columns of at most two words. All the files together decide whether one is a feature."""
    left_out: dict[str, str] = field(default_factory=dict)
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)


def read_contents(original: Table, request: ReadRequest) -> FileContents:
    given, remembered = request.given, request.remembered
    table = widen(original.only(request.where), given, remembered, request.features or ())
    table = replace(table, names=tuple(renamed(name, request.mapping) for name in table.names))
    check_size(table.path, table.rows, len(table.names))
    roles = find_roles(table, given, remembered)
    contents = FileContents(table.path, (*table.names, *original.names), table.rows)
    if roles.time:
        contents.times = read_times(table, roles.time, time_hints(given, remembered))
        if request.keep_time_texts:
            contents.time_texts = table.fetch(written_time(roles.time))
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


def word_feature(column: CodedColumn, word: str) -> Readings:
    """1 where the cell is `word`, and 0 where it is another."""
    cells, codes = column
    values = [np.nan if fold(cell) in MISSING else fold(cell) == fold(word) for cell in cells]
    return np.array(values, np.float32)[codes]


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
            kept = self._table.fetch(text(column)) if values is None else values
            self._contents.extras[name] = kept

    def take_features(self, features: Sequence[str]) -> None:
        table = self._table
        for name in features:
            if (column := table.find(name)) is None:
                self._take_word(name)
            elif (values := self._measured(column, needed=True)) is not None:
                self._contents.features[name] = _readings(values)
        if features and not self._contents.features:
            raise LociqError(
                f"{table.path} has none of the model's columns, {listed(features)}; "
                f"it has {listed(table.names)}"
            )

    def choose_features(self) -> None:
        table, include = self._table, self._request.include
        included = set(map(table.find, include))
        self._taken.update(self._take_word(name) for name in include if table.find(name) is None)
        by_name = why_no_measurement(table.names)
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
        table.check_unique(column)
        if not self._columns.missing and (code := likely_code(values)):
            log.warning(
                "%s: %r holds %g in %d rows, far from its other values; if that marks a failed "
                "value, add --missing=%.10g",
                *(table.path, name, code, np.count_nonzero(values == code), code),
            )
        self._contents.features[name] = _readings(values)
        return None

    def _has_two_words(self, column: int) -> bool:
        table = self._table
        if table.rows < FEWEST_ROWS or _DESCRIBES_THE_RECORDING.fullmatch(
            words(table.names[column])
        ):
            return False
        query = f"select distinct lower({text(column)}) from cells limit {len(MISSING) + 3}"
        return len({fold(cell) for (cell,) in table.db.execute(query).fetchall()} - MISSING) <= 2

    def _take_word(self, feature: str) -> int | None:
        """A feature such as `mode=eco`. Return its column, if the table has it."""
        name, _, word = feature.partition("=")
        column = self._table.find(name) if word else None
        if column is not None:
            self._contents.features[feature] = word_feature(self._table.coded(column), word)
        return column

    def _measured(self, column: int, needed: bool) -> Floats | None:
        values = self._numbers.read(column, needed)
        if values is None:
            return None
        if not (failed := FailureCodes(self._columns.missing or ()).find(values)).any():
            return values
        log.warning(
            "%s: %r holds %.10g in %d rows, which marks a failed value and counts as missing%s",
            *(self._table.path, self._table.names[column], values[failed][0], failed.sum()),
            "" if self._columns.missing else "; if it is a real value, add --missing none",
        )
        return np.where(failed, np.nan, values)


def _readings(values: Floats) -> Readings:
    representable = np.abs(values) <= np.finfo(np.float32).max
    return np.where(representable, values, np.nan).astype(np.float32)
