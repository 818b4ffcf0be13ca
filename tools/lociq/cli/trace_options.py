"""The arguments of every command that reads recorded traces."""

import argparse
from pathlib import Path
from typing import Any

from lociq.common.durations import parse_duration
from lociq.traces.names import UNITS_S
from lociq.traces.read import BY_NAME, read_traces
from lociq.traces.trace import Columns, Trace

_MARKS = {"point": ".", "comma": ","}


def add_trace_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "traces",
        metavar="TRACE",
        nargs="+",
        type=Path,
        help="CSV, TSV, JSON Lines or Parquet, plain or gzipped",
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
        help="use this column though it looks like an id, a row number or a time",
    )
    add("--labels", metavar="FILE", type=Path, help="labels as rows of start,end,label[,source]")
    add(
        "--time-unit",
        metavar="UNIT",
        help=f"the unit of numeric times ({', '.join(UNITS_S)}); "
        "with no time column, the time between rows, such as 40ms",
    )
    add("--dates", choices=("dmy", "mdy"), help="whether 03/04 is in April or in March")
    add("--decimal", choices=_MARKS, help="the decimal mark, where 1,234 leaves it open")


def read_trace_arguments(
    args: argparse.Namespace, remembered: Columns = BY_NAME, **keywords: Any
) -> Trace:
    """`keywords` go to `read_traces`."""
    unit = args.time_unit
    columns = Columns(
        args.time,
        args.source,
        args.label,
        tuple(args.ignore),
        time_unit_s=(UNITS_S.get(unit) or parse_duration(unit)) if unit else None,
        dates=args.dates,
        decimal=_MARKS.get(args.decimal),
    )
    return read_traces(
        args.traces,
        columns,
        remembered=remembered,
        include=args.feature,
        intervals=args.labels,
        **keywords,
    )
