"""Lines of text as rows of cells: CSV and its relatives, `name:value`, or JSON objects.

This is the one reader of text, for files and for live inputs. It takes lines in batches, and looks
ahead only within a batch. Whether a line that it skips is an error is for the caller to say.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from lociq.parsing.headers import (
    HEAD_LINES,
    TableHeader,
    find_header,
    is_value,
    labelled_cells,
    split_cells,
    undecorated,
)
from lociq.parsing.names import by_position, has_role, tidy
from lociq.parsing.objects import (
    MAX_COLUMNS,
    MAX_LINE_CHARS,
    TOO_LONG,
    TOO_WIDE,
    ObjectJoiner,
    SkippedLine,
    json_readings,
    shape_of,
    starts_object,
)

BETWEEN_CELLS = "\x1f"
"""ASCII's unit separator, for cells that may hold any other."""
NO_READING = "it holds no reading"
FEWER_CELLS = "it has fewer cells than the table's {} columns"
_SETTLING_LINES = 5
_MOST_WAITING = 20
"""Lines kept while no row of data has come, as the header is among the last of them."""
_LINES_PER_SHAPE = 200
"""Compiling a shape takes as long as decoding about so many lines."""
_MOST_SHAPES = 16
_DECORATED = re.compile(r"[)\]]\s*\n").search
_QUOTED_PLAINLY = r'(?:[^"]*+(?<![^{0}\n])"[^"{0}\n]*+"(?![^{0}\n]))*+[^"]*+'
"""Quotes that stand only around whole cells, in which there is no separator."""
_COMMENT = re.compile(r"# |#(group|datatype|default)\b")


class Rows(NamedTuple):
    """Lines that each have one cell for each of the header's names, and no quotes."""

    header: TableHeader
    lines: list[str]
    separator: str = BETWEEN_CELLS

    def column(self, at: int) -> list[str]:
        after = len(self.header.names) - at
        if at < after:
            return [line.split(self.separator, at + 1)[at].strip() for line in self.lines]
        return [line.rsplit(self.separator, after)[-after].strip() for line in self.lines]


_Row = tuple[TableHeader, str]


def named_row(cells: dict[str, str]) -> _Row:
    """Cells that have their names beside them, as a header without a separator, and a line."""
    return _header_of(tuple(cells)), _joined(list(cells.values()))


@lru_cache(1024)
def _header_of(names: tuple[str, ...]) -> TableHeader:
    return TableHeader("", tuple(map(tidy, names)), len(names))


def _joined(cells: list[str]) -> str:
    if (line := BETWEEN_CELLS.join(cells)).count(BETWEEN_CELLS) < len(cells):
        return line
    return BETWEEN_CELLS.join(cell.replace(BETWEEN_CELLS, " ") for cell in cells)


def _grouped(rows: Iterable[_Row | SkippedLine]) -> Iterator[Rows | SkippedLine]:
    for header, run in groupby(rows, itemgetter(0)):
        if isinstance(header, TableHeader):
            yield Rows(header, [line for _, line in run])
        else:
            yield from (row for row in run if isinstance(row, SkippedLine))


class TextReader:
    """Text keeps the form of its first reading, whatever a boot log prints later. Only JSON, which
    nothing else looks like, is taken at any time."""

    def __init__(self, names: Sequence[str] = (), headed: bool = True) -> None:
        """`headed` is false where the reader may join after the header, and so cannot use it."""
        self._csv, self._joiner = _CsvReader(tuple(names), headed and not names), ObjectJoiner()
        self._is_json, self._labelled_lines, self._decoded_lines = False, 0, 0
        self._shapes: list[tuple[re.Pattern[str], TableHeader]] = []
        """Matching a line against these takes a quarter of the time of decoding it."""

    def read(self, lines: list[str]) -> Iterator[Rows | SkippedLine]:
        """None of `lines` may be blank."""
        text = "\n".join([*lines, ""])
        if ">" in text or ((")" in text or "]" in text) and _DECORATED(text)):
            lines = list(filter(str.strip, map(undecorated, lines)))
        if not (self._is_json or self._joiner.unfinished or "{" in text):
            yield from self._plain_text(lines)
            return
        for is_text, run in groupby(self._objects(lines), lambda row: isinstance(row, str)):
            rows: list[Any] = list(run)
            yield from self._plain_text(rows) if is_text else _grouped(rows)

    def finish(self) -> list[SkippedLine]:
        return [self._joiner.give_up()] if self._joiner.unfinished else []

    def _objects(self, lines: list[str]) -> Iterator[_Row | SkippedLine | str]:
        """Until JSON has begun, any other line is passed on as it is."""
        for line in lines:
            for shape, header in () if self._joiner.unfinished else self._shapes:
                if cells := shape.fullmatch(line):
                    yield header, BETWEEN_CELLS.join(cells.groups())
                    break
            else:
                for record in self._joiner.add(line):
                    yield from self._decoded(record)

    def _decoded(self, record: str | SkippedLine) -> Sequence[_Row | SkippedLine | str]:
        if isinstance(record, SkippedLine) or not (self._is_json or starts_object(record)):
            return [record]
        if not starts_object(record):
            is_noise = record.strip() not in ("[", "]", ",") and record[0] != "#"
            return [SkippedLine(record, NO_READING)] if is_noise else []
        try:
            rows = list(map(named_row, filter(None, json_readings(record))))
        except ValueError as reason:
            return [SkippedLine(record, str(reason))]
        self._is_json, self._decoded_lines = True, self._decoded_lines + 1
        is_due = self._decoded_lines % _LINES_PER_SHAPE == 0 and len(self._shapes) < _MOST_SHAPES
        if is_due and len(rows) == 1 and (shape := shape_of(record)).groups == rows[0][0].width:
            self._shapes.insert(0, (shape, rows[0][0]))
        return rows

    def _plain_text(self, lines: list[str]) -> Iterator[Rows | SkippedLine]:
        # A line such as `Serial: 1042` may be a table's title, so one alone settles nothing.
        head = [] if self._csv.started else lines[:HEAD_LINES]
        labelled = sum(labelled_cells(line) is not None for line in head)
        if self._csv.started or (
            self._labelled_lines < _SETTLING_LINES and 2 * labelled < len(head)
        ):
            return self._csv.read(lines)
        self._labelled_lines += labelled
        return _grouped(
            named_row(cells) if (cells := labelled_cells(line)) else SkippedLine(line, NO_READING)
            for line in lines
            if line[0] != "#"
        )


class _CsvReader:
    """The columns are named by the caller, by a header, or else by position: c1, c2 and so on."""

    def __init__(self, names: tuple[str, ...], headed: bool) -> None:
        self._given, self._headed = names, headed
        self._header: TableHeader | None = None
        self._above: set[str] = set()
        """The lines above the data. Files that were joined end to end repeat them."""
        self._waiting: list[str] = []
        self._odd_width = 0
        self.started = False
        """Some row has fitted a header."""

    def read(self, lines: list[str]) -> Iterator[Rows | SkippedLine]:
        if not self.started and len(lines) > HEAD_LINES:  # the rest may then be read at once
            yield from self.read(lines[:HEAD_LINES])
            rest = lines[HEAD_LINES:]
            yield from self.read(rest) if self.started else _grouped(self._one_by_one(rest[::-1]))
        elif self._header and (regular := _regular(lines, self._header)):
            self.started, self._odd_width = True, 0
            yield Rows(self._header, regular, self._header.separator)
        else:
            yield from _grouped(self._one_by_one(lines[::-1]))

    def _one_by_one(self, unread: list[str]) -> Iterator[_Row | SkippedLine]:
        """`unread` has the next line last."""
        while unread:
            if self._headed and not self._header:
                yield from self._find_header(unread)
            elif (line := unread.pop()) not in self._above and not _COMMENT.match(line):
                try:
                    if row := self._row(line):
                        yield row
                except ValueError as reason:
                    if line[0] != "#":
                        yield SkippedLine(line, str(reason))

    def _find_header(self, unread: list[str]) -> Iterator[SkippedLine]:
        """Look as far ahead as lines have arrived. Leave the rows of data in `unread`."""
        head = self._waiting + [unread.pop() for _ in unread[:HEAD_LINES]]
        yield from (SkippedLine(line, TOO_LONG) for line in head if len(line) > MAX_LINE_CHARS)
        head = [line for line in head if len(line) <= MAX_LINE_CHARS]
        header = find_header(head)
        if header is None or (header.line is None and _may_be_a_title(head, header)):
            yield from (SkippedLine(line, NO_READING) for line in head[:-_MOST_WAITING])
            self._waiting = head[-_MOST_WAITING:]
            return
        above, first = head[: header.first_row], head[header.first_row]
        cells = split_cells(first, header.separator)
        fits = header.width == len(header.names) or (
            len(cells) >= len(header.names) and header.fitted(cells)
        )
        if not fits and not any(map(has_role, header.names)):  # a greeting, and no header
            header = replace(header, names=by_position(header.width), line=None)
        if header.line is None:
            header = replace(header, heading="\n".join(above), units=())
        self._header, self._waiting = header, []
        self._above = set() if header.line is None else set(above)
        unread += reversed(head[header.first_row :])

    def _row(self, line: str) -> _Row | None:
        """Raise ValueError with the reason if the line is neither a row, empty nor a header."""
        header = self._header or self._start_with(line)
        cells = split_cells(line, header.separator)
        if not any(map(str.strip, cells)):
            return None
        if self._headed and self.started and _heads_another_table(cells, header):
            self._header, self._waiting = None, [line]
            return None
        if cells[-1].endswith("\n"):
            raise ValueError("a quote is not closed")
        if not (fitted := header.fitted(cells)):
            header = self._change_width(line, len(cells), header)
            fitted = header.fitted(split_cells(line, header.separator))
        if len(fitted) > MAX_COLUMNS or not fitted:
            self._header = header if self.started else None
            raise ValueError(TOO_WIDE if fitted else NO_READING)
        self.started, self._odd_width = True, 0
        return header, _joined(fitted)

    def _start_with(self, line: str) -> TableHeader:
        if (found := find_header([line, line])) is None:
            raise ValueError(NO_READING)
        names = self._given or by_position(found.width)
        self._header = TableHeader(found.separator, names, len(names))
        return self._header

    def _change_width(self, line: str, width: int, header: TableHeader) -> TableHeader:
        """Columns without names follow the rows' width, but not that of a single broken line."""
        repeated, self._odd_width = width == self._odd_width, width
        if repeated and not (self._given or (header.line is not None and len(header.names) > 1)):
            return self._start_with(line)
        if not (self.started or self._headed):
            self._header = None
        reason = FEWER_CELLS.format(len(header.names))
        raise ValueError(reason if width < len(header.names) else reason.replace("fewer", "more"))


def _regular(lines: list[str], header: TableHeader) -> list[str]:
    """The lines without their quotes, if reading them one by one would change nothing else. That is
    much quicker to find out."""
    separator, text = header.separator, "\n".join(lines)
    if separator == " " or BETWEEN_CELLS in text:
        return []
    if '"' in text:
        if not re.fullmatch(_QUOTED_PLAINLY.format(separator), text):
            return []
        lines = text.replace('"', "").split("\n")
    if set(map(str.count, lines, repeat(separator))) != {len(header.names) - 1} or "" in lines:
        return []
    # A header and an empty row have no number. Most lines show theirs at the start.
    firsts, has_number = set(map(itemgetter(0), lines)), re.compile(rf"(?:^|\{separator}) ?-?\d")
    are_data = firsts <= {*"-0123456789"} or all(map(has_number.search, lines))
    return lines if are_data and "#" not in firsts else []


def _heads_another_table(cells: list[str], header: TableHeader) -> bool:
    """After the first row, other text is an error message."""
    names = [cell.strip() for cell in cells]
    if any(map(is_value, names)):
        return False
    return any(has_role(name) or (name and name in header.names) for name in names)


def _may_be_a_title(head: list[str], header: TableHeader) -> bool:
    cells = split_cells(head[header.first_row], header.separator)
    mostly_words = 2 * sum(map(is_value, cells)) < len(cells) and not is_value(cells[0])
    return mostly_words and len(head) - header.first_row < 3 and len(cells) > 1
