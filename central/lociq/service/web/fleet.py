"""The fleet at a glance, which the page, `lociq status` and the metrics all show."""

from collections import Counter, defaultdict
from typing import Any, Literal, Self, get_args

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from lociq.fleet.events import Report, Status
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.settings import CentralSettings
from lociq.service.health import Health
from lociq.service.spending import SpendingForecast
from lociq.service.web.hours import is_at_rest
from lociq.service.web.snapshot import Concern, FleetSnapshot, SubjectRow
from lociq.service.web.states import next_steps
from lociq.service.web.view import FleetView

EXAMPLES = 4


class HealthSummary(BaseModel):
    status: Literal["ok", "standby", "unwell"]
    problems: list[str]

    @classmethod
    def of(cls, health: Health) -> Self:
        if problems := health.problems:
            return cls(status="unwell", problems=problems)
        return cls(status="standby" if health.standby else "ok", problems=[])


class StateCount(BaseModel):
    state: str
    count: int
    alarm: bool = Field(description="Whether it is one in every kind that has this state.")
    at_rest: bool = Field(description="Whether its name says so, as `off` and `idle` do.")


class KindCount(BaseModel):
    kind: str
    count: int


class ModelCount(BaseModel):
    model: str | None
    count: int


class ConcernedSubject(BaseModel):
    id: str
    name: str | None
    problem: str | None
    since: float | None = Field(description="When its state began, if it has one.")


class ConcernCount(BaseModel):
    concern: Concern
    state: str | None = Field(description="Which, if the concern is `alarm`.")
    count: int
    examples: list[ConcernedSubject]


class RolloutProgress(BaseModel):
    kind: str
    current: str | None = Field(description="Null while there is no model.")
    candidate: str | None = Field(description="The staged model.")
    percent: int = Field(description="The share of the kind that is to get the candidate.")
    targeted: int = Field(description="Devices that are to run the candidate, or else `current`.")
    waiting: int = Field(description="Devices that do not yet run the model that they should.")
    models: list[ModelCount]


class NoticeEntry(BaseModel):
    time: float
    text: str


class FleetSummary(BaseModel):
    time: float
    health: HealthSummary
    attention: list[ConcernCount] = Field(
        description="The worst first, without muted devices and what /alerts already says."
    )
    warnings: list[str] = Field(description="Of settings that seem to be mistaken.")
    next_steps: list[str] = Field(description="What waits for an operator among /states.")
    devices: int
    groups: int
    sites: int
    statuses: dict[Status, int] = Field(description="Of the devices.")
    silent: int = Field(description="Devices that are stale or offline.")
    new: int = Field(description="Devices that wait for their first model.")
    problems: int = Field(description="Devices that have a problem.")
    muted: int
    states: list[StateCount] = Field(description="All that the models have. A group counts once.")
    kinds: list[KindCount]
    tags: list[str]
    spending: SpendingForecast
    rollout: RolloutProgress = Field(description="The first of `rollouts`.")
    rollouts: list[RolloutProgress] = Field(description="One for each kind that has a model.")
    notices: list[NoticeEntry] = Field(description="The latest first. They may be over.")


def add_routes(api: APIRouter, view: FleetView) -> None:
    @api.get("/fleet")
    def get_fleet() -> FleetSummary:
        """What needs attention; counts by status, state and model; spending, with a forecast."""
        return summarise(view)

    @api.get("/plugins", response_model=dict[str, dict[str, Any]])
    def get_plugins() -> Response:
        """By name: a `headline`, and any `warnings`, `tables`, `charts` and `label_requests`."""
        return Response(view.overviews.get(), media_type="application/json")


def summarise(view: FleetView) -> FleetSummary:
    snapshot = view.snapshot.get()
    rows, reports = snapshot.rows, [row.report for row in snapshot.devices]
    statuses = Counter(report.status for report in reports)
    kinds = Counter(report.kind or "" for report in reports)
    rollouts = [_progress(kind, plan, snapshot) for kind, plan in sorted(snapshot.plans.items())]
    return FleetSummary(
        time=snapshot.at,
        health=HealthSummary.of(view.live.health()),
        attention=_attention(rows),
        warnings=_warn_of_absent_values(view.live.central.settings, reports),
        next_steps=next_steps(view.kinds.get()),
        devices=len(reports),
        groups=len(snapshot.groups),
        sites=len({report.site for report in reports} - {""}),
        statuses={status: statuses[status] for status in Status},
        silent=sum(count for status, count in statuses.items() if is_silent(status)),
        new=statuses[Status.WAITING],
        problems=sum(bool(report.problem) for report in reports),
        muted=sum(row.mute is not None for row in rows),
        states=_states(snapshot, rows),
        kinds=[KindCount(kind=kind, count=count) for kind, count in sorted(kinds.items())],
        tags=sorted(set().union(*(row.entry.tags for row in rows))),
        spending=view.spending.get(),
        rollout=rollouts[0] if rollouts else _progress("", None, snapshot),
        rollouts=rollouts,
        notices=[NoticeEntry(time=at, text=text) for at, text in reversed(snapshot.notices)],
    )


def is_silent(status: Status) -> bool:
    return status in (Status.STALE, Status.OFFLINE)


def _warn_of_absent_values(settings: CentralSettings, reports: list[Report]) -> list[str]:
    """A device sends its values with its first state, so by then a column is known to be absent."""
    if not any(report.state for report in reports):
        return []
    heard = set().union(*(report.values for report in reports))
    return [
        f"No device has sent a value of {column!r}; --value needs the name of an input's column."
        for column, _ in settings.values
        if column not in heard
    ]


def _states(snapshot: FleetSnapshot, rows: list[SubjectRow]) -> list[StateCount]:
    known = [(kind, state) for kind, plan in snapshot.plans.items() for state in plan.states]
    counts = Counter({state: 0 for _, state in known})
    # Devices that still run an earlier model may be in a state that the current one lacks.
    counts.update(filter(None, (row.report.state for row in rows if not row.group)))
    marked = snapshot.annotations.alarms
    alarms = {state for _, state in marked} - {state for _, state in set(known) - marked}
    return [
        StateCount(state=state, count=n, alarm=state in alarms, at_rest=is_at_rest(state))
        for state, n in counts.items()
    ]


def _attention(rows: list[SubjectRow]) -> list[ConcernCount]:
    found: defaultdict[tuple[Concern, str | None], list[SubjectRow]] = defaultdict(list)
    for row in rows:
        for concern in row.concerns:
            found[concern, row.report.state if concern == "alarm" else None].append(row)
    found.pop(("alert", None), None)
    return [
        ConcernCount(
            concern=concern,
            state=state,
            count=len(found[concern, state]),
            examples=list(map(_example, found[concern, state][:EXAMPLES])),
        )
        for concern, state in sorted(found, key=lambda key: (get_args(Concern).index(key[0]), key))
    ]


def _example(row: SubjectRow) -> ConcernedSubject:
    name, problem = row.name, row.report.problem or None
    since = None if row.report.state is None else row.report.since
    return ConcernedSubject(id=row.report.subject, name=name, problem=problem, since=since)


def _progress(kind: str, plan: RolloutPlan | None, snapshot: FleetSnapshot) -> RolloutProgress:
    rows = [row for row in snapshot.devices if (row.report.kind or "") == kind]
    models = Counter(row.report.model for row in rows)
    current = plan.current.id if plan else None
    candidate = plan.candidate.id if plan and plan.candidate else None
    return RolloutProgress(
        kind=kind,
        current=current,
        candidate=candidate,
        percent=plan.percent if plan else 0,
        targeted=sum(row.wanted_model == (candidate or current) for row in rows),
        waiting=sum(row.is_waiting for row in rows),
        models=[ModelCount(model=m or None, count=n) for m, n in sorted(models.items())],
    )
