"""Deleting what is older than the retention, a little at a time."""

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection, Table

from lociq.store import plans
from lociq.store.schema import (
    changes,
    devices,
    features,
    ledger,
    measurements,
    models,
    outages,
    rollouts,
    statuses,
)

ROWS_PER_SWEEP = 20_000


def sweep(connection: Connection, now: float, retention_s: float) -> bool:
    """Return whether it is all gone.

    A subject keeps the change and the status that were in force, or one that has been steady for
    long would have no history at all. Hourly spending and the totals are never deleted.
    """
    before, done = _horizon(connection, now, retention_s), True
    for table in (changes, statuses, features, measurements, ledger):
        old = sql.select(table.c.id).where(table.c.at < before)
        if "subject" in table.c:
            old = old.where(_is_superseded(table, before))
        gone = connection.execute(table.delete().where(table.c.id.in_(old.limit(ROWS_PER_SWEEP))))
        done &= gone.rowcount < ROWS_PER_SWEEP
    connection.execute(outages.delete().where(outages.c.ended_at < before))
    replaced = rollouts.c.id.not_in(plans.IN_FORCE)
    connection.execute(rollouts.delete().where(rollouts.c.at < before, replaced))
    uses = rollouts.c.current, rollouts.c.previous, rollouts.c.candidate, devices.c.model
    unused = (models.c.id.not_in(sql.select(column)) for column in (*uses, features.c.model))
    connection.execute(models.delete().where(models.c.added_at < before, *unused))
    return done


def _is_superseded(table: Table, before: float) -> ColumnElement[bool]:
    later = table.alias()
    return sql.exists().where(
        later.c.subject == table.c.subject, later.c.at > table.c.at, later.c.at < before
    )


def _horizon(connection: Connection, now: float, retention_s: float) -> float:
    """Only time that a central has run through counts, so a wrong clock deletes nothing."""
    before = now - retention_s
    latest_first = sql.select(outages.c.began_at, outages.c.ended_at).order_by(outages.c.id.desc())
    for began_at, ended_at in connection.execute(latest_first):
        if ended_at > before:
            before -= ended_at - began_at
    return before
