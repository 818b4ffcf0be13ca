"""Editing the registry, for the API and for `lociq devices`, and following the edits of others."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from lociq.common.errors import LociqError
from lociq.fleet.plans import Registration
from lociq.service.registry_csv import read_registry
from lociq.store import registry
from lociq.store.database import Database
from lociq.store.registry import RegistryRow, one_line

ABSENT = "absent"
"""The status of a subject that is registered and has not joined."""
_Entries = Mapping[str, Registration]
_UNREGISTERED = Registration()


class RegistryChange(BaseModel):
    """What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = ""
    tags: list[str] = []
    add_tags: list[str] = []
    remove_tags: list[str] = []
    note: str = ""
    kind: str = Field("", description="Gives the device that kind's model, whatever its columns.")
    was: dict[Literal["name", "note"], str] = Field({}, description="Refused if it is no longer.")

    def applied_to(self, entry: Registration) -> Registration:
        for field, text in self.was.items():
            if (present := getattr(entry, field)) != text:
                raise LociqError(
                    f"the {field} has become {present!r:.200} meanwhile; save again to replace it"
                )
        given = self.model_dump(include={"name", "tags", "note", "kind"}, exclude_unset=True)
        entry = entry._replace(**given)
        tags = frozenset(map(one_line, [*entry.tags, *self.add_tags]))
        tags -= set(map(one_line, self.remove_tags))
        return entry._replace(name=one_line(entry.name), tags=tags)


@dataclass(slots=True)
class RegistryEntry:
    id: str
    name: str
    tags: list[str]
    note: str
    kind: str


@dataclass(slots=True)
class ListedEntry(RegistryEntry):
    status: Annotated[
        str, Field(description="As last stored; `retired`; `absent` before it joins.")
    ]


class LiveRegistry:
    """Any thread may use it. The database has the truth, and this copy trails it by a second."""

    def __init__(
        self, database: Database, announce: Callable[[list[RegistryRow]], None] | None = None
    ) -> None:
        """`announce` is given the rows of an edit, so that the central need not wait for them."""
        self._database, self._announce = database, announce
        self._entries: _Entries = {}
        self._revision = 0

    def get(self, subject: str) -> Registration:
        return self._entries.get(subject, _UNREGISTERED)

    def listed(self, subjects: Collection[str] = ()) -> list[ListedEntry]:
        """Those of `subjects`, or of all, that have joined or are registered.

        It asks the database, so it is right on a standby too.
        """
        with self._database.reading() as connection:
            entries = registry.registrations(connection, subjects)
            present = registry.presence(connection, subjects)
        found, known = [], entries.keys() | present.keys()
        for subject in sorted(known.intersection(subjects or known)):
            name, tags, note, given_kind = entries.get(subject, _UNREGISTERED)
            kind, status = present.get(subject, ("", ABSENT))
            found.append(ListedEntry(subject, name, sorted(tags), note, given_kind or kind, status))
        return found

    def change(self, subjects: Collection[str], change: RegistryChange) -> _Entries:
        with self._writing() as connection:
            known = registry.registrations(connection, subjects)
            changed = {s: change.applied_to(known.get(s, _UNREGISTERED)) for s in subjects}
            registry.save(connection, changed)
        return changed

    def take_in(self, file: bytes) -> list[str]:
        """All of a CSV file, or none. Returns its subjects."""
        with self._writing() as connection:
            entries = read_registry(file, registry.registrations(connection))
            registry.save(connection, entries)
        return list(entries)

    def retire(self, subjects: Collection[str]) -> None:
        with self._writing() as connection:
            registry.ask_to_retire(connection, subjects)

    def follow(self, rows: Sequence[RegistryRow]) -> list[RegistryRow]:
        """On the central's thread: take in the rows, and return those that are news."""
        if news := [row for row in rows if row.revision > self._revision]:
            self._revision = max(row.revision for row in news)
            # Replaced and never changed, since other threads read it.
            self._entries = {**self._entries, **{row.subject: row.registration for row in news}}
        return news

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._database.writing() as connection:
            yield connection
            rows = registry.read(connection, self._revision) if self._announce else []
        if self._announce:
            self._announce(rows)


def warn_of_strangers(listed: Sequence[ListedEntry]) -> str:
    """A device may be registered before it joins, but a mistyped id looks just the same."""
    absent = sorted({each.id for each in listed if each.status == ABSENT})
    who = ", ".join(absent[:10]) + ", …" * (len(absent) > 10)
    have = "has" if len(absent) == 1 else "have"
    warning = f"{len(absent):,} {have} not joined the fleet: {who}. Check the spelling."
    return warning if absent else ""
