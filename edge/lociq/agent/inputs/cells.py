"""The named cells of one line as a reading, by the rules that a trace's cells follow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lociq.agent.inputs.block import ParsedLine, Reject
from lociq.parsing.headers import TableHeader
from lociq.parsing.names import LABEL, SOURCE, TIME, fold, named_like, tidy
from lociq.parsing.numbers import (
    SWITCHES,
    AmbiguousNumberError,
    decimal_mark,
    may_be_list,
    read_number,
    split_unit,
)
from lociq.parsing.time_columns import time_columns
from lociq.parsing.zones import zone_in_header
from lociq.protocol.codebook import MAX_FEATURES

_MAX_WORD_CHARS = 64
_MOST_LAYOUTS = 64


@dataclass(frozen=True)
class LineLayout:
    """Where in a line the time, the source, the label and the values stand."""

    time: tuple[int, ...]
    time_name: str
    """With the unit and the zone that the header gives."""
    texts: dict[str, int]
    """The source and the label, which stay text even if they are digits."""
    names: tuple[str, ...]
    values: tuple[int, ...]


def line_layout(
    names: Sequence[str], first: Sequence[str], header: TableHeader | None = None
) -> LineLayout:
    """`first` is a row of data, since a column of dates may have any name."""
    label, source, named = (named_like(names, patterns) for patterns in (LABEL, SOURCE, TIME))
    time = time_columns(names, [cell.strip() for cell in first], named, (label, source, named))
    units, heading = (header.units, header.heading) if header else ((), "")
    time_name = " ".join(" ".join([names[at], *units[at : at + 1]]) for at in time)
    if time and (zone := zone_in_header(time_name, heading)) not in time_name:
        time_name += f" ({zone})"
    texts = {names[at]: at for at in (source, label) if at is not None}
    places = {
        name: at for at, name in enumerate(names) if name and at not in (*time, source, label)
    }
    values = tuple(sorted(places.values()))
    return LineLayout(time, time_name, texts, tuple(names[at] for at in values), values)


class CellReader:
    """A stream cannot look ahead, so it learns its decimal mark and its units as they come."""

    def __init__(self, reject: Reject, decimal: str | None) -> None:
        self.mark = decimal
        self._reject, self._decimal = reject, decimal
        self._units: dict[str, str] = {}
        """The first unit that each column has shown."""
        self._reported: set[str] = set()

    def read(self, layout: LineLayout, cells: Sequence[str], separator: str = "") -> ParsedLine:
        """`separator` is empty for cells that have their names beside them, as in JSON."""
        numbers = [cells[at] for at in layout.values]
        words = {name: word for name, at in layout.texts.items() if (word := tidy(cells[at]))}
        values = _plain(numbers) if self.mark != "," or not separator else None
        if values is None:
            mark = self._mark_for(numbers, separator)
            cells_by_name = zip(layout.names, numbers, strict=True)
            values = [self._value(name, cell.strip(), mark, words) for name, cell in cells_by_name]
        elif separator:
            self.saw_plain(any(value % 1 > 0 for value in values))
        time = " ".join(cells[at].strip() for at in layout.time)
        return ParsedLine(layout.names, values, words, time, layout.time_name)

    def saw_plain(self, fraction: bool) -> None:
        """A fraction that needed no decimal comma shows the point."""
        self.mark = self.mark or ("." if fraction else None)

    def _mark_for(self, cells: list[str], separator: str) -> str | None:
        if self._decimal or not separator:
            return self._decimal or "."
        self.mark = decimal_mark(cells, "" if self.mark else separator) or self.mark
        return self.mark

    def _value(self, name: str, cell: str, mark: str | None, words: dict[str, str]) -> float:
        try:
            value = None if may_be_list(cell) and not self._decimal else read_number(cell, mark)
        except AmbiguousNumberError:
            return self._refuse(name, cell, AmbiguousNumberError.REMEDY)
        if value is None or fold(cell) in SWITCHES:
            words[name] = tidy(cell[:_MAX_WORD_CHARS])
        elif (unit := split_unit(cell)[1]) and len(self._units) < MAX_FEATURES:
            usual = self._units.setdefault(name, unit)
            if unit != usual:
                return self._refuse(name, cell, f"whose unit has been {usual} so far")
        return math.nan if value is None else value

    def _refuse(self, name: str, cell: str, reason: str) -> float:
        if name not in self._reported and len(self._reported) < MAX_FEATURES:
            self._reported.add(name)
            self._reject(cell, f"a value of {name}, {reason}")
        return math.nan


class NamedCells:
    """Reads lines whose cells have their names beside them, and whose names may come and go."""

    def __init__(self, cells: CellReader) -> None:
        self._cells = cells
        self._layouts: dict[tuple[str, ...], LineLayout] = {}

    def read(self, cells: dict[str, str]) -> ParsedLine:
        names, texts = tuple(cells), list(cells.values())
        if names not in self._layouts:
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            self._layouts[names] = line_layout([tidy(name) for name in names], texts)
        return self._cells.read(self._layouts[names], texts)


def _plain(cells: list[str]) -> list[float] | None:
    try:
        return list(map(float, cells))
    except ValueError:
        return None
