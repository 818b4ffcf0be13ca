"""The arguments of every command that reads recorded traces."""

import argparse
from typing import Any

from lociq.cli.flags import flags_of
from lociq.cli.parsing_options import DECIMAL_MARKS, add_parsing_arguments, time_unit_s
from lociq.traces.read import BY_NAME, read_traces
from lociq.traces.trace import Columns, Trace


def add_trace_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("traces TRACE", "CSV, TSV, JSON Lines, Parquet or .xlsx, plain or gzipped", nargs="+")
    add = flags_of(parser, "reading traces")
    add("--label COL", "the column of true states (default: label)")
    add("--time COL", "the column of times (default: time, or the like)")
    add("--source COL", "the column that tells devices apart (default: source)")
    add("--ignore COL...", "leave this column out")
    add(
        "--feature COL...",
        "use this column though it looks like an id, a time or housekeeping; "
        "COL=WORD is 1 where a column of text holds that word, and COL/s is a counter's rate",
    )
    add("--labels FILE", "labels as rows of start,end,label[,source]")
    add_parsing_arguments(add)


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
