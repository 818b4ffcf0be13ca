"""Asking a device for its raw reading, and waiting for the answer on behalf of a request."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from lociq.fleet.central import Central
from lociq.fleet.events import Notice, Samples
from lociq.fleet.shadow import DeviceShadow
from lociq.service.live import LiveCentral
from lociq.service.web.fields import Confirmation, json_number, look_up
from lociq.service.web.view import FleetView

TIMEOUT_S = 15.0
MAX_WAITING = 16
"""Each takes one of the forty threads that serve requests."""


class FeatureValue(BaseModel):
    feature: str
    value: float | None = Field(description="Null if the sensor gave none.")


class NamedReading(BaseModel):
    time: float
    values: list[FeatureValue] = Field(
        description="A window's statistics, if the model has windows."
    )


def reading_of(names: Sequence[str], at: float, values: Iterable[float]) -> NamedReading:
    pairs = zip(names, map(json_number, values), strict=True)
    return NamedReading(time=at, values=[FeatureValue(feature=n, value=v) for n, v in pairs])


def add_routes(api: APIRouter, view: FleetView) -> None:
    requests = ReadingRequests(view.live)

    @api.get("/readings/{device}")
    def list_readings(
        device: str, limit: Annotated[int, Query(ge=1, le=20)] = 1
    ) -> list[NamedReading]:
        """The latest raw readings that the central holds of a device. It costs no bytes."""
        found = view.live.call(lambda central, now: look_up(central, device))
        if not (isinstance(found, DeviceShadow) and (loaded_model := found.loaded_model)):
            return []
        return [
            reading_of(loaded_model.part.features, raw.at, raw.values)
            for raw in view.store.features(device, limit)
            if (raw.model, raw.role) == (loaded_model.model.id, loaded_model.role.name)
        ]

    @api.post(
        "/readings/{device}", responses={202: {"model": Confirmation}}, response_model=NamedReading
    )
    def fetch_reading(device: str) -> NamedReading | Response:
        """Ask a device for its raw reading now, and charge the budget. 202 if it sleeps."""
        later = Confirmation(
            detail=f"{device} is not listening, and will be asked when it next wakes."
        )
        return requests.fetch(device) or JSONResponse(later.model_dump(), 202)


class ReadingRequests:
    def __init__(self, live: LiveCentral) -> None:
        self._live = live
        self._lock = threading.Lock()
        self._answers: dict[str, Future[Samples]] = {}
        self._requests: dict[str, int] = {}
        live.listeners.append(self._hear)

    def fetch(self, device: str) -> NamedReading | None:
        """None if the device sleeps, and will be asked when it wakes."""
        with self._awaiting(device) as answer:
            names = self._live.call(lambda central, now: self._ask(central, device, now))
            if names is None:
                return None
            try:
                samples = answer.result(TIMEOUT_S)
            except TimeoutError:
                reason = f"{device} gave no answer in {TIMEOUT_S:g} s; a later one will be kept"
                raise HTTPException(504, reason) from None
        if not len(samples.times):
            raise HTTPException(409, f"{device} has no recent reading; check its sensor")
        return reading_of(names, samples.times.item(0), samples.values[0].tolist())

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

    def _ask(self, central: Central, name: str, now: float) -> Sequence[str] | None:
        """Returns the names of the values that will come, or None if they cannot come soon."""
        device = device_named(central, name)
        self._requests[name] = ask_for(central, device, [now], now)
        return names_fetched(device) if device.listening else None

    def _hear(self, event: Samples | Notice) -> None:
        if isinstance(event, Samples) and self._requests.get(event.device) == event.request:
            self._requests.pop(event.device, None)
            if answer := self._answers.get(event.device):
                answer.set_result(event)


def device_named(central: Central, name: str) -> DeviceShadow:
    if not isinstance(device := look_up(central, name), DeviceShadow):
        raise HTTPException(409, "a group has no reading of its own; ask its members")
    return device


def names_fetched(device: DeviceShadow) -> Sequence[str]:
    return device.loaded_model.part.features if device.loaded_model else device.columns


def ask_for(central: Central, device: DeviceShadow, times: Sequence[float], now: float) -> int:
    """Returns the number that the answer will bear."""
    if not (device.connected and device.features):
        lack = "has yet to tell its columns" if device.connected else "is offline"
        raise HTTPException(409, f"{device.id} {lack}, so it cannot be asked")
    if (request := central.fetcher.fetch(device, times, now)) is None:
        cost = central.fetcher.fetch_bytes(device, len(times))
        raise HTTPException(409, f"the budget cannot spare {cost} bytes now; raise --budget")
    return request
