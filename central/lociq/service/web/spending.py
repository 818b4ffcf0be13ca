"""Will the budget hold? What the period has cost so far, and what it will have cost by its end.

Data is forecast from its recent pace. Upkeep is forecast from the connected devices' settings and
not from its pace, which a model's download would swell for days.
"""

from itertools import accumulate
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from lociq.budget.limit import LONGEST_PERIOD_S, Budget, format_bytes
from lociq.fleet.events import Status
from lociq.service.web.snapshot import Snapshot
from lociq.store.history import Store

HOUR_S = 3600
LONGEST_PACE_S = 7 * 86400
"""A week takes in both working days and days off."""
SHORTEST_PACE_S = 60

Verdict = Literal["holds", "tight", "over"]


class Spending(BaseModel):
    budget: str | None
    period: str = Field(description="`hour`, `day` or `month`, in UTC.")
    start: float
    end: float
    limit_bytes: int | None = Field(description="Null unless the budget is per time.")
    spent_bytes: int = Field(description="Data and upkeep, over all the centrals of the fleet.")
    forecast_bytes: int | None = Field(description="By the period's end, if prices stood still.")
    verdict: Verdict | None = Field(
        description="`tight`: it holds only by making devices say less. `over`: upkeep breaks it."
    )
    outlook: str = Field(description="The same in a sentence.")
    curve: list[tuple[float, int]] = Field(description="Times, and the bytes spent by then.")


class Hour(NamedTuple):
    start: float
    """For the fleet's first hour, the moment at which it began."""
    data_bytes: float
    upkeep_bytes: float


def calendar_of(budget: Budget | None) -> Budget:
    """Without a budget per time, spending is shown by the month."""
    return budget if budget and budget.by_time else Budget(0, "month")


def read_hours(store: Store, budget: Budget | None, now: float) -> list[Hour]:
    """The ledger of the period, and of enough before it to tell the pace."""
    calendar = calendar_of(budget)
    since = min(calendar.period_around(now)[0], _pace_since(calendar, now))
    hours = [Hour(*step) for step in store.spending(since, now, HOUR_S)]
    began = min((version.added_at for version in store.models()), default=since)
    if hours and 0 < began - hours[0].start < HOUR_S:
        hours[0] = hours[0]._replace(start=began)
    return hours


def assess(snapshot: Snapshot, hours: list[Hour]) -> Spending:
    books, now = snapshot.books, snapshot.at
    budget, calendar = books.budget, calendar_of(books.budget)
    start, end = calendar.period_around(now)
    within = [hour for hour in hours if hour.start >= start]
    totals = list(accumulate((hour.data_bytes + hour.upkeep_bytes for hour in within), initial=0.0))
    # The ledger trails the central by a moment, and by longer while the store is away.
    spent = max(totals[-1], books.spent_bytes)
    curve = [(hour.start, round(total)) for hour, total in zip(within, totals, strict=False)]
    committed = spent + books.upkeep_bytes_per_s * (end - now)
    pace = _data_bytes_per_s(hours, _pace_since(calendar, now), now)
    forecast = None if pace is None else committed + pace * (end - now)
    if budget and not budget.by_time:
        verdict, outlook = _judge_per_reading(snapshot, forecast)
    else:
        verdict, outlook = _judge_per_time(calendar, committed, forecast)
    return Spending(
        budget=str(budget) if budget else None,
        period=calendar.per,
        start=start,
        end=end,
        limit_bytes=round(calendar.bytes) or None,
        spent_bytes=round(spent),
        forecast_bytes=None if forecast is None else round(forecast),
        verdict=verdict,
        outlook=outlook,
        curve=[*curve, (now, round(spent))],
    )


def _pace_since(calendar: Budget, now: float) -> float:
    return (now - min(LONGEST_PERIOD_S[calendar.per], LONGEST_PACE_S)) // HOUR_S * HOUR_S


def _data_bytes_per_s(hours: list[Hour], since: float, now: float) -> float | None:
    if not hours or (watched_s := now - max(since, hours[0].start)) < SHORTEST_PACE_S:
        return None
    return sum(hour.data_bytes for hour in hours if hour.start >= since) / watched_s


def _expectation(period: str, forecast: float | None) -> str:
    if forecast is None:
        return "There is too little history for a forecast."
    return f"At this pace the {period} will cost {format_bytes(forecast)}."


def _judge_per_time(
    budget: Budget, committed: float, forecast: float | None
) -> tuple[Verdict | None, str]:
    if budget.bytes and committed > budget.bytes:
        return "over", (
            f"Upkeep will bring the {budget.per} to {format_bytes(committed)} with no more data; "
            "raise --budget, or lengthen the agents' --keepalive and --heartbeat."
        )
    expectation = _expectation(budget.per, forecast)
    if forecast is None or not budget.bytes:
        return None, expectation
    if forecast > budget.bytes:
        return (
            "tight",
            f"{expectation} Prices rise to keep within the budget, so states come later.",
        )
    return "holds", expectation


def _judge_per_reading(snapshot: Snapshot, forecast: float | None) -> tuple[Verdict | None, str]:
    expectation = _expectation("month", forecast)
    if not (readings := snapshot.books.readings):
        return None, expectation
    each = sum(row.data_bytes for row in snapshot.devices) / readings
    throttled = any(row.report.status is Status.THROTTLED for row in snapshot.devices)
    outlook = f"Data has cost {format_bytes(round(each, 2))} a reading so far. {expectation}"
    return "tight" if throttled else "holds", outlook
