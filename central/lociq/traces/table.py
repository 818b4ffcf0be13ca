"""One file's cells in DuckDB, before anyone knows what they mean.

The columns are called c0, c1, ... in SQL, and whatever a user wrote travels as a parameter.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from lociq.common.arrays import Ints
from lociq.common.errors import LociqError
from lociq.traces.names import listed, position, words

MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
MAX_NAMES = 100_000


def check_size(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise LociqError(f"{path} has over {MAX_COLUMNS:,} columns; export fewer")
    if rows * columns > MAX_CELLS:
        raise LociqError(
            f"{path}: {rows:,} rows of {columns:,} columns are over {MAX_CELLS:,} cells; "
            "use a shorter stretch or fewer columns"
        )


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
    preamble: str = ""
    """Whatever stands above the header."""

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

    def named_like(self, patterns: Sequence[str], but: Sequence[int] = ()) -> int | None:
        """The column that fits the earliest pattern; `time` goes before `Time` and `_time`."""
        for pattern in patterns:
            fits = [i for i, name in enumerate(self._words) if re.fullmatch(pattern, name)]
            if fits := [column for column in fits if column not in but]:
                column = min(fits, key=lambda i: self.names[i] != pattern)
                self.check_unique(column)
                return column
        return None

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

    def refuse(self, column: int, where: str, problem: str) -> None:
        """Raise if any row meets the condition."""
        if found := self.first(text(column), where):
            row, cell = found
            holds = f"holds {cell[:60]!r}" if cell else "is empty"
            raise LociqError(
                f"{self.path}, data row {row}: {self.names[column]!r} {holds}, {problem}"
            )

    def coded(self, column: int) -> tuple[list[str], Ints]:
        """A column's distinct texts, and each row's index into them."""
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
    def _words(self) -> list[str]:
        return [words(name) for name in self.names]

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(self.names)
