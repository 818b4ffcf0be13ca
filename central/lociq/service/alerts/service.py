"""The alerts of a live central. It runs on the central's thread, and never waits for a receiver."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Publish, Report, Retired, ValuesRead
from lociq.plugins.alerts import saving
from lociq.plugins.alerts.conditions import BudgetIs, InState, PastLimit
from lociq.plugins.alerts.monitor import AlertMonitor
from lociq.plugins.alerts.outbox import AlertOutbox
from lociq.plugins.alerts.rules import AlertRule, SubjectIdentity
from lociq.plugins.states.plugin import States
from lociq.service.alerts.receivers import AlertReceiver, DeliveryThread
from lociq.service.forecaster import SpendingForecaster
from lociq.service.live import LiveCentral
from lociq.service.observer import Registered
from lociq.service.spending import SpendingForecast
from lociq.store.history import Store

TOPIC = "alerts"
MQTT = "mqtt"
"""The broker, as one more receiver of every rule."""
REVIEW_S = 0.25
BUDGET_POLL_S = 10.0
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
    ) -> None:
        self.rules, self._live = rules, live
        outbox = AlertOutbox({rule.name: {MQTT, *rule.receiver_keys} for rule in rules})
        self.monitor = AlertMonitor(rules, outbox, self._identify)
        self.deliveries = [DeliveryThread(receiver, live.wake) for receiver in receivers]
        self._useless_rows: list[str] = []
        self._being_saved: list[str] = []
        self._forecaster = SpendingForecaster(live, store)
        self._forecast: SpendingForecast | None = None
        self._review_at, self._may_deliver = 0.0, False
        self._closed = threading.Event()
        live.observers.append(self)

    def alarms(self) -> set[tuple[str, str]]:
        """The pairs of a kind and a state that are marked as alarms."""
        central = self._live.central
        if not (states := central.plugin(States)):
            return set()
        return {(kind, s) for kind in central.catalog.plans for s in states.alarm_states(kind)}

    def receiver_health(self) -> list[ReceiverHealth]:
        backlog, dropped = self.monitor.outbox.backlog(), self.monitor.outbox.dropped
        pairs = ((each.receiver, each.fault or None) for each in self.deliveries)
        return [ReceiverHealth(r.name, backlog[r.key], dropped[r.key], fault) for r, fault in pairs]

    def doubts(self) -> list[str]:
        """Of rules that look misspelt. They are not refused, as a later model may suit them."""
        central = self._live.central
        plans = central.catalog.plans.values()
        states = {plan.name_of(c) for plan in plans for m in plan.models for c in m.classes}
        columns = {column for column, _ in central.settings.values}
        found = []
        for rule in self.rules:
            condition, lack = rule.condition, ""
            if isinstance(condition, InState) and states and not states >= {*condition.states}:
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
        self.monitor.start(now)
        self._useless_rows = saving.restore(self.monitor, saved, now)
        if self._useless_rows:
            log.info("dropped %d saved alerts whose rules are gone", len(self._useless_rows))
        for doubt in self.doubts():
            log.warning("%s", doubt)
        has_budget_rule = any(isinstance(rule.condition, BudgetIs) for rule in self.rules)
        if has_budget_rule and 0 in self._live.central.settings.shares:  # one central for the fleet
            threading.Thread(target=self._poll_budget, name="budget alerts", daemon=True).start()

    def note(self, event: object, now: float) -> None:
        monitor = self.monitor
        if isinstance(event, Retired):
            monitor.retire(event.subject, now)
        elif not self.rules:
            return
        elif isinstance(event, Report):
            monitor.note_report(event, now)
        elif isinstance(event, Change):
            monitor.note_change(event, now)
        elif isinstance(event, ValuesRead):
            monitor.note_values(event.device, event.values, now)
        elif isinstance(event, Registered):
            monitor.reidentify(event.subject, now)

    def next_wake(self) -> float:
        return self._review_at if self.rules else math.inf

    def tick(self, now: float) -> list[Publish]:
        unsaved = self.monitor.outbox.unsaved
        count = len(unsaved)
        if now >= self.next_wake():
            self._review_at = now + REVIEW_S
            self._review(now)
        self._collect(now)
        published = self._deliver(now) if self._may_deliver else []
        if len(unsaved) > count:
            self._live.save_soon()
        return published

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
            delivery.stop(deadline - time.monotonic())
        self._collect(math.inf)
        self.monitor.save_waiting()

    def _poll_budget(self) -> None:
        """A forecast reads the store, so this has a thread of its own."""
        while not self._closed.is_set():
            with suppress(LociqError):
                self._forecast = self._forecaster.get()
            self._closed.wait(BUDGET_POLL_S)

    def _review(self, now: float) -> None:
        if forecast := self._forecast:
            self.monitor.note_budget(forecast.verdict, forecast.outlook, now)
        self.monitor.note_alarms(self.alarms(), now)
        self.monitor.review(now)
        self._may_deliver = True

    def _collect(self, now: float) -> None:
        for delivery in self.deliveries:
            if message := delivery.collect(now):
                self.monitor.outbox.note_taken(message.id, delivery.receiver.key)
                self._may_deliver = True

    def _deliver(self, now: float) -> list[Publish]:
        outbox, self._may_deliver = self.monitor.outbox, False
        for delivery in self.deliveries:
            if delivery.is_free(now) and (message := outbox.next_for(delivery.receiver.key, now)):
                delivery.send(message)
        topic, published = self._live.central.settings.topics.side(TOPIC), []
        while self._live.health().connected and (message := outbox.next_for(MQTT, now)):
            log.info("%s", message.title)
            published.append(Publish(topic, message.payload()))
            outbox.note_taken(message.id, MQTT)
        return published

    def _identify(self, subject: str) -> SubjectIdentity:
        device, entry = self._live.central.devices.get(subject), self._live.registry.get(subject)
        return SubjectIdentity(entry.name, entry.tags, is_member=bool(device and device.group))
