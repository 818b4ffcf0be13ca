"""The SQL that saves a batch, and that reads back what a central needs in order to go on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection

from lociq.fleet.records import SavedDevice, SavedFleet
from lociq.protocol.topics import share_of
from lociq.store import bulk, meters, plans, schema
from lociq.store.batches import Batch
from lociq.store.schema import DAY_S, RETIRED, alerts, devices, groups, registry, shares, statuses
from lociq.store.time_in_state import totals_at
from lociq.store.totals import Totals, TotalsRows

END_OF_TIME = 1e15


class SavedShard(NamedTuple):
    fleet: SavedFleet
    last_statuses: dict[str, tuple[float, str]]
    alerts: dict[str, str]
    totals: list[Totals]
    meters: dict[str, meters.HourMeter]


def load(connection: Connection, own_shares: Sequence[int], period_start: float) -> SavedShard:
    own = connection.execute(shares.select().where(shares.c.share.in_(own_shares))).all()
    is_own = devices.c.share.in_(own_shares)
    records = sql.select(*(devices.c[name] for name in SavedDevice._fields)).where(is_own)
    saved_devices = list(map(SavedDevice._make, connection.execute(records).all()))
    own_groups = {
        name: (status, state)
        for name, status, state in connection.execute(groups.select())
        if share_of(name) in own_shares
    }
    spending = schema.spending
    spent = sql.select(sql.func.sum(spending.c.data_bytes + spending.c.upkeep_bytes)).where(
        spending.c.share.in_(own_shares), spending.c.hour >= int(period_start)
    )
    plugins = schema.plugins.select().where(schema.plugins.c.first_share == own_shares[0])
    fleet = SavedFleet(
        at=max(row.written_at for row in own),
        devices=saved_devices,
        groups=own_groups,
        plans=plans.load_plans(connection),
        models=list(plans.load_models(connection, {d.model for d in saved_devices}).values()),
        budget=[row.budget for row in own],
        ledger_bytes=connection.scalar(spent) or 0.0,
        portion=sum(row.portion for row in own),
        plugins={row.name: row.saved for row in connection.execute(plugins)},
    )
    last_statuses = _last_statuses(connection, devices.c.id, is_own)
    last_statuses |= _last_statuses(
        connection, "group/" + groups.c.name, groups.c.name.in_(own_groups)
    )
    absent = registry.c.subject.not_in(sql.select(devices.c.id))
    former = _last_statuses(connection, registry.c.subject, absent)
    last_statuses |= {subject: last for subject, last in former.items() if last[1] == RETIRED}
    own_alerts = alerts.select().where(alerts.c.first_share == own_shares[0])
    saved_alerts = {row.key: row.body for row in connection.execute(own_alerts)}
    is_others = sql.exists().where(devices.c.id == schema.subjects.c.subject, ~is_own)
    latest = list(totals_at(connection, END_OF_TIME, ~is_others))
    return SavedShard(fleet, last_statuses, saved_alerts, latest, meters.read(connection))


def save(connection: Connection, batch: Batch, first_share: int, insert: Callable[..., int]) -> int:
    """Return how many rows of history were saved. `insert` is one of `bulk`'s."""
    rows, state = batch.rows, batch.state
    for subjects in bulk.in_chunks(rows.retired):
        _retire(connection, subjects, batch.at)
    saved_rows = (
        insert(connection, schema.changes, rows.changes)
        + insert(connection, statuses, rows.statuses)
        + insert(connection, schema.features, rows.features)
        + insert(connection, schema.measurements, rows.measurements)
    )
    save_totals(connection, batch.totals, first_share, insert)
    insert(connection, schema.lost_changes, rows.lost_changes, bulk.KEEP)
    insert(connection, schema.figure_columns, [(name,) for name in rows.figure_columns], bulk.KEEP)
    insert(connection, schema.outages, rows.outages)
    insert(connection, devices, state.devices, bulk.REPLACE)
    insert(connection, groups, list(rows.groups.values()), bulk.REPLACE)
    insert(connection, schema.spending, rows.spending, bulk.ADD)
    plugins = [(name, first_share, saved) for name, saved in state.plugins.items()]
    insert(connection, schema.plugins, plugins, bulk.REPLACE)
    kept = [(key, first_share, body) for key, body in state.alerts.items() if body is not None]
    insert(connection, alerts, kept, bulk.REPLACE)
    for keys in bulk.in_chunks(key for key, body in state.alerts.items() if body is None):
        ended = alerts.c.first_share == first_share, alerts.c.key.in_(keys)
        connection.execute(alerts.delete().where(*ended))
    for kind, plan in state.plans.items():
        plans.save_plan(connection, kind, plan, batch.at)
    return saved_rows


def save_totals(
    connection: Connection, rows: TotalsRows, first_share: int, insert: Callable[..., int]
) -> None:
    insert(connection, schema.subjects, rows.subjects, bulk.KEEP)
    insert(connection, schema.totals, rows.totals, bulk.REPLACE)
    cells = [(*key, first_share, *more) for key, more in rows.fleet.items() if any(more)]
    insert(connection, schema.fleet_totals, cells, bulk.ADD)


def close_day(connection: Connection, chosen: ColumnElement[bool], at: float) -> None:
    """Move what the `chosen` devices have spent into the ledger, under the day of `at`."""
    rows = schema.unclosed_bytes(sql.literal(at // DAY_S * DAY_S, sql.Double)).where(chosen)
    connection.execute(schema.ledger.insert().from_select(schema.ledger.c.keys()[1:], rows))
    totals = {
        "closed_data_bytes": devices.c.data_bytes,
        "closed_upkeep_bytes": devices.c.upkeep_bytes,
    }
    connection.execute(devices.update().where(chosen).values(totals))


def _last_statuses(
    connection: Connection, subject: ColumnElement[str], chosen: ColumnElement[bool]
) -> dict[str, tuple[float, str]]:
    log = statuses.alias()
    newest_first = sql.select(log.c.id).order_by(log.c.at.desc(), log.c.id.desc()).limit(1)
    ids = sql.select(newest_first.where(log.c.subject == subject).scalar_subquery()).where(chosen)
    rows = connection.execute(statuses.select().where(statuses.c.id.in_(ids)))
    return {row.subject: (row.at, row.status) for row in rows}


def _retire(connection: Connection, subjects: list[str], now: float) -> None:
    close_day(connection, devices.c.id.in_(subjects), now)
    connection.execute(devices.delete().where(devices.c.id.in_(subjects)))
    connection.execute(groups.delete().where(("group/" + groups.c.name).in_(subjects)))
    done = registry.update().where(registry.c.subject.in_(subjects)).values(retiring=False)
    connection.execute(done)
