"""The central on a real broker: its state machine, driven by a link, the store and the clock."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from lociq.common.systemd import Watchdog
from lociq.fleet.central import Central
from lociq.fleet.checkpoint import Checkpoint, restore
from lociq.fleet.events import Change, Features, Notice, Publish, Report, Samples, Send
from lociq.service.calls import Calls
from lociq.service.clock import SteadyClock
from lociq.service.health import Health
from lociq.service.overload import Overload
from lociq.service.publisher import StatePublisher
from lociq.store.batches import BatchBuilder
from lociq.store.database import StoreError
from lociq.store.history import Store
from lociq.store.shard import ShardConnection
from lociq.store.writer import StoreWriter
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message, Signal

log = logging.getLogger(__name__)

LONGEST_TURN_S = 5.0
STANDBY_POLL_S = 1.0

_Result = TypeVar("_Result")


class LiveCentral:
    def __init__(self, central: Central, broker: Broker, store: Store) -> None:
        self.central = central
        self.listeners: list[Callable[[Samples | Notice], None]] = []
        """Each is called on the central's thread."""
        self.notices: deque[Notice] = deque(maxlen=50)
        settings = central.settings
        self._topics = topics = settings.topics
        self._writer = ShardConnection(store.database, settings.shares, settings.retention_s)
        self._bulletin = StatePublisher(central)
        self._overload = Overload(central)
        filters = [topics.uplinks(share) for share in settings.shares]
        filters += [self._bulletin.topic, self._overload.topic]
        filters += {topics.side(path) for plugin in central.plugins for path in plugin.topics}
        self._link = Link(
            broker, topics.client_id(settings.name), filters, will=self._bulletin.will
        )
        self._calls = Calls(self._link.wake)
        self._clock = SteadyClock()
        self._health, self._turned_at = Health(), time.monotonic()
        self._stopping = False

    def call(self, function: Callable[[Central, float], _Result], timeout_s: float = 10) -> _Result:
        """Run `function(central, now)` on the central's thread. Raises BusyError."""
        return self._calls.call(lambda: function(self.central, self._now()), timeout_s)

    def health(self) -> Health:
        """For any thread. It does not wait for the central's."""
        return self._health._replace(stalled_s=time.monotonic() - self._turned_at)

    def stop(self) -> None:
        self._stopping = True
        self._link.wake()

    def run(self) -> None:
        watchdog = Watchdog()
        with ExitStack() as stack:
            stack.callback(self._link.close)
            stack.callback(self._calls.close)
            with ExitStack() as until_saving:
                until_saving.callback(self._writer.close)
                self._writer.launch(self.central.catalog.current, self._now())
                watchdog.ready()
                if (memory := self._await_shares(watchdog)) is None:
                    return
                self._resume(memory)
                scribe = BatchBuilder(self.central, memory)
                saver = StoreWriter(self.central, scribe, self._writer, self._link.wake)
                until_saving.pop_all()
            stack.callback(lambda: saver.close(self._now()))
            while not self._stopping:
                self._turn(scribe, saver, min(watchdog.interval_s, LONGEST_TURN_S))
                watchdog.feed()
            self._bulletin.sign_off(self._link)

    def _now(self) -> float:
        return self._clock.read(time.time(), time.monotonic())

    def _await_shares(self, watchdog: Watchdog) -> Checkpoint | None:
        """Stand by, away from the broker, for as long as another central holds them."""
        budget, try_at = self.central.settings.budget, 0.0
        self._link.wanted = False
        while not self._stopping:
            if (now := self._now()) >= try_at:
                period_start = budget.period_around(now)[0] if budget and budget.by_time else now
                try:
                    if memory := self._writer.take_over(period_start, self._health.standby):
                        self._link.wanted = True
                        return memory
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
            self.central.drain()
            self._turned_at = time.monotonic()
            watchdog.feed()
        return None

    def _resume(self, memory: Checkpoint) -> None:
        launched = self.central.catalog.current.id
        restore(self.central, memory, self._now())
        if memory.devices:
            log.info("resumed with %d devices", len(memory.devices))
        if self.central.catalog.plan.ids[::2] != (launched, ""):
            log.info("the last rollout stands: %s", self.central.catalog.plan)

    def _turn(self, scribe: BatchBuilder, saver: StoreWriter, longest_s: float) -> None:
        central, link = self.central, self._link
        wake_at = min(central.next_wake(), saver.next_wake(), self._overload.next_wake())
        events = link.poll(0 if central.events else min(wake_at - self._now(), longest_s))
        now = self._now()
        for event in events:
            self._handle(event, now)
        self._overload.tick(now)
        self._calls.serve()
        saver.collect(now)
        central.tick(now)
        with link.corked():
            self._dispatch(scribe)
            self._bulletin.post(link)
        saver.submit(now)
        self._turned_at = time.monotonic()
        self._health = Health(
            False,
            link.connected,
            link.fault,
            saver.fault(now),
            saver.unsaved_rows,
            scribe.dropped_rows,
            self._overload.behind_s,
            central.controller.surcharge_steps,
        )

    def _handle(self, event: Message | Signal, now: float) -> None:
        central = self.central
        if isinstance(event, Message):
            device, path = self._topics.parse(event.topic)
            if device is None:
                self._handle_side(event, path, now)
            elif not event.retained:
                central.receive(device, event.payload, now)
        elif event is Signal.CONNECTED:
            log.info("connected to the broker")
            central.roll_call(now)
            self._bulletin.repeat()

    def _handle_side(self, message: Message, path: str, now: float) -> None:
        if message.topic == self._overload.topic and not message.retained:
            self._overload.hear(message.payload, now)
        elif message.topic == self._bulletin.topic:
            self._bulletin.hear(message)
        # A label without a time means "now", so it must not come again at each connection.
        elif not (message.retained and path.startswith("label/")):
            self.central.receive_side(path, message.payload, now)

    def _dispatch(self, scribe: BatchBuilder) -> None:
        for event in self.central.drain():
            if isinstance(event, Report):
                self._bulletin.note(event)
                scribe.note_report(event)
            elif isinstance(event, Change):
                scribe.note_change(event)
            elif isinstance(event, Features):
                scribe.note_features(event)
            elif isinstance(event, Send):
                self._link.publish(self._topics.downlink(event.device), event.payload)
            elif isinstance(event, Publish):
                self._bulletin.relay(event, self._link)
            else:
                self._tell(event, scribe)

    def _tell(self, event: Samples | Notice, scribe: BatchBuilder) -> None:
        if isinstance(event, Samples):
            scribe.note_samples(event)
        else:
            log.warning("%s", event.text)
            self.notices.append(event)
        for listen in self.listeners:
            listen(event)
