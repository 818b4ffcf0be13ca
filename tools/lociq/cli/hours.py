"""`lociq hours`"""

import argparse
from collections.abc import Iterator

from sqlalchemy import Connection

from lociq.cli.api_client import aligned
from lociq.cli.flags import flags_of
from lociq.cli.store_options import add_db_argument, existing_store
from lociq.cli.values import subject_id
from lociq.common.errors import LociqError
from lociq.store import meters
from lociq.store.exports import last_known_time
from lociq.store.names import load_names
from lociq.store.schema import subjects
from lociq.store.time_in_state import totals_at


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("ids ID", "devices or groups (default: all)", nargs="*", type=subject_id)
    add(
        "--set STATE=HOURS...",
        "go on counting from the machine's own hour meter, like running=1234.5",
        type=_reading,
    )
    add("--serviced", "start the hours since the last service again")
    add_db_argument(add)


def run(args: argparse.Namespace) -> None:
    with existing_store(args) as store:
        if args.set or args.serviced:
            if not args.ids:
                raise LociqError("name the machine, as in `lociq hours pump-7 --serviced`")
            with store.database.writing() as connection:
                now = last_known_time(connection)
                for subject in args.ids:
                    meters.edit(connection, subject, dict(args.set), args.serviced, now)
        with store.database.reading() as connection:
            rows = sorted(_rows(connection, args.ids))
    if unknown := set(args.ids) - {row[0] for row in rows}:
        raise meters.never_had_state(min(unknown))
    print(aligned([["id", "state", "hours", "starts", "hours since service"], *rows]))


def _rows(connection: Connection, ids: list[str]) -> Iterator[tuple[str, ...]]:
    names, by_subject = load_names(connection), meters.read(connection)
    now, chosen = last_known_time(connection), [subjects.c.subject.in_(ids)] if ids else []
    for row in totals_at(connection, now, *chosen):
        subject, counts = row.subject, row.counts_at(now)
        meter = by_subject.get(subject, meters.NO_METER)
        totals = meter.totals(counts, names)
        since = meter.since_service(counts, names) if meter.serviced_at else totals
        for state, total in totals.items():
            since_h = since[state]["seconds"] / 3600 if state in since else 0
            hours = total["seconds"] / 3600
            yield subject, state, f"{hours:.2f}", str(total["starts"]), f"{since_h:.2f}"


def _reading(text: str) -> tuple[str, float]:
    state, _, hours = text.rpartition("=")
    try:
        return state.strip(), float(hours.strip().removesuffix("h"))
    except ValueError:
        raise LociqError(f"write {text!r} like running=1234.5") from None
