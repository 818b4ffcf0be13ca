"""Asking a device for its raw reading, and waiting for the answer on behalf of a request."""

import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from fastapi import HTTPException
from pydantic import BaseModel, Field

from lociq.fleet.central import Central
from lociq.fleet.events import Notice, Samples
from lociq.fleet.shadow import DeviceShadow
from lociq.inference.windows import feature_names
from lociq.protocol.part import DevicePart
from lociq.service.live import LiveCentral
from lociq.service.web.subjects import look_up

PATIENCE_S = 15.0
MAX_WAITING = 16
"""Each takes one of the forty threads that serve requests."""


class Value(BaseModel):
    feature: str
    value: float | None = Field(description="Null if the sensor gave none.")


class Reading(BaseModel):
    time: float
    values: list[Value] = Field(description="A window's statistics, if the model has windows.")


class Deferred(BaseModel):
    detail: str


def reading_of(part: DevicePart, at: float, values: Iterable[float]) -> Reading:
    names = feature_names(part.columns) if part.window_rows else part.columns
    # A float32 holds seven digits, and shown as a double it would seem to hold seventeen.
    shown = (float(f"{value:.7g}") if math.isfinite(value) else None for value in values)
    pairs = zip(names, shown, strict=True)
    return Reading(time=at, values=[Value(feature=name, value=value) for name, value in pairs])


class ReadingRequests:
    def __init__(self, live: LiveCentral) -> None:
        self._live = live
        self._lock = threading.Lock()
        self._answers: dict[str, Future[Samples]] = {}
        self._requests: dict[str, int] = {}
        live.listeners.append(self._hear)

    def fetch(self, device: str) -> Reading | None:
        """None if the device sleeps, and will be asked when it wakes."""
        with self._awaiting(device) as answer:
            part = self._live.call(lambda central, now: self._ask(central, device, now))
            if part is None:
                return None
            try:
                samples = answer.result(PATIENCE_S)
            except TimeoutError:
                reason = f"{device} gave no answer in {PATIENCE_S:g} s; a later one will be kept"
                raise HTTPException(504, reason) from None
        if not len(samples.times):
            raise HTTPException(409, f"{device} has no recent reading; check its sensor")
        return reading_of(part, samples.times.item(0), samples.values[0].tolist())

    @contextmanager
    def _awaiting(self, device: str) -> Iterator[Future[Samples]]:
        with self._lock:
            if device in self._answers or len(self._answers) >= MAX_WAITING:
                raise HTTPException(429, "earlier requests are still unanswered; wait for them")
            answer = self._answers[device] = Future()
        try:
            yield answer
        finally:
            self._requests.pop(device, None)
            del self._answers[device]

    def _ask(self, central: Central, name: str, now: float) -> DevicePart | None:
        device = look_up(central, name)
        if not isinstance(device, DeviceShadow):
            raise HTTPException(409, "a group has no reading of its own; ask its members")
        if not (device.connected and device.loaded_model):
            lack = "has no model yet" if device.connected else "is offline"
            raise HTTPException(409, f"{name} {lack}, so it cannot be asked")
        if (request := central.fetcher.fetch(device, [now], now)) is None:
            cost = central.fetcher.fetch_bytes(device, 1)
            raise HTTPException(409, f"the budget cannot spare {cost} bytes now; raise --budget")
        self._requests[name] = request
        return device.loaded_model.part if device.listening else None

    def _hear(self, event: Samples | Notice) -> None:
        if isinstance(event, Samples) and self._requests.get(event.device) == event.request:
            self._requests.pop(event.device, None)
            if answer := self._answers.get(event.device):
                answer.set_result(event)
