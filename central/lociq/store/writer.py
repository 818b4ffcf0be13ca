"""Saves the central's batches on a thread of its own, so that no disk or database can stall it."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import SimpleQueue

from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.store.batches import Batch, BatchBuilder
from lociq.store.database import StoreError
from lociq.store.shard import Receipt, ShardConnection

log = logging.getLogger(__name__)

BATCH_S = 1.0
RETRY_S = 2.0
SLOW_S = 15.0
CLOSING_S = 10.0


class StoreWriter:
    """One batch is under way at a time, and is tried until it is saved. The rest waits."""

    def __init__(
        self,
        central: Central,
        scribe: BatchBuilder,
        writer: ShardConnection,
        wake: Callable[[], None],
    ) -> None:
        self._central, self._scribe, self._writer, self._wake = central, scribe, writer, wake
        self._fault = ""
        self._under_way: tuple[Batch, Future[Receipt]] | None = None
        self._due_at = -math.inf
        self._closing = threading.Event()
        self._jobs: SimpleQueue[tuple[Batch, Future[Receipt]] | None] = SimpleQueue()
        # A daemon, unlike an executor's, so that a database that hangs cannot keep us from exiting.
        self._thread = threading.Thread(target=self._work, name="store", daemon=True)
        self._thread.start()

    @property
    def unsaved_rows(self) -> int:
        job = self._under_way
        return self._scribe.waiting_rows + (job[0].rows if job else 0)

    def fault(self, now: float) -> str:
        job = self._under_way
        slow = job and now > job[0].at + SLOW_S and not job[1].done()
        return self._fault or ("the database does not answer" if slow else "")

    def next_wake(self) -> float:
        return math.inf if self._under_way else self._due_at

    def collect(self, now: float) -> None:
        """Take in the store's answer, if it has come. Raises ReplacedError."""
        if not (self._under_way and self._under_way[1].done()):
            return
        result, self._under_way = self._under_way[1], None
        receipt, central, scribe = result.result(), self._central, self._scribe
        scribe.dropped_rows += receipt.lost_rows
        if receipt.stake:
            scribe.portion.take(receipt.stake)
        if receipt.plan and receipt.plan.ids != scribe.saved_plan:
            try:
                central.follow(receipt.plan, now)
                central.notify(f"rollout: {receipt.plan}", now)
                scribe.saved_plan = receipt.plan.ids
            except LociqError as error:
                central.notify(f"cannot follow the rollout: {error}", now)

    def submit(self, now: float, last: bool = False) -> None:
        if not self._under_way and (last or now >= self._due_at):
            self._due_at = now + BATCH_S
            self._under_way = self._scribe.batch(now, last), Future()
            self._jobs.put(self._under_way)

    def close(self, now: float) -> None:
        self._closing.set()
        if self._finish():
            self.submit(now, last=True)
            self._finish()
        if self.unsaved_rows:
            log.warning("%d rows of history could not be saved", self.unsaved_rows)
        self._jobs.put(None)
        self._thread.join(1)

    def _finish(self) -> bool:
        if job := self._under_way:
            if not wait([job[1]], CLOSING_S).done or job[1].exception():
                return False
            self._under_way = None
        return True

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job[1].set_result(self._persist(job[0]))
            except Exception as error:
                job[1].set_exception(error)
            del job
            self._wake()
        self._writer.close()

    def _persist(self, batch: Batch) -> Receipt:
        while True:
            with suppress(StoreError):  # the write that follows will tell
                self._writer.sweep(batch.at)
            try:
                receipt = self._writer.write(batch)
            except StoreError as error:
                if not self._fault:
                    log.warning("%s; history waits in memory, and states go on", error)
                self._fault = str(error)
                if self._closing.is_set():
                    raise
                self._closing.wait(RETRY_S)
            else:
                if self._fault:
                    log.info("the database works again")
                self._fault = ""
                return receipt
