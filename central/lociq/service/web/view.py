"""What requests read: recent copies of the central's state, its plug-ins' and its spending."""

from collections.abc import Callable
from typing import TypeVar

from pydantic_core import to_json

from lociq.fleet.central import Central
from lociq.fleet.groups import Group
from lociq.fleet.shadow import DeviceShadow
from lociq.plugins.calibration import Calibrator
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.states.plugin import States
from lociq.plugins.states.views import KindView
from lociq.service.alerts.service import AlertService
from lociq.service.cache import TimedCache
from lociq.service.forecaster import SpendingForecaster
from lociq.service.live import LiveCentral
from lociq.service.web.fetches import Fetches
from lociq.service.web.fields import LATEST_TIME_S, look_up
from lociq.service.web.snapshot import take_snapshot
from lociq.store.history import Store
from lociq.store.totals import ByState

_Result = TypeVar("_Result")


class FleetView:
    def __init__(self, live: LiveCentral, store: Store, alerts: AlertService) -> None:
        self.live, self.store, self.alerts = live, store, alerts
        self.labels = live.central.plugin(Labels)
        self.states = live.central.plugin(States)
        self.calibrator = live.central.plugin(Calibrator)
        self.fetches = Fetches(live)
        self.snapshot = TimedCache(lambda: take_snapshot(live, alerts))
        self.spending = SpendingForecaster(live, store)
        self.overviews = TimedCache(lambda: live.call(_overviews))
        self.kinds: TimedCache[list[KindView]] = TimedCache(
            lambda: live.call(lambda _, now: self.states.views(now) if self.states else [])
        )

    def change(self, act: Callable[[Central, float], _Result]) -> _Result:
        """Act on the central's thread, and wait for the commit. The next request sees it."""
        try:
            return self.live.change(act)
        finally:
            self.expire()

    def time_if_known(self, subject: str) -> float:
        """The central's time. A retired subject is known only to the store."""
        if not (subject.isprintable() and self.store.timeline(subject, 0, LATEST_TIME_S, 1).spans):
            self.look_up(subject)
        return self.now()

    def look_up(self, subject: str) -> DeviceShadow | Group:
        return self.live.call(lambda central, _: look_up(central, subject))

    def fleet_totals(self) -> ByState:
        return self.store.fleet_totals(self.live.central.settings.shares, self.now())

    def now(self) -> float:
        return self.live.call(lambda _, now: now)

    def expire(self) -> None:
        for cache in (self.snapshot, self.spending, self.overviews, self.kinds):
            cache.expire()


def _overviews(central: Central, now: float) -> bytes:
    """Encoded here, as a plug-in may hand out lists that it goes on changing."""
    found = {name: shown for name, shown in central.overviews(now).items() if shown}
    return to_json(found, inf_nan_mode="null")
