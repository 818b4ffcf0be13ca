"""Many rows in one statement.

`executemany` gives up the GIL for every row, and must win it back from the central's busy thread.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.exc import DataError, IntegrityError

REFUSALS = DataError, IntegrityError, UnicodeError, OverflowError
"""What a database raises for a row that it will never take, such as text with a NUL in it."""
REPLACE, ADD, KEEP = "excluded.{0}", "{1}.{0}+excluded.{0}", "{1}.{0}"
"""What becomes of a column where the key exists."""
IDS_PER_STATEMENT = 500
ROWS_PER_STATEMENT = (512, 64, 8, 1)
"""Few sizes, so that the driver's prepared statements are used again."""
_SPELLING = {"sqlite": ("INSERT OR FAIL", "?"), "postgresql": ("INSERT", "%s")}
"""A fault undoes the whole batch. OR FAIL spares SQLite a journal for undoing each statement."""
_Rows = Sequence[tuple[Any, ...]]


def insert(connection: Connection, table: Table, rows: _Rows, update: str = "") -> int:
    """A row holds the table's first columns, less a serial id. Return how many were inserted."""
    done = 0
    for size in ROWS_PER_STATEMENT:
        while len(rows) - done >= size:
            statement = _statement(table, len(rows[0]), size, connection.dialect.name, update)
            values = tuple(chain.from_iterable(rows[done : done + size]))
            connection.exec_driver_sql(statement, values)
            done += size
    return done


def insert_acceptable(connection: Connection, table: Table, rows: _Rows, update: str = "") -> int:
    """As `insert`, but leave out the rows that the database refuses, which halving finds."""
    try:
        with connection.begin_nested():
            return insert(connection, table, rows, update)
    except REFUSALS:
        halves = (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 else ()
        return sum(insert_acceptable(connection, table, half, update) for half in halves)


def in_chunks(ids: Iterable[str]) -> list[list[str]]:
    found, size = list(ids), IDS_PER_STATEMENT
    return [found[start : start + size] for start in range(0, len(found), size)]


@lru_cache
def _statement(table: Table, width: int, size: int, dialect: str, update: str) -> str:
    verb, mark = _SPELLING[dialect]
    names = [c.name for c in table.columns if c is not table.autoincrement_column][:width]
    values = ",".join([f"({','.join([mark] * width)})"] * size)
    statement = f"{verb} INTO {table.name} ({','.join(names)}) VALUES {values}"
    if not update:
        return statement
    key = table.primary_key.columns.keys()
    new = ",".join(f"{name}={update.format(name, table.name)}" for name in names if name not in key)
    action = "NOTHING" if update == KEEP else f"UPDATE SET {new}"
    return f"{statement} ON CONFLICT ({','.join(key)}) DO {action}"
