"""Run hours: today's and this month's, the totals, the runs, and each machine's hour meter."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from lociq.fleet.plans import RolloutPlan
from lociq.model.rules import thresholds
from lociq.service.web.fields import LATEST_TIME_S, Confirmation, RequestBody, StateTotals, Time
from lociq.service.web.view import FleetView
from lociq.store.time_in_state import midnight, zone_named

MAX_RUNS = 5000
_AT_REST = {"off", "idle", "standby", "stopped", "resting", "paused", "finished", "empty", "0"}


class ColumnFigures(BaseModel):
    mean: float
    peak: float
    integral: float = Field(description="In the column's unit times hours, so Wh for watts.")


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
            figures = {
                column: ColumnFigures(mean=mean, peak=peak, integral=integral / 3600)
                for column, (mean, peak, integral) in run.figures.items()
            }
            entries.append(RunEntry.model_validate(run._asdict() | {"figures": figures}))
        return RunList(runs=entries)

    @api.get("/totals")
    def get_totals() -> FleetTotals:
        """Seconds and starts by state. Each subject's own are in /subjects."""
        return FleetTotals.model_validate({"totals": view.fleet_totals()})

    @api.post("/meters/{subject:path}")
    def set_meter(subject: str, change: MeterChange) -> Confirmation:
        """Let the totals go on from a machine's own hour meter, or record a service."""
        view.store.set_meter(subject, view.time_if_known(subject), change.hours, change.serviced)
        view.live.save_soon()  # the central reads the meters after each commit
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


def seconds_in(
    view: FleetView, period: str, zone: str, subjects: Collection[str] | None
) -> dict[str, dict[str, float]]:
    """By subject and state, in the `period` `today` or `month`."""
    now = view.now()
    today = datetime.fromtimestamp(now, zone_named(zone)).date()
    start = midnight(today if period == "today" else today.replace(day=1), zone_named(zone))
    return {
        subject: {state: each["seconds"] for state, each in totals.items() if each["seconds"] > 0}
        for subject, totals in view.store.totals_since(start, now, subjects).items()
    }
