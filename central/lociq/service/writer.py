"""Saves a central's batches on a thread of its own, so that no disk or database can stall it."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from lociq.service.worker import Worker
from lociq.store.batches import Batch, Poll
from lociq.store.database import StoreError
from lociq.store.shard import Receipt, ShardConnection

log = logging.getLogger(__name__)

RETRY_S = 2.0
SLOW_S = 15.0
CLOSING_S = 10.0


class StoreWriter:
    """One batch is under way at a time, and is tried until it is saved."""

    def __init__(self, shard: ShardConnection, wake: Callable[[], None]) -> None:
        """`wake` is called when there is a receipt to collect."""
        self.under_way: Batch | Poll | None = None
        self._shard = shard
        self._receipt: Future[Receipt] = Future()
        self._fault = self._maintenance_fault = ""
        self._saved_at = 0.0
        self._closing = threading.Event()
        self._worker = Worker("store", wake)

    def fault(self, now: float) -> str:
        slow = self.under_way and now > self.under_way.at + SLOW_S and not self._receipt.done()
        return self._fault or ("the database does not answer" if slow else "")

    def submit(self, batch: Batch | Poll) -> None:
        self.under_way, self._receipt = batch, self._worker.submit(lambda: self._save(batch))
        self._worker.submit(self._sweep)

    def collect(self) -> tuple[Batch | Poll, Receipt] | None:
        """The batch that was under way, if it is saved. Raises ReplacedError."""
        if not (self.under_way and self._receipt.done()):
            return None
        saved = self.under_way, self._receipt.result()
        self.under_way = None
        return saved

    def wait(self, timeout_s: float) -> None:
        """For the batch under way, unless the store is known to be failing."""
        if self.under_way and not self._fault:
            wait([self._receipt], timeout_s)

    def finish(self) -> bool:
        """Wait for the batch under way, which is not tried again. Return whether it is saved."""
        self._closing.set()
        ended = self.under_way and wait([self._receipt], CLOSING_S).done
        return not self.under_way or bool(ended and not self._receipt.exception())

    def close(self) -> None:
        self._worker.submit(self._shard.close)
        self._worker.close(1)

    def _save(self, batch: Batch | Poll) -> Receipt:
        while True:
            try:
                receipt = self._shard.write(batch)
            except StoreError as error:
                if not self._fault:
                    log.warning("%s; history waits in memory, and states go on", error)
                self._fault = str(error)
                if self._closing.is_set():
                    raise
                self._sweep()  # which may give a full disk room
                self._closing.wait(RETRY_S)
            else:
                if self._fault:
                    log.info("the database works again")
                self._fault, self._saved_at = "", batch.at
                return receipt

    def _sweep(self) -> None:
        """Only as far as the last saved batch, since that has told of any outage before it."""
        try:
            if self._saved_at and not self._closing.is_set():
                self._shard.sweep(self._saved_at)
        except Exception as error:  # the batches must go on
            if not self._fault and repr(error) != self._maintenance_fault:
                log.warning("cannot delete old history (%s); will keep trying", error)
            self._maintenance_fault = repr(error)
