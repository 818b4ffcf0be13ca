"""A table's columns as numbers: plain cells at once, and the others through `lociq.parsing`."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain

import numpy as np

from lociq.common.arrays import Floats
from lociq.parsing.names import fold
from lociq.parsing.numbers import (
    AmbiguousNumberError,
    decimal_mark,
    marks_shown,
    may_be_list,
    read_number,
    split_unit,
)
from lociq.parsing.rows import BETWEEN_CELLS
from lociq.parsing.selection import UNAVAILABLE
from lociq.traces.table import CELL_END, Packed, Table, coded, parts_of

_MOST_TRIED = 2000
"""A column is text if none of its first so many different cells is a number."""


class NumberColumns:
    def __init__(self, table: Table, decimal: str | None, missing: Sequence[str] = ()) -> None:
        self._table, self._decimal = table, decimal
        self._missing = {fold(word) for word in missing}

    def read(self, column: int, needed: bool = False) -> Floats | None:
        """NaN for an empty cell, and UNAVAILABLE for any other that says that there is no value.
        None if the column is text and not `needed`."""
        table = self._table
        if isinstance(text := table.columns[column], np.ndarray):
            return text.astype(np.float64)
        plain_mark = (table.separator and self._file_mark) or "."
        with suppress(ValueError):
            return np.concatenate([_plain_part(part, plain_mark) for part in parts_of(text)])
        cells, codes = coded(table.each(column))
        numbers = self._numbers(column, cells, plain_mark, needed)
        is_word = np.array([number is None for number in numbers])
        values = np.array(numbers, np.float64)
        if is_word.any():
            # A few numbers among many words do not make a column of numbers.
            is_figure = np.isfinite(values) & [any(map(str.isdigit, cell)) for cell in cells]
            if not needed and is_figure[codes].sum() < is_word[codes].sum() / 4:
                return None
            remedy = "mend that cell, or name it with --missing"
            remedy += "" if needed else ", or --ignore the column"
            table.refuse_cell(column, cells[is_word.argmax()], f"which is no number; {remedy}")
        values[~np.isfinite(values) & [bool(cell) for cell in cells]] = UNAVAILABLE
        return values[codes]

    def _numbers(
        self, column: int, cells: list[str], plain_mark: str, needed: bool
    ) -> list[float | None]:
        """The cells' own decimal mark goes first, then the user's or the file's."""
        numbers = [_plain(cell, plain_mark) for cell in cells]
        odd = [cell for cell, number in zip(cells, numbers, strict=True) if number is None and cell]
        bare = [number for number in numbers if number is not None and math.isfinite(number)]
        is_list = not self._decimal and odd and all(map(may_be_list, odd))
        is_text = len(odd) > _MOST_TRIED and not needed and not bare
        is_text = is_text and all(read_number(cell, ".") is None for cell in odd[:_MOST_TRIED])
        if is_text or (is_list and not bare):
            return [None if cell else math.nan for cell in cells]
        shown = marks_shown(odd)
        if not shown and any("," in cell or "." in cell for cell in odd):
            shown = marks_shown(cells)
        mark = shown.pop() if len(shown) == 1 else self._file_mark
        if mark not in (None, plain_mark) and self._table.separator:
            numbers = [None] * len(cells)
        pairs = zip(cells, numbers, strict=True)
        numbers = [self._number(column, c, mark) if n is None else n for c, n in pairs]
        if None not in numbers:
            self._check_units(column, odd, bare)
        return numbers

    def _number(self, column: int, cell: str, mark: str | None) -> float | None:
        try:
            return math.nan if fold(cell) in self._missing else read_number(cell, mark)
        except AmbiguousNumberError:
            self._table.refuse_cell(column, cell, AmbiguousNumberError.REMEDY)

    def _check_units(self, column: int, cells: list[str], bare: list[float]) -> None:
        units = {unit: cell for cell in reversed(cells) if (unit := split_unit(cell)[1])}
        if "K" in units and max(bare, default=0) > 0:  # a dashboard's 1.2 K follows its 950
            units[""] = f"{max(bare):g}"
        if len(units) > 1:
            (_, cell), (_, other), *_ = units.items()
            problem = f"and another cell {other!r}; export one unit, or --ignore the column"
            self._table.refuse_cell(column, cell, problem)

    @cached_property
    def _file_mark(self) -> str | None:
        table = self._table
        if self._decimal or not table.separator:
            return self._decimal or "."
        cells = chain.from_iterable(table.sample)
        return (
            decimal_mark(cells, table.separator) if any(b"," in t for t in table.columns) else "."
        )


def _with_points(text: str, mark: str) -> str:
    """As Python writes numbers. It would pass over an underscore, which only an id has."""
    text = text.replace("_", "!")
    return text.replace(".", "!").replace(",", ".") if mark == "," else text


def _plain_part(part: Packed, mark: str) -> Floats:
    """Raise ValueError at a cell that is neither a plain number nor empty."""
    line = _with_points(part.decode(), mark) + "0"  # after the last separator
    ends = np.flatnonzero(np.frombuffer(part, np.uint8) == ord(CELL_END))
    is_given = np.diff(ends, prepend=-1) > 1
    if not is_given.all():
        line = BETWEEN_CELLS.join(filter(None, line.split(BETWEEN_CELLS)))
    given = np.loadtxt([line], comments=None, delimiter=BETWEEN_CELLS, ndmin=1)[:-1]
    values = np.full(len(ends), np.nan)
    values[is_given] = np.where(np.isfinite(given), given, UNAVAILABLE)
    return values


def _plain(cell: str, mark: str) -> float | None:
    try:
        return float(_with_points(cell, mark))
    except ValueError:
        return None
