"""The arguments of every command that reads recorded traces."""

import argparse
from pathlib import Path
from typing import Any

from lociq.cli.parsing_options import (
    DECIMAL_MARKS,
    add_cell_arguments,
    add_time_arguments,
    time_unit_s,
)
from lociq.traces.read import BY_NAME, read_traces
from lociq.traces.trace import Columns, Trace


def add_trace_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "traces",
        metavar="TRACE",
        nargs="+",
        type=Path,
        help="CSV, TSV, JSON Lines, Parquet or .xlsx, plain or gzipped",
    )
    add = parser.add_argument_group("reading traces").add_argument
    add("--label", metavar="COL", help="the column of true states (default: label)")
    add("--time", metavar="COL", help="the column of times (default: time, or the like)")
    add("--source", metavar="COL", help="the column that tells devices apart (default: source)")
    add("--ignore", metavar="COL", action="append", default=[], help="leave this column out")
    add(
        "--feature",
        metavar="COL",
        action="append",
        default=[],
        help="use this column though it looks like an id, a time or housekeeping; "
        "COL=WORD is 1 where a column of text holds that word, and COL/s is a counter's rate",
    )
    add("--labels", metavar="FILE", type=Path, help="labels as rows of start,end,label[,source]")
    add_time_arguments(add)
    add_cell_arguments(add)


def read_trace_arguments(
    args: argparse.Namespace, remembered: Columns = BY_NAME, **keywords: Any
) -> Trace:
    """`keywords` go to `read_traces`."""
    columns = Columns(
        args.time,
        args.source,
        args.label,
        tuple(args.ignore),
        time_unit_s=time_unit_s(args),
        dates=args.dates,
        decimal=DECIMAL_MARKS.get(args.decimal),
        zone=args.zone,
        missing=tuple(args.missing),
    )
    return read_traces(
        args.traces,
        columns,
        remembered=remembered,
        include=args.feature,
        intervals=args.labels,
        where=args.where,
        mapping=args.map,
        encoding=args.encoding,
        **keywords,
    )
