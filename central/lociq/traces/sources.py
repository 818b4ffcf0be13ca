"""Which device each row of a table comes from, where no column is plainly the source."""

import logging
import re
from collections.abc import Collection

import numpy as np

from lociq.common.arrays import Floats, Ints
from lociq.parsing.names import DEVICE_ID, PLACE, SWITCHED_BY, fold, words
from lociq.traces.limits import MAX_NAMES
from lociq.traces.names import listed, source_name
from lociq.traces.table import CodedColumn, Table, text

log = logging.getLogger(__name__)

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
    used: list[int] = []
    names, source = [""], np.zeros(table.rows, np.int64)
    for pattern in (DEVICE_ID, PLACE):
        for column, name in enumerate(table.names):
            if column in taken or not re.fullmatch(pattern, words(name)):
                continue
            count = table.summary(f"count(distinct nullif({text(column)}, ''))")[0]
            if not 1 < count <= min(table.rows // 2, MAX_NAMES):
                continue
            cells, codes = table.coded(column)
            takes_turns = np.count_nonzero(np.diff(codes)) > table.rows / 4
            if (pattern == PLACE and not takes_turns) or _counts_messages(cells, codes, times_s):
                continue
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


def _counts_messages(cells: list[str], codes: Ints, times_s: Floats | None) -> bool:
    if len(cells) <= _LONGEST_ROUND or not all(cell.isdecimal() for cell in cells):
        return False
    counts_up = np.mean(np.diff(np.array([float(cell) for cell in cells])[codes]) == 1) > 0.9
    return bool(counts_up and (times_s is None or (np.diff(times_s) > 0).all()))
