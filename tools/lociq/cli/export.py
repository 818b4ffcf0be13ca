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

from sqlalchemy import Connection

from lociq.cli.flags import flags_of
from lociq.cli.outputs import check_output
from lociq.cli.store_options import add_db_argument, existing_store
from lociq.cli.values import subject_id
from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.common.spreadsheet import inert
from lociq.service.registry_csv import registry_rows
from lociq.store import registry
from lociq.store.exports import TABLES, Selection
from lociq.store.plans import load_plans
from lociq.store.schema import plugins
from lociq.store.time_in_state import zone_named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add(
        "table TABLE",
        "%(choices)s (default: changes)",
        nargs="?",
        choices=[*TABLES, "devices", "sample"],
        default="changes",
    )
    add("-o --output FILE", "default: standard output")
    meaning = "like 2030-01-31 or 2030-01-31T12:00, in --zone, or 7d for so long ago"
    add("--since TIME", meaning, type=_moment)
    add("--until TIME", meaning, type=_moment)
    add("--source ID...", "only this device, or group/NAME", type=subject_id)
    add("--tag TAG...", "only those with this tag")
    add(
        "--zone NAME",
        "like Europe/Paris: for --since, --until and the days of time-in-state (default: UTC)",
        type=zone_named,
        default=ZoneInfo("UTC"),
    )
    add(
        "--by",
        "how time-in-state is added up (default: device)",
        choices=("device", "tag", "fleet"),
        default="device",
    )
    add("--kind KIND", "whose sample, where the central has gathered several")
    add_db_argument(add)


def run(args: argparse.Namespace) -> None:
    with existing_store(args) as store, store.database.reading() as connection:
        rows = _rows(connection, args)
        if args.output in (None, Path("-")):
            return _write(rows, sys.stdout)
        own = [Path(f"{store.database.path}{ending}") for ending in ("", "-wal", "-shm")]
        check_output(args.output, "-o", own)
        with args.output.open("w", encoding="utf-8", newline="") as file:
            return _write(rows, file)


def _rows(connection: Connection, args: argparse.Namespace) -> Iterable[Sequence[object]]:
    sources = {*args.source, *registry.tagged(connection, args.tag)} or None
    if args.table == "devices":
        rows = registry_rows(registry.presence(connection), registry.registrations(connection))
        return chain([next(rows)], (row for row in rows if not sources or row[0] in sources))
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
    raise LociqError(f"{text!r} is no time; write it like 2030-01-31T12:00 or 7d")
