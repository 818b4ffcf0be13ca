"""One file's cells, before anyone knows what they mean."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints, Mask
from lociq.common.errors import LociqError
from lociq.parsing.names import named_like, position
from lociq.parsing.numbers import is_same
from lociq.parsing.rows import BETWEEN_CELLS
from lociq.traces.limits import MAX_NAMES
from lociq.traces.names import listed

CodedColumn = tuple[list[str], Ints]
"""A column's distinct texts, and each row's index into them."""
Packed = bytes | bytearray
CELL_END = BETWEEN_CELLS.encode()
_SAMPLE_CELLS = 20_000
_PART_BYTES = 1 << 16


def packed(cells: Iterable[str]) -> bytes:
    """A column as one text in UTF-8, which takes an eighth of the memory of a list."""
    return BETWEEN_CELLS.join([*cells, ""]).encode()


def unpacked(column: Packed) -> list[str]:
    return column.decode().split(BETWEEN_CELLS)[:-1]


def parts_of(column: Packed | Floats) -> Iterator[Packed]:
    """Parts that stay in the processor's cache."""
    if isinstance(column, np.ndarray):
        column = packed(map(str, column)).replace(b"nan", b"")
    start = 0
    while start < len(column):
        end = column.find(CELL_END, start + _PART_BYTES) + 1 or len(column)
        yield column[start:end]
        start = end


def coded(cells: Iterable[str]) -> CodedColumn:
    codes: defaultdict[str, int] = defaultdict(count().__next__)
    rows = np.fromiter(map(codes.__getitem__, cells), np.int64)
    return list(codes), rows


def _ends(column: Packed | Floats, most: int) -> list[str]:
    """So many cells from either end."""
    if isinstance(column, np.ndarray):
        return unpacked(b"".join(parts_of(np.r_[column[:most], column[-most:]])))
    ends = column.split(CELL_END, most)[:-1] + column.rsplit(CELL_END, most + 1)[1:-1]
    return [cell.decode() for cell in ends]


@dataclass(frozen=True)
class Table:
    path: Path
    names: tuple[str, ...]
    columns: tuple[Packed | Floats, ...]
    """A cell has no outer spaces, and is empty where the row has none. Only Parquet gives numbers,
    which are NaN there."""
    row_numbers: Ints
    """In the file, from 1, for messages."""
    separator: str = ""
    """Empty unless the file is CSV, whose numbers may have a decimal comma."""
    heading: str = ""
    """Whatever stands above the header."""
    units: tuple[str, ...] = ()
    """What stands below each name, where the header has several rows."""
    is_held: bool = False
    """The file has a value only where it changed, and the table repeats it until the next."""

    @property
    def rows(self) -> int:
        return len(self.row_numbers)

    def cells(self, column: int) -> list[str]:
        return list(self.each(column))

    def texts(self, column: int) -> NDArray[Any]:
        return np.array(self.cells(column), object)

    def example(self, column: int) -> str:
        return next(filter(None, chain(self.sample[column], self.each(column))), "")

    @cached_property
    def sample(self) -> list[list[str]]:
        """Each column's first and last cells."""
        most = max(_SAMPLE_CELLS // len(self.names) // 2, 10)
        if self.rows <= 2 * most:
            return [self.cells(column) for column in range(len(self.names))]
        return [_ends(column, most) for column in self.columns]

    def each(self, column: int) -> Iterator[str]:
        """The cells, without the memory for all of them at once."""
        return chain.from_iterable(map(unpacked, parts_of(self.columns[column])))

    def coded(self, column: int) -> CodedColumn:
        """For a column of names, of which there may be only so many."""
        cells, codes = coded(self.each(column))
        if len(cells) > MAX_NAMES:
            raise LociqError(
                f"{self.path}: {self.names[column]!r} has over {MAX_NAMES:,} different values; "
                "name a column of classes or devices"
            )
        return cells, codes

    def take(self, rows: Mask) -> Self:
        columns = tuple(packed(self.texts(column)[rows]) for column in range(len(self.names)))
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows])

    def only(self, name: str, value: str) -> Self:
        """The rows in which the named column holds this text or number."""
        cells, codes = coded(self.each(self.require(name, "--where")))
        if not (fits := np.array([is_same(cell, value) for cell in cells])).any():
            raise LociqError(f"{self.path} has no row with {name}={value}; check --where")
        return self.take(fits[codes])

    def find(self, name: str) -> int | None:
        return self.unique(position(name, self.names))

    def require(self, name: str, flag: str) -> int:
        if (column := self.find(name)) is None:
            raise LociqError(
                f"{self.path} has no column {name!r} for {flag}; it has {listed(self.names)}"
            )
        return column

    def named_like(self, patterns: Sequence[str], but: Collection[int | None] = ()) -> int | None:
        return self.unique(named_like(self.names, patterns, but))

    def unique(self, column: int | None) -> int | None:
        if column is not None and self._uses[self.names[column]] > 1:
            raise LociqError(f"{self.path} has two columns {self.names[column]!r}; rename one")
        return column

    def refuse_cell(self, column: int, cell: str, problem: str) -> NoReturn:
        row = self.row_numbers[self.cells(column).index(cell)]
        holds = f"holds {cell[:60]!r}" if cell else "is empty"
        raise LociqError(f"{self.path}, data row {row}: {self.names[column]!r} {holds}, {problem}")

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(self.names)
