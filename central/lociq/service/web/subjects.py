"""Devices and groups as the API shows them: one in full, or a page of those that match."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field

from lociq.fleet.central import Central
from lociq.fleet.events import Status
from lociq.fleet.groups import Group
from lociq.fleet.shadow import DeviceShadow
from lociq.service.web.snapshot import Row, Snapshot, device_row, group_row

MAX_PAGE_ROWS = 1000
_TROUBLE = {Status.OFFLINE: 0, Status.STALE: 1, Status.THROTTLED: 2}
_ORDERS: dict[str, Callable[[Row], Any]] = {
    "status": lambda row: _TROUBLE.get(row.report.status, 3 if row.report.problem else 4),
    "state": lambda row: (row.report.state is None, row.report.state or ""),
    "confidence": lambda row: math.inf if row.report.state is None else row.report.confidence,
    "heard": lambda row: row.heard_at,
    "model": lambda row: row.report.model,
    "bytes": lambda row: row.data_bytes + row.upkeep_bytes,
}


class Subject(BaseModel):
    id: str = Field(description="A device's id, or `group/NAME`.")
    status: Status
    state: str | None = Field(description="Null while the subject is stale or offline.")
    last_state: str | None
    confidence: float | None
    heard: float | None = Field(description="The time of its last frame.")
    model: str | None
    problem: str | None
    group: str | None
    role: str | None
    data_bytes: int = Field(description="Since it first joined, as is `upkeep_bytes`.")
    upkeep_bytes: int

    @classmethod
    def of(cls, row: Row, **more: Any) -> Self:
        report = row.report
        return cls(
            id=report.subject,
            status=report.status,
            state=report.state,
            last_state=report.last_state,
            confidence=None if report.state is None else report.confidence,
            heard=row.heard_at if math.isfinite(row.heard_at) else None,
            model=report.model or None,
            problem=report.problem or None,
            group=row.group or None,
            role=row.role or None,
            data_bytes=round(row.data_bytes),
            upkeep_bytes=round(row.upkeep_bytes),
            **more,
        )


class Detail(Subject):
    members: list[Subject] = Field(description="A group's, each with its own view of the state.")
    fetch_bytes: int | None = Field(description="The most that fetching a raw reading costs.")


class Page(BaseModel):
    total: int = Field(description="How many match.")
    offset: int
    items: list[Subject]


class Filter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    search: str = Field(
        "", max_length=200, description="Words that its id, group, state or problem all hold."
    )
    kind: Literal["device", "group"] | None = None
    status: Literal["live", "asleep", "throttled", "stale", "offline", "silent"] | None = Field(
        None, description="`silent` is stale or offline."
    )
    state: str | None = None
    model: str | None = Field(None, description="A model's id, or `none`.")
    problem: bool | None = None
    sort: str = Field(
        "status",
        pattern=f"^-?({'|'.join(['id', *_ORDERS])})$",
        description="`status` puts trouble first. A leading `-` reverses the order.",
    )
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=0, le=MAX_PAGE_ROWS)


def find_page(snapshot: Snapshot, wanted: Filter) -> Page:
    rows = snapshot.groups * (wanted.kind != "device") + snapshot.devices * (wanted.kind != "group")
    if wanted.status == "silent":
        rows = [row for row in rows if not row.report.status.has_state]
    elif wanted.status:
        rows = [row for row in rows if row.report.status == wanted.status]
    if wanted.state is not None:
        rows = [row for row in rows if row.report.state == wanted.state]
    if wanted.model:
        rows = [row for row in rows if (row.report.model or "none") == wanted.model]
    if wanted.problem is not None:
        rows = [row for row in rows if bool(row.report.problem) == wanted.problem]
    if words := set(wanted.search.casefold().split()):
        rows = [row for row in rows if all(map(_text(row).__contains__, words))]
    if order := _ORDERS.get(wanted.sort.removeprefix("-")):
        rows.sort(key=order, reverse=wanted.sort.startswith("-"))
    elif wanted.sort == "-id":
        rows.reverse()
    if words:  # whoever types a whole id wants that one, and not the longer ids that hold it
        rows.sort(key=lambda row: row.report.subject.casefold() not in words)
    items = [Subject.of(row) for row in rows[wanted.offset : wanted.offset + wanted.limit]]
    return Page(total=len(rows), offset=wanted.offset, items=items)


def look_up(central: Central, subject: str) -> DeviceShadow | Group:
    name = subject.removeprefix("group/")
    found = central.devices.get(name) if name == subject else central.groups.get(name)
    if not (found and found.shown):
        raise HTTPException(404, f"this central has heard nothing of {subject[:80]!r}")
    return found


def describe(central: Central, subject: str) -> Detail:
    found = look_up(central, subject)
    if isinstance(found, Group):
        members = [Subject.of(device_row(m)) for _, m in sorted(found.members.items()) if m.shown]
        return Detail.of(group_row(found), members=members, fetch_bytes=None)
    cost = central.fetcher.fetch_bytes(found, 1) if found.loaded_model else None
    return Detail.of(device_row(found), members=[], fetch_bytes=cost)


def _text(row: Row) -> str:
    report = row.report
    return f"{report.subject} {row.group} {report.state or ''} {report.problem}".casefold()
