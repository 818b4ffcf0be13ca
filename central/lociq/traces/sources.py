"""Which device each row of a table comes from, where no column is plainly the source."""

import logging
import re
from collections.abc import Collection
from itertools import product

import numpy as np

from lociq.common.arrays import Floats, Ints
from lociq.parsing.names import DEVICE_ID, PLACE, SWITCHED_BY, fold, words
from lociq.traces.limits import MAX_NAMES
from lociq.traces.names import listed, source_name
from lociq.traces.table import CodedColumn, Table

log = logging.getLogger(__name__)

_FEWEST_ROWS = 20
_MOST_TRIED = 8
"""Whatever names a device stands among the first columns."""
_LONGEST_ROUND = 16
"""Ids that count up through more values than this and start again are numbering the messages."""


def is_cause(table: Table, column: int) -> bool:
    """Whether a column called `source` says what switched a relay, and so names no device."""
    if fold(table.example(column)) not in SWITCHED_BY:
        return False
    cells = [fold(cell) for cell in table.coded(column)[0]]
    return len(cells) > 1 and 2 * len(SWITCHED_BY.intersection(cells)) > len(cells)


def device_columns(
    table: Table, times_s: Floats | None, taken: Collection[int | None]
) -> tuple[list[int], CodedColumn | None]:
    """The columns such as `id` that tell devices apart, and the sources that they make."""
    free = [column for column in range(len(table.names)) if column not in taken]
    used: list[int] = []
    names, source = [""], np.zeros(table.rows, np.int64)
    for column, (cells, codes) in _by_name(table, times_s, free) or _by_times(table, times_s, free):
        pairs, finer = np.unique(source * len(cells) + codes, return_inverse=True)
        if len(pairs) > len(names):
            parts = [source_name(cell) or "none" for cell in cells]
            names = [f"{names[p // len(cells)]} {parts[p % len(cells)]}".strip() for p in pairs]
            used, source = [*used, column], finer
    if not used:
        return [], None
    log.warning(
        "%s: taking %s to tell %d devices apart; if they are one, --ignore it",
        *(table.path, listed([table.names[column] for column in used]), len(names)),
    )
    return used, (names, source)


def _by_name(
    table: Table, times_s: Floats | None, free: list[int]
) -> list[tuple[int, CodedColumn]]:
    found = []
    for pattern, column in product((DEVICE_ID, PLACE), free):
        is_named = re.fullmatch(pattern, words(table.names[column]))
        if is_named and (coded := _recurring(table, column)):
            takes_turns = np.count_nonzero(np.diff(coded[1])) > table.rows / 4
            if (pattern == DEVICE_ID or takes_turns) and not _counts_messages(*coded, times_s):
                found.append((column, coded))
    return found


def _by_times(
    table: Table, times_s: Floats | None, free: list[int]
) -> list[tuple[int, CodedColumn]]:
    """Where rows share their times: a column of any name with one row for each value and time."""
    if times_s is None or table.rows < _FEWEST_ROWS or len(free) < 2:
        return []
    moments, moment = np.unique(times_s, return_inverse=True)
    for column in free[:_MOST_TRIED] if 2 < len(moments) <= 0.6 * table.rows else ():
        if coded := _recurring(table, column, most=2 * table.rows // len(moments)):
            cells, codes = coded
            # Numbers from 0 up more likely count the samples within each second.
            is_count = all(map(str.isdecimal, cells)) and min(map(int, cells)) == 0
            if len(np.unique(moment * len(cells) + codes)) == table.rows and not is_count:
                return [(column, coded)]
    return []


def _recurring(table: Table, column: int, most: int = MAX_NAMES) -> CodedColumn | None:
    count = len({*table.each(column)} - {""})
    return table.coded(column) if 1 < count <= min(table.rows // 2, most, MAX_NAMES) else None


def _counts_messages(cells: list[str], codes: Ints, times_s: Floats | None) -> bool:
    if len(cells) <= _LONGEST_ROUND or not all(cell.isdecimal() for cell in cells):
        return False
    counts_up = np.mean(np.diff(np.array([float(cell) for cell in cells])[codes]) == 1) > 0.9
    return bool(counts_up and (times_s is None or (np.diff(times_s) > 0).all()))
