"""The alerts of a live central. It runs on the central's thread, and never waits for a receiver."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Publish, Renamed, Report, Retired, ValuesRead
from lociq.plugins.alerts import saving
from lociq.plugins.alerts.conditions import BudgetIs, OfStates, PastLimit
from lociq.plugins.alerts.monitor import AlertMonitor
from lociq.plugins.alerts.outbox import SAVE_TIMEOUT_S, AlertOutbox
from lociq.plugins.alerts.rules import AlertRule, SubjectIdentity
from lociq.service.alerts.receivers import AlertReceiver, DeliveryThread, read_alerts, receiver_key
from lociq.service.calls import BusyError
from lociq.service.forecaster import SpendingForecaster
from lociq.service.live import LiveCentral
from lociq.service.observer import Registered
from lociq.service.spending import SpendingForecast
from lociq.store.history import Store

TOPIC = "alerts"
MQTT = "mqtt"
"""The broker, as one more receiver of every rule."""
REVIEW_S = 0.25
BUDGET_POLL_S, FILE_POLL_S = 10.0, 0.5
CLOSING_S = 5.0

log = logging.getLogger(__name__)


class ReceiverHealth(NamedTuple):
    name: str
    waiting: int
    dropped: int
    fault: str | None


class AlertService:
    def __init__(
        self,
        live: LiveCentral,
        store: Store,
        rules: Sequence[AlertRule] = (),
        receivers: Sequence[AlertReceiver] = (),
        path: Path | None = None,
    ) -> None:
        """`path` is the file that the rules came from, which is read again when it changes."""
        self.rules, self._receivers, self._live = rules, receivers, live
        monitor = AlertMonitor(AlertOutbox(), self._identify, live.totals.since_service)
        self.monitor = monitor
        self.handlers: dict[type, Callable[[Any, float], None]] = {
            Retired: lambda event, now: monitor.retire(event.subject, now)
        }
        if rules:
            self.handlers |= {
                Report: monitor.note_report,
                Change: monitor.note_change,
                ValuesRead: monitor.note_values,
                Renamed: self._note_renamed,
                Registered: lambda event, now: monitor.reidentify(event.subject, now),
            }
        self.deliveries: list[DeliveryThread] = []
        self._path, self._file_fault = path, ""
        self._useless_rows: list[str] = []
        self._being_saved: list[str] = []
        self._forecaster = SpendingForecaster(live, store)
        self._forecast: SpendingForecast | None = None
        self._review_at, self._may_deliver = 0.0, False
        self._closed = threading.Event()
        live.observers.append(self)

    def alarms(self) -> set[tuple[str, str]]:
        """The pairs of a kind and a state that are marked as alarms."""
        plans = self._live.central.catalog.plans
        return {(kind, state) for kind, plan in plans.items() for state in plan.alarm_states}

    def receiver_health(self) -> list[ReceiverHealth]:
        backlog, dropped = self.monitor.outbox.backlog(), self.monitor.outbox.dropped
        pairs = ((each.receiver, each.fault or None) for each in self.deliveries)
        return [ReceiverHealth(r.name, backlog[r.key], dropped[r.key], fault) for r, fault in pairs]

    def doubts(self) -> list[str]:
        """Of rules that look misspelt. They are not refused, as a later model may suit them."""
        central = self._live.central
        plans = central.catalog.plans.values()
        states = {plan.name_of(c) for plan in plans for m in plan.models for c in m.classes}
        states |= {name for plan in plans for name in plan.naming.former}
        columns = {column for column, _ in central.settings.values}
        found = [self._file_fault] if self._file_fault else []
        for rule in self.rules:
            condition, lack = rule.condition, ""
            if isinstance(condition, OfStates) and states and not states >= {*condition.states}:
                unknown = min({*condition.states} - states)
                lack = f"no model has the state {unknown!r}, but {', '.join(sorted(states))}"
            elif isinstance(condition, PastLimit) and condition.column not in columns:
                lack = f"no device sends that value; add --value {condition.column}:STEP"
            elif isinstance(condition, BudgetIs) and not central.settings.budget:
                lack = "there is no --budget"
            if lack:
                found.append(f"The alert rule {rule.name!r} may never fire: {lack}.")
        return found

    # What the live central calls.

    def resume(self, saved: Mapping[str, str], now: float) -> None:
        stamp = self._file_stamp()
        self._follow(self._read_file(), now)  # a standby may have started long ago
        self._useless_rows = saving.restore(self.monitor, saved, now)
        if self._useless_rows:
            log.info("dropped %d saved alerts whose rules are gone", len(self._useless_rows))
        for queued in self.monitor.outbox.queue.values():  # an earlier lociq saved a key per URL
            took = (each for each in self._receivers if receiver_key(each.url) in queued.taken_by)
            queued.taken_by.update([each.key for each in took])
        self.monitor.start(now)
        for watch in (partial(self._watch_file, stamp), self._watch_budget) if self.rules else ():
            threading.Thread(target=watch, name="alert rules", daemon=True).start()

    def next_wake(self) -> float:
        return self._review_at if self.rules else math.inf

    def tick(self, now: float) -> list[Publish]:
        if now >= self.next_wake():
            self._review_at = now + REVIEW_S
            self._review(now)
        self._collect(now)
        return self._deliver(now) if self._may_deliver else []

    @property
    def has_unsaved(self) -> bool:
        return bool(self._useless_rows) or saving.has_unsaved(self.monitor)

    def take_unsaved(self) -> saving.SavedRows:
        self._being_saved = list(self.monitor.outbox.unsaved)
        deleted: saving.SavedRows = dict.fromkeys(self._useless_rows)
        self._useless_rows = []
        return deleted | saving.take_unsaved(self.monitor)

    def on_saved(self, now: float) -> None:
        for message_id in self._being_saved:
            if queued := self.monitor.outbox.queue.get(message_id):
                queued.is_saved = self._may_deliver = True

    def close(self) -> None:
        """What is under way gets a moment to arrive, so that the next start does not repeat it."""
        self._closed.set()
        deadline = time.monotonic() + CLOSING_S
        for delivery in self.deliveries:
            delivery.close(deadline - time.monotonic())
        self._collect(math.inf)
        self.monitor.save_waiting()

    # On threads of their own, since a forecast reads the store, and Apprise is slow to import.

    def _watch_budget(self) -> None:
        while 0 in self._live.central.settings.shares:  # one central does it for the fleet
            if any(isinstance(rule.condition, BudgetIs) for rule in self.rules):
                with suppress(LociqError):
                    self._forecast = self._forecaster.get()
            if self._closed.wait(BUDGET_POLL_S):
                return

    def _watch_file(self, followed: object) -> None:
        stamp = followed
        while self._path and not self._closed.wait(FILE_POLL_S):
            before, stamp = stamp, self._file_stamp()
            if before == stamp != followed:  # it is no longer being written
                with suppress(BusyError):
                    self._reread()
                    followed = stamp

    def _file_stamp(self) -> object:
        with suppress(OSError):
            return self._path and attrgetter("st_ino", "st_size", "st_ctime_ns")(self._path.stat())
        return None

    def _reread(self) -> None:
        found = self._read_file()
        if not self._file_fault:
            self._live.call(lambda _, now: self._follow(found, now))
            log.info("read %s again", self._path)

    def _read_file(self) -> tuple[Sequence[AlertRule], Sequence[AlertReceiver]]:
        if self._path:
            try:
                found, self._file_fault = read_alerts(self._path), ""
                return found
            except (LociqError, OSError) as error:
                self._file_fault = f"The alert rules stay as they were: {error}."
                log.warning("%s", self._file_fault)
        return self.rules, self._receivers

    # On the central's thread.

    def _follow(
        self, found: tuple[Sequence[AlertRule], Sequence[AlertReceiver]], now: float
    ) -> None:
        self.rules, self._receivers = rules, receivers = found
        former = {each.receiver.key: each for each in self.deliveries}
        wanted = {each.key: each for each in receivers}
        for key in former.keys() - wanted.keys():
            former[key].close()
        wake = self._live.wake
        self.deliveries = [former.get(k) or DeliveryThread(r, wake) for k, r in wanted.items()]
        for delivery, receiver in zip(self.deliveries, wanted.values(), strict=True):
            delivery.receiver = receiver  # its number may have changed
        keys = {r.name: {MQTT, *(x.key for x in receivers if x.url in r.notify)} for r in rules}
        self.monitor.outbox.set_receivers(keys)
        self.monitor.note_plans(self._live.central.catalog.plans, now)
        self.monitor.set_rules(rules, now)
        limits = (rule.condition for rule in rules if isinstance(rule.condition, PastLimit))
        self._live.central.host.watch_limits(
            [band for limit in limits for band in limit.bands()], now
        )
        for doubt in self.doubts():
            log.warning("%s", doubt)

    def _note_renamed(self, renamed: Renamed, now: float) -> None:
        self.monitor.note_renamed(renamed)
        self.monitor.note_plans(self._live.central.catalog.plans, now)

    def _review(self, now: float) -> None:
        if forecast := self._forecast:
            self.monitor.note_budget(forecast.verdict, forecast.outlook, now)
        self.monitor.note_plans(self._live.central.catalog.plans, now)
        self.monitor.review(now)
        self._may_deliver = True

    def _collect(self, now: float) -> None:
        for delivery in self.deliveries:
            if message := delivery.collect(now):
                self.monitor.outbox.note_taken(message.id, delivery.receiver.key)
                self._may_deliver = True

    def _deliver(self, now: float) -> list[Publish]:
        outbox, self._may_deliver = self.monitor.outbox, False
        is_connected = self._live.health().connected
        may_be_unsaved = self._live.lease.may_send_unsaved(now, is_connected)
        old = now - SAVE_TIMEOUT_S if may_be_unsaved else -math.inf
        for delivery in self.deliveries:
            if delivery.is_free(now) and (message := outbox.next_for(delivery.receiver.key, old)):
                delivery.send(message)
        topic, published = self._live.central.settings.topics.side(TOPIC), []
        while is_connected and (message := outbox.next_for(MQTT, old)):
            log.info("%s", message.title)
            published.append(Publish(topic, message.payload()))
            outbox.note_taken(message.id, MQTT)
        return published

    def _identify(self, subject: str) -> SubjectIdentity:
        device, entry = self._live.central.devices.get(subject), self._live.registry.get(subject)
        shown = device.shown if device else None
        name, site = (shown.name, shown.site) if shown else ("", "")
        return SubjectIdentity(entry.name or name, entry.tags, bool(device and device.group), site)
