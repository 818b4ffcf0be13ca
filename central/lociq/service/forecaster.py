"""The spending forecast of a live central, for the page, the metrics and the alerts."""

import time
from contextlib import suppress

from lociq.budget.summary import BudgetSummary
from lociq.fleet.central import Central
from lociq.fleet.events import Status
from lociq.service.cache import TimedCache
from lociq.service.live import LiveCentral
from lociq.service.spending import LedgerStep, SpendingForecast, forecast, read_ledger
from lociq.store.database import StoreError
from lociq.store.history import Store


class SpendingForecaster(TimedCache[SpendingForecast]):
    """It reads the store, so the central's own thread must not ask it."""

    def __init__(self, live: LiveCentral, store: Store) -> None:
        super().__init__(self._forecast)
        self._live, self._store = live, store
        self._started_at = time.time()
        self._ledger: list[LedgerStep] = []

    def _forecast(self) -> SpendingForecast:
        summary, throttled, now = self._live.call(_look_at_budget)
        # Without the store it goes on with the ledger that it last read, and the health says why.
        if not self._live.health().store_fault:
            with suppress(StoreError):
                self._ledger = read_ledger(self._store, summary.budget, self._started_at, now)
        return forecast(summary, self._ledger, throttled, now)


def _look_at_budget(central: Central, now: float) -> tuple[BudgetSummary, bool, float]:
    throttled = any(d.throttled and d.status is Status.THROTTLED for d in central.devices.values())
    return central.controller.summary(now), throttled, now
