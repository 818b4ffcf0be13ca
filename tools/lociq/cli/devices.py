"""`lociq devices`. It edits the registry through a central's API, or else in the database."""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path

from lociq.cli.api_client import ApiClient, aligned
from lociq.cli.flags import flags_of
from lociq.cli.http_options import add_client_arguments
from lociq.cli.store_options import add_db_argument, existing_store
from lociq.common.errors import LociqError
from lociq.protocol.topics import possible_links
from lociq.service.registry import ListedEntry, LiveRegistry, RegistryChange, warn_of_strangers
from lociq.service.registry_csv import MAX_BYTES
from lociq.store.registry import split_tags

MAX_ASKED = 100


class _RemoteRegistry(ApiClient):
    """The methods of `LiveRegistry`, over HTTP."""

    def listed(self, subjects: Collection[str] = ()) -> list[ListedEntry]:
        with self:
            answer = self.get("registry", subject=subjects if len(subjects) <= MAX_ASKED else ())
            return [ListedEntry(**item) for item in answer["items"]]

    def change(self, subjects: Collection[str], change: RegistryChange) -> None:
        for subject in subjects:
            self.send("PATCH", f"subjects/{subject}", change.model_dump(exclude_unset=True))

    def take_in(self, file: bytes) -> list[str]:
        return list(self.send("POST", "registry.csv", file)["ids"])

    def retire(self, subjects: Collection[str]) -> None:
        for subject in subjects:
            self.send("DELETE", f"subjects/{subject}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("ids ID", "devices, or group/NAME; with no flag, show them", nargs="*")
    add("--name TEXT", "what to call it")
    add("--tag TAG...", "add a tag")
    add("--untag TAG...", "remove a tag")
    add("--note TEXT", "anything worth knowing about it")
    add("--kind KIND", "the kind whose model it gets, whatever its columns")
    add("--retire", "take it out of the fleet, and keep its history")
    add(
        "--import FILE",
        "a CSV file with the column id, and any of name, tags, note and kind",
        dest="file",
    )
    add_client_arguments(parser, required=False)
    add_db_argument(add)


def run(args: argparse.Namespace) -> None:
    if args.http:
        return _run(_RemoteRegistry(args), args)
    with existing_store(args) as store:
        return _run(LiveRegistry(store.database), args)


def _run(registry: LiveRegistry | _RemoteRegistry, args: argparse.Namespace) -> None:
    texts = {flag: getattr(args, flag) for flag in ("name", "note", "kind")}
    edits: dict[str, object] = {f: text.strip() for f, text in texts.items() if text is not None}
    for field, tags in (("add_tags", args.tag), ("remove_tags", args.untag)):
        if tags:
            edits[field] = sorted(split_tags(",".join(tags)))
    if args.file and (args.ids or edits or args.retire):
        raise LociqError("--import takes no ids and no other change; give them in a second command")
    if (edits or args.retire) and not args.ids:
        raise LociqError("name the devices to change, as in `lociq devices pump-7 --tag north`")
    chosen = _import(registry, args.file) if args.file else args.ids
    if edits:
        registry.change(chosen, RegistryChange.model_validate(edits))
    listed = {entry.id: entry for entry in registry.listed(() if args.retire else chosen)}
    known = {link for each in listed for link in possible_links(each)} if args.retire else listed
    if unknown := [subject for subject in chosen if subject not in known]:
        raise LociqError(f"there is no device {unknown[0]!r}; `lociq devices` lists them")
    if args.retire:
        registry.retire(chosen)
        print(f"{', '.join(chosen)} will be retired within seconds, or when the central next runs")
        return
    shown = [listed[subject] for subject in chosen or listed]
    rows = [
        (e.id, e.name, e.kind, e.status, ", ".join(e.tags), " ".join(e.note.split())) for e in shown
    ]
    print(aligned([("id", "name", "kind", "status", "tags", "note"), *rows]))
    if (edits or args.file) and (warning := warn_of_strangers(shown)):
        print(f"lociq: {warning}", file=sys.stderr)


def _import(registry: LiveRegistry | _RemoteRegistry, path: Path) -> list[str]:
    with path.open("rb") as file:
        try:
            return registry.take_in(file.read(MAX_BYTES + 1))
        except LociqError as error:
            raise LociqError(f"{path}: {error}; nothing was imported") from None
