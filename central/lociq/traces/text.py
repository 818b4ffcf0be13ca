"""A file's text as a table. Where a live input skips a broken line, a file is refused."""

import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Ints
from lociq.common.errors import LociqError
from lociq.parsing.headers import TableHeader, is_value, split_cells
from lociq.parsing.names import fold
from lociq.parsing.numbers import MISSING
from lociq.parsing.objects import SkippedLine, starts_object
from lociq.parsing.rows import FEWER_CELLS, NO_READING, Rows, TextReader
from lociq.traces.limits import check_size
from lociq.traces.table import CELL_END, Table, packed, unpacked

log = logging.getLogger(__name__)

_BATCH_CHARS = 1 << 17
_BROKEN_IN_QUOTES = re.compile(r'(?:[^"]*+"[^"\n]*+")*+[^"]*+"').match
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\n])"(?:[^"]|"")*+"(?![^,;\t|\n])')

_ColumnKey = tuple[str, int]
"""A name, and how often it has stood before in its header."""
_Columns = dict[_ColumnKey, bytes]


def text_table(path: Path, text: str) -> Table:
    # A power failure leaves zero bytes, and files that were joined a byte order mark each.
    text = text.replace("\0", "").replace("\ufeff", "")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    if not text or text.isspace():
        raise LociqError(f"{path} is empty; record or export it again")
    reader, builder = TextReader(), _TableBuilder(path, text.count("\n"))
    for lines in _batches(text):
        builder.add(reader.read(list(filter(str.strip, lines))))
    builder.add(iter(reader.finish()))
    return builder.finish()


def _batches(text: str) -> Iterator[list[str]]:
    """Lines that each hold whole cells, or a whole object of a JSON list."""
    is_json = starts_object(text)
    if is_json and is_json[1]:
        text = _object_lines(text.replace("\n", " ").strip())
    if not is_json and '"' in text and _BROKEN_IN_QUOTES(text):
        text = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", " "), text)
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BATCH_CHARS) + 1 or len(text)
        yield text[start:end].split("\n")
        start = end


def _object_lines(json_list: str) -> str:
    """A list that is no strict JSON stays one line, for the reader to mend or to refuse."""
    import msgspec

    try:
        return b"\n".join(msgspec.json.decode(json_list, type=list[msgspec.Raw])).decode()
    except (ValueError, msgspec.DecodeError, RecursionError):
        return json_list


class _TableBuilder:
    """Rows that have different headers are matched by name."""

    def __init__(self, path: Path, lines: int) -> None:
        self._path, self._lines, self._rows = path, lines, 0
        self._header: TableHeader | None = None
        self._columns: dict[_ColumnKey, bytearray] = {}
        self._broken: SkippedLine | None = None
        """It is an error, unless nothing follows it."""
        self._other_text = ""

    def add(self, parts: Iterator[Rows | SkippedLine]) -> None:
        alike: defaultdict[tuple[TableHeader, str], tuple[int, list[str]]]
        alike, start = defaultdict(lambda: (len(alike), [])), self._rows
        kinds, counts = [], []
        for part in parts:
            if self._broken:
                raise self._refusal(self._broken)
            if isinstance(part, Rows):
                self._header = self._header or self._checked(part)
                kind, lines = alike[part.header, part.separator]
                lines += part.lines
                kinds.append(kind)
                counts.append(len(part.lines))
                self._rows += len(part.lines)
            elif part.reason == NO_READING:
                self._other_text = self._other_text or part.text
            else:
                self._broken = part
        keys = dict.fromkeys(key for header, _ in alike for key in _keys(header.names))
        check_size(self._path, self._rows, len(self._columns.keys() | keys))
        tables = [
            dict(zip(_keys(header.names), _columns(lines, separator), strict=True))
            for (header, separator), (_, lines) in alike.items()
        ]
        columns = tables[0] if len(tables) == 1 else _interleaved(tables, np.repeat(kinds, counts))
        for key in keys:
            self._columns[key] = self._columns.get(key) or bytearray(CELL_END * start)
        for key, column in self._columns.items():
            column += columns.get(key) or CELL_END * (self._rows - start)

    def finish(self) -> Table:
        path, header, broken = self._path, self._header, self._broken
        if broken and not (header and re.search("fewer cells|cut short", broken.reason)):
            raise self._refusal(broken)
        if not header:
            raise LociqError(f"{path} has no rows of data with a number; record or export it again")
        if broken:
            log.warning("%s: the last row is cut short, and is left out", path)
        if self._other_text:
            log.warning(
                "%s has other text, such as %r; it is left out", path, self._other_text[:40]
            )
        names = tuple(name for name, _ in self._columns)
        columns = tuple(self._columns.values())
        # If no row at all reaches the header's last name, the names may be over the wrong cells.
        is_short = any(header.names[header.width :]) and header.names[0] != "entity_id"
        if is_short and not any(text.strip(CELL_END) for text in columns[header.width :]):
            raise LociqError(
                f"{path}: {FEWER_CELLS.format(len(names))} in every row; mend its header"
            )
        numbers = np.arange(1, self._rows + 1)
        return Table(path, names, columns, numbers, header.separator, header.heading, header.units)

    def _checked(self, first: Rows) -> TableHeader:
        header, path = first.header, self._path
        if header.separator:
            check_size(path, self._lines - header.first_row, len(header.names))
        if header.separator and header.line is None:
            cells = [cell.strip() for cell in first.lines[0].split(first.separator)]
            # pandas numbers the columns that have no name.
            counts = ([str(n + at) for at in range(len(cells) - 1)] for n in (0, 1))
            above = (split_cells(line, header.separator) for line in header.heading.split("\n"))
            if (
                (len(cells) > 2 and cells[1:] in counts)
                or any(len(names) > max(min(header.width, 2), 1) for names in above)
                or not all(is_value(cell) or fold(cell) in MISSING for cell in cells)
            ):
                raise LociqError(f"{path} has no header; put the columns' names in its first row")
            log.warning("%s has no header, so its columns are called c1, c2 and so on", path)
        return header

    def _refusal(self, line: SkippedLine) -> LociqError:
        return LociqError(
            f"{self._path}, data row {self._rows + 1}: {line.reason}; "
            f"mend the row that starts {line.text[:40]!r}"
        )


def _columns(lines: list[str], separator: str) -> list[bytes]:
    """Each is `packed`. Moving the bytes at once takes a third of the time of splitting them."""
    chars = np.frombuffer(bytearray(separator.join([*lines, ""]), "utf-8", "replace"), np.uint8)
    ends = np.flatnonzero(chars == ord(separator))
    chars[ends] = ord(CELL_END)
    sizes = np.diff(ends, prepend=-1).reshape(len(lines), -1).T.ravel()
    moved_ends = np.cumsum(sizes)
    places = np.repeat(ends.reshape(len(lines), -1).T.ravel() - moved_ends, sizes)
    places += np.arange(1, len(chars) + 1)
    moved = chars.take(places).tobytes()
    edges = itertools.pairwise([0, *moved_ends[len(lines) - 1 :: len(lines)].tolist()])
    columns = (moved[start:end] for start, end in edges)
    return [packed(map(str.strip, unpacked(c))) if b" " in c or b"\t" in c else c for c in columns]


def _interleaved(tables: list[_Columns], table_of_row: Ints) -> _Columns:
    cells: dict[_ColumnKey, NDArray[Any]] = defaultdict(lambda: np.full(len(table_of_row), "", "O"))
    for number, table in enumerate(tables):
        rows = np.flatnonzero(table_of_row == number)
        for key, column in table.items():
            cells[key][rows] = unpacked(column)
    return {key: packed(column.tolist()) for key, column in cells.items()}


@lru_cache(1024)
def _keys(names: tuple[str, ...]) -> list[_ColumnKey]:
    uses: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
    return [(name, next(uses[name])) for name in names]
