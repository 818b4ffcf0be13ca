"""The registry in a live central: it follows the edits of others, and writes its own."""

from collections.abc import Callable, Mapping, Sequence

from sqlalchemy import Connection

from lociq.fleet.plans import Registration
from lociq.store import registry
from lociq.store.database import Database
from lociq.store.registry import RegistryRow

_Entries = Mapping[str, Registration]
_UNREGISTERED = Registration()


class LiveRegistry:
    """Any thread may use it. The database has the truth, and this copy trails it by a second."""

    def __init__(self, database: Database, announce: Callable[[list[RegistryRow]], None]) -> None:
        """`announce` is given the rows of an edit, so that the central need not wait for them."""
        self._database, self._announce = database, announce
        self._entries: _Entries = {}
        self._revision = 0

    def get(self, subject: str) -> Registration:
        return self._entries.get(subject, _UNREGISTERED)

    def stored(self) -> _Entries:
        """From the database, so it is right on a standby too."""
        with self._database.reading() as connection:
            return registry.registrations(connection)

    def edit(self, change: Callable[[_Entries], _Entries]) -> _Entries:
        """`change` is given the stored entries, and returns those that are to be written."""
        with self._database.writing() as connection:
            changed = change(registry.registrations(connection))
            registry.save(connection, changed)
            rows = self._unseen_rows(connection)
        self._announce(rows)
        return changed

    def retire(self, subject: str) -> None:
        with self._database.writing() as connection:
            registry.ask_to_retire(connection, [subject])
            rows = self._unseen_rows(connection)
        self._announce(rows)

    def follow(self, rows: Sequence[RegistryRow]) -> list[RegistryRow]:
        """On the central's thread: take in the rows, and return those that are news."""
        if news := [row for row in rows if row.revision > self._revision]:
            self._revision = max(row.revision for row in news)
            # Replaced and never changed, since other threads read it.
            self._entries = {**self._entries, **{row.subject: row.registration for row in news}}
        return news

    def _unseen_rows(self, connection: Connection) -> list[RegistryRow]:
        return registry.read(connection, self._revision)
