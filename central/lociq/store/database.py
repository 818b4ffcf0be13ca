"""Opening SQLite or PostgreSQL, bringing its schema up to date, and saying what went wrong."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import URL, Connection
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from lociq.common.errors import LociqError
from lociq.store import locks
from lociq.store.schema import REVISION, VERSION_TABLE

_POSTGRESQL_DEFAULTS = {
    "application_name": "lociq",
    "connect_timeout": "5",
    "tcp_user_timeout": "20000",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
}
_FOLLOW_INDEXES = """
    SELECT set_config(unnest(ARRAY['enable_hashjoin', 'enable_mergejoin', 'jit']), 'off', true)"""
"""PostgreSQL cannot tell how little of a subject's history a join wants, and would read it all."""


class StoreError(LociqError):
    """The database cannot be used now. The message never holds a password."""


class Database:
    def __init__(self, place: str, create: bool) -> None:
        """`place` is a file's path or a PostgreSQL URL."""
        url = _parse(place)
        self.path = Path(url.database or "") if url.drivername == "sqlite" else None
        """None for PostgreSQL."""
        self.name = str(self.path or url.set(drivername="postgresql", query={}))
        if self.path and create:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        elif self.path and not self.path.exists():
            raise StoreError(f"there is no database {self.path}; give --db the central's")
        self.engine = sql.create_engine(url, hide_parameters=True, pool_pre_ping=not self.path)
        if self.path:
            sql.event.listen(self.engine, "connect", _set_up_sqlite)
            sql.event.listen(self.engine, "begin", _begin_in_sqlite)
        try:
            self._migrate(create)
        except StoreError as error:
            self.engine.dispose()
            raise StoreError(f"{error}; check --db") from None
        self._inode = self.path.stat().st_ino if self.path else None
        # From here on the file must exist. SQLite would put an empty one in a deleted one's place.
        if self.path:
            sql.event.listen(self.engine, "do_connect", _open_existing_file)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            line = " ".join(str(cause).partition("\n")[0].split())
            raise StoreError(f"cannot use the database {self.name} ({line})") from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One transaction, which sees the database as it was at its first query."""
        options: dict[str, Any] = {} if self.path else {"isolation_level": "REPEATABLE READ"}
        with self.explained(), self.engine.connect() as connection:
            connection.execution_options(**options)
            if not self.path:
                connection.exec_driver_sql(_FOLLOW_INDEXES)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction. It has the database to itself, apart from readers."""
        with self.explained(), self.connect_to_write() as connection, connection.begin():
            locks.lock_for_writing(connection, exclusive=True)
            yield connection

    def connect_to_write(self) -> Connection:
        return self.engine.connect().execution_options(writes=True)

    def file_is_deleted(self) -> bool:
        """SQLite would go on writing to it without a word. Raises if another is in its place."""
        try:
            if self.path and self.path.stat().st_ino != self._inode:
                raise StoreError(f"{self.name} has been replaced; restart the central to use it")
        except OSError:
            return True
        return False

    def restore_file(self, connection: Connection) -> None:
        """Write a deleted file again from a connection that still has it open."""
        assert self.path
        path = self.path.resolve()
        draft = path.with_name(f"{path.name}-draft")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            for suffix in ("draft", "wal", "shm"):
                path.with_name(f"{path.name}-{suffix}").unlink(missing_ok=True)
            source: Any = connection.connection.driver_connection
            with closing(sqlite3.connect(draft)) as copy:
                source.backup(copy)
            draft.rename(path)
            self._inode = path.stat().st_ino
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"{self.name} was deleted, and cannot be restored ({error})") from None
        self.engine.dispose()

    def _migrate(self, create: bool) -> None:
        with self.reading() as connection:
            tables = sql.inspect(connection).get_table_names()
            if VERSION_TABLE in tables:
                found = connection.scalar(sql.text(f"SELECT version_num FROM {VERSION_TABLE}"))
                if found == REVISION:
                    return
                if found < REVISION and locks.is_in_use(connection):
                    raise LociqError(
                        f"a central of an earlier lociq is using {self.name}; stop it and its "
                        "standbys, so that the database can be upgraded"
                    )
            elif not create or (tables and self.path):
                raise StoreError(f"{self.name} is not a central's database")
        # Alembic takes a third of a second to import, and is needed once.
        from alembic import command, config, util

        from lociq.store.upgrade import count_history

        settings = config.Config()
        folder = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", folder.replace("%", "%%"))
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise LociqError(f"a later lociq has written {self.name}; upgrade lociq") from None
            if sql.inspect(connection).has_table("counted"):
                count_history(connection)


def _parse(place: str) -> URL:
    # No message repeats `place`, since a password may be anywhere in a mistyped one.
    mistake = StoreError(
        "--db takes a file's path or postgresql://USER@HOST/DATABASE; a password is best kept in "
        "~/.pgpass, and in a URL its @ is written %40"
    )
    if "://" not in place:
        if not place or "password=" in place or place.startswith(("postgres:", "postgresql:")):
            raise mistake
        return URL.create("sqlite", database=str(Path(place).expanduser().absolute()))
    try:
        url = sql.make_url(place)
    except (ArgumentError, ValueError):
        raise mistake from None
    if url.drivername == "sqlite" and url.database:
        return _parse(url.database)
    if url.get_backend_name() not in ("postgres", "postgresql") or place.count("@") > 1:
        raise mistake
    return url.set(drivername="postgresql+psycopg", query=_POSTGRESQL_DEFAULTS | dict(url.query))


def _open_existing_file(_: Any, __: Any, arguments: list[str], options: dict[str, Any]) -> Any:
    return sqlite3.connect(f"{Path(arguments[0]).as_uri()}?mode=rw", uri=True, **options)


def _set_up_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # the driver would begin late, and never for a migration
    for pragma in (
        "busy_timeout = 20000",
        "journal_mode = WAL",  # readers and the writer do not wait for each other
        "synchronous = FULL",
        "cache_size = -32000",  # in KiB: a batch touches one page of an index for each device
        "wal_autocheckpoint = 8000",
        f"journal_size_limit = {64 << 20}",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _begin_in_sqlite(connection: Connection) -> None:
    # A transaction that began by reading fails at once, if another has written since.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
