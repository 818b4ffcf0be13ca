"""Labels kept apart from the readings, as rows of `start,end,label[,source]`."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.dates import split_date
from lociq.parsing.names import LABEL, SOURCE
from lociq.parsing.times import ClockTimes, CountedTimes, DatedTimes, TimeHints, has_two_fields
from lociq.parsing.zones import zone_named
from lociq.traces.names import class_key, class_name, listed, source_name
from lociq.traces.table import CodedColumn, Table
from lociq.traces.times import TableTimes, read_times
from lociq.traces.trace import UNLABELLED, Columns, Trace, time_span

log = logging.getLogger(__name__)

_START = (r"(start|begin|from)( .+)?",)
_END = (r"(end|stop|to|until)( .+)?",)


def label_by_intervals(
    trace: Trace, table: Table, given: Columns, hints: TimeHints, clock: TableTimes | None
) -> CodedColumn:
    """The label cells, and each row's index into them. `clock` is the trace's own.

    An interval includes its end, unless the next starts there. An empty start or end is open, and
    an empty source means every source.
    """
    start, end = table.named_like(_START), table.named_like(_END)
    label = _column(table, given.label, LABEL)
    if start is None or end is None or label is None or table.named_like(_START, [start]):
        raise LociqError(
            f"{table.path} has the columns {listed(table.names)}; "
            "--labels needs start, end, label and optionally source, in one column each"
        )
    hints = _like_the_trace(table, start, hints, clock, trace.times_s)
    starts_s, ends_s = (read_times(table, (at,), hints, blanks=True).seconds for at in (start, end))
    starts_s, ends_s = np.nan_to_num(starts_s, nan=-np.inf), np.nan_to_num(ends_s, nan=np.inf)
    if (backwards := np.flatnonzero(ends_s < starts_s)).size:
        raise LociqError(f"{table.path}: interval {backwards[0] + 1} ends before it starts")
    cells, codes = table.coded(label)
    keys = [class_key(class_name(cell)) for cell in cells]
    by_source = _by_source(table, _column(table, given.source, SOURCE), trace.sources)

    found = np.full(len(trace), UNLABELLED, np.int64)
    for source, rows in zip(trace.sources, trace.rows_by_source(), strict=True):
        times_s, last = trace.times_s[rows], None
        own = by_source[class_key(source)] + by_source[""]
        for i in sorted(own, key=lambda i: (starts_s[i], ends_s[i])):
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
    if (found == UNLABELLED).all() and not clock:
        raise LociqError(
            f"the trace has no column of times that advance with its rows, so {table.path} labels "
            "none of them; name that column with --time, or put the labels in the trace"
        )
    if (found == UNLABELLED).all():
        raise LociqError(
            f"{table.path}: no interval holds a reading; they span "
            f"{time_span(np.append(starts_s, ends_s))}, and the readings "
            f"{time_span(trace.times_s)}; use the same clock and the same sources in both"
        )
    return cells, found


def _like_the_trace(
    table: Table, start: int, hints: TimeHints, clock: TableTimes | None, times_s: Floats
) -> TimeHints:
    """What the intervals leave open is as in the trace: the unit, the order of a date, the zone."""
    format = clock.format if clock else CountedTimes(1.0)
    if has_two_fields(table.example(start)):
        if clock and isinstance(format, ClockTimes) and has_two_fields(clock.example):
            return replace(hints, unit_s=format.unit_s)
        return replace(hints, unit_s=_last_field_s(table, start, times_s))
    if isinstance(format, CountedTimes) and not format.dated:
        return replace(hints, unit_s=hints.unit_s if clock else None, usual_unit_s=format.unit_s)
    if not (clock and isinstance(format, DatedTimes)):
        return hints
    zone = format.header_zone if zone_named(format.header_zone) else hints.zone
    own, traces = split_date(table.example(start)), split_date(clock.example)
    written = traces and zone_named(traces.zone)
    if own and not (own.zone or zone) and written and written.utcoffset(None):
        log.warning(
            "%s names no zone, unlike the trace, and is taken as UTC; if it is not, add --zone",
            table.path,
        )
    shows_order = traces and len(traces.fields[0]) < 4
    return replace(hints, zone=zone, dates=hints.dates or (format.order if shows_order else None))


def _last_field_s(table: Table, start: int, times_s: Floats) -> float:
    """Whether 0:30 is 30 seconds or 30 minutes: whichever makes the intervals fit the readings."""
    cells = [cell for cell in table.cells(start) if cell]
    starts = ClockTimes(1.0, wraps=False).read(cells)
    fitting = [
        unit_s for unit_s in (1, 60) if times_s.min() <= starts.max() * unit_s <= times_s.max()
    ]
    if len(fitting) > 1:
        raise LociqError(
            f"{table.path}: {cells[-1]!r} may be minutes and seconds, or hours and minutes; "
            "write the times with three fields, like 0:00:30"
        )
    return fitting[0] if fitting else 1.0


def _column(table: Table, name: str | None, patterns: tuple[str, ...]) -> int | None:
    column = table.find(name) if name else None
    return table.named_like(patterns) if column is None else column


def _by_source(table: Table, column: int | None, sources: tuple[str, ...]) -> dict[str, list[int]]:
    cells = [""] * table.rows if column is None else table.cells(column)
    intervals = defaultdict(list)
    for row, cell in enumerate(cells):
        intervals[class_key(source_name(cell))].append(row)
    if unknown := sorted(intervals.keys() - {"", *map(class_key, sources)}):
        log.warning(
            "%s labels %s, but the traces' sources are %s",
            *(table.path, listed(unknown), listed(sources)),
        )
    return intervals
