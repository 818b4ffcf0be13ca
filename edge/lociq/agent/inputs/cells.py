"""Rows of cells as blocks of readings, by the rules that a trace's cells follow."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lociq.agent.inputs.block import Block, Reject
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.sources import MAX_SOURCES
from lociq.common.arrays import Floats
from lociq.parsing.headers import HEAD_LINES, TableHeader, is_moment, is_value
from lociq.parsing.names import LABEL, SOURCE, TIME, fold, named_like, position, tidy
from lociq.parsing.names import why_no_measurement as why_left_out
from lociq.parsing.numbers import (
    MISSING,
    SWITCHES,
    AmbiguousNumberError,
    decimal_mark,
    may_be_list,
    read_number,
    split_unit,
)
from lociq.parsing.rows import NO_READING, Rows
from lociq.parsing.selection import UNAVAILABLE
from lociq.parsing.time_columns import time_columns
from lociq.parsing.zones import zone_in_header
from lociq.protocol.codebook import MAX_FEATURES

_MAX_WORD_CHARS = 64
_MAX_SOURCE_CHARS = 256
_NO_VALUES = MISSING | {"inf", "-inf", "-nan"}
_MOST_LAYOUTS = 1024
_VALUES_WORTH_A_PASS = 1000
"""Below this, the fixed cost of a kernel is more than it saves."""


@dataclass(frozen=True)
class _Layout:
    """Where in a row the time, the source, the label and the values stand."""

    time: tuple[int, ...]
    time_name: str
    """With the unit and the zone that the header gives."""
    is_time_guessed: bool
    machine: int | None
    """The column that `--source` names."""
    texts: dict[str, int]
    """That, and any other source and the label, which stay text even if they are digits."""
    names: tuple[str, ...]
    values: tuple[int, ...]


class _Texts(NamedTuple):
    """What the rows of one block share."""

    source: str
    words: dict[str, str]


def _layout(rows: Rows, options: InputOptions) -> _Layout:
    header, names = rows.header, rows.header.names
    head = [[*map(str.strip, line.split(rows.separator))] for line in rows.lines[:HEAD_LINES]]
    label, source, named = (named_like(names, patterns) for patterns in (LABEL, SOURCE, TIME))
    places = (position(name, names) for name in options.source_columns)
    machine = next((at for at in places if at is not None), None)
    # `record --source tank` names the device, even if that has a measurement called tank.
    if machine is not None and options.source_name in options.source_columns:
        is_number = read_number(head[0][machine], ".") is not None
        machine = None if is_number and not why_left_out([names[machine]]) else machine
    time = time_columns(names, head, named, (label, source, named, machine))
    time_name = " ".join(" ".join([names[at], *header.units[at : at + 1]]) for at in time)
    if time and (zone := zone_in_header(time_name, header.heading)) not in time_name:
        time_name += f" ({zone})"
    texts = {names[at]: at for at in (machine, source, label) if at is not None}
    taken = {*time, *texts.values()}
    values = sorted(
        {name: at for at, name in enumerate(names) if name and at not in taken}.values()
    )
    is_guessed, own = len(time) == 1 and time != (named,), tuple(names[at] for at in values)
    return _Layout(time, time_name, is_guessed, machine, texts, own, tuple(values))


class CellReader:
    """A stream cannot look ahead, so it learns its decimal mark and its units as they come."""

    def __init__(self, reject: Reject, options: InputOptions) -> None:
        self._reject, self._options, self._mark = reject, options, options.decimal
        self._layouts: dict[TableHeader, _Layout] = {}
        self._first_unit = lru_cache(4 * MAX_SOURCES)(lambda _source, _name: list[str]())
        self._reported: set[str] = set()

    def blocks(self, rows: Rows, source: str = "") -> Iterator[Block]:
        """`source` is that of rows which name none."""
        layout = self._layouts.get(rows.header)
        # One machine's garbage may have looked like a date, in a column that the others need.
        if not layout or (layout.is_time_guessed and not is_moment(rows.column(layout.time[0])[0])):
            layout = _layout(rows, self._options)
        if len(layout.names) > MAX_FEATURES:
            self._reject(rows.lines[0], f"it has more than {MAX_FEATURES} values")
            return
        at_once = self._at_once(rows, layout, source)
        values, times, texts = at_once or self._one_by_one(rows, layout, source)
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        start = 0
        for (source, words), alike in groupby(texts):
            own = slice(start, start := start + len(list(alike)))
            yield Block(
                layout.names, values[own], words, times[own], layout.time_name, None, source
            )
        if start:  # a line of noise must not fix the layout
            self._layouts[rows.header] = layout

    def _at_once(
        self, rows: Rows, layout: _Layout, source: str
    ) -> tuple[Floats, list[str], list[_Texts]] | None:
        """Many rows of plain numbers, with the result of `_one_by_one`."""
        width, count = len(rows.header.names), len(rows.lines)
        mark = (rows.header.separator and self._mark) or "."
        if count * width < _VALUES_WORTH_A_PASS or mark == rows.separator or not layout.values:
            return None
        values = self._plain_values(rows, layout, mark)
        times = list(map(" ".join, zip(*map(rows.column, layout.time), strict=True)))
        if len(values) != count * len(layout.values) or not all(t[:1].isdigit() for t in times):
            return None
        if rows.header.separator and not self._mark and np.modf(values)[0].any():
            self._mark = "."  # a fraction that needed no decimal comma shows the point
        texts = [_Texts(source, {})] * count
        if layout.texts:
            cells = list(zip(*map(rows.column, layout.texts.values()), strict=True))
            known = {own: _texts(layout, own, source) for own in set(cells)}
            texts = [known[own] for own in cells]
        return values.reshape(count, -1), times, texts

    def _plain_values(self, rows: Rows, layout: _Layout, mark: str) -> Floats:
        """Row after row, or none. The kernel is quicker, but takes no exponent or 16th digit."""
        wanted = np.zeros(len(rows.header.names), bool)
        wanted[list(layout.values)] = True
        chars = np.frombuffer("\n".join([*rows.lines, ""]).encode(errors="replace"), np.uint8)
        values = self._options.backend.decimals(chars, ord(rows.separator), ord(mark), wanted)
        if not len(values) and mark == ".":
            with suppress(ValueError):
                values = np.loadtxt(rows.lines, float, None, rows.separator, usecols=layout.values)
                values[np.isnan(values)] = UNAVAILABLE
        return values.ravel()

    def _one_by_one(
        self, rows: Rows, layout: _Layout, source: str
    ) -> tuple[Floats, list[str], list[_Texts]]:
        values, times, texts, separator = [], [], [], rows.header.separator
        for line in rows.lines:
            cells = line.split(rows.separator)
            own = _texts(layout, [cells[at] for at in layout.texts.values()], source)
            numbers = [cells[at] for at in layout.values]
            row = self._plain(numbers, separator) or self._values(layout, numbers, separator, own)
            time = " ".join([cells[at].strip() for at in layout.time])
            if separator and not (is_value(time) if layout.time else _holds_values(row, numbers)):
                self._reject(", ".join(cells), "it has no time" if layout.time else NO_READING)
                continue
            values.append(row)
            times.append(time)
            texts.append(own)
        return np.array(values, np.float64), times if layout.time else [], texts

    def _plain(self, cells: list[str], separator: str) -> list[float] | None:
        try:
            values = list(map(float, cells))
        except ValueError:
            return None
        if separator and not self._mark and any(value % 1 > 0 for value in values):
            self._mark = "."
        return None if math.isnan(sum(values)) or (separator and self._mark == ",") else values

    def _values(
        self, layout: _Layout, cells: list[str], separator: str, own: _Texts
    ) -> list[float]:
        """The cells of text join `own`."""
        mark = self._options.decimal or ("" if separator else ".")
        if not mark:
            self._mark = decimal_mark(cells, "" if self._mark else separator) or self._mark
        values = []
        for name, cell in zip(layout.names, cells, strict=True):
            try:
                value, word, unit = _cell(cell[:200], mark or self._mark, self._options.decimal)
            except AmbiguousNumberError:
                value, word, unit = self._refuse(name, cell, AmbiguousNumberError.REMEDY), "", ""
            if word:
                own.words[name] = word
            elif unit and not (first := self._first_unit(own.source, name)):
                first.append(unit)
            elif unit and unit != first[0]:
                value = self._refuse(name, cell, f"whose unit has been {first[0]} so far")
            values.append(value)
        return values

    def _refuse(self, name: str, cell: str, reason: str) -> float:
        if name not in self._reported and len(self._reported) < MAX_FEATURES:
            self._reported.add(name)
            self._reject(cell, f"a value of {name}, {reason}")
        return UNAVAILABLE


@lru_cache(4096)
def _cell(cell: str, mark: str | None, given_mark: str | None) -> tuple[float, str, str]:
    """The value, the word if the cell is one, and the unit."""
    if not (cell := cell.strip()):
        return math.nan, "", ""
    if mark == "." and cell.replace(".", "", 1).isdecimal():
        return float(cell), "", ""
    value = None if may_be_list(cell) and not given_mark else read_number(cell, mark)
    if value is None or fold(cell) in SWITCHES:
        return UNAVAILABLE if value is None else value, tidy(cell[:_MAX_WORD_CHARS]), ""
    return UNAVAILABLE if math.isnan(value) else value, "", split_unit(cell)[1]


def _texts(layout: _Layout, cells: Sequence[str], source: str) -> _Texts:
    words = {
        name: word for name, cell in zip(layout.texts, cells, strict=True) if (word := _word(cell))
    }
    if layout.machine is not None:
        source = words.pop(next(iter(layout.texts)), "")
    return _Texts(source, words)


def _word(cell: str) -> str:
    word = cell[:_MAX_SOURCE_CHARS]
    word = word if word.isascii() and word.isalnum() else tidy(word)
    return "" if word == "null" else word


def _holds_values(values: list[float], cells: list[str]) -> bool:
    """Some number, or else nothing but marks of missing ones."""
    return any(map(math.isfinite, values)) or (bool(cells) and {*map(fold, cells)} <= _NO_VALUES)
