"""The names, tags and notes that operators give to devices, and their requests to retire one."""

import json
import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from lociq.common.errors import LociqError
from lociq.fleet.plans import Registration
from lociq.protocol.topics import checked_name
from lociq.store import bulk
from lociq.store.schema import RETIRED, devices, groups, registry, statuses

MAX_NAME, MAX_NOTE = 200, 2000
MAX_TAG, MAX_TAGS = 64, 32
"""In characters, but for the last."""
TAG_SEPARATORS = ",;|"


class RegistryRow(NamedTuple):
    subject: str
    registration: Registration
    retiring: bool
    revision: int


def read(
    connection: Connection, after_revision: int = 0, chosen: Collection[str] = ()
) -> list[RegistryRow]:
    newer = registry.select().where(registry.c.revision > after_revision)
    rows = connection.execute(_narrowed(newer, chosen)).all()
    return [
        RegistryRow(subject, Registration(name, _tags_in(tags), note, kind), retiring, revision)
        for subject, name, tags, note, kind, retiring, revision in rows
    ]


def registrations(connection: Connection, chosen: Collection[str] = ()) -> dict[str, Registration]:
    return {row.subject: row.registration for row in read(connection, 0, chosen)}


def presence(connection: Connection, chosen: Collection[str] = ()) -> dict[str, tuple[str, str]]:
    """The kind and the status of each subject in the fleet, and of each that has been retired."""
    own = sql.select(statuses.c.status).where(statuses.c.subject == registry.c.subject)
    last_status = own.order_by(statuses.c.at.desc(), statuses.c.id.desc()).limit(1)
    is_retired, no_kind = last_status.scalar_subquery() == RETIRED, sql.literal("")
    is_device = devices.c.site != devices.c.id
    queries = (
        sql.select(registry.c.subject, no_kind, sql.literal(RETIRED)).where(is_retired),
        sql.select("group/" + groups.c.name, no_kind, groups.c.status),
        sql.select(devices.c.id, devices.c.kind, devices.c.status).where(is_device),
    )
    rows = (row for query in queries for row in connection.execute(_narrowed(query, chosen)).all())
    return {subject: (kind, status) for subject, kind, status in rows}


def _narrowed(query: Any, chosen: Collection[str]) -> Any:
    """To the `chosen` subjects, which are its first column. With none or many it reads them all."""
    is_few = 0 < len(chosen) <= bulk.IDS_PER_STATEMENT and all(map(str.isprintable, chosen))
    return query.where(query.selected_columns[0].in_(chosen)) if is_few else query


def one_line(text: str) -> str:
    """With one spelling for each space and accent, so that what looks the same is the same."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def split_tags(text: str) -> frozenset[str]:
    return frozenset(map(one_line, re.split(f"[{TAG_SEPARATORS}\n]", text))) - {""}


def tagged(connection: Connection, tags: Collection[str]) -> set[str]:
    """The subjects that have any of `tags`. A tag that nobody has is taken for a mistake."""
    found: set[str] = set()
    for tag in sorted(tags):
        # LIKE passes over most rows quickly, but it ignores case in SQLite.
        likely = registry.c.tags.contains(json.dumps(tag), autoescape=True)
        rows = connection.execute(sql.select(registry.c.subject, registry.c.tags).where(likely))
        if not (subjects := [subject for subject, own in rows if tag in _tags_in(own)]):
            in_use = sorted({t for entry in registrations(connection).values() for t in entry.tags})
            there_are = f"there are {', '.join(in_use[:20])}" if in_use else "see `lociq devices`"
            raise LociqError(f"no device has the tag {tag!r:.80}; {there_are}")
        found.update(subjects)
    return found


def save(connection: Connection, entries: Mapping[str, Registration]) -> None:
    """All of them or, if any is not valid, none. The connection must come from `writing`."""
    for subject, entry in entries.items():
        check(subject, entry)
    retiring = set(connection.scalars(sql.select(registry.c.subject).where(registry.c.retiring)))
    _write(connection, entries, retiring)


def ask_to_retire(connection: Connection, subjects: Collection[str]) -> None:
    """Their entries stay, so that their history still counts for their tags."""
    known = registrations(connection, subjects)
    _write(connection, {name: known.get(name, Registration()) for name in subjects}, subjects)


def check(subject: str, entry: Registration) -> None:
    checked_name(subject.removeprefix("group/"), "a device's id")
    if entry.kind:
        checked_name(entry.kind, "a kind")
    if len(entry.tags) > MAX_TAGS:
        raise LociqError(f"{subject} has {len(entry.tags)} tags; give it at most {MAX_TAGS}")
    note = entry.note.replace("\n", " ").replace("\t", " ")
    texts = [("name", entry.name, MAX_NAME), ("note", note, MAX_NOTE)]
    for what, text, longest in texts + [("tag", tag, MAX_TAG) for tag in entry.tags]:
        if len(text) > longest or any(c < " " or "\ud800" <= c <= "\udfff" for c in text):
            raise LociqError(
                f"{text!r:.40} cannot be a {what} of {subject}; use up to {longest:,} characters, "
                "and no control characters"
            )
    for tag in entry.tags:
        if not tag or tag != tag.strip() or set(tag) & set(TAG_SEPARATORS):
            raise LociqError(
                f"{tag!r} cannot be a tag of {subject}; a tag is not empty, has no space at either "
                f"end, and has none of {TAG_SEPARATORS}"
            )


@lru_cache(4096)
def _tags_in(text: str) -> frozenset[str]:
    """Many subjects have the same."""
    return frozenset(json.loads(text))


def _write(
    connection: Connection, entries: Mapping[str, Registration], retiring: Collection[str]
) -> None:
    revision = 1 + (connection.scalar(sql.select(sql.func.max(registry.c.revision))) or 0)
    rows = [
        (subject, e.name, json.dumps(sorted(e.tags)), e.note, e.kind, subject in retiring, revision)
        for subject, e in entries.items()
    ]
    bulk.insert(connection, registry, rows, bulk.REPLACE)
