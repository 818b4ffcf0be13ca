"""JSON Lines and Parquet. Nested keys and the places in a list become dotted column names."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from lociq.common.errors import LociqError
from lociq.parsing.names import tidy
from lociq.traces.limits import MAX_COLUMNS, check_size
from lociq.traces.table import Table

MAX_DEPTH = 16
_MAX_BRACKETS = 2_000

Keys = tuple[str, ...]


def load_json(db: DuckDBPyConnection, copy: str, path: Path) -> Table:
    db.execute(
        "create or replace table objects as "
        "select json from read_json_objects(?, format='auto', hive_partitioning=false)",
        [copy],
    )
    return _flatten(db, path)


def load_parquet(db: DuckDBPyConnection, copy: str, path: Path) -> Table:
    file, parameters = "read_parquet(?, hive_partitioning=false)", [copy]
    columns = db.execute(f"from {file} limit 0", parameters).description
    rows = db.execute(f"select count(*) from {file}", parameters).fetchall()[0][0]
    check_size(path, rows, len(columns))
    if any(
        str(column[1]).endswith((")", "]")) and "DECIMAL" not in str(column[1])[:7]
        for column in columns
    ):
        query = f"select to_json(lociq_row) as json from {file} lociq_row"
        db.execute(f"create or replace table objects as {query}", parameters)
        return _flatten(db, path)
    aliases = ", ".join(f"c{i}" for i in range(len(columns)))
    db.execute(f"create or replace table cells as from {file} file({aliases})", parameters)
    return Table(path, db, tuple(tidy(column[0]) for column in columns))


def _flatten(db: DuckDBPyConnection, path: Path) -> Table:
    # DuckDB walks JSON by recursion, so very deep nesting must not reach it.
    brackets = "strlen(json) - strlen(replace(replace(json, '[', ''), '{', ''))"
    rows, most, others = db.execute(
        f"select count(*), max({brackets}), count_if(json not like '{{%') from objects"
    ).fetchall()[0]
    if others or (most or 0) > _MAX_BRACKETS:
        raise _too_nested(path)
    columns = _keys(db, path, rows)
    if not columns:
        raise LociqError(f"{path} has no rows of data; record or export it again")
    cells = ", ".join(f"cell[{i + 1}] c{i}" for i in range(len(columns)))
    db.execute(
        f"create or replace table cells as select {cells} from "
        "(select json_extract_string(json, ?::varchar[]) cell from objects)",
        [[_pointer(keys) for keys in columns]],
    )
    db.execute("drop table objects")
    return Table(path, db, tuple(tidy(".".join(keys)) for keys in columns))


def _keys(db: DuckDBPyConnection, path: Path, rows: int) -> list[Keys]:
    """The way to every value that any object holds, in the order of their first use."""
    shapes = db.execute(
        "select json_structure(json) shape from objects group by shape order by min(rowid)"
    ).fetchall()
    lengths: dict[Keys, int] = {}

    def leaves(shape: Any, keys: Keys) -> Iterator[Keys]:
        if len(keys) > MAX_DEPTH:
            raise _too_nested(path)
        if isinstance(shape, dict):
            for key, inner in shape.items():
                yield from leaves(inner, (*keys, key))
        elif isinstance(shape, list):
            if keys not in lengths:
                query = "select coalesce(max(json_array_length(json, ?)), 0) from objects"
                lengths[keys] = db.execute(query, [_pointer(keys)]).fetchall()[0][0]
            for place in range(min(lengths[keys], MAX_COLUMNS + 1)):
                yield from leaves(shape[0], (*keys, str(place)))
        else:
            yield keys

    columns: dict[Keys, None] = {}
    try:
        for (shape,) in shapes:
            for keys in leaves(json.loads(shape), ()):
                columns[keys] = None
                check_size(path, rows, len(columns))
    except RecursionError:
        raise _too_nested(path) from None
    return list(columns)


def _pointer(keys: Keys) -> str:
    """RFC 6901."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _too_nested(path: Path) -> LociqError:
    return LociqError(
        f"{path} is not a table; give one JSON object a reading, at most {MAX_DEPTH} levels deep"
    )
