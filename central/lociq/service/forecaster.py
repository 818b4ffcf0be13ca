"""The spending forecast of a live central, for the page, the metrics and the alerts."""

import time
from contextlib import suppress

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
        summary, now = self._live.call(lambda central, now: (central.controller.summary(now), now))
        # Without the store it goes on with the ledger that it last read, and the health says why.
        if not self._live.health().store_fault:
            with suppress(StoreError):
                self._ledger = read_ledger(self._store, summary.budget, self._started_at, now)
        return forecast(summary, self._ledger, now)
