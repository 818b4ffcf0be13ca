"""What the store has of the past: stretches of state, values, and time in state."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import Annotated, Self

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from lociq.common.errors import LociqError
from lociq.fleet.events import Status
from lociq.service.web.fields import LATEST_TIME_S, Subjects, Time, json_number
from lociq.service.web.view import FleetView
from lociq.store.registry import tagged
from lociq.store.time_in_state import MAX_DAYS, DayInStates, zone_named

MAX_SPANS = MAX_POINTS = 5000
TIMELINE_SPANS = 2000


class HistorySpan(BaseModel):
    start: float = Field(description="The first span's may lie before `since`.")
    end: float
    state: str | None = Field(description="Null while the subject had none.")
    status: Status
    confidence: float
    late: bool = Field(description="Told after the fact, from the device's spool.")
    watched: bool = Field(description="False while no central was listening.")


class SubjectHistory(BaseModel):
    spans: list[HistorySpan] = Field(description="The oldest first.")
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


class TimeInStates(BaseModel):
    seconds: dict[str, int] = Field(description="By state, added up over the subjects.")
    starts: dict[str, int]
    silent_s: int = Field(description="With no state.")
    unwatched_s: int = Field(description="While no central was listening.")
    availability: float | None = Field(description="The share of the watched time with a state.")

    @classmethod
    def of(cls, day: DayInStates) -> Self:
        return cls.model_validate(day, from_attributes=True)


class DayOfStates(TimeInStates):
    day: date


class DaysOfStates(BaseModel):
    zone: str
    days: list[DayOfStates]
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
        timeline = view.store.timeline(subject, since, until, limit)
        return SubjectHistory.model_validate(timeline, from_attributes=True)

    @api.get("/timelines")
    def get_timelines(subject: Subjects = (), since: Time = 0) -> FleetTimelines:
        """The states of several subjects until now."""
        now, found = view.now(), {}
        for each in subject:
            spans, complete = view.store.timeline(each, since, now, TIMELINE_SPANS)
            found[each] = SubjectTimeline(spans=[span[:3] for span in spans], complete=complete)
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
        parts = _as_json(wanted.zone, next(days), days)
        return StreamingResponse(parts, media_type="application/json")


def _as_json(zone: str, first: DayInStates, rest: Iterable[DayInStates]) -> Iterator[str]:
    """`DaysOfStates`, a day at a time, since a year of a large tag takes seconds."""
    days = [first]
    yield f'{{"zone":{json.dumps(zone)},"days":[{DayOfStates.of(first).model_dump_json()}'
    for day in rest:
        days.append(day)
        yield f",{DayOfStates.of(day).model_dump_json()}"
    yield f'],"total":{TimeInStates.of(_added_up(days)).model_dump_json()}}}'


def _subjects(view: FleetView, wanted: DaysWanted) -> list[str] | None:
    if wanted.tag is None:
        return [wanted.subject] if wanted.subject else None
    if wanted.subject:
        raise LociqError("give a subject or a tag, and not both")
    with view.store.database.reading() as connection:
        return list(tagged(connection, [wanted.tag]))


def _added_up(days: Sequence[DayInStates]) -> DayInStates:
    seconds: Counter[str] = Counter()
    starts: Counter[str] = Counter()
    for day in days:
        seconds.update(day.seconds)
        starts.update(day.starts)
    gaps = sum(day.silent_s for day in days), sum(day.unwatched_s for day in days)
    return DayInStates(days[0].day, seconds, starts, *gaps)
