"""The fleet at a glance, which the page, `lociq status` and the metrics all show."""

from collections import Counter
from typing import Literal, Self

from pydantic import BaseModel, Field

from lociq.fleet.events import Status
from lociq.service import health
from lociq.service.web.snapshot import Snapshot
from lociq.service.web.spending import Spending


class Health(BaseModel):
    status: Literal["ok", "standby", "unwell"]
    problems: list[str]

    @classmethod
    def of(cls, found: health.Health) -> Self:
        if problems := found.problems:
            return cls(status="unwell", problems=problems)
        return cls(status="standby" if found.standby else "ok", problems=[])


class StateCount(BaseModel):
    state: str
    count: int


class ModelCount(BaseModel):
    model: str | None
    count: int


class Rollout(BaseModel):
    current: str
    candidate: str | None
    percent: int = Field(description="The share of the fleet that is to get the candidate.")
    waiting: int = Field(description="Devices that run neither of the two.")
    models: list[ModelCount]


class Notice(BaseModel):
    time: float
    text: str


class Fleet(BaseModel):
    time: float
    health: Health
    devices: int
    groups: int
    statuses: dict[Status, int] = Field(description="Of the devices.")
    silent: int = Field(description="Devices that are stale or offline.")
    problems: int = Field(description="Devices that have a problem.")
    states: list[StateCount] = Field(
        description="Every class of the model. It counts groups if the model fuses, else devices."
    )
    spending: Spending
    rollout: Rollout
    notices: list[Notice] = Field(description="The latest first. Warnings of drift are here.")


def summarise(snapshot: Snapshot, spending: Spending, found: health.Health) -> Fleet:
    reports = [row.report for row in snapshot.devices]
    statuses = Counter(report.status for report in reports)
    models = Counter(report.model for report in reports)
    # Devices that still run an earlier model may be in a state that the current one lacks.
    states = Counter(dict.fromkeys(snapshot.classes, 0))
    deciding = snapshot.groups if snapshot.fused else snapshot.devices
    states.update(filter(None, (row.report.state for row in deciding)))
    return Fleet(
        time=snapshot.at,
        health=Health.of(found),
        devices=len(reports),
        groups=len(snapshot.groups),
        statuses={status: statuses[status] for status in Status},
        silent=sum(count for status, count in statuses.items() if not status.has_state),
        problems=sum(bool(report.problem) for report in reports),
        states=[StateCount(state=state, count=count) for state, count in states.items()],
        spending=spending,
        rollout=Rollout(
            current=snapshot.current,
            candidate=snapshot.candidate,
            percent=snapshot.percent,
            waiting=len(reports) - models[snapshot.current] - models[snapshot.candidate or "-"],
            models=[ModelCount(model=m or None, count=n) for m, n in sorted(models.items())],
        ),
        notices=[Notice(time=at, text=text) for at, text in reversed(snapshot.notices)],
    )
