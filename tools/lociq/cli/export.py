"""`lociq export`"""

import argparse
import csv
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TextIO
from zoneinfo import ZoneInfo

import sqlalchemy as sql
from sqlalchemy import Connection

from lociq.cli.store_options import add_db_argument, existing_store
from lociq.cli.values import parsed_by
from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.common.spreadsheet import inert
from lociq.fleet.plans import Registration
from lociq.service.registry_csv import registry_rows
from lociq.store import registry
from lociq.store.exports import TABLES, Selection
from lociq.store.plans import load_plans
from lociq.store.schema import devices, plugins
from lociq.store.time_in_state import zone_named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table",
        nargs="?",
        choices=[*TABLES, "devices", "sample"],
        default="changes",
        metavar="TABLE",
        help="%(choices)s (default: changes)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: standard output"
    )
    for flag in ("--since", "--until"):
        meaning = "like 2030-01-31 or 2030-01-31T12:00, in --zone, or 7d for so long ago"
        parser.add_argument(flag, type=_moment, metavar="TIME", help=meaning)
    parser.add_argument(
        "--source",
        action="append",
        metavar="ID",
        help="only this device, or group/NAME; repeatable",
    )
    parser.add_argument(
        "--tag", action="append", metavar="TAG", help="only those with this tag; repeatable"
    )
    parser.add_argument(
        "--zone",
        type=parsed_by(zone_named),
        default=ZoneInfo("UTC"),
        metavar="NAME",
        help="like Europe/Paris: for --since, --until and the days of time-in-state (default: UTC)",
    )
    parser.add_argument(
        "--by",
        choices=("device", "tag", "fleet"),
        default="device",
        help="how time-in-state is added up (default: device)",
    )
    parser.add_argument("--kind", help="whose sample, where the central has gathered several")
    add_db_argument(parser, "the only one on this machine")


def run(args: argparse.Namespace) -> None:
    with existing_store(args) as store, store.database.reading() as connection:
        rows = _rows(connection, args)
        output: Path | None = args.output
        if output is None or output == Path("-"):
            _write(rows, sys.stdout)
            return
        if (path := store.database.path) and output.exists() and output.samefile(path):
            raise LociqError(f"{output} is the database itself; give -o another file")
        with output.open("w", encoding="utf-8", newline="") as file:
            _write(rows, file)


def _rows(connection: Connection, args: argparse.Namespace) -> Iterable[Sequence[object]]:
    sources = args.source
    if args.tag:
        sources = sorted({*(sources or ()), *registry.tagged(connection, args.tag)})
    if args.table == "devices":
        is_device = sql.select(devices.c.id).where(devices.c.site != devices.c.id)
        heard = dict.fromkeys(connection.scalars(is_device), Registration())
        everyone = heard | registry.registrations(connection)
        return registry_rows({s: everyone[s] for s in everyone.keys() & (sources or everyone)})
    since, until = (
        moment and moment.replace(tzinfo=moment.tzinfo or args.zone).timestamp()
        for moment in (args.since, args.until)
    )
    selection = Selection(since, until, sources, args.zone, args.by)
    if args.table == "sample":
        return _sample(connection, selection, args.kind)
    return TABLES[args.table](connection, selection)


def _sample(
    connection: Connection, selection: Selection, kind: str | None
) -> Iterable[Sequence[object]]:
    """A trace, as `lociq train` reads it. Of several centrals, it is the first one's."""
    from lociq.plugins.states.export import sample_rows  # which takes a while to import

    saved = connection.execute(plugins.select().order_by(plugins.c.first_share.desc()))
    header, rows = sample_rows({row.name: row.saved for row in saved}, load_plans(connection), kind)
    return chain([header], (row for row in rows if selection.takes(*row[:2])))


def _write(rows: Iterable[Sequence[object]], file: TextIO) -> None:
    # Quoted, or a spreadsheet that splits at semicolons would find a formula inside a name.
    table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    rows = iter(rows)
    header = list(map(str, next(rows)))
    if all(map(str.isidentifier, header)):
        file.write(",".join(header) + "\r\n")
    else:
        table.writerow(map(inert, header))
    table.writerows([inert(c) if isinstance(c, str) else c for c in row] for row in rows)


def _moment(text: str) -> datetime:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text)
    with suppress(LociqError):
        if text[-1:].isalpha():
            return datetime.fromtimestamp(max(time.time() - parse_duration(text), 0), UTC)
    raise argparse.ArgumentTypeError(f"{text!r} is no time; write it like 2030-01-31T12:00 or 7d")
