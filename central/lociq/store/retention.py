"""Forgetting what is older than the retention, a little at a time."""

import sqlalchemy as sql
from sqlalchemy import Connection

from lociq.store.schema import (
    changes,
    devices,
    features,
    ledger,
    models,
    rollouts,
    statuses,
)

ROWS_PER_SWEEP = 20_000


def sweep(connection: Connection, before: float) -> bool:
    """Return whether it is all gone.

    A subject keeps the change and the status that were in force at `before`, or one that has been
    steady for long would have no history at all. The fleet's hourly spending is small, and stays.
    """
    done = True
    for table in (changes, statuses, features, ledger):
        old = sql.select(table.c.id).where(table.c.at < before)
        if "subject" in table.c:
            later = table.alias()
            old = old.where(
                sql.exists().where(
                    later.c.subject == table.c.subject,
                    later.c.at > table.c.at,
                    later.c.at <= before,
                )
            )
        gone = connection.execute(table.delete().where(table.c.id.in_(old.limit(ROWS_PER_SWEEP))))
        done &= gone.rowcount < ROWS_PER_SWEEP
    in_force = sql.select(sql.func.max(rollouts.c.id)).scalar_subquery()
    connection.execute(rollouts.delete().where(rollouts.c.at < before, rollouts.c.id < in_force))
    uses = rollouts.c.current, rollouts.c.previous, rollouts.c.candidate, devices.c.model
    unused = (models.c.id.not_in(sql.select(column)) for column in (*uses, features.c.model))
    connection.execute(models.delete().where(models.c.added_at < before, *unused))
    return done
