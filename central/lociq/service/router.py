"""Where each of the central's events goes: to the broker, the store, the worker or an observer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from lociq.fleet.events import (
    Change,
    Event,
    Features,
    Job,
    Notice,
    Publish,
    Report,
    Retired,
    Samples,
    Send,
    ValuesRead,
)
from lociq.fleet.shadow import DeviceShadow
from lociq.protocol.topics import Topics
from lociq.service.observer import FleetObserver, Registered
from lociq.service.pacing import PacedLink
from lociq.service.publisher import StatePublisher
from lociq.service.worker import Worker
from lociq.store.batches import BatchBuilder

_LONGEST_ANSWER = 32
"""In bytes. What is sent beyond an answer to a heartbeat is saved at once, as it has a cost."""


@dataclass
class EventRouter:
    topics: Topics
    devices: Mapping[str, DeviceShadow]
    paced: PacedLink
    publisher: StatePublisher
    builder: BatchBuilder
    jobs: Worker
    observers: Sequence[FleetObserver]
    listeners: Sequence[Callable[[Samples | Notice], None]]
    _running: deque[tuple[Job, Future[None]]] = field(default_factory=deque)

    def route(self, events: Iterable[Event | Registered], now: float) -> None:
        publisher, builder, changed = self.publisher, self.builder, ""
        for event in events:
            if type(event) is Report:
                publisher.note(event)
                builder.note_report(event)
            elif type(event) is Change:
                builder.note_change(event)
                if event.subject != changed:
                    publisher.repeat(changed := event.subject)  # its totals are new
            elif type(event) is Features:
                self._note_features(event)
            elif type(event) is ValuesRead:
                builder.note_values(event)
            else:
                self._route_rare(event, now)
            for observer in self.observers:
                if type(event) in observer.handlers:
                    observer.handlers[type(event)](event, now)

    def finished_jobs(self) -> Iterator[Job]:
        while self._running and self._running[0][1].done():
            yield self._running.popleft()[0]

    def publish(self, message: Publish, even_later: bool = False) -> None:
        if message.retain:
            self.publisher.retain(message)
        else:
            self.paced.send(message.topic, message.payload, even_later)

    def _route_rare(self, event: Event | Registered, now: float) -> None:
        match event:
            case Send():
                self.paced.send(self.topics.downlink(event.device), event.payload)
                self.builder.has_news |= len(event.payload) > _LONGEST_ANSWER or event.is_data
            case Publish():
                self.publish(event)
            case Job():
                self._running.append((event, self.jobs.submit(event.run)))
            case Retired():
                self.publisher.retire(event.subject)
                self.builder.note_retired(event.subject, now)
            case Registered():
                self.publisher.repeat(event.subject)
            case Samples() | Notice():
                self._tell(event)

    def _tell(self, event: Samples | Notice) -> None:
        if isinstance(event, Samples):
            for at, row in zip(event.times.tolist(), event.values, strict=True):
                self._note_features(Features(event.device, at, row))
        for listen in self.listeners:
            listen(event)

    def _note_features(self, features: Features) -> None:
        device = self.devices.get(features.device)
        if device and device.loaded_model:
            self.builder.note_features(features, device.loaded_model)
