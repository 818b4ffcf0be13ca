"""`lociq record`: save a live input as a trace."""

import argparse
import logging
import signal
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from lociq.agent.inputs.recording import Recording
from lociq.agent.inputs.sample import Input
from lociq.agent.inputs.spec import INPUT_HELP, open_input
from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", required=True, metavar="SPEC", help=INPUT_HELP)
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="TRACE", help="the CSV file to write"
    )
    parser.add_argument("--label", metavar="STATE", help="the state that holds while you record")
    parser.add_argument("--source", metavar="NAME", help="the device that the readings come from")
    parser.add_argument("--append", action="store_true", help="add to a trace that exists")
    parser.add_argument(
        "--duration",
        type=parse_duration,
        metavar="TIME",
        help="stop after this long, such as 10min (default: at Ctrl-C or the input's end)",
    )


def run(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() in (".gz", ".parquet", ".jsonl", ".json", ".tsv", ".xlsx"):
        raise LociqError(f"record writes plain CSV; name the file {args.output.stem}.csv")
    with ExitStack() as stack:
        readings = stack.enter_context(closing(open_input(args.input)))
        recording = stack.enter_context(closing(Recording(args.output, args.append)))
        _stop_when_told(readings, args.duration, stack)
        # The wall clock is read once: a Pi's jumps at its first time sync.
        offset_s = time.time() - time.monotonic()
        for sample in readings:
            if sample.time_s is None:
                sample.time_s = offset_s + time.monotonic()
            sample.source, sample.label = args.source or sample.source, args.label or sample.label
            if sample.values or recording.rows:
                recording.add(sample)
                if recording.rows == 1:
                    log.info("recording %s", _some(recording.features))
    skipped = f"; skipped {readings.unreadable} unreadable" if readings.unreadable else ""
    if not recording.rows:
        raise LociqError(
            f"no reading came from {readings.name}{skipped}; it must give lines of CSV or JSON"
        )
    log.info(
        "wrote %d rows of %s to %s%s",
        *(recording.rows, _some(recording.features), args.output, skipped),
    )


def _stop_when_told(readings: Input, duration_s: float | None, stack: ExitStack) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        before = signal.signal(number, lambda *_: readings.close())
        stack.callback(signal.signal, number, before)
    if duration_s:
        timer = threading.Timer(min(duration_s, threading.TIMEOUT_MAX), readings.close)
        timer.start()
        stack.callback(timer.cancel)


def _some(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
