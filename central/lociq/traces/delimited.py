"""CSV and its relatives: which row names the columns, and which rows are data."""

import csv
import logging
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_high

import duckdb

from lociq.common.errors import LociqError
from lociq.traces.names import LABEL, MISSING, SOURCE, TIME, fold, tidy, words
from lociq.traces.table import Table, check_size, text

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 1 << 20
_HEAD_LINES = 200
_LAST_ROW = "\2"
_VALUE = re.compile(r"[-+−(]?[.,]?\d[\d\s.,:/TZeE+)-]*")
_ROLE = re.compile("|".join([*TIME, *SOURCE, *LABEL]))
_COMMENT = "# |#(group|datatype|default)$"


@dataclass(frozen=True)
class _Header:
    separator: str
    line: int
    """The last line that is not data."""
    cells: list[str]
    width: int
    """The number of cells in a row of data."""
    merit: int


def load_delimited(db: duckdb.DuckDBPyConnection, copy: Path, path: Path) -> Table:
    head = _head(copy, path)
    header = _find_header(head, _sniff(db, copy, head))
    if header is None:
        raise LociqError(f"{path} has no header; put the columns' names in its first row")
    names = [tidy(cell) for cell in header.cells]
    names[0] = re.sub(r"(?i)^#+ ?((columns|fields): ?)?(?=.)", "", names[0])
    if header.width == len(names) + 1 and _has_row_names(head, header):
        names.insert(0, "")
    check_size(path, 0, len(names))
    _load_rows(db, copy, path, header, len(names))
    table = Table(path, db, tuple(names), header.separator, "".join(head[: header.line]))
    _drop_other_rows(table, header)
    return table


def _head(copy: Path, path: Path) -> list[str]:
    with copy.open(encoding="utf-8") as file:
        head = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), _HEAD_LINES))
    if not any(line.strip() for line in head):
        raise LociqError(f"{path} is empty; record or export it again")
    if max(map(len, head)) >= MAX_LINE_BYTES:
        raise LociqError(f"{path} has a line of over 1 MiB; give a table with one reading a line")
    if any(line.startswith('{"') for line in head[:5]):
        raise LociqError(f"{path} has other text above its JSON objects; remove it")
    return head


def _sniff(db: duckdb.DuckDBPyConnection, copy: Path, head: list[str]) -> str:
    # The sniffer prefers the separator that gives most cells, so decimal commas mislead it.
    by_commas = _find_header(head, ",")
    # Without this, a row of data whose label holds a `;` would pass for the header.
    least_merit = by_commas.merit if by_commas else 0
    for separator in ";\t":
        header = _find_header(head, separator)
        if header and header.width > 1 and len(header.cells) > 1 and header.merit >= least_merit:
            return separator
    sample = copy.with_name("sample")
    sample.write_text("".join(head[-5:]), encoding="utf-8")
    query = (
        "select Delimiter from sniff_csv(?, all_varchar=true, null_padding=true, "
        "ignore_errors=true, strict_mode=false, hive_partitioning=false)"
    )
    return str(db.execute(query, [str(sample)]).fetchall()[0][0])


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]


def _find_header(head: list[str], separator: str) -> _Header | None:
    """Titles, comments, units and data all have fewer distinct words than the header has."""
    rows = {line: _split(row, separator) for line, row in enumerate(head) if row.strip()}
    width = median_high([len(cells) for cells in rows.values()][-3:])

    def merit(line: int) -> int:
        cells = {cell.strip() for cell in rows[line] if not _VALUE.fullmatch(cell.strip())}
        names = [cell for cell in cells if fold(cell) not in MISSING]
        roles = sum(bool(_ROLE.fullmatch(words(name))) for name in names)
        return len(names) + roles if roles or len(rows[line]) <= width + 1 else 0

    candidates = [line for line in rows if len(rows[line]) >= width - 1]
    line = max(candidates, key=merit)
    cells = [cell.strip() for cell in rows[line]]
    has_values = any(_VALUE.fullmatch(cell) and not cell.isdigit() for cell in cells)
    if not merit(line) or (has_values and not any(_ROLE.fullmatch(words(c)) for c in cells)):
        return None
    below = [number for number in rows if number > line][:2]
    has_units = len(below) == 2 and _are_units(rows[below[0]], rows[below[1]])
    return _Header(separator, below[0] if has_units else line, rows[line], width, merit(line))


def _are_units(cells: list[str], below: list[str]) -> bool:
    """Words above numbers, in a row that has no number itself."""
    return not any(_VALUE.fullmatch(cell.strip()) for cell in cells) and any(
        fold(cell) not in MISSING and _VALUE.fullmatch(value.strip())
        for cell, value in zip(cells, below, strict=False)
    )


def _has_row_names(head: list[str], header: _Header) -> bool:
    """R writes a name before each row, and no header above it."""
    rows = [_split(line, header.separator) for line in head[header.line + 1 :] if line.strip()]
    return any(cells[-1].strip() for cells in rows) and all(
        len(cells) == header.width and cells[0].strip().isdigit() for cells in rows[:-1] or rows
    )


def _load_rows(
    db: duckdb.DuckDBPyConnection, copy: Path, path: Path, header: _Header, columns: int
) -> None:
    """An empty cell becomes '' and an absent one null. Spare columns catch rows that are long."""
    spare = max(header.width - columns, 0) + 1
    check_size(path, 0, columns + spare - 1)
    # DuckDB drops, without a word, everything after a quote that is never closed.
    with copy.open("a", encoding="utf-8", newline="\n") as file:
        file.write(f"\n{_LAST_ROW}\n")
    types = ", ".join(f"c{i}: 'varchar'" for i in range(columns + spare))
    try:
        db.execute(
            "create or replace table cells as from read_csv($path, auto_detect=false, "
            f"header=false, skip=$skip, delim=$separator, quote='\"', escape='\"', "
            f"columns={{{types}}}, nullstr=$never, null_padding=true, parallel=false, "
            f"max_line_size={MAX_LINE_BYTES}, buffer_size={4 * MAX_LINE_BYTES}, "
            "hive_partitioning=false)",
            {
                "path": str(copy),
                "skip": header.line + 1,
                "separator": header.separator,
                "never": "\1",
            },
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


def _drop_other_rows(table: Table, header: _Header) -> None:
    """Drop empty rows, comments and repeats of the header, and refuse rows that do not line up."""
    columns = len(table.names)
    named = max(i for i, name in enumerate(table.names) if name or not i)
    joined = f"concat({', '.join(f'c{i}' for i in range(columns + 1))})"
    table.db.execute(
        f"delete from cells where case when {text(0)} = '' and {text(named)} = '' "
        f"then trim({joined}, ' \t') = '' "
        f"else starts_with(c0, '#') and (c{named} is null or regexp_matches(c0, '^({_COMMENT})')) "
        "end"
    )
    same = " and ".join(f"{text(i)} = ?" for i in range(min(len(header.cells), 8)))
    table.db.execute(f"delete from cells where {same}", [c.strip() for c in header.cells[:8]])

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
