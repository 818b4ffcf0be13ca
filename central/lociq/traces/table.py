"""One file's cells in DuckDB, before anyone knows what they mean.

The columns are called c0, c1, ... in SQL, and whatever a user wrote travels as a parameter.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NoReturn, Self

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from lociq.common.arrays import Ints
from lociq.common.errors import LociqError
from lociq.parsing.names import named_like, position
from lociq.traces.limits import MAX_LINE_BYTES, MAX_NAMES
from lociq.traces.names import listed

CodedColumn = tuple[list[str], Ints]
"""A column's distinct texts, and each row's index into them."""


class PrivateCopy:
    """The one file that DuckDB may read. It is rewound after every change."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.path = file, f"/dev/fd/{file.fileno()}"
        self.lines = 0

    def write(self, blocks: Iterable[bytes]) -> None:
        self.file.truncate(0)
        self.lines = 0
        for block in blocks:
            self.append(block)

    def append(self, block: bytes) -> None:
        self.file.seek(0, 2)
        self.file.write(block)
        self.file.flush()
        self.file.seek(0)
        self.lines += block.count(b"\n")

    def read_lines(self) -> Iterator[str]:
        self.file.seek(0)
        while line := self.file.readline(MAX_LINE_BYTES):
            yield line.decode(errors="replace")

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Put each line through `change`."""
        with TemporaryFile() as changed:
            lines = (change(line.rstrip("\n")) for line in self.read_lines())
            changed.writelines(f"{line}\n".encode() for line in lines)
            changed.seek(0)
            self.write(iter(lambda: changed.read(MAX_LINE_BYTES), b""))


def text(column: int) -> str:
    """SQL for a cell as text, which is empty where there is none."""
    return f"coalesce(trim(c{column}::varchar), '')"


@dataclass(frozen=True)
class Table:
    """The database's table `cells`. It lasts until the next file is loaded."""

    path: Path
    db: DuckDBPyConnection
    names: tuple[str, ...]
    separator: str = ""
    heading: str = ""
    """Whatever stands above the header."""
    units: tuple[str, ...] = ()
    """What stands below each name, where the header has several rows."""

    @cached_property
    def rows(self) -> int:
        return int(self.summary("count(*)")[0])

    def find(self, name: str) -> int | None:
        column = position(name, self.names)
        if column is not None:
            self.check_unique(column)
        return column

    def require(self, name: str, flag: str) -> int:
        column = self.find(name)
        if column is None:
            raise LociqError(
                f"{self.path} has no column {name!r} for {flag}; it has {listed(self.names)}"
            )
        return column

    def named_like(self, patterns: Sequence[str], but: Collection[int | None] = ()) -> int | None:
        column = named_like(self.names, patterns, but)
        if column is not None:
            self.check_unique(column)
        return column

    def name_and_unit(self, column: int) -> str:
        return " ".join((self.names[column], *self.units[column : column + 1]))

    def only(self, conditions: Sequence[tuple[str, str]]) -> Self:
        """The rows in which each named column holds the given text or number."""
        for name, value in conditions:
            column = self.require(name, "--where")
            others = f"lower({text(column)}) <> lower($1) and "
            others += f"coalesce(try_cast(c{column} as double) <> try_cast($1 as double), true)"
            self.db.execute(f"delete from cells where {others}", [value])
            if not self.summary("count(*)")[0]:
                raise LociqError(f"{self.path} has no row with {name}={value}; check --where")
        return replace(self)

    def check_unique(self, column: int) -> None:
        if self._uses[self.names[column]] > 1:
            raise LociqError(f"{self.path} has two columns {self.names[column]!r}; rename one")

    def summary(self, aggregates: str) -> tuple[Any, ...]:
        return self.db.execute(f"select {aggregates} from cells").fetchall()[0]

    def fetch(self, expression: str) -> NDArray[Any]:
        """One value a row, masked where it is null."""
        return np.asanyarray(self.db.execute(f"select {expression} v from cells").fetchnumpy()["v"])

    def first(self, expression: str, where: str) -> tuple[int, Any] | None:
        """The number of the first such row below the header, and `expression` there."""
        query = f"select rowid + 1, {expression} from cells where {where} limit 1"
        found = self.db.execute(query).fetchall()
        return (found[0][0], found[0][1]) if found else None

    def example(self, column: int) -> str:
        found = self.first(text(column), f"{text(column)} <> ''")
        return found[1] if found else ""

    def refuse_cell(self, column: int, cell: str, problem: str) -> NoReturn:
        query = f"select min(rowid) + 1 from cells where {text(column)} = ?"
        row = self.db.execute(query, [cell]).fetchall()[0][0]
        holds = f"holds {cell[:60]!r}" if cell else "is empty"
        raise LociqError(f"{self.path}, data row {row}: {self.names[column]!r} {holds}, {problem}")

    def coded(self, column: int) -> CodedColumn:
        self.db.execute(
            "create or replace table codes as select cell, row_number() over () - 1 code from "
            f"(select distinct {text(column)} cell from cells limit {MAX_NAMES + 1})"
        )
        cells = [row[0] for row in self.db.execute("from codes order by code").fetchall()]
        if len(cells) > MAX_NAMES:
            raise LociqError(
                f"{self.path}: {self.names[column]!r} has over {MAX_NAMES:,} different values; "
                "name a column of classes or devices"
            )
        query = f"select code from cells join codes on cell = {text(column)} order by cells.rowid"
        return cells, np.asarray(self.db.execute(query).fetchnumpy()["code"], np.int64)

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(self.names)
