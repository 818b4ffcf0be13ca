"""`lociq record`: save a live input as a trace."""

import argparse
import logging
import signal
import threading
from contextlib import ExitStack, closing

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.recorder import record
from lociq.agent.inputs.writer import TraceWriter
from lociq.cli.flags import flags_of
from lociq.cli.input_options import add_input_arguments, input_from
from lociq.common.errors import LociqError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add_input_arguments(parser)
    add("-o --output TRACE", "the CSV file to write", required=True)
    add("--label STATE", "the state that holds while you record")
    add("--append", "add to a trace that exists")
    add(
        "--duration TIME",
        "stop after this long, such as 10min (default: at Ctrl-C or the input's end)",
    )


def run(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() in (".gz", ".parquet", ".jsonl", ".json", ".tsv", ".xlsx"):
        raise LociqError(f"record writes plain CSV; name the file {args.output.stem}.csv")
    with ExitStack() as stack:
        # A --source that is no column is the name of the one device.
        name = "".join(args.source[-1:]) if "topic" not in args.source else ""
        readings = stack.enter_context(closing(input_from(args, bool(args.duration), name)))
        trace = stack.enter_context(closing(TraceWriter(args.output, args.append)))
        _stop_when_told(readings, args.duration, stack)
        record(readings, trace, args.label)
    skipped = f"; skipped {readings.unreadable} unreadable" if readings.unreadable else ""
    if not trace.rows:
        raise LociqError(
            f"no reading came from {readings.name}{skipped}; "
            "it must give lines of CSV, of name:value or of JSON"
        )
    log.info(
        "wrote %d rows of %s to %s%s",
        *(trace.rows, trace.some_features, args.output, skipped),
    )


def _stop_when_told(readings: Input, duration_s: float | None, stack: ExitStack) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        before = signal.signal(number, lambda *_: readings.close())
        stack.callback(signal.signal, number, before)
    if duration_s:
        timer = threading.Timer(min(duration_s, threading.TIMEOUT_MAX), readings.close)
        timer.start()
        stack.callback(timer.cancel)
