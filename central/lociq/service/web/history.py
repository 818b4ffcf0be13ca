"""What the store has of the past: stretches of state, values, and time in state."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from msgspec.json import encode
from pydantic import BaseModel, ConfigDict, Field

from lociq.common.errors import LociqError
from lociq.service.web.fields import LATEST_TIME_S, DataclassAnswer, Subjects, Time, json_number
from lociq.service.web.view import FleetView
from lociq.store.registry import tagged
from lociq.store.time_in_state import MAX_DAYS, DayInStates, TimeInStates, zone_named
from lociq.store.timeline import Span

MAX_SPANS = MAX_POINTS = 5000
TIMELINE_SPANS = 2000


class SubjectHistory(DataclassAnswer):
    spans: list[Span] = Field(description="The oldest first, which may start before `since`.")
    complete: bool = Field(description="False if `limit` has left the oldest out.")


class SubjectTimeline(BaseModel):
    spans: list[tuple[float, float, str | None]] = Field(description="Start, end and state.")
    complete: bool = Field(description="False if the oldest are left out.")


class FleetTimelines(BaseModel):
    until: float
    timelines: dict[str, SubjectTimeline]


class ValueSeries(BaseModel):
    column: str
    points: list[tuple[float, float | None]] = Field(description="Times and values.")


class ValueHistory(BaseModel):
    series: list[ValueSeries]


class DaysOfStates(DataclassAnswer):
    zone: str
    days: list[DayInStates]
    total: TimeInStates


class DaysWanted(BaseModel):
    model_config = ConfigDict(extra="forbid")

    subject: str | None = Field(None, description="Without this or a tag, all devices.")
    tag: str | None = None
    zone: str = Field("UTC", description="Such as Europe/Paris.")
    last: date | None = Field(None, ge=date(1981, 1, 1), description="Today, if left out.")
    first: date | None = None
    days: int = Field(7, ge=1, le=MAX_DAYS, description="How many, if `first` is left out.")


def add_routes(api: APIRouter, view: FleetView) -> None:
    @api.get("/history/{subject:path}")
    def get_history(
        subject: str,
        since: Time = 0,
        until: Time = LATEST_TIME_S,
        limit: Annotated[int, Query(ge=1, le=MAX_SPANS)] = 1000,
    ) -> SubjectHistory:
        """The states that a device or a group has been in."""
        until = min(until, view.time_if_known(subject))
        spans, complete = view.store.timeline(subject, since, until, limit)
        return SubjectHistory(spans=spans, complete=complete)

    @api.get("/timelines")
    def get_timelines(subject: Subjects = (), since: Time = 0) -> FleetTimelines:
        """The states of several subjects until now."""
        now, found = view.now(), {}
        for each in subject:
            spans, complete = view.store.timeline(each, since, now, TIMELINE_SPANS)
            brief = [(span.start, span.end, span.state) for span in spans]
            found[each] = SubjectTimeline(spans=brief, complete=complete)
        return FleetTimelines(until=now, timelines=found)

    @api.get("/values/{subject:path}")
    def get_values(
        subject: str,
        since: Time = 0,
        until: Time = LATEST_TIME_S,
        limit: Annotated[int, Query(ge=4, le=MAX_POINTS)] = 500,
    ) -> ValueHistory:
        """Each `--value` column, thinned to `limit` points in a way that keeps the peaks."""
        found = view.store.values(subject, since, min(until, view.time_if_known(subject)), limit)
        return ValueHistory(
            series=[
                ValueSeries(column=column, points=[(at, json_number(v)) for at, v in points])
                for column, points in sorted(found.items())
            ]
        )

    @api.get("/time-in-state", response_model=DaysOfStates)
    def get_time_in_state(wanted: Annotated[DaysWanted, Query()]) -> StreamingResponse:
        """By day: the time in each state, its starts, and the silent time apart."""
        zone, subjects = zone_named(wanted.zone), _subjects(view, wanted)
        now = view.time_if_known(wanted.subject) if wanted.subject else view.now()
        last = wanted.last or datetime.fromtimestamp(now, zone).date()
        first = wanted.first or last - timedelta(wanted.days - 1)
        days = view.store.time_in_state(subjects, first, last, zone, now)
        # The first is read here, while a fault can still be answered with a refusal.
        parts = _as_json(wanted.zone, chain([next(days)], days))
        return StreamingResponse(parts, media_type="application/json")


def _as_json(zone: str, days: Iterable[DayInStates]) -> Iterator[bytes]:
    """`DaysOfStates`, a day at a time, since a year of a large tag takes seconds."""
    seconds: Counter[str] = Counter()
    starts: Counter[str] = Counter()
    silent_s = unwatched_s = 0
    yield b'{"zone":%b,"days":[' % encode(zone)
    for n, day in enumerate(days):
        yield (b"," if n else b"") + encode(day)
        seconds.update(day.seconds)
        starts.update(day.starts)
        silent_s, unwatched_s = silent_s + day.silent_s, unwatched_s + day.unwatched_s
    yield b'],"total":%b}' % encode(TimeInStates(seconds, starts, silent_s, unwatched_s))


def _subjects(view: FleetView, wanted: DaysWanted) -> list[str] | None:
    if wanted.tag is None:
        return [wanted.subject] if wanted.subject else None
    if wanted.subject:
        raise LociqError("give a subject or a tag, and not both")
    with view.store.database.reading() as connection:
        return list(tagged(connection, [wanted.tag]))
