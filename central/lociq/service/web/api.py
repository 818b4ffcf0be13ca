"""The routes of the JSON API. Their docstrings are what /openapi.json says of them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from lociq.fleet.central import Central
from lociq.fleet.events import Label, Status
from lociq.fleet.shadow import DeviceShadow
from lociq.plugins.labels.intake import take_label
from lociq.plugins.labels.messages import to_label
from lociq.service.web.fleet import Fleet
from lociq.service.web.readings import Deferred, Reading, ReadingRequests, reading_of
from lociq.service.web.subjects import Detail, Filter, Page, describe, find_page, look_up
from lociq.service.web.view import View

MAX_SPANS = 5000
LATEST_TIME_S = 1e11

Time = Annotated[float, Field(ge=0, le=LATEST_TIME_S)]


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and the remedy.")


class Span(BaseModel):
    start: float
    end: float
    state: str | None = Field(description="Null while the subject was stale or offline.")
    status: Status
    confidence: float
    late: bool = Field(description="Told after the fact, from the device's spool.")


class History(BaseModel):
    spans: list[Span] = Field(description="The oldest first.")
    complete: bool = Field(description="False if `limit` has left the oldest out.")


class GivenLabel(BaseModel):
    """As on MQTT. Times are seconds or ISO 8601, and without any the label is for now."""

    model_config = ConfigDict(extra="forbid", strict=True)

    subject: str
    state: str | None = Field(description="Null withdraws the labels of that time.")
    time: float | str | None = None
    start: float | str | None = Field(None, description="Of an interval, in place of `time`.")
    end: float | str | None = None


class TakenLabel(BaseModel):
    subject: str
    state: str | None
    start: float
    end: float


def create_api(view: View) -> APIRouter:
    api = APIRouter()
    _add_queries(api, view)
    _add_actions(api, view)
    return api


def _add_queries(api: APIRouter, view: View) -> None:
    @api.get("/fleet")
    def get_fleet() -> Fleet:
        """Counts by status, state and model; the spending and its forecast; recent notices."""
        return view.fleet()

    @api.get("/subjects")
    def list_subjects(wanted: Annotated[Filter, Query()]) -> Page:
        """One page of the devices and groups that match."""
        return find_page(view.snapshot.get(), wanted)

    @api.get("/subjects/{subject:path}")
    def get_subject(subject: str) -> Detail:
        """A device by its id, or `group/NAME`."""
        return view.live.call(lambda central, now: describe(central, subject))

    @api.get("/history/{subject:path}")
    def get_history(
        subject: str,
        since: Time = 0,
        until: Time = LATEST_TIME_S,
        limit: Annotated[int, Query(ge=1, le=MAX_SPANS)] = 1000,
    ) -> History:
        """The states that a device or a group has been in."""

        def time_if_known(central: Central, now: float) -> float:
            look_up(central, subject)
            return now

        until = min(until, view.live.call(time_if_known))
        timeline = view.store.timeline(subject, since, until, limit)
        spans = [Span(**span._asdict()) for span in timeline.spans]
        return History(spans=spans, complete=timeline.complete)

    @api.get("/readings/{device}")
    def list_readings(device: str, limit: Annotated[int, Query(ge=1, le=20)] = 1) -> list[Reading]:
        """The latest raw readings that the central holds of a device. It costs no bytes."""
        found = view.live.call(lambda central, now: look_up(central, device))
        if not (isinstance(found, DeviceShadow) and (loaded_model := found.loaded_model)):
            return []
        return [
            reading_of(loaded_model.part, raw.at, raw.values)
            for raw in view.store.features(device, limit)
            if (raw.model, raw.role) == (loaded_model.model.id, loaded_model.role.name)
        ]

    @api.get("/plugins", response_model=dict[str, dict[str, Any]])
    def get_plugins() -> Response:
        """By name: a `headline`, and any `warnings`, `tables`, `charts` and `label_requests`."""
        return Response(view.overviews.get(), media_type="application/json")


def _add_actions(api: APIRouter, view: View) -> None:
    fetcher = ReadingRequests(view.live)

    @api.post("/readings/{device}", responses={202: {"model": Deferred}}, response_model=Reading)
    def fetch_reading(device: str) -> Reading | Response:
        """Ask a device for its raw reading now, and charge the budget. 202 if it sleeps."""
        later = Deferred(detail=f"{device} sleeps, and will be asked when it next wakes.")
        return fetcher.fetch(device) or JSONResponse(later.model_dump(), 202)

    @api.post("/labels")
    def give_label(given: GivenLabel) -> TakenLabel:
        """Say what a subject's state really was, or withdraw what was said."""

        def take(central: Central, now: float) -> Label:
            fields = given.model_dump(exclude_none=True) | {"state": given.state}
            take_label(central, label := to_label(given.subject, fields, now), now)
            return label

        taken = view.live.call(take)
        view.overviews.expire()  # it may have answered one of their requests
        return TakenLabel(**taken._asdict())
