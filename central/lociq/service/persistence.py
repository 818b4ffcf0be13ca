"""When a live central's batches go to the store, and what goes into them."""

import logging
import math
import threading
from collections.abc import Mapping, Sequence
from itertools import islice

from lociq.budget.quota import ShardQuota
from lociq.budget.saving import save_budget
from lociq.fleet.central import Central
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.records import SavedDevice, save_device
from lociq.fleet.shadow import Shadow
from lociq.service.observer import FleetObserver
from lociq.service.writer import StoreWriter
from lociq.store.batches import Batch, BatchBuilder, CentralState, Poll
from lociq.store.shard import Receipt

log = logging.getLogger(__name__)

BATCH_S = 1.0
QUIET_BATCH_S = 300.0
"""What only heartbeats have changed waits so long, which spares an SD card."""
BUSY_BATCH_S, BUSY_RECORDS = 5.0, 2000
"""A batch of so many records waits this long, while it has room. A device that speaks again
meanwhile then costs no second record."""
CATCH_UP_S = 0.2
"""Rather than drop rows in a burst, each turn waits so long for a store that is only slow."""
PLUGIN_SAVE_S = 10.0
RECORDS_PER_TURN = 500
"""A whole fleet's records at once would keep the frames waiting."""


class Persistence:
    def __init__(
        self,
        central: Central,
        builder: BatchBuilder,
        writer: StoreWriter,
        portion: float,
        observers: Sequence[FleetObserver],
    ) -> None:
        self.builder, self.writer = builder, writer
        self._controller, self._quota = central.controller, ShardQuota(central.controller, portion)
        self._touched, self._plans = central.touched, central.catalog.plans
        self._save_plugins = central.save_plugins
        self._observers = observers
        self._saved_plans = {kind: plan.key for kind, plan in self._plans.items()}
        self._due_at = self._plugins_due_at = -math.inf
        self._plugins: dict[str, bytes] = {}
        self._records: dict[Shadow, SavedDevice] = {}
        """For the next batch. That of a device which is touched again is replaced."""
        self._records_left, self._batched_at = 0, -math.inf
        self._next_saved, self._last_saved = threading.Event(), threading.Event()

    @property
    def unsaved_rows(self) -> int:
        batch = self.writer.under_way
        under_way = batch.rows.history_rows if isinstance(batch, Batch) else 0
        return self.builder.rows.history_rows + under_way

    def next_wake(self) -> float:
        return math.inf if self.writer.under_way else self._due_at

    def save_all(self) -> threading.Event:
        """Hurry a batch that has the plug-ins' state too. The event is set once it is committed."""
        self._due_at = self._batched_at = self._plugins_due_at = -math.inf
        return self._next_saved

    def submit(self, now: float) -> None:
        """Call it when `next_wake` is due, and every event so far has been noted.

        A large batch takes several calls, and `next_wake` stays due until it has gone.
        """
        if not (self._records_left or self._has_news(now)):
            self._due_at = now + BATCH_S
            self.writer.submit(Poll(now, self._quota.claim(now)))
            return
        # Those that were touched since the last call come on top, so the batch is sure to go.
        self._records_left = max((self._records_left or len(self._touched)) - RECORDS_PER_TURN, 0)
        self._make_records(len(self._touched) - self._records_left)
        if not self._records_left:
            self._due_at, self._batched_at = now + BATCH_S, now
            self.writer.submit(self._batch(now))

    def collect(self, now: float) -> tuple[Batch | Poll, Receipt] | None:
        """A batch that has been committed. Its receipt has only the plans that are news."""
        if self.builder.fullness > 2 / 3:
            self.writer.wait(CATCH_UP_S)
        if not (saved := self.writer.collect()):
            return None
        batch, receipt = saved
        self.builder.dropped_rows += receipt.lost_rows
        if receipt.grant:
            self._quota.take(receipt.grant)
        self.builder.has_news |= receipt.quota_moved
        if isinstance(batch, Batch):
            self._last_saved.set()
            for observer in self._observers:
                observer.on_saved(now)
        news = self._unsaved(receipt.plans)
        return batch, receipt._replace(plans=news)

    def close(self, now: float) -> None:
        if not self.writer.under_way:
            self._make_records(len(self._touched))
            self._plugins_due_at = -math.inf
            self.writer.submit(self._batch(now))
            if self.writer.finish():
                self.writer.collect()
        if self.unsaved_rows:
            log.warning("%d rows of history could not be saved", self.unsaved_rows)
        self.writer.close()

    def _has_news(self, now: float) -> bool:
        self.builder.settle(now)
        self._gather_plugins(now)
        is_busy = len(self._touched) > BUSY_RECORDS and now < self._batched_at + BUSY_BATCH_S
        return (
            (self.builder.has_news and not (is_busy and self.builder.fullness < 1 / 3))
            or now >= self._batched_at + QUIET_BATCH_S
            or bool(self._plugins)
            or any(observer.has_unsaved for observer in self._observers)
            or any(plan.key != self._saved_plans.get(kind) for kind, plan in self._plans.items())
        )

    def _gather_plugins(self, now: float) -> None:
        if now >= self._plugins_due_at:
            self._plugins |= self._save_plugins(now)
            self._plugins_due_at = now + PLUGIN_SAVE_S

    def _make_records(self, count: int) -> None:
        for name in list(islice(self._touched, max(count, 0))):
            device = self._touched.pop(name)
            self._records[device] = save_device(device, self._controller)

    def _batch(self, now: float) -> Batch:
        records, self._records = self._records, {}
        self._last_saved, self._next_saved = self._next_saved, threading.Event()
        self._gather_plugins(now)
        plugins, self._plugins = self._plugins, {}
        state = CentralState(
            budget=save_budget(self._controller, now),
            other_bytes=self._controller.other_bytes,
            quota=self._quota.claim(now),
            devices=[record for shadow, record in records.items() if not shadow.retired],
            plans=self._unsaved(self._plans),
            plugins=plugins,
            alerts={k: row for each in self._observers for k, row in each.take_unsaved().items()},
        )
        return self.builder.batch(state, now)

    def _unsaved(self, plans: Mapping[str, RolloutPlan]) -> dict[str, RolloutPlan]:
        """Those that differ from what the store was last known to hold, which they now become."""
        news = {k: plan for k, plan in plans.items() if plan.key != self._saved_plans.get(k)}
        self._saved_plans |= {kind: plan.key for kind, plan in news.items()}
        return news
