"""Taking back what a central has dated days ahead, after it started with a wrong clock.

To that central the error looked like an outage. Nothing may be dated before its last rows, so the
history and the totals would stand still until their date came. If a later start finds the present
within that outage, the outage cannot have been. What followed it is moved back, to end now.

The later start may be the one that is wrong: a board without a clock boots at the time of an old
shutdown, which is where a real outage began. So rows are moved only if they fit between the
outage's beginning and the present, as they must if they were really written then.
"""

import heapq
from math import inf
from operator import attrgetter

import sqlalchemy as sql
from sqlalchemy import Connection

from lociq.fleet.events import Change
from lociq.fleet.records import set_back
from lociq.store import bulk, saving, schema
from lociq.store.schema import DAY_S, changes, devices, outages, shares, statuses, totals
from lociq.store.time_in_state import totals_at
from lociq.store.totals import TotalsCounter, slot_of


def take_back(connection: Connection, now: float) -> float:
    """Return by how many seconds. The caller must hold all the shares."""
    written_at, horizon = connection.scalar(sql.func.max(shares.c.written_at)), slot_of(now)
    is_false = outages.c.began_at <= now, outages.c.ended_at > horizon
    outage = connection.execute(outages.select().where(*is_false)).first()
    if not outage or written_at < now + DAY_S:  # the central's clock bridges less than a day
        return 0.0
    if (step_s := float(written_at - now)) > outage.ended_at - outage.began_at:
        return 0.0
    _recount(connection, horizon, step_s)
    logs = changes, statuses, schema.features, schema.measurements, schema.ledger
    times = *(log.c.at for log in logs), outages.c.began_at, outages.c.ended_at
    for column in (*times, devices.c.heard_at, shares.c.written_at):
        connection.execute(
            column.table.update().where(column >= horizon).values({column: column - step_s})
        )
    for name, saved in connection.execute(sql.select(devices.c.id, devices.c.saved)).all():
        moved = set_back(saved, horizon, step_s)
        connection.execute(devices.update().where(devices.c.id == name).values(saved=moved))
    return step_s


def _recount(connection: Connection, horizon: float, step_s: float) -> None:
    """Forget what was counted from `horizon` on, and count it again so much earlier."""
    for table in (totals, schema.fleet_totals):
        connection.execute(table.delete().where(table.c.slot > horizon))
    connection.execute(schema.subjects.delete().where(schema.subjects.c.first_at >= horizon))
    for end in (totals.c.ended_at, totals.c.silent_at, totals.c.retired_at):
        is_final = totals.c.is_final & (totals.c.ended_at < horizon)
        ahead = end >= horizon, end < inf
        connection.execute(totals.update().where(*ahead).values({end: inf, "is_final": is_final}))
    counter = TotalsCounter(totals_at(connection, horizon))
    logs = (
        connection.execute(log.select().where(log.c.at >= horizon).order_by(log.c.at, log.c.id))
        for log in (statuses, changes)
    )
    for row in heapq.merge(*logs, key=attrgetter("at")):
        if hasattr(row, "status"):
            counter.note_status(row.subject, row.at - step_s, row.status)
        else:
            counter.note_change(Change(row.subject, row.at - step_s, row.state, 0, False, row.kind))
    saving.save_totals(connection, counter.take(), 0, bulk.insert)
