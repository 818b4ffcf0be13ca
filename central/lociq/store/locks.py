"""One writer for each share of the fleet: by PostgreSQL's advisory locks, or by a file's lock."""

import fcntl
from collections.abc import Sequence
from datetime import timedelta
from typing import IO

import sqlalchemy as sql
from sqlalchemy import Connection

from lociq.common.errors import LociqError
from lociq.store.database import LOCK_SPACE, Database

SILENCE_S = 30
"""PostgreSQL ends the session of a central that says nothing for this long, and frees its locks."""
DEFERENCE = timedelta(seconds=10)
"""After PostgreSQL restarts, a standby leaves this long to the central that held the locks."""


def lock_file(database: Database) -> IO[bytes] | None:
    """Keep other centrals from an SQLite database, until the result is closed."""
    if not database.path:
        return None
    path = database.path.resolve()
    file = path.with_name(f"{path.name}-lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise LociqError(
            f"another central is using {database.name}; stop it, or give this one another --db"
        ) from None
    return file


def lock_shares(connection: Connection, shares: Sequence[int], defer: bool) -> bool:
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
        just_started = sql.func.pg_postmaster_start_time() > sql.func.now() - DEFERENCE
        if defer and connection.scalar(sql.select(just_started)):
            return False
        # In order, so that of two who try at once, one gets them all.
        attempts = (sql.func.pg_try_advisory_lock(LOCK_SPACE, share) for share in sorted(shares))
        if all(connection.scalar(sql.select(attempt)) for attempt in attempts):
            return True
        connection.execute(sql.select(sql.func.pg_advisory_unlock_all()))
        return False
