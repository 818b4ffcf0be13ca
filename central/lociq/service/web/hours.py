"""Run hours: today's and this month's, the totals, the runs, and each machine's hour meter."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from lociq.fleet.plans import RolloutPlan
from lociq.model.rules import thresholds
from lociq.service.web.fields import (
    LATEST_TIME_S,
    Confirmation,
    DataclassAnswer,
    RequestBody,
    StateTotals,
    Time,
)
from lociq.service.web.view import FleetView
from lociq.store import meters
from lociq.store.runs import StoredRun
from lociq.store.time_in_state import DayBlock, days_apart, midnight, zone_named

MAX_RUNS = 5000
_AT_REST = {"off", "idle", "standby", "stopped", "resting", "paused", "finished", "empty", "0"}


class RunList(DataclassAnswer):
    runs: list[StoredRun] = Field(description="The latest `limit`, the oldest first.")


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
        now = view.time_if_known(subject)
        return RunList(runs=view.store.runs(subject, since, until, limit, now))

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
    before = view.store.seconds_at(states, _start_of(period, zone, now))
    totals = view.store.seconds_at(states, now, list(view.live.totals.latest.values()))
    return {subject: seconds - before.get(subject, 0) for subject, seconds in totals.items()}


def _start_of(period: str, zone: str, now: float) -> float:
    today = datetime.fromtimestamp(now, zone_named(zone)).date()
    return midnight(today if period == "today" else today.replace(day=1), zone_named(zone))
