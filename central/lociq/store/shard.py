"""A central's own connection: it holds the shares, reads what was saved, and writes batches."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from lociq.budget.quota import QuotaGrant, QuotaRequest, settle
from lociq.common.errors import LociqError
from lociq.fleet.plans import RolloutPlan
from lociq.model.model import Model
from lociq.protocol.topics import SHARES
from lociq.store import bulk, locks, meters, misdated, plans, registry, retention, saving
from lociq.store.batches import Batch, Poll
from lociq.store.database import Database, StoreError
from lociq.store.meters import HourMeter
from lociq.store.registry import RegistryRow
from lociq.store.saving import SavedShard
from lociq.store.schema import DAY_S, devices, shares

log = logging.getLogger(__name__)

SWEEP_S = 600.0
QUOTA_STEP = 1e-3
"""Of the budget. A smaller move of a quota waits for the next batch."""
_TAKEN_BACK = "the clock was %.1f days ahead at an earlier start; the history since is moved back"

# Rollouts are counted too, since PostgreSQL may commit two centrals' rows out of order.
_EDITS = sql.text("""
    SELECT (SELECT coalesce(max(id), 0) * 1000000 + count(*) FROM rollouts),
        (SELECT coalesce(max(revision), 0) FROM registry),
        (SELECT coalesce(max(id), 0) FROM meters)""")


class ReplacedError(LociqError):
    """Another central has written for these shares, so what this one knows is out of date."""


class Receipt(NamedTuple):
    grant: QuotaGrant | None = None
    lost_rows: int = 0
    restored_file: bool = False
    quota_moved: bool = False
    """So far that it should be written."""
    has_standby: bool = False
    plans: Mapping[str, RolloutPlan] = {}
    """All those in force, if anybody has saved one since the last receipt."""
    registry: Sequence[RegistryRow] = ()
    """The rows that have been edited since the last receipt."""
    meters: Mapping[str, HourMeter] = {}
    """All of them, if any has been edited since the last receipt."""


class ShardConnection:
    """For one thread at a time."""

    def __init__(self, database: Database, own_shares: tuple[int, ...], retention_s: float) -> None:
        self._database, self._shares, self._retention_s = database, own_shares, retention_s
        self._lock_file = locks.lock_file(database.path) if database.path else None
        if not database.path:
            with database.explained():
                locks.refuse_transaction_pooling(database.engine)
        self._connection: Connection | None = None
        self._holds_shares = False
        self._name = secrets.token_hex(8)
        self._predecessors: set[str] = set()
        self._plan_number = self._registry_revision = self._meter_number = 0
        self._sweep_at = 0.0

    def close(self) -> None:
        self._disconnect()
        if self._lock_file:
            self._lock_file.close()

    def launch(self, models: Mapping[str, Model], now: float) -> None:
        with self._database.writing() as connection:
            plans.save_launch(connection, models, now)

    def take_over(
        self, period_start: float, as_standby: bool, now: float = 0.0
    ) -> tuple[SavedShard, list[RegistryRow]] | None:
        """What was saved for the shares, or None while another central holds any of them."""
        with self._disconnecting_on_error():
            connection = self._locked(as_standby)
            if connection is None:
                return None
            with connection.begin():
                if len(self._shares) == SHARES and (step_s := misdated.take_back(connection, now)):
                    log.warning(_TAKEN_BACK, step_s / DAY_S)
                self._predecessors = {row.writer for row in self._own_rows(connection)}
                edits = connection.execute(_EDITS).one()
                self._plan_number, self._registry_revision, self._meter_number = edits
                saved = saving.load(connection, self._shares, period_start)
                return saved, registry.read(connection)

    def write(self, batch: Batch | Poll) -> Receipt:
        """After a StoreError, try the same batch again: it is never saved twice."""
        restored_file = self._restore_deleted_file()
        with self._disconnecting_on_error():
            connection = self._locked()
            if connection is None:
                with self._database.reading() as reader:
                    self._last_written(reader)
                raise StoreError("another session holds this central's lock in the database")
            if isinstance(batch, Poll):
                receipt = self._poll(connection, batch.quota)
            else:
                try:
                    receipt = self._save(connection, batch, bulk.insert)
                except bulk.REFUSALS as error:
                    log.error("the database refuses some rows: %s", type(error).__name__)
                    receipt = self._save(connection, batch, bulk.insert_acceptable)
            return self._with_edits(connection, receipt._replace(restored_file=restored_file))

    def sweep(self, now: float) -> None:
        """Apply the retention a little further, if that is due."""
        if now >= self._sweep_at:
            with self._database.writing() as connection:
                done = retention.sweep(connection, now, self._retention_s)
            self._sweep_at = now + min(SWEEP_S, self._retention_s) if done else now

    @contextmanager
    def _disconnecting_on_error(self) -> Iterator[None]:
        try:
            with self._database.explained():
                yield
        except StoreError:
            if not self._database.path:  # an open file is all that is left of a deleted one
                self._disconnect()
            raise

    def _locked(self, as_standby: bool = False) -> Connection | None:
        connection = self._connection = self._connection or self._database.connect_to_write()
        if not self._holds_shares:
            self._holds_shares = locks.lock_shares(connection, self._shares, as_standby)
        return connection if self._holds_shares else None

    def _disconnect(self) -> None:
        if connection := self._connection:
            with suppress(SQLAlchemyError):
                connection.invalidate()  # back in the pool, it would keep its locks
                connection.close()
        self._connection, self._holds_shares = None, False

    def _restore_deleted_file(self) -> bool:
        database = self._database
        if not (database.path and self._connection and database.file_is_deleted()):
            return False
        database.restore_file(self._connection)
        self.close()
        self._lock_file = locks.lock_file(database.path)
        return True

    def _own_rows(self, connection: Connection) -> Sequence[Any]:
        return connection.execute(shares.select().where(shares.c.share.in_(self._shares))).all()

    def _last_written(self, connection: Connection) -> tuple[int, float]:
        """The number of our last batch, and when anything was last written for our shares."""
        own = self._own_rows(connection)
        if not {row.writer for row in own} <= {self._name, *self._predecessors}:
            raise ReplacedError(
                "another central has taken over these shares; start this one again as its standby"
            )
        number = own[0].batch if own[0].writer == self._name else 0
        return number, max(row.written_at for row in own)

    def _save(self, connection: Connection, batch: Batch, insert: Callable[..., int]) -> Receipt:
        with connection.begin():
            locks.lock_for_writing(connection, exclusive=False)
            number, written_at = self._last_written(connection)
            lost_rows = 0
            if number < batch.number:  # or else only the answer to its commit was lost
                if written_at // DAY_S < batch.at // DAY_S:
                    saving.close_day(connection, devices.c.share.in_(self._shares), written_at)
                saved_rows = saving.save(connection, batch, self._shares[0], insert)
                lost_rows = batch.rows.history_rows - saved_rows
            return Receipt(self._settle_quota(connection, batch), lost_rows)

    def _poll(self, connection: Connection, request: QuotaRequest) -> Receipt:
        """It grants no more than is stored for these shares."""
        with connection.begin():
            self._last_written(connection)
            own, others = self._quotas(connection.execute(shares.select()).all())
        grant = settle(request, others)
        moves = grant.granted - own.portion, request.need - own.need
        grant = grant._replace(granted=min(grant.granted, own.portion))
        return Receipt(grant, quota_moved=max(map(abs, moves)) > QUOTA_STEP)

    def _quotas(self, rows: Sequence[Any]) -> tuple[QuotaRequest, list[QuotaRequest]]:
        """That of our shares together, and that of each other share."""
        stored = {row.share: QuotaRequest(row.portion, row.need, row.weight) for row in rows}
        own = [stored.pop(share) for share in self._shares]
        return QuotaRequest(*map(sum, zip(*own, strict=True))), list(stored.values())

    def _settle_quota(self, connection: Connection, batch: Batch) -> QuotaGrant:
        """Last in the transaction, since the other centrals wait for these rows."""
        rows = connection.execute(shares.select().order_by(shares.c.share).with_for_update())
        request, count = batch.state.quota, len(self._shares)
        grant = settle(request, self._quotas(rows.all())[1])
        connection.execute(
            shares.update()
            .where(shares.c.share.in_(self._shares))
            .values(
                writer=self._name,
                batch=batch.number,
                written_at=batch.at,
                portion=grant.granted / count,
                need=request.need / count,
                weight=request.weight / count,
                budget=batch.state.budget,
            )
        )
        return grant

    def _with_edits(self, connection: Connection, receipt: Receipt) -> Receipt:
        """Add what `lociq rollout`, `lociq devices` and the other centrals have written."""
        with connection.begin():
            plan_number, revision, meter_number = connection.execute(_EDITS).one()
            receipt = receipt._replace(has_standby=locks.has_standby(connection))
            if plan_number != self._plan_number:
                receipt = receipt._replace(plans=plans.load_plans(connection))
            if revision != self._registry_revision:
                edited = registry.read(connection, self._registry_revision)
                receipt = receipt._replace(registry=edited)
            if meter_number != self._meter_number:
                receipt = receipt._replace(meters=meters.read(connection))
        self._plan_number, self._registry_revision = plan_number, revision
        self._meter_number = meter_number
        return receipt
