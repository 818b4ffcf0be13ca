"""A central's own connection: it holds the shares, reads what was saved, and writes batches."""

import logging
import secrets
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.exc import DataError, IntegrityError, SQLAlchemyError

from lociq.budget.quota import QuotaGrant, QuotaRequest, settle
from lociq.common.errors import LociqError
from lociq.fleet.catalog import RolloutPlan, same_roles
from lociq.fleet.checkpoint import Checkpoint, DeviceRecord
from lociq.model.model import Model
from lociq.store import bulk, locks, plans, retention, schema
from lociq.store.batches import Batch
from lociq.store.database import Database, StoreError
from lociq.store.schema import DAY_S, devices, shares, spending

log = logging.getLogger(__name__)

IDLE_WRITE_S = 60.0
"""With nothing to save, a central only notes this often that it is alive."""
SWEEP_S = 600.0
_REPLACE, _ADD = "excluded.{0}", "spending.{0}+excluded.{0}"


class ReplacedError(LociqError):
    """Another central has written for these shares, so what this one knows is out of date."""


class Receipt(NamedTuple):
    stake: QuotaGrant | None = None
    plan: RolloutPlan | None = None
    """One that somebody else has saved."""
    lost_rows: int = 0


class ShardConnection:
    """For one thread at a time."""

    def __init__(self, database: Database, own_shares: tuple[int, ...], retention_s: float) -> None:
        self._database, self._shares, self._retention_s = database, own_shares, retention_s
        self._lock_file = locks.lock_file(database)
        self._connection: Connection | None = None
        self._holds = False
        self._name = secrets.token_hex(8)
        self._predecessors: set[str] = set()
        self._plan_number = 0
        self._written_at = self._sweep_at = 0.0

    def close(self) -> None:
        self._hang_up()
        if self._lock_file:
            self._lock_file.close()

    def launch(self, model: Model, now: float) -> None:
        """A model that differs from the last start's is rolled out. The same one changes nothing,
        or a restart would undo every rollout since."""
        with self._database.writing() as connection:
            if plans.last_launched(connection) == model.id:
                return
            plan = plans.load_plan(connection)
            if not (plan and model.id in (plan.ids[0], plan.ids[2])):
                fits = plan and same_roles(plan.current, model)
                plan = RolloutPlan(model, plan.current if plan and fits else None)
            plans.save_plan(connection, plan, now, launched=model.id)

    def take_over(self, period_start: float, as_standby: bool) -> Checkpoint | None:
        """What was saved for the shares, or None while another central holds any of them."""
        try:
            with self._database.explained():
                connection = self._locked(defer=as_standby)
                if connection is None:
                    return None
                with connection.begin():
                    return self._remember(connection, period_start)
        except StoreError:
            self._hang_up()
            raise

    def write(self, batch: Batch) -> Receipt:
        """After a StoreError, try the same batch again: it is never saved twice."""
        try:
            with self._database.explained():
                return self._write(batch)
        except StoreError:
            self._hang_up()
            raise

    def _locked(self, defer: bool = False) -> Connection | None:
        connection = self._connection = self._connection or self._database.connect_to_write()
        self._holds = self._holds or locks.lock_shares(connection, self._shares, defer)
        return connection if self._holds else None

    def _hang_up(self) -> None:
        if connection := self._connection:
            with suppress(SQLAlchemyError):
                connection.invalidate()  # back in the pool, it would keep its locks
                connection.close()
        self._connection, self._holds = None, False

    def _remember(self, connection: Connection, period_start: float) -> Checkpoint:
        own = connection.execute(shares.select().where(shares.c.share.in_(self._shares))).all()
        self._predecessors = {row.writer for row in own}
        columns = (devices.c[name] for name in DeviceRecord._fields)
        rows = connection.execute(sql.select(*columns).where(devices.c.share.in_(self._shares)))
        memos = [DeviceRecord(*row) for row in rows]
        spent = sql.select(sql.func.sum(spending.c.data_bytes + spending.c.upkeep_bytes)).where(
            spending.c.share.in_(self._shares), spending.c.hour >= int(period_start)
        )
        saved = schema.plugins.select().where(schema.plugins.c.first_share == self._shares[0])
        self._plan_number = plans.last_number(connection)
        return Checkpoint(
            at=max(row.written_at for row in own),
            devices=memos,
            groups={
                name: (s, state) for name, s, state in connection.execute(schema.groups.select())
            },
            plan=plans.load_plan(connection),
            models=list(plans.load_models(connection, {memo.model for memo in memos}).values()),
            spent_bytes=connection.scalar(spent) or 0.0,
            bucket_used_bytes=sum(row.bucket_used_bytes for row in own),
            portion=sum(row.portion for row in own),
            plugins={row.name: row.saved for row in connection.execute(saved)},
        )

    def _write(self, batch: Batch) -> Receipt:
        connection = self._locked()
        if connection is None:
            with self._database.reading() as reader:
                self._last_written(reader)
            raise StoreError("another session holds this central's lock in the database")
        receipt = Receipt()
        if batch.urgent or batch.at >= self._written_at + IDLE_WRITE_S:
            try:
                with connection.begin():
                    receipt = self._save(connection, batch)
            except (DataError, IntegrityError, UnicodeError) as error:
                log.error("the database refuses what it was given: %s", type(error).__name__)
                receipt = Receipt(lost_rows=batch.rows)  # to try again would hold up all the rest
            self._written_at = batch.at
        with connection.begin():
            number = plans.last_number(connection)
            if number != self._plan_number:
                receipt = receipt._replace(plan=plans.load_plan(connection))
        self._plan_number = number
        return receipt

    def sweep(self, now: float) -> None:
        """Apart from the batches, so that a full disk is given room before the next is tried."""
        if now >= self._sweep_at:
            with self._database.writing() as connection:
                if retention.sweep(connection, now - self._retention_s):
                    self._sweep_at = now + min(SWEEP_S, self._retention_s)

    def _last_written(self, connection: Connection) -> tuple[int, float]:
        """The number of our last batch, and when anything was last written for our shares."""
        own = connection.execute(shares.select().where(shares.c.share.in_(self._shares))).all()
        if not {row.writer for row in own} <= {self._name, *self._predecessors}:
            raise ReplacedError(
                "another central has taken over these shares; start this one again as its standby"
            )
        number = own[0].batch if own[0].writer == self._name else 0
        return number, max(row.written_at for row in own)

    def _save(self, connection: Connection, batch: Batch) -> Receipt:
        number, written_at = self._last_written(connection)
        if number < batch.number:  # or else only the answer to its commit was lost
            if written_at // DAY_S < batch.at // DAY_S:
                self._close_day(connection, written_at // DAY_S * DAY_S)
            self._insert(connection, batch)
        return Receipt(self._stake(connection, batch))

    def _insert(self, connection: Connection, batch: Batch) -> None:
        bulk.insert(connection, schema.changes, batch.changes)
        bulk.insert(connection, schema.statuses, batch.statuses)
        bulk.insert(connection, schema.features, batch.features)
        bulk.insert(connection, devices, batch.devices, _REPLACE)
        bulk.insert(connection, schema.groups, batch.groups, _REPLACE)
        bulk.insert(connection, spending, batch.spending, _ADD)
        saved = [(name, self._shares[0], state) for name, state in batch.plugins.items()]
        bulk.insert(connection, schema.plugins, saved, _REPLACE)
        if batch.plan:
            plans.save_plan(connection, batch.plan, batch.at)

    def _close_day(self, connection: Connection, day: float) -> None:
        own = devices.c.share.in_(self._shares)
        rows = schema.unclosed_bytes(sql.literal(day, sql.Double)).where(own)
        connection.execute(schema.ledger.insert().from_select(schema.ledger.c.keys()[1:], rows))
        totals = {
            "closed_data_bytes": devices.c.data_bytes,
            "closed_upkeep_bytes": devices.c.upkeep_bytes,
        }
        connection.execute(devices.update().where(own).values(totals))

    def _stake(self, connection: Connection, batch: Batch) -> QuotaGrant:
        """Last in the transaction, since the other centrals wait for these rows."""
        rows = connection.execute(shares.select().order_by(shares.c.share).with_for_update())
        others = [
            QuotaRequest(r.portion, r.need, r.weight) for r in rows if r.share not in self._shares
        ]
        stake, count = settle(batch.claim, others), len(self._shares)
        connection.execute(
            shares.update()
            .where(shares.c.share.in_(self._shares))
            .values(
                writer=self._name,
                batch=batch.number,
                written_at=batch.at,
                portion=stake.granted / count,
                need=batch.claim.need / count,
                weight=batch.claim.weight / count,
                bucket_used_bytes=batch.bucket_used_bytes / count,
            )
        )
        return stake
