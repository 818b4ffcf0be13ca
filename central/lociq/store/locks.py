"""One writer for each share of the fleet: by PostgreSQL's advisory locks, or by a file's lock."""

import fcntl
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import IO

import sqlalchemy as sql
from sqlalchemy import Connection, Engine

from lociq.common.errors import LociqError
from lociq.protocol.topics import SHARES

_LOCK_SPACE = 0x6C6F6371
"""The first half of each of our advisory locks: "locq". The second is a share, or one of these."""
_WRITING, _STANDING_BY = -1, -2
SILENCE_S = 30
"""PostgreSQL ends the session of a central that says nothing for this long, and frees its locks."""
RESTART_GRACE = timedelta(seconds=10)
"""After PostgreSQL restarts, a standby leaves this long to the central that held the locks."""


def lock_file(database: Path) -> IO[bytes]:
    """Keep other centrals from an SQLite database, until the result is closed."""
    path = database.resolve()
    file = path.with_name(f"{path.name}-lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise LociqError(
            f"another central is using {database}; stop it, or give this one another --db"
        ) from None
    return file


def is_in_use(connection: Connection) -> bool:
    """Whether a central holds any share of this database."""
    if connection.dialect.name == "sqlite":
        try:
            lock_file(Path(str(connection.engine.url.database))).close()
        except LociqError:
            return True
        return False
    return _is_held(connection, range(SHARES))


def has_standby(connection: Connection) -> bool:
    return connection.dialect.name != "sqlite" and _is_held(connection, [_STANDING_BY % 2**32])


def _is_held(connection: Connection, numbers: Sequence[int]) -> bool:
    held = sql.text("""
        SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database
        WHERE datname = current_database() AND locktype = 'advisory'
            AND classid::bigint = :space AND objid::bigint = ANY(:numbers)""")
    return bool(connection.scalar(held, {"space": _LOCK_SPACE, "numbers": list(numbers)}))


def lock_for_writing(connection: Connection, exclusive: bool) -> None:
    """Until the transaction ends. The centrals' batches share this lock with each other."""
    if connection.dialect.name != "sqlite":  # which has one writer at a time in any case
        lock = (
            sql.func.pg_advisory_xact_lock if exclusive else sql.func.pg_advisory_xact_lock_shared
        )
        connection.execute(sql.select(lock(_LOCK_SPACE, _WRITING)))


def refuse_transaction_pooling(engine: Engine) -> None:
    """A lock belongs to a server process, so each connection must keep its own.

    A pooler in transaction mode hands out either the process that was used last or the one that
    has waited longest. This order of turns shows both.
    """
    with engine.connect() as first, engine.connect() as second:
        seen: set[tuple[Connection, int | None]] = set()
        for connection in (first, first, second, first, second, second):
            with connection.begin():
                seen.add((connection, connection.scalar(sql.select(sql.func.pg_backend_pid()))))
    if len(seen) != 2 or len({process for _, process in seen}) != 2:
        raise LociqError(
            "--db leads to a pooler in transaction mode, such as PgBouncer, where locks cannot "
            "keep two centrals from writing; set pool_mode = session, or connect to PostgreSQL"
        )


def lock_shares(connection: Connection, shares: Sequence[int], as_standby: bool) -> bool:
    """Take them all, or none. They last as long as the connection.

    A central writes on that very connection, so one that has lost its locks cannot write.
    """
    if connection.dialect.name == "sqlite":
        return True
    with connection.begin():
        limits = ["idle_in_transaction_session_timeout"]
        if (connection.dialect.server_version_info or ()) >= (14,):
            limits.append("idle_session_timeout")
        for limit in limits:
            connection.exec_driver_sql(f"SET {limit} = '{SILENCE_S}s'")
        just_started = sql.func.pg_postmaster_start_time() > sql.func.now() - RESTART_GRACE
        if as_standby and connection.scalar(sql.select(just_started)):
            return False
        # In order, so that of two who try at once, one gets them all.
        attempts = (sql.func.pg_try_advisory_lock(_LOCK_SPACE, share) for share in sorted(shares))
        unlock_all = sql.select(sql.func.pg_advisory_unlock_all())
        connection.execute(unlock_all)
        if all(connection.scalar(sql.select(attempt)) for attempt in attempts):
            return True
        connection.execute(unlock_all)
        connection.execute(sql.select(sql.func.pg_advisory_lock_shared(_LOCK_SPACE, _STANDING_BY)))
        return False
