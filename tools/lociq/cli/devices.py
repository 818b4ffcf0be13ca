"""`lociq devices`. It writes the registry in the database, where every central reads it."""

import argparse
from pathlib import Path

from lociq.cli.api_client import aligned
from lociq.cli.store_options import add_db_argument, existing_store
from lociq.common.errors import LociqError
from lociq.fleet.plans import Registration
from lociq.service.registry_csv import MAX_BYTES, read_registry
from lociq.store import registry
from lociq.store.history import Store

_EDITS = "name", "tag", "untag", "note", "kind"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="devices, or group/NAME; with no flag, show them"
    )
    parser.add_argument("--name", metavar="TEXT", help="what to call it")
    parser.add_argument("--tag", action="append", metavar="TAG", help="add a tag; repeatable")
    parser.add_argument("--untag", action="append", metavar="TAG", help="remove a tag; repeatable")
    parser.add_argument("--note", metavar="TEXT", help="anything worth knowing about it")
    parser.add_argument("--kind", help="the kind whose model it gets, whatever its columns")
    parser.add_argument(
        "--retire", action="store_true", help="take it out of the fleet, and keep its history"
    )
    parser.add_argument(
        "--import",
        dest="file",
        type=Path,
        metavar="FILE",
        help="a CSV file with the column id, and any of name, tags, note and kind",
    )
    add_db_argument(parser, "the only one on this machine")


def run(args: argparse.Namespace) -> None:
    editing = any(getattr(args, flag) is not None for flag in _EDITS)
    if args.file and (args.ids or editing or args.retire):
        raise LociqError("--import takes no ids and no other change; give them in a second command")
    if (editing or args.retire) and not args.ids:
        raise LociqError("name the devices to change, as in `lociq devices pump-7 --tag north`")
    with existing_store(args) as store:
        shown = _import(store, args.file) if args.file else args.ids
        if editing:
            _edit(store, args)
        if args.retire:
            _retire(store, args.ids)
        else:
            _show(store, shown)


def _import(store: Store, path: Path) -> list[str]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    with store.database.writing() as connection:
        try:
            entries = read_registry(data, registry.registrations(connection))
        except LociqError as error:
            raise LociqError(f"{path}: {error}; nothing was imported") from None
        if not entries:
            raise LociqError(f"{path} has no rows below its header")
        registry.save(connection, entries)
    return list(entries)


def _edit(store: Store, args: argparse.Namespace) -> None:
    texts = {flag: getattr(args, flag) for flag in ("name", "note", "kind")}
    given = {flag: text.strip() for flag, text in texts.items() if text is not None}
    if args.name:
        given["name"] = registry.one_line(args.name)
    added, removed = (registry.split_tags(",".join(tags or ())) for tags in (args.tag, args.untag))
    with store.database.writing() as connection:
        known = registry.registrations(connection)
        entries = {subject: known.get(subject, Registration()) for subject in args.ids}
        registry.save(
            connection,
            {s: e._replace(tags=(e.tags | added) - removed, **given) for s, e in entries.items()},
        )


def _retire(store: Store, subjects: list[str]) -> None:
    heard = {device.id for device in store.devices()}.union(store.groups())
    with store.database.writing() as connection:
        _refuse_unknown(subjects, heard | registry.registrations(connection).keys())
        registry.ask_to_retire(connection, subjects)
    print(f"{', '.join(subjects)} will be retired within seconds, or when the central next runs")


def _show(store: Store, chosen: list[str]) -> None:
    devices = {device.id: device for device in store.devices()}
    with store.database.reading() as connection:
        entries = registry.registrations(connection)
    known = devices.keys() | entries.keys()
    _refuse_unknown(chosen, known.union(store.groups()))
    rows = [("id", "name", "kind", "status", "tags", "note")]
    for subject in chosen or sorted(known):
        entry, device = entries.get(subject, Registration()), devices.get(subject)
        kind, status = (device.kind, device.status) if device else ("", "absent")
        tags, note = ", ".join(sorted(entry.tags)), " ".join(entry.note.split())
        rows.append((subject, entry.name, entry.kind or kind, status, tags, note))
    print(aligned(rows))


def _refuse_unknown(subjects: list[str], known: set[str]) -> None:
    if unknown := [subject for subject in subjects if subject not in known]:
        raise LociqError(f"there is no device {unknown[0]!r}; `lociq devices` lists them")
