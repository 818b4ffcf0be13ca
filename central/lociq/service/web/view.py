"""What requests read: recent copies of the central's state, its plug-ins' and its ledger."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Generic, TypeVar

from pydantic_core import to_json

from lociq.fleet.central import Central
from lociq.fleet.events import Status
from lociq.plugins.calibration import Calibrator
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.states.plugin import States
from lociq.plugins.states.views import KindView
from lociq.service.alerts.service import AlertService
from lociq.service.calls import BusyError
from lociq.service.live import LiveCentral
from lociq.service.web.snapshot import take_snapshot
from lociq.service.web.spending import LedgerStep, SpendingForecast, forecast, read_ledger
from lociq.store.database import StoreError
from lociq.store.history import Store

LEAST_AGE_S, MOST_AGE_S = 0.5, 5.0
DUTY = 0.05
"""The share of the time that remaking a copy may take, however many pages are open."""

_Value = TypeVar("_Value")


class TimedCache(Generic[_Value]):
    """Calls `make` for the first that asks, and gives the outcome to all who ask soon after."""

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._good_until = -math.inf
        self._is_expired = False
        self._refusal = ""

    def get(self) -> _Value:
        with self._lock:
            if (start := time.monotonic()) >= self._good_until or self._is_expired:
                self._is_expired = False
                try:
                    self._value, self._refusal = self._make(), ""
                except BusyError as error:  # or each request in turn would wait out a stall
                    self._refusal = str(error)
                now = time.monotonic()
                self._good_until = now + min(max((now - start) / DUTY, LEAST_AGE_S), MOST_AGE_S)
            if self._refusal:
                raise BusyError(self._refusal)
            return self._value

    def expire(self) -> None:
        self._is_expired = True


class FleetView:
    def __init__(self, live: LiveCentral, store: Store, alerts: AlertService) -> None:
        self.live, self.store, self.alerts = live, store, alerts
        plugins = live.central.plugins
        self.labels = next((each for each in plugins if isinstance(each, Labels)), None)
        self.states = next((each for each in plugins if isinstance(each, States)), None)
        self.calibrator = next((each for each in plugins if isinstance(each, Calibrator)), None)
        self.snapshot = TimedCache(lambda: take_snapshot(live, alerts))
        self.overviews = TimedCache(lambda: live.call(_overviews))
        self.kinds: TimedCache[list[KindView]] = TimedCache(
            lambda: live.call(lambda _, now: self.states.views(now) if self.states else [])
        )
        self._started_at = time.time()
        self._ledger = TimedCache(self._read_ledger)
        self._last_ledger: list[LedgerStep] = []
        alerts.watch_budget(lambda: attrgetter("verdict", "outlook")(self.spending()))

    def change(self, act: Callable[[Central, float], _Value]) -> _Value:
        """Act on the central's thread. The next request sees the result."""
        try:
            return self.live.call(act)
        finally:
            self.expire()

    def expire(self) -> None:
        for cache in (self.snapshot, self.overviews, self.kinds):
            cache.expire()

    def spending(self) -> SpendingForecast:
        snapshot = self.snapshot.get()
        throttled = any(row.report.status is Status.THROTTLED for row in snapshot.devices)
        return forecast(snapshot.budget, self._ledger.get(), throttled, snapshot.at)

    def _read_ledger(self) -> list[LedgerStep]:
        """Without the store the page goes on with what it last read, and the health says why."""
        if not self.live.health().store_fault:
            snapshot = self.snapshot.get()
            with suppress(StoreError):
                self._last_ledger = read_ledger(
                    self.store, snapshot.budget.budget, self._started_at, snapshot.at
                )
        return self._last_ledger


def _overviews(central: Central, now: float) -> bytes:
    """Encoded here, as a plug-in may hand out lists that it goes on changing."""
    found = {name: shown for name, shown in central.overviews(now).items() if shown}
    return to_json(found, inf_nan_mode="null")
