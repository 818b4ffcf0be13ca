"""CSV and its relatives, loaded into DuckDB. `lociq.parsing.headers` says where the data start."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import duckdb

from lociq.common.errors import LociqError
from lociq.parsing.headers import (
    HEAD_LINES,
    TableHeader,
    find_header,
    is_value,
    labelled_cells,
    split_cells,
    undecorated,
)
from lociq.parsing.names import fold
from lociq.parsing.numbers import MISSING
from lociq.traces.limits import MAX_LINE_BYTES, check_size
from lociq.traces.structured import load_json
from lociq.traces.table import PrivateCopy, Table, text

log = logging.getLogger(__name__)

_LAST_ROW = "\2"
_COMMENT = "# |#(group|datatype|default)$"


def load_delimited(db: duckdb.DuckDBPyConnection, copy: PrivateCopy, path: Path) -> Table:
    head = _head(copy, path)
    if any(line != undecorated(line) for line in head[:5]):
        copy.rewrite(undecorated)
        head = _head(copy, path)
    if _mostly(_is_object, head):
        log.warning("%s has other text among its JSON objects, which is left out", path)
        copy.rewrite(lambda line: line if _is_object(line) else "")
        return load_json(db, copy.path, path)
    if any(map(_is_object, head[:5])):
        raise LociqError(f"{path} has other text above its JSON objects; remove it")
    if _mostly(labelled_cells, head):
        copy.rewrite(lambda line: json.dumps(cells) if (cells := labelled_cells(line)) else "")
        return load_json(db, copy.path, path)
    header = _header(head, path)
    check_size(path, copy.lines - header.first_row, max(len(header.names), header.width))
    separator = header.separator
    if separator == " ":
        separator = "\t"
        copy.rewrite(lambda line: "\t".join(split_cells(line, " ")))
    _load_rows(db, copy, path, header, separator)
    table = Table(path, db, header.names, separator, header.heading, header.units)
    if header.line is not None:
        _drop_repeats(table, split_cells(head[header.line], header.separator))
        for line in filter(None, head[header.line + 1 : header.first_row]):
            _drop_repeats(table, split_cells(line, header.separator))
    _drop_other_rows(table, header.width)
    return table


def _mostly(fits: Callable[[str], object], lines: list[str]) -> bool:
    return 2 * sum(1 for line in lines if fits(line)) > sum(1 for line in lines if line)


def _is_object(line: str) -> bool:
    return line.startswith('{"')


def _head(copy: PrivateCopy, path: Path) -> list[str]:
    lines = list(islice(copy.read_lines(), HEAD_LINES))
    head = [line.rstrip("\n") if line.strip() else "" for line in lines]
    if not any(head):
        raise LociqError(f"{path} is empty; record or export it again")
    if max(map(len, lines)) >= MAX_LINE_BYTES:
        raise LociqError(f"{path} has a line of over 1 MiB; give a table with one reading a line")
    check_size(path, 0, max(line.count(mark) for line in head[-2:] for mark in ",;\t") // 2)
    return head


def _header(head: list[str], path: Path) -> TableHeader:
    header = find_header(head)
    if header is None:
        raise LociqError(f"{path} has no rows of data with a number; record or export it again")
    if header.line is None:
        cells = [cell.strip() for cell in split_cells(head[header.first_row], header.separator)]
        numbered = len(cells) > 2 and cells[1:] in _numberings(len(cells) - 1)
        above = (split_cells(line, header.separator) for line in head[: header.first_row])
        unread = any(len(names) > max(header.width, 1) for names in above)
        if numbered or unread or not all(is_value(cell) or fold(cell) in MISSING for cell in cells):
            raise LociqError(f"{path} has no header; put the columns' names in its first row")
        log.warning("%s has no header, so its columns are called c1, c2 and so on", path)
    return header


def _numberings(count: int) -> Iterator[list[str]]:
    """pandas numbers the columns that have no name."""
    return ([str(first + at) for at in range(count)] for first in (0, 1))


def _load_rows(
    db: duckdb.DuckDBPyConnection,
    copy: PrivateCopy,
    path: Path,
    header: TableHeader,
    separator: str,
) -> None:
    """An empty cell becomes '' and an absent one null. Spare columns catch rows that are long."""
    columns = len(header.names)
    # DuckDB drops, without a word, everything after a quote that is never closed.
    copy.append(f"\n{_LAST_ROW}\n".encode())
    types = ", ".join(f"c{i}: 'varchar'" for i in range(max(header.width, columns) + 1))
    try:
        db.execute(
            "create or replace table cells as from read_csv($path, auto_detect=false, "
            f"header=false, skip=$skip, delim=$separator, quote='\"', escape='\"', "
            f"columns={{{types}}}, nullstr=$never, null_padding=true, parallel=false, "
            f"max_line_size={MAX_LINE_BYTES}, buffer_size={4 * MAX_LINE_BYTES}, "
            "hive_partitioning=false)",
            {"path": copy.path, "skip": header.first_row, "separator": separator, "never": "\1"},
        )
    except duckdb.InvalidInputException as error:
        line = re.search(r"Line: (\d+)", str(error))
        raise LociqError(
            f"{path}{f', line {line[1]}' if line else ''}: a quote is not closed, or the row is "
            f"longer than the header's {columns} cells; mend that row"
        ) from error
    if db.execute("delete from cells where c0 = ?", [_LAST_ROW]).fetchall() == [(0,)]:
        row = db.execute("select count(*) + 1 from cells").fetchall()[0][0]
        raise LociqError(f"{path}, data row {row}: a quote is not closed; mend that row")


def _drop_repeats(table: Table, cells: list[str]) -> None:
    """Files that were joined end to end repeat their header."""
    cells = [cell.strip() for cell in cells[: min(len(table.names), 8)]]
    if any(fold(cell) not in MISSING for cell in cells):
        same = " and ".join(f"{text(i)} = ?" for i in range(len(cells)))
        table.db.execute(f"delete from cells where {same}", cells)


def _drop_other_rows(table: Table, usual_width: int) -> None:
    """Drop empty rows and comments, and refuse rows that do not line up."""
    columns = len(table.names)
    named = max(i for i, name in enumerate(table.names) if name or not i)
    if [fold(name) for name in table.names[:2]] == ["entity_id", "state"]:
        named = min(named, 2)  # Home Assistant ends a row where its entity's attributes end
    elif usual_width <= named and table.first("1", f"c{usual_width} is not null"):
        named = usual_width - 1  # some loggers write their last columns only for an event
    joined = f"concat({', '.join(f'c{i}' for i in range(columns + 1))})"
    table.db.execute(
        f"delete from cells where case when {text(0)} = '' and {text(named)} = '' "
        f"then trim({joined}, ' \t') = '' "
        f"else starts_with(c0, '#') and (c{named} is null or regexp_matches(c0, '^({_COMMENT})')) "
        "end"
    )
    uneven = table.first(f"c{named} is null", f"c{named} is null or {text(columns)} <> ''")
    if uneven is None:
        return
    row, short = uneven
    if short and row == table.summary("max(rowid) + 1")[0]:
        log.warning("%s: the last row is cut short, and is left out", table.path)
        table.db.execute("delete from cells where rowid = ?", [row - 1])
        return
    raise LociqError(
        f"{table.path}, data row {row}: it has {'fewer' if short else 'more'} cells than the "
        f"header's {columns}; give each row one cell a column, and quote any that holds "
        f"{table.separator!r}"
    )
