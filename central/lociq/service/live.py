"""The central on a real broker: its state machine, driven by a link, the store and the clock."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import TypeVar

from lociq.common.errors import LociqError
from lociq.common.systemd import Watchdog
from lociq.fleet.central import ROLL_CALL_S, Central
from lociq.fleet.events import Notice, Retired, Samples
from lociq.model.model import Model
from lociq.protocol.topics import SHARES, possible_links, share_of
from lociq.service.calls import BusyError, CallQueue
from lociq.service.clock import SteadyClock, elapsed_s
from lociq.service.health import FILE_RESTORED, Health
from lociq.service.home_assistant import HomeAssistantDiscovery
from lociq.service.lease import Lease
from lociq.service.observer import FleetObserver, Registered
from lociq.service.overload import OverloadControl, OverloadEvent
from lociq.service.pacing import PacedLink
from lociq.service.persistence import Persistence
from lociq.service.publisher import StatePublisher
from lociq.service.registry import LiveRegistry
from lociq.service.router import EventRouter
from lociq.service.totals import LiveTotals
from lociq.service.worker import Worker
from lociq.service.writer import StoreWriter
from lociq.store.batches import Batch, BatchBuilder
from lociq.store.database import StoreError
from lociq.store.history import Store
from lociq.store.registry import RegistryRow
from lociq.store.saving import SavedShard
from lociq.store.shard import ShardConnection
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message, Signal

log = logging.getLogger(__name__)

LONGEST_TURN_S = 5.0
GATHER_S = 0.005
"""Turns with packets begin at least so far apart, since a turn costs as much as several packets."""
STANDBY_POLL_S = 1.0
COMMIT_TIMEOUT_S = 15.0
RESTORED_WARNING_S = 300.0

_Result = TypeVar("_Result")


class LiveCentral:
    _persistence: Persistence
    _router: EventRouter
    """These two exist once it holds its shares."""

    def __init__(
        self,
        central: Central,
        broker: Broker,
        store: Store,
        publishes_per_s: float | None = None,
        binary_states: Collection[str] = (),
    ) -> None:
        """`binary_states` get a binary sensor in Home Assistant."""
        self.central = central
        self.listeners: list[Callable[[Samples | Notice], None]] = [self._keep_notice]
        """Each is called on the central's thread."""
        self.observers: list[FleetObserver] = []
        self.notices: deque[Notice] = deque(maxlen=50)
        self.registry = LiveRegistry(store.database, self._announce_edit)
        self.totals = totals = LiveTotals()
        self.lease = Lease(can_be_lost=not store.database.path)
        settings = central.settings
        self._topics = topics = settings.topics
        self._shard = ShardConnection(store.database, settings.shares, settings.retention_s)
        status_topic = topics.side(f"status/{settings.name}")
        discovery = (
            HomeAssistantDiscovery(topics, status_topic, totals, binary_states)
            if settings.home_assistant
            else None
        )
        self._publisher = StatePublisher(topics, status_topic, discovery, totals, self._would_own)
        self._overload = OverloadControl(central.controller, central.counts)
        self._echo_topic = topics.side(f"echo/{settings.name}")
        filters = [topics.uplinks(share) for share in settings.shares]
        filters += map(topics.side, central.side_topics)
        filters += [self._echo_topic, *self._publisher.filters]
        will = self._publisher.will
        self._link = Link(broker, settings.client_id, filters, will=will, expiry=True)
        self._paced = PacedLink(self._link, publishes_per_s)
        self._calls, self._jobs = CallQueue(self.wake), Worker("jobs", self.wake)
        self._clock = SteadyClock()
        self._health, self._turned_at = Health(), time.monotonic()
        self._restored_at = self._gather_until = -math.inf
        self._stopping = False

    # For any thread.

    def call(self, function: Callable[[Central, float], _Result], timeout_s: float = 10) -> _Result:
        """Run `function(central, now)` on the central's thread. Raises BusyError."""
        return self._calls.call(lambda: function(self.central, self._now()), timeout_s)

    def change(self, function: Callable[[Central, float], _Result]) -> _Result:
        """As `call`, but return only once what it has changed is committed."""

        def apply(central: Central, now: float) -> tuple[_Result, threading.Event]:
            if self._health.standby:
                raise BusyError("this central stands by; ask the one that is serving")
            return function(central, now), self._persistence.save_all()

        result, saved = self.call(apply)
        if not saved.wait(0 if self._health.store_fault else COMMIT_TIMEOUT_S):
            raise BusyError("that is in force, but not saved yet: the database does not answer")
        return result

    def health(self) -> Health:
        """It does not wait for the central's thread."""
        return self._health._replace(stalled_s=time.monotonic() - self._turned_at)

    def wake(self) -> None:
        self._link.wake()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def _announce_edit(self, rows: list[RegistryRow]) -> None:
        if not self._health.standby:
            self.call(lambda _, now: self._follow_registry(rows, now))

    # The central's own thread.

    def run(self, launched: Mapping[str, Model] | None = None) -> None:
        """`launched` are the models named at this start: by default, the central's own."""
        if launched is None:
            launched = {kind: plan.current for kind, plan in self.central.catalog.plans.items()}
        watchdog = Watchdog()
        with ExitStack() as stack:
            for part in (self._link, self._calls, self._jobs):
                stack.callback(part.close)
            with ExitStack() as until_saving:
                until_saving.callback(self._shard.close)
                self._shard.launch(launched, self._now())
                watchdog.ready()
                if (saved := self._await_shares(watchdog)) is None:
                    return
                self._resume(*saved)
                del saved  # a large fleet's records take hundreds of megabytes
                until_saving.pop_all()
            stack.callback(self._save_last_batch)
            for observer in self.observers:
                stack.callback(observer.close)
            while not self._stopping:
                self._turn(min(watchdog.interval_s, LONGEST_TURN_S))
                watchdog.feed()
            self._publisher.sign_off(self._link)

    def _save_last_batch(self) -> None:
        now = self._now()
        if self._persistence.writer.finish():
            self._collect_receipt(now)
        self._router.route(self.central.drain(), now)
        self._recall_dropped_changes(now)
        self._persistence.close(now)

    def _now(self) -> float:
        return self._clock.read(time.time(), elapsed_s())

    def _await_shares(self, watchdog: Watchdog) -> tuple[SavedShard, list[RegistryRow]] | None:
        """Stand by, away from the broker, for as long as another central holds them."""
        budget, try_at = self.central.settings.budget, 0.0
        self._link.wanted = False
        while not self._stopping:
            if (now := self._now()) >= try_at:
                period_start = budget.period_around(now)[0] if budget and budget.by_time else now
                try:
                    if saved := self._shard.take_over(period_start, self._health.standby, now):
                        self._link.wanted = True
                        return saved
                    if not self._health.standby:
                        log.info("another central holds these shares; standing by")
                    fault = ""
                except StoreError as error:
                    fault = str(error)
                    if not self._health.store_fault:
                        log.warning("%s; will keep trying", fault)
                self._health = Health(standby=True, store_fault=fault)
                try_at = now + STANDBY_POLL_S
            self._link.poll(min(try_at - now, watchdog.interval_s))
            self._calls.serve()
            self._turned_at = time.monotonic()
            watchdog.feed()
        return None

    def _resume(self, saved: SavedShard, entries: list[RegistryRow]) -> None:
        central, fleet = self.central, saved.fleet
        self._clock.steps.clear()
        self._clock.resume_from(fleet.at)
        now = self._now()
        builder = BatchBuilder(
            central.settings.shares[0], fleet.devices, saved.last_statuses, saved.totals
        )
        self.totals.latest, self.totals.meters = builder.totals.latest, saved.meters
        self.lease.renew(now, has_standby=False)
        if fleet.at:
            builder.note_outage(fleet.at, max(now, fleet.at))
        builder.stop_watching(min(fleet.at, now))
        for row in entries:
            central.register(row.subject, row.registration, now)
        central.restore(fleet, now)
        if fleet.devices:
            log.info("resumed with %d devices", len(fleet.devices))
        for kind, plan in fleet.plans.items():
            log.info("%s%s", f"{kind}: " if kind else "", plan)
        writer = StoreWriter(self._shard, self.wake)
        self._persistence = Persistence(central, builder, writer, fleet.portion, self.observers)
        self._router = EventRouter(
            self._topics,
            central.devices,
            self._paced,
            self._publisher,
            builder,
            self._jobs,
            self.observers,
            self.listeners,
        )
        self.totals.follow(central.catalog.plans)
        for report in central.reports():
            self._publisher.note(report)
        for observer in self.observers:
            observer.resume(saved.alerts, now)
        self._follow_registry(entries, now)

    def _turn(self, longest_s: float) -> None:
        central, link, persistence = self.central, self._link, self._persistence
        if (early_s := self._gather_until - time.monotonic()) > 0:
            time.sleep(early_s)
        events = link.poll(0 if central.events else min(self._next_wake() - self._now(), longest_s))
        self._gather_until = time.monotonic() + GATHER_S if events else 0.0
        now = self._now()
        while self._clock.steps:
            self._step_clock(*self._clock.steps.pop(0))
        self._handle(events, now)
        if now >= self._overload.next_wake():
            self._paced.send(self._echo_topic, self._overload.echo(now))
        self._calls.serve()
        for job in self._router.finished_jobs():
            central.finish(job, now)
        self._collect_receipt(now)
        link.wanted = self.lease.may_connect(now)
        central.tick(now)
        if self.totals.follow(central.catalog.plans):
            self._publisher.repeat_all()
        self._router.route(central.drain(), now)
        for observer in self.observers:
            for message in observer.tick(now):
                self._router.publish(message, even_later=True)
        with link.corked():
            self._publisher.post(link, self._paced, now)
        if now >= persistence.next_wake():
            self._recall_dropped_changes(now)
            persistence.submit(now)
        self._note_health(now)

    def _next_wake(self) -> float:
        return min(
            self.central.next_wake(),
            self._persistence.next_wake(),
            self._overload.next_wake(),
            self._paced.next_wake(),
            self._publisher.next_wake(self._paced),
            *(observer.next_wake() for observer in self.observers),
        )

    def _step_clock(self, before: float, now: float) -> None:
        self._persistence.builder.note_outage(before, now)
        self.central.clock_stepped(now - before, now)
        self.central.notify(f"the clock has moved on by {now - before:,.0f} s", now)

    def _handle(self, events: list[Message | Signal], now: float) -> None:
        for event in events:
            if not isinstance(event, Message):
                self._handle_signal(event, now)
                continue
            device, path = self._topics.parse(event.topic)
            if device is None:
                self._handle_side(event, path, now)
            elif not event.retained:
                self.central.receive(device, event.payload, now)

    def _handle_signal(self, event: Signal, now: float) -> None:
        if event is Signal.CONNECTED:
            log.info("connected to the broker")
            self._paced.connected(now)
            self._publisher.connected(now)
            self.central.roll_call(now)
            # A second later, when the central has reported those that did not answer.
            self._persistence.builder.watch_again(now, now + ROLL_CALL_S + 1)
        elif event is Signal.DISCONNECTED:
            self._paced.disconnected(now)
            self.lease.disconnected(now)
            self._router.route(self.central.drain(), now)
            self._persistence.builder.stop_watching(now)
            self.central.link_lost(now)

    def _handle_side(self, message: Message, path: str, now: float) -> None:
        central = self.central
        if message.topic == self._echo_topic and not message.retained:
            match self._overload.hear(message.payload, central.keyframes, now):
                case OverloadEvent.BEGAN:
                    central.notify("overloaded; devices wait until the central catches up", now)
                case OverloadEvent.FRAMES_LOST:
                    central.roll_call(now)
        elif path.startswith(("state/", "status/")):
            self._publisher.hear(message, now)
        # A label without a time means "now", so it must not come again at each connection.
        elif not (message.retained and path.startswith("label/")):
            central.receive_side(path, message.payload, now)

    def _collect_receipt(self, now: float) -> None:
        if not (saved := self._persistence.collect(now)):
            return
        central, (batch, receipt) = self.central, saved
        self.lease.renew(batch.at, receipt.has_standby)
        if isinstance(batch, Batch):
            central.stored(batch.state.devices, now)
        if receipt.meters:
            before, self.totals.meters = self.totals.meters, receipt.meters
            edited = (name for name, meter in receipt.meters.items() if meter != before.get(name))
            self._router.route(map(Registered, edited), now)
        if receipt.restored_file:
            self._restored_at = now
            central.notify(FILE_RESTORED, now)
        self._follow_registry(receipt.registry, now)
        for kind, plan in receipt.plans.items():
            try:
                central.follow(plan, now, kind)
                central.notify(f"rollout{f' of {kind}' if kind else ''}: {plan}", now)
            except LociqError as error:
                central.notify(f"cannot follow the rollout: {error}", now)

    def _recall_dropped_changes(self, now: float) -> None:
        """A device keeps its changes until they are stored, so it can send them again."""
        builder, devices = self._persistence.builder, self.central.devices
        if kept := {n for n in builder.incomplete if n in devices and devices[n].journals}:
            builder.drop_changes(kept)
            self.central.lost(kept, now)

    def _follow_registry(self, rows: Sequence[RegistryRow], now: float) -> None:
        for subject, registration, retiring, _ in self.registry.follow(rows):
            self.central.register(subject, registration, now)
            self._publisher.rename(subject, registration.name)
            self._router.route([Registered(subject)], now)
            if retiring:
                self._retire(subject, now)

    def _retire(self, subject: str, now: float) -> None:
        central = self.central
        if central.host.members(subject) or subject in central.links:
            central.retire(subject, now)
        elif self._would_own(subject):  # only its retained state may be left
            central.events.append(Retired(subject))

    def _would_own(self, subject: str) -> bool:
        """A group's member goes by its group's share, and a site's device by its site's."""
        shares, plans = self.central.settings.shares, self.central.catalog.plans
        name = subject.removeprefix("group/")
        may_be_member = name == subject and any(plan.current.fused for plan in plans.values())
        is_own = all(share_of(link) in shares for link in possible_links(name))
        return len(shares) == SHARES or (is_own and not may_be_member)

    def _keep_notice(self, event: Samples | Notice) -> None:
        if isinstance(event, Notice):
            log.warning("%s", event.text)
            self.notices.append(event)

    def _note_health(self, now: float) -> None:
        self._turned_at = time.monotonic()
        self._health = Health(
            connected=self._link.connected,
            broker_fault=self._link.fault if self._link.wanted else "it waits for the database",
            store_fault=self._persistence.writer.fault(now),
            unsaved_rows=self._persistence.unsaved_rows,
            dropped_rows=self._persistence.builder.dropped_rows,
            behind_s=self._overload.behind_s,
            surcharge_steps=self.central.controller.surcharge_steps,
            file_restored=now < self._restored_at + RESTORED_WARNING_S,
            clock_behind_s=self._clock.wall_behind_s,
        )
