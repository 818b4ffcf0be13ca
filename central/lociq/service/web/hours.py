"""Run hours: today's and this month's, the totals, the runs, and each machine's hour meter."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from lociq.fleet.plans import RolloutPlan
from lociq.model.rules import thresholds
from lociq.service.web.fields import LATEST_TIME_S, Confirmation, RequestBody, StateTotals, Time
from lociq.service.web.view import FleetView
from lociq.store import meters
from lociq.store.history import Store
from lociq.store.runs import units_per_kw
from lociq.store.time_in_state import DayBlock, days_apart, midnight, zone_named

MAX_RUNS = 5000
LATE_CHANGES_S = 60
"""A change that is dated to before midnight may take so long to move a row in the order."""
_AT_REST = {"off", "idle", "standby", "stopped", "resting", "paused", "finished", "empty", "0"}


class ColumnFigures(BaseModel):
    mean: float
    peak: float
    integral: float = Field(description="In the column's unit times hours, so Wh for watts.")
    kwh: float | None = Field(description="If the column's name says that it is a power.")


class RunEntry(BaseModel):
    state: str
    start: float
    end: float | None = Field(description="Null while it goes on.")
    seconds: float
    figures: dict[str, ColumnFigures] = Field(description="By `--value` column, once it has ended.")


class RunList(BaseModel):
    runs: list[RunEntry] = Field(description="The latest `limit`, the oldest first.")


class FleetTotals(BaseModel):
    totals: StateTotals = Field(description="Of this central's devices, without their own meters.")


class MeterChange(RequestBody):
    hours: dict[str, float] = Field({}, description="By state: what the machine's own meter reads.")
    serviced: bool = Field(False, description="Start the service counter again from 0.")


def add_routes(api: APIRouter, view: FleetView) -> None:
    @api.get("/runs/{subject:path}")
    def list_runs(
        subject: str,
        since: Time = 0,
        until: Time = LATEST_TIME_S,
        limit: Annotated[int, Query(ge=1, le=MAX_RUNS)] = 100,
    ) -> RunList:
        """Each stretch in one state, with its length."""
        entries = []
        for run in view.store.runs(subject, since, until, limit, view.time_if_known(subject)):
            figures = {column: _figures(column, *each) for column, each in run.figures.items()}
            entries.append(RunEntry.model_validate(run._asdict() | {"figures": figures}))
        return RunList(runs=entries)

    @api.get("/totals")
    def get_totals() -> FleetTotals:
        """Seconds and starts by state. Each subject's own are in /subjects."""
        return FleetTotals.model_validate({"totals": view.fleet_totals()})

    @api.post("/meters/{subject:path}")
    def set_meter(subject: str, change: MeterChange) -> Confirmation:
        """Let the totals go on from a machine's own hour meter, or record a service."""
        now = view.time_if_known(subject)
        with view.store.database.writing() as connection:
            meters.edit(connection, subject, change.hours, change.serviced, now)
        view.change(lambda *_: None)  # the central reads the meters with each commit
        done = "Recorded the service" if change.serviced else "Set the hour meter"
        return Confirmation(detail=f"{done} of {subject}.")


def _figures(column: str, mean: float, peak: float, integral_s: float) -> ColumnFigures:
    integral, per_kw = integral_s / 3600, units_per_kw(column)
    kwh = integral / per_kw if per_kw else None
    return ColumnFigures(mean=mean, peak=peak, integral=integral, kwh=kwh)


def is_at_rest(state: str) -> bool:
    return state.casefold() in _AT_REST


def states_at_work(plans: Iterable[RolloutPlan]) -> list[str]:
    """A guess at which states are run hours. Whatever shows those hours also names these."""
    found: list[str] = []
    for plan in plans:
        tested = [plan.name_of(each.state) for each in thresholds(plan.current)]
        working = [state for state in tested or plan.states if not is_at_rest(state)]
        found += working if set(working) != set(plan.states) else working[:1]
    return list(dict.fromkeys(found))


def seconds_by_state(
    view: FleetView, period: str, zone: str, subjects: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Of each subject, in the `period` `today` or `month`, which is read as one long day."""
    now = view.now()
    block = DayBlock([date.min], [_start_of(period, zone, now), now])
    with view.store.database.reading() as connection:
        return {subject: day.seconds for subject, day in days_apart(connection, subjects, block)}


@lru_cache(4)
def seconds_of_all(
    view: FleetView, period: str, zone: str, states: tuple[str, ...], now: float
) -> dict[str, float]:
    """In those states together. It is kept, as `now` is a snapshot's and so comes again."""
    before = seconds_at(view.store, states, _start_of(period, zone, now), now // LATE_CHANGES_S)
    totals = view.store.seconds_at(states, now, list(view.live.totals.latest.values()))
    return {subject: seconds - before.get(subject, 0) for subject, seconds in totals.items()}


@lru_cache(4)
def seconds_at(store: Store, states: tuple[str, ...], at: float, _: float) -> dict[str, float]:
    return store.seconds_at(states, at)


def _start_of(period: str, zone: str, now: float) -> float:
    today = datetime.fromtimestamp(now, zone_named(zone)).date()
    return midnight(today if period == "today" else today.replace(day=1), zone_named(zone))
