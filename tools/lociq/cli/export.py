"""`lociq export`"""

import argparse
import csv
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from lociq.cli.store_options import add_db_argument, existing_store
from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.common.spreadsheet import inert
from lociq.store.exports import TABLES, Selection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table",
        nargs="?",
        choices=TABLES,
        default="changes",
        metavar="TABLE",
        help="%(choices)s (default: changes)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: standard output"
    )
    for flag in ("--since", "--until"):
        meaning = "like 2030-01-31 or 2030-01-31T12:00, in UTC, or 7d for so long ago"
        parser.add_argument(flag, type=_moment, metavar="TIME", help=meaning)
    parser.add_argument(
        "--source",
        action="append",
        metavar="ID",
        help="only this device, or group/NAME; repeatable",
    )
    add_db_argument(parser, "the only one on this machine")


def run(args: argparse.Namespace) -> None:
    selection = Selection(args.since, args.until, args.source)
    with existing_store(args) as store, store.database.reading() as connection:
        rows = TABLES[args.table](connection, selection)
        output: Path | None = args.output
        if output is None or output == Path("-"):
            _write(rows, sys.stdout)
            return
        if (path := store.database.path) and output.exists() and output.samefile(path):
            raise LociqError(f"{output} is the database itself; give -o another file")
        with output.open("w", encoding="utf-8", newline="") as file:
            _write(rows, file)


def _write(rows: Iterable[Sequence[object]], file: TextIO) -> None:
    # Quoted, or a spreadsheet that splits at semicolons would find a formula inside a name.
    table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    rows = iter(rows)
    file.write(",".join(map(str, next(rows))) + "\r\n")
    table.writerows([inert(c) if isinstance(c, str) else c for c in row] for row in rows)


def _moment(text: str) -> float:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    with suppress(LociqError):
        if text[-1:].isalpha():
            return time.time() - parse_duration(text)
    raise argparse.ArgumentTypeError(f"{text!r} is no time; write it like 2030-01-31T12:00 or 7d")
