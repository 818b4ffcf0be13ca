"""Asking a device for its raw reading, and waiting for the answer on behalf of a request."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from lociq.fleet.central import Central
from lociq.fleet.events import Samples
from lociq.fleet.shadow import DeviceShadow
from lociq.service.web.fetches import device_named, names_fetched
from lociq.service.web.fields import Confirmation, json_number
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
    waiting: set[str] = set()

    @api.get("/readings/{device}")
    def list_readings(
        device: str, limit: Annotated[int, Query(ge=1, le=20)] = 1
    ) -> list[NamedReading]:
        """The latest raw readings that the central holds of a device. It costs no bytes."""
        found = view.look_up(device)
        if not (isinstance(found, DeviceShadow) and (loaded := found.loaded_model)):
            return []
        stored = view.store.features(device, loaded, limit)
        return [reading_of(loaded.part.features, at, values) for at, values in stored]

    @api.post(
        "/readings/{device}", responses={202: {"model": Confirmation}}, response_model=NamedReading
    )
    def fetch_reading(device: str) -> NamedReading | Response:
        """Ask a device for its raw reading now, and charge the budget. 202 if it sleeps."""
        answer: Future[Samples] = Future()

        def ask(central: Central, now: float) -> Sequence[str]:
            """Returns the names of the values, if they can come soon."""
            if device in waiting or len(waiting) >= MAX_WAITING:
                raise HTTPException(429, "earlier requests are still unanswered; wait for them")
            found = device_named(central, device)
            view.fetches.ask(found, [now], now, answer.set_result)
            if not found.listening:
                return ()
            waiting.add(device)
            return names_fetched(found)

        if not (names := view.live.call(ask)):
            later = f"{device} is not listening, and will be asked when it next wakes."
            return JSONResponse({"detail": later}, 202)
        try:
            samples = answer.result(TIMEOUT_S)
        except TimeoutError:
            reason = f"{device} gave no answer in {TIMEOUT_S:g} s; a later one will be kept"
            raise HTTPException(504, reason) from None
        finally:
            waiting.remove(device)
        if not len(samples.times):
            raise HTTPException(409, f"{device} has no recent reading; check its sensor")
        return reading_of(names, samples.times.item(0), samples.values[0].tolist())
