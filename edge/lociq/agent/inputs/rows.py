"""Readings in lines of CSV.

The columns are named by the caller, by a header, or else by position: c1, c2 and so on.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from lociq.agent.inputs.block import Block, ParsedLine, Reject
from lociq.agent.inputs.cells import CellReader, LineLayout, line_layout
from lociq.common.arrays import Floats
from lociq.inference.backend import Backend
from lociq.parsing.headers import HEAD_LINES, TableHeader, find_header, is_value, split_cells
from lociq.parsing.names import by_position, fold, has_role, tidy
from lociq.parsing.numbers import MISSING
from lociq.protocol.codebook import MAX_FEATURES

_MOST_CELLS = MAX_FEATURES + 3
_MOST_WAITING = 20
"""Lines kept while no row of data has come, as the header is among the last of them."""
_VALUES_WORTH_A_PASS = 1000
"""Below this, the fixed cost of NumPy's kernel is more than it saves."""
_DECIMAL_COMMA = str.maketrans(",.", ".!")


class CsvLines:
    def __init__(
        self,
        cells: CellReader,
        reject: Reject,
        backend: Backend,
        names: Sequence[str],
        headed: bool,
    ) -> None:
        """`headed` is false where the reader may join after the header, and so cannot use it."""
        self._cells, self._reject, self._backend = cells, reject, backend
        self._given, self._headed = tuple(names), headed and not names
        self._waiting: list[str] = []
        self._header: TableHeader | None = None
        self._layout: LineLayout | None = None
        """None until a row has fitted the header."""
        self._odd_width = 0

    @property
    def started(self) -> bool:
        return self._layout is not None

    def read_plain(self, lines: list[str]) -> list[Block] | None:
        """All at once, if every line is a row of plain numbers. The result is that of `read`."""
        header, layout = self._header, self._layout
        if not (header and layout and layout.values):
            return None
        if (values := self._plain_values(lines, header, layout)) is None:
            return None

        def column(at: int) -> list[str]:
            if 2 * at < len(header.names):
                return [line.split(header.separator, at + 1)[at].strip() for line in lines]
            after = len(header.names) - at
            return [line.rsplit(header.separator, after)[-after].strip() for line in lines]

        times = list(map(" ".join, zip(*map(column, layout.time), strict=True)))
        if not all(time[:1].isdigit() for time in times):
            return None
        if not self._cells.mark:
            self._cells.saw_plain(bool((np.abs(np.modf(values)[0]) > 0).any()))
        self._odd_width = 0
        if not layout.texts:
            return [Block(layout.names, values, {}, times, layout.time_name)]
        blocks, start = [], 0
        for texts, alike in groupby(zip(*map(column, layout.texts.values()), strict=True)):
            rows = slice(start, start := start + len(list(alike)))
            words = {
                k: word for k, text in zip(layout.texts, texts, strict=True) if (word := tidy(text))
            }
            blocks.append(Block(layout.names, values[rows], words, times[rows], layout.time_name))
        return blocks

    def _plain_values(
        self, lines: list[str], header: TableHeader, layout: LineLayout
    ) -> Floats | None:
        separator, width = header.separator, len(header.names)
        only_values, text = len(layout.values) == width, "\n".join([*lines, ""])
        if not only_values and (separator == " " or '"' in text or "#" in text):
            return None
        if len(lines) * width >= _VALUES_WORTH_A_PASS and self._cells.mark != separator:
            chars, wanted = np.frombuffer(text.encode(), np.uint8), np.zeros(width, bool)
            wanted[list(layout.values)] = True
            mark = ord(self._cells.mark or ".")
            if len(values := self._backend.decimals(chars, ord(separator), mark, wanted)):
                return values.reshape(len(lines), -1)
        if not only_values and any(line.count(separator) != width - 1 for line in lines):
            return None
        if self._cells.mark == ",":
            lines = [line.translate(_DECIMAL_COMMA) for line in lines]
        try:
            values = np.loadtxt(
                lines,
                delimiter=None if separator == " " else separator,
                usecols=None if only_values else layout.values,
                comments=None,
                ndmin=2,
            )
        except ValueError:
            return None
        return values if values.shape == (len(lines), len(layout.values)) else None

    def read(self, lines: list[str]) -> Iterator[ParsedLine]:
        unread = deque(lines)
        while unread:
            if self._headed and not self._header and not self._find_header(unread):
                continue
            line = unread.popleft()
            if self._headed and self.started and self._heads_another_table(line):
                self._header, self._layout, self._waiting = None, None, [line]
            elif line[0] != "#":
                try:
                    if parsed := self._read_row(line):
                        yield parsed
                except ValueError as reason:
                    self._reject(line, str(reason))

    def _find_header(self, unread: deque[str]) -> bool:
        """Look as far ahead as lines have arrived. Leave the rows of data in `unread`."""
        head = self._waiting + [unread.popleft() for _ in range(min(len(unread), HEAD_LINES))]
        header = find_header(head)
        if header is None or (header.line is None and _may_be_a_title(head, header)):
            for line in head[:-_MOST_WAITING]:
                self._reject(line, "no numbers")
            self._waiting = head[-_MOST_WAITING:]
            return False
        first = split_cells(head[header.first_row], header.separator)
        fits = header.width == len(header.names) or _fitted(first, len(header.names))
        if not fits and not any(map(has_role, header.names)):  # a greeting, and no header
            header = TableHeader(
                header.separator, by_position(header.width), header.width, None, header.first_row
            )
        self._header, self._waiting = header, []
        unread.extendleft(reversed(head[header.first_row :]))
        return True

    def _heads_another_table(self, line: str) -> bool:
        """After the first row, other text is an error message."""
        assert self._header
        cells = [cell.strip() for cell in split_cells(line, self._header.separator)]
        if any(map(is_value, cells)):
            return False
        return any(has_role(cell) or (cell and cell in self._header.names) for cell in cells)

    def _read_row(self, line: str) -> ParsedLine | None:
        """Return None for an empty row, and raise ValueError for any other that is no reading."""
        if not self._headed and not self.started:
            self._start_with(line)
        assert self._header
        cells = split_cells(line, self._header.separator)
        if not any(map(str.strip, cells)):
            return None
        if len(cells) == self._header.width:  # which may leave out columns for rare events
            cells += [""] * (len(self._header.names) - len(cells))
        if not _fitted(cells, len(self._header.names)):
            cells = self._change_width(line, len(cells))
        if len(cells) > _MOST_CELLS:
            self._header = self._header if self.started else None
            raise ValueError(f"more than {MAX_FEATURES} columns")
        self._odd_width = 0
        header = self._header
        layout = self._layout or line_layout(header.names, cells[: len(header.names)], header)
        parsed = self._cells.read(layout, cells, header.separator)
        if layout.time and not is_value(parsed.time):
            raise ValueError("no time")
        if not layout.time and not _holds_values(parsed, [cells[at] for at in layout.values]):
            raise ValueError("no numbers")
        self._layout = layout
        return parsed

    def _start_with(self, line: str) -> None:
        if (found := find_header([line, line])) is None:
            raise ValueError("no numbers")
        names = self._given or by_position(found.width)
        self._header, self._layout = TableHeader(found.separator, names, len(names)), None

    def _change_width(self, line: str, width: int) -> list[str]:
        """Columns without names follow the rows' width, but not that of a single broken line."""
        assert self._header
        repeated, self._odd_width = width == self._odd_width, width
        named = self._given or (self._header.line is not None and len(self._header.names) > 1)
        if named or not repeated:
            raise ValueError(f"{width} cells for {len(self._header.names)} columns")
        self._start_with(line)
        return split_cells(line, self._header.separator)


def _fitted(cells: list[str], width: int) -> bool:
    """A row may end with a separator."""
    return len(cells) >= width and not any(map(str.strip, cells[width:]))


def _holds_values(parsed: ParsedLine, cells: list[str]) -> bool:
    """Some number, or else nothing but marks of missing ones."""
    if not all(map(math.isnan, parsed.values)):
        return True
    return bool(cells) and all(fold(cell) in MISSING for cell in cells)


def _may_be_a_title(head: list[str], header: TableHeader) -> bool:
    cells = split_cells(head[header.first_row], header.separator)
    mostly_words = 2 * sum(map(is_value, cells)) < len(cells) and not is_value(cells[0])
    return mostly_words and len(head) - header.first_row < 3 and len(cells) > 1
