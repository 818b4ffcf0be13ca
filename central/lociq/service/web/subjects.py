"""Devices and groups as the API shows them: one in full, or a page of those that match."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, get_args

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from lociq.fleet.central import Central
from lociq.fleet.events import Status
from lociq.fleet.groups import Group
from lociq.service.web.alerts import AlertEntry
from lociq.service.web.fields import LATEST_TIME_S, StateTotals, json_number, look_up
from lociq.service.web.fleet import is_silent
from lociq.service.web.hours import seconds_by_state, seconds_of_all, states_at_work
from lociq.service.web.snapshot import (
    Annotations,
    Concern,
    FleetSnapshot,
    SubjectRow,
    device_row,
    group_row,
)
from lociq.service.web.view import FleetView
from lociq.store.database import StoreError

MAX_PAGE_ROWS = 1000
_CONCERNS: tuple[Concern, ...] = get_args(Concern)
_TROUBLE = {Status.OFFLINE: 0, Status.STALE: 1, Status.UNKNOWN: 2, Status.THROTTLED: 3}
_ORDERS: dict[str, Callable[[SubjectRow], Any]] = {
    "attention": lambda row: _CONCERNS.index(row.concerns[0]) if row.concerns else len(_CONCERNS),
    "status": lambda row: _TROUBLE.get(row.report.status, 4 if row.report.problem else 5),
    "state": lambda row: (row.report.state is None, row.report.state or ""),
    "since": lambda row: math.inf if row.report.since is None else row.report.since,
    "confidence": lambda row: math.inf if row.report.state is None else row.report.confidence,
    "heard": lambda row: row.heard_at,
    "model": lambda row: row.report.model,
    "bytes": lambda row: row.data_bytes + row.upkeep_bytes,
}
_PERIODS = "today", "month"
_SORTS = [sign + name for name in ("id", *_ORDERS, *_PERIODS) for sign in ("", "-")]
_FILTERS: dict[str, Callable[[SubjectRow, Any], bool]] = {
    "kind": lambda row, kind: row.report.subject.startswith("group/") == (kind == "group"),
    "status": lambda row, status: (
        is_silent(row.report.status) if status == "silent" else row.report.status == status
    ),
    "state": lambda row, state: row.report.state == state,
    "model": lambda row, model: model in ("", row.report.model or "none"),
    "problem": lambda row, has_one: bool(row.report.problem) == has_one,
    "waiting": lambda row, waits: row.is_waiting == waits,
    "tag": lambda row, tag: tag in row.entry.tags,
    "site": lambda row, site: row.report.site == site,
    "of_kind": lambda row, kind: row.report.kind == kind,
    "concern": lambda row, concern: concern in row.concerns,
    "rule": lambda row, rule: any(alert.rule == rule for alert in row.alerts),
}


class SubjectSummary(BaseModel):
    id: str = Field(description="A device's id, or `group/NAME`.")
    name: str | None
    tags: list[str]
    kind: str | None
    site: str | None
    status: Status
    state: str | None = Field(description="Null unless it is live, asleep or throttled.")
    since: float | None = Field(description="When the state began.")
    alarm: bool = Field(description="Whether the state is marked as one.")
    last_state: str | None
    confidence: float | None
    values: dict[str, float | None] = Field(description="The latest of each `--value` column.")
    reading: dict[str, float | None] | None = Field(
        description="The latest of a device that has no model."
    )
    heard: float | None = Field(description="The time of its last frame.")
    model: str | None
    problem: str | None
    alerts: list[str] = Field(description="The rules of its open alerts.")
    muted_until: float | None
    group: str | None
    role: str | None
    data_bytes: int = Field(description="As `upkeep_bytes`, since it joined; 0 at a site.")
    upkeep_bytes: int

    @classmethod
    def of(cls, row: SubjectRow, reading: dict[str, float | None] | None, **more: Any) -> Self:
        report = row.report
        return cls(
            id=report.subject,
            name=row.name,
            tags=sorted(row.entry.tags),
            kind=report.kind or None,
            site=report.site or None,
            status=report.status,
            state=report.state,
            since=None if report.state is None else report.since,
            alarm=row.is_alarm,
            last_state=report.last_state,
            confidence=None if report.state is None else report.confidence,
            values={column: json_number(each.value) for column, each in report.values.items()},
            reading=reading,
            heard=row.heard_at if math.isfinite(row.heard_at) else None,
            model=report.model or None,
            problem=report.problem or None,
            alerts=[alert.rule for alert in row.alerts],
            muted_until=row.mute.end if row.mute else None,
            group=row.group or None,
            role=row.role or None,
            data_bytes=round(row.data_bytes),
            upkeep_bytes=round(row.upkeep_bytes),
            **more,
        )


class ListedSubject(SubjectSummary):
    today: dict[str, int] | None = Field(description="Seconds by state; null without the store.")
    month: dict[str, int] | None


class SubjectDetail(SubjectSummary):
    given_name: str = Field(description="The registry's, where `name` may be its source's.")
    totals: StateTotals
    since_service: StateTotals
    hours_in: list[str] = Field(description="Those of `states` that seem to be run hours.")
    note: str
    columns: list[str] = Field(description="Those of a device's input, if it has told them.")
    value_times: dict[str, float] = Field(description="When each of `values` was measured.")
    states: list[str] = Field(description="Those of its kind.")
    wanted_model: str | None = Field(description="The model that it should run.")
    open_alerts: list[AlertEntry]
    mute_reason: str | None
    can_label: bool
    calibration: str | None = Field(description="A sentence, if it has one or is getting one.")
    members: list[SubjectSummary] = Field(description="A group's, each with its own view.")
    fetch_bytes: int | None = Field(description="The most that fetching a raw reading costs.")


class SubjectPage(BaseModel):
    total: int = Field(description="How many match.")
    offset: int
    items: list[ListedSubject]
    hours_in: list[str] = Field(description="The states by which `today` and `month` sort.")


class SubjectFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    search: str = Field(
        "",
        max_length=200,
        description="Words of its id, name, tags, note, kind, group, status, state or problem.",
    )
    kind: Literal["device", "group"] | None = None
    of_kind: str | None = Field(None, description="The kind of device, as its model is named.")
    status: Literal[*(status.value for status in Status), "silent"] | None = Field(  # type: ignore[valid-type]
        None, description="`silent` is stale or offline."
    )
    state: str | None = None
    tag: str | None = None
    site: str | None = None
    zone: str = Field("UTC", description="In which `today` and `month` begin.")
    hours_in: str | None = Field(None, description="A state; else those that seem to be work.")
    model: str | None = Field(None, description="A model's id, or `none`.")
    waiting: bool | None = Field(None, description="For the model that it should run.")
    problem: bool | None = None
    concern: Concern | None = None
    rule: str | None = Field(None, description="That of an open alert.")
    sort: Literal[*_SORTS] = Field(  # type: ignore[valid-type]
        "status",
        description="`status` puts trouble first, and `attention` alerts and alarms before that. "
        "`id` goes by the site, and then the name. A leading `-` reverses the order.",
    )
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=0, le=MAX_PAGE_ROWS)


def add_routes(api: APIRouter, view: FleetView) -> None:
    @api.get("/subjects")
    def list_subjects(wanted: Annotated[SubjectFilter, Query()]) -> SubjectPage:
        """One page of the devices and groups that match."""
        snapshot = view.snapshot.get()
        counted = [wanted.hours_in] if wanted.hours_in else states_at_work(snapshot.plans.values())
        found = _in_order(_matching(snapshot, wanted), wanted, view, counted)
        rows = {row.report.subject: row for row in found[wanted.offset :][: wanted.limit]}
        readings, hours = {}, {}
        if new := [name for name, row in rows.items() if not row.report.model]:
            readings = view.live.call(lambda *_: {each: _latest(view, each) for each in new})
        with suppress(StoreError):
            hours = {p: seconds_by_state(view, p, wanted.zone, list(rows)) for p in _PERIODS}
        items = []
        for name, row in rows.items():
            own = {period: hours[period].get(name, {}) if hours else None for period in _PERIODS}
            items.append(ListedSubject.of(row, readings.get(name), **own))
        return SubjectPage(total=len(found), offset=wanted.offset, items=items, hours_in=counted)

    @api.get("/subjects/{subject:path}", response_model=SubjectDetail)
    def get_subject(subject: str) -> SubjectDetail | JSONResponse:
        """A device by its id, or `group/NAME`. The refusal of a retired one has that time."""
        try:
            return view.live.call(lambda central, now: _describe(central, view, subject, now))
        except HTTPException:
            past = subject.isprintable() and view.store.timeline(subject, 0, LATEST_TIME_S, 1).spans
            if not (past and past[-1].end < LATEST_TIME_S):
                raise
        detail = f"{subject} was retired; its history is kept"
        return JSONResponse({"detail": detail, "retired": past[-1].end}, 404)


def _matching(snapshot: FleetSnapshot, wanted: SubjectFilter) -> list[SubjectRow]:
    rows = snapshot.rows
    for name, test in _FILTERS.items():
        if (value := getattr(wanted, name)) is not None:
            rows = [row for row in rows if test(row, value)]
    if words := set(wanted.search.casefold().split()):
        rows = [row for row in rows if all(map(_text(row).__contains__, words))]
    return rows


def _in_order(
    rows: list[SubjectRow], wanted: SubjectFilter, view: FleetView, counted: list[str]
) -> list[SubjectRow]:
    key, reverse = wanted.sort.removeprefix("-"), wanted.sort.startswith("-")
    if key in _PERIODS:
        worked = seconds_of_all(view, key, wanted.zone, tuple(counted), view.snapshot.get().at)
        rows.sort(key=lambda row: worked.get(row.report.subject, 0), reverse=reverse)
    elif key in _ORDERS:
        rows.sort(key=_ORDERS[key], reverse=reverse)
    elif reverse:
        rows.reverse()
    # Whoever types a whole id wants that one, and not the longer ids that hold it.
    if words := set(wanted.search.casefold().split()):
        rows.sort(key=lambda row: row.report.subject.casefold() not in words)
    return rows


def _text(row: SubjectRow) -> str:
    report, entry = row.report, row.entry
    parts = report.subject, report.kind, row.group, report.status, report.state, report.problem
    return " ".join(filter(None, (*parts, row.name, entry.note, *entry.tags))).casefold()


def _latest(view: FleetView, device: str) -> dict[str, float | None] | None:
    if not (latest := view.states and view.states.latest_reading(device)):
        return None
    pairs = zip(latest.columns, latest.values, strict=True)
    return {column: None if value is None else json_number(value) for column, value in pairs}


def _describe(central: Central, view: FleetView, subject: str, now: float) -> SubjectDetail:
    found = look_up(central, subject)
    if isinstance(found, Group):
        row, columns, cost = group_row(found), [], None
        members = [device_row(m) for _, m in sorted(found.members.items()) if m.shown]
    else:
        row, columns, members = device_row(found), list(found.columns), []
        cost = central.fetcher.fetch_bytes(found, 1) if found.features else None
    Annotations(view.live, view.alerts, now).add_to([row, *members])
    report = row.report
    plan = central.catalog.plans.get(report.kind)
    return SubjectDetail.of(
        row,
        None if report.model else _latest(view, subject),
        given_name=row.entry.name,
        totals=view.live.totals.of(subject, now),
        since_service=view.live.totals.since_service(subject, now),
        hours_in=states_at_work([plan] if plan else []),
        note=row.entry.note,
        columns=columns,
        value_times={column: each.at for column, each in report.values.items()},
        states=list(plan.states) if plan else [],
        wanted_model=row.wanted_model or None,
        open_alerts=[AlertEntry.of(alert, row.name) for alert in row.alerts],
        mute_reason=row.mute.reason if row.mute else None,
        can_label=view.labels is not None and not row.group,
        calibration=(view.calibrator and view.calibrator.status(subject)) or None,
        members=[SubjectSummary.of(member, None) for member in members],
        fetch_bytes=cost,
    )
