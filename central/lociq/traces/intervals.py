"""Labels kept apart from the readings, as rows of `start,end,label[,source]`."""

import logging
from collections import defaultdict

import numpy as np

from lociq.common.arrays import Ints
from lociq.common.errors import LociqError
from lociq.traces import names
from lociq.traces.table import Table, text
from lociq.traces.times import find_clock
from lociq.traces.trace import UNLABELLED, Columns, Trace, time_span

log = logging.getLogger(__name__)

_START = (r"(start|begin|from)( .+)?",)
_END = (r"(end|stop|to|until)( .+)?",)


def label_by_intervals(
    trace: Trace, table: Table, given: Columns, remembered: Columns
) -> tuple[list[str], Ints]:
    """The label cells, and each row's index into them.

    An interval includes its end, unless the next starts there. An empty start or end is open, and
    an empty source means every source.
    """
    start, end = table.named_like(_START), table.named_like(_END)
    label = _column(table, given.label, names.LABEL)
    if start is None or end is None or label is None or table.named_like(_START, [start]):
        raise LociqError(
            f"{table.path} has the columns {names.listed(table.names)}; "
            "--labels needs start, end, label and optionally source, in one column each"
        )
    starts_s, ends_s = (
        find_clock(table, (column,), given, remembered, blanks=True).read(table)
        for column in (start, end)
    )
    starts_s, ends_s = np.nan_to_num(starts_s, nan=-np.inf), np.nan_to_num(ends_s, nan=np.inf)
    if (backwards := np.flatnonzero(ends_s < starts_s)).size:
        raise LociqError(f"{table.path}: interval {backwards[0] + 1} ends before it starts")
    cells, codes = table.coded(label)
    keys = [names.class_key(names.class_name(cell)) for cell in cells]
    by_source = _by_source(table, _column(table, given.source, names.SOURCE), trace.sources)

    found = np.full(len(trace), UNLABELLED, np.int64)
    for source, rows in zip(trace.sources, trace.rows_by_source(), strict=True):
        times_s, last = trace.times_s[rows], None
        for i in sorted(by_source[source] + by_source[""], key=lambda i: (starts_s[i], ends_s[i])):
            if (
                last is not None
                and starts_s[i] < ends_s[last]
                and keys[codes[i]] != keys[codes[last]]
            ):
                raise LociqError(
                    f"{table.path}: intervals {last + 1} and {i + 1} overlap, and their labels "
                    "differ; shorten one, or give each its source"
                )
            last = i if last is None or ends_s[i] > ends_s[last] else last
            span = slice(
                times_s.searchsorted(starts_s[i]), times_s.searchsorted(ends_s[i], "right")
            )
            found[rows[span]] = codes[i]
    if (found == UNLABELLED).all():
        raise LociqError(
            f"{table.path}: no interval holds a reading; they span "
            f"{time_span(np.append(starts_s, ends_s))}, and the readings {time_span(trace.times_s)}; "
            "use the same clock and the same sources in both"
        )
    return cells, found


def _column(table: Table, name: str | None, patterns: tuple[str, ...]) -> int | None:
    column = table.find(name) if name else None
    return table.named_like(patterns) if column is None else column


def _by_source(table: Table, column: int | None, sources: tuple[str, ...]) -> dict[str, list[int]]:
    cells = [""] * table.rows if column is None else table.fetch(text(column)).tolist()
    intervals = defaultdict(list)
    for row, cell in enumerate(cells):
        intervals[names.source_name(cell)].append(row)
    if unknown := sorted(intervals.keys() - {"", *sources}):
        log.warning(
            "%s labels %s, but the traces' sources are %s",
            table.path,
            names.listed(unknown),
            names.listed(sources),
        )
    return intervals
