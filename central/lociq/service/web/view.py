"""What requests read: recent copies of the central's state, its plug-ins' and its ledger."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from pydantic_core import to_json

from lociq.fleet.central import Central
from lociq.service.calls import BusyError
from lociq.service.live import LiveCentral
from lociq.service.web.fleet import Fleet, summarise
from lociq.service.web.snapshot import take_snapshot
from lociq.service.web.spending import Hour, assess, read_hours
from lociq.store.database import StoreError
from lociq.store.history import Store

LEAST_AGE_S, MOST_AGE_S = 0.5, 5.0
DUTY = 0.05
"""The share of the time that remaking a copy may take, however many pages are open."""

_Value = TypeVar("_Value")


class Recent(Generic[_Value]):
    """Calls `make` for the first that asks, and gives the outcome to all who ask soon after."""

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._good_until = -math.inf
        self._refusal = ""

    def get(self) -> _Value:
        with self._lock:
            if (start := time.monotonic()) >= self._good_until:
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
        self._good_until = -math.inf


class View:
    def __init__(self, live: LiveCentral, store: Store) -> None:
        self.live, self.store = live, store
        self.snapshot = Recent(lambda: take_snapshot(live))
        self.overviews = Recent(lambda: live.call(_overviews))
        self._hours = Recent(self._read_hours)
        self._last_hours: list[Hour] = []

    def fleet(self) -> Fleet:
        snapshot = self.snapshot.get()
        return summarise(snapshot, assess(snapshot, self._hours.get()), self.live.health())

    def _read_hours(self) -> list[Hour]:
        """Without the store the page goes on with what it last read, and the health says why."""
        if not self.live.health().store_fault:
            snapshot = self.snapshot.get()
            with suppress(StoreError):
                self._last_hours = read_hours(self.store, snapshot.books.budget, snapshot.at)
        return self._last_hours


def _overviews(central: Central, now: float) -> bytes:
    """Encoded here, as a plug-in may hand out lists that it goes on changing."""
    return to_json(central.overviews(now), inf_nan_mode="null")
