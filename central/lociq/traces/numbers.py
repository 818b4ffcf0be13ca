"""A table's columns as numbers. DuckDB reads the plain ones, and `lociq.parsing` all the others."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Mask
from lociq.parsing.names import fold
from lociq.parsing.numbers import (
    AmbiguousNumberError,
    decimal_mark,
    marks_shown,
    may_be_list,
    read_number,
    split_unit,
)
from lociq.traces.table import Table, text

_SAMPLE_CELLS = 20_000
_CELLS_PER_QUERY = 1_000_000
"""A query costs time for each column of the table, so a wide one is read in few queries."""


class NumberColumns:
    def __init__(self, table: Table, decimal: str | None, missing: Sequence[str] = ()) -> None:
        self._table, self._decimal = table, decimal
        self._missing = {fold(word) for word in missing}
        self._fetched: dict[int, NDArray[Any]] = {}

    def read(self, column: int, needed: bool = False) -> Floats | None:
        """The column, with NaN where a value is missing; None if it is text and not `needed`."""
        plain_mark = self._plain_mark
        plain = self._plain(column)
        if not np.ma.is_masked(plain):
            return np.asarray(plain)
        cells = self._table.fetch(text(column))
        mark = self._mark(cells, plain)
        if mark not in (None, plain_mark) and self._table.separator:
            plain = self._table.fetch(_cast(column, mark))
        values, odd = np.ma.filled(plain, np.nan), np.ma.getmaskarray(plain)
        distinct = list(dict.fromkeys(cells[odd]))
        if not (self._decimal or np.isfinite(values).any()) and all(map(may_be_list, distinct)):
            numbers: dict[str, float | None] = dict.fromkeys(distinct)
        else:
            numbers = {cell: self._number(column, cell, mark) for cell in distinct}
        values[odd] = [numbers[cell] for cell in cells[odd]]
        if unread := [cell for cell in distinct if numbers[cell] is None]:
            if not needed and _is_text(cells, values, unread):
                return None
            remedy = "mend that cell, or name it with --missing"
            remedy += "" if needed else ", or --ignore the column"
            self._table.refuse_cell(column, unread[0], f"which is no number; {remedy}")
        self._check_units(column, distinct, values[~odd])
        return np.asarray(values)

    def _number(self, column: int, cell: str, mark: str | None) -> float | None:
        try:
            return math.nan if fold(cell) in self._missing else read_number(cell, mark)
        except AmbiguousNumberError:
            self._table.refuse_cell(column, cell, AmbiguousNumberError.REMEDY)

    def _check_units(self, column: int, cells: list[str], bare: Floats) -> None:
        units = {unit: cell for cell in reversed(cells) if (unit := split_unit(cell)[1])}
        if "K" in units and len(bare := bare[bare > 0]):  # a dashboard's 1.2 K follows its 950
            units[""] = f"{bare[0]:g}"
        if len(units) > 1:
            (_, cell), (_, other), *_ = units.items()
            problem = f"and another cell {other!r}; export one unit, or --ignore the column"
            self._table.refuse_cell(column, cell, problem)

    def _plain(self, column: int) -> NDArray[Any]:
        """Masked where a cell is more than digits and the file's decimal mark."""
        table = self._table
        if column not in self._fetched:
            count = min(max(_CELLS_PER_QUERY // table.rows, 1), 512)
            columns = range(column, min(column + count, len(table.names)))
            casts = ", ".join(f"{_cast(at, self._plain_mark)} v{at}" for at in columns)
            fetched = table.db.execute(f"select {casts} from cells").fetchnumpy()
            self._fetched = {at: np.asanyarray(fetched[f"v{at}"]) for at in columns}
        return self._fetched.pop(column)

    def _mark(self, cells: NDArray[Any], plain: NDArray[Any]) -> str | None:
        """The column's own cells decide, then the user, then the rest of the file."""
        odd = np.ma.getmaskarray(plain)
        shown = marks_shown(set(cells[odd]))
        if not shown and any("," in cell or "." in cell for cell in set(cells[odd])):
            shown = marks_shown(set(cells[~odd]))
        return shown.pop() if len(shown) == 1 else self._file_mark

    @property
    def _plain_mark(self) -> str:
        return (self._table.separator and self._file_mark) or "."

    @cached_property
    def _file_mark(self) -> str | None:
        table = self._table
        if self._decimal or not table.separator:
            return self._decimal or "."
        rows = table.db.execute(f"from cells limit {_SAMPLE_CELLS // len(table.names)}").fetchall()
        return decimal_mark((cell for row in rows for cell in row if cell), table.separator)


def _cast(column: int, mark: str | None) -> str:
    cell = f"c{column}" if mark != "," else f"replace(replace(c{column}, '.', '!'), ',', '.')"
    return f"coalesce(try_cast({cell} as double), if({text(column)} = '', 'nan'::double, null))"


def _is_text(cells: NDArray[Any], values: Floats, unread: list[str]) -> bool:
    """A few numbers among many words do not make a column of numbers."""
    words = set(unread)
    is_word: Mask = np.array([cell in words for cell in cells])
    figures = sum(any(map(str.isdigit, cell)) for cell in cells[np.isfinite(values)])
    return bool(figures < is_word.sum() / 4)
