"""Will the budget hold? What the period has cost so far, and what it will have cost by its end.

Data is forecast from its recent pace. Upkeep is forecast from the connected devices' settings and
not from its pace, which a model's download would swell for days. Neither can pass the links' caps.
"""

import math
from itertools import accumulate
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from lociq.budget.limit import Budget, format_bytes
from lociq.budget.summary import BudgetSummary
from lociq.store.history import Store

HOUR_S, DAY_S = 3600, 86400
LONGEST_PACE_S = 7 * DAY_S
"""A week takes in both working days and days off."""
SHORTEST_PACE_S = 60
_MONTHLY = Budget.parse("1B/month")

BudgetVerdict = Literal["holds", "tight", "over"]


class SpendingForecast(BaseModel):
    budget: str | None
    device_cap: str | None
    period: str = Field(description="Such as `day` or `month`, in UTC.")
    start: float
    end: float
    limit_bytes: int | None = Field(description="Null unless the budget is per time.")
    spent_bytes: int = Field(description="Data and upkeep, over all the centrals of the fleet.")
    forecast_bytes: int | None = Field(description="By the period's end, if prices stood still.")
    verdict: BudgetVerdict | None = Field(
        description="`tight`: the budget or a cap holds only by making devices say less. "
        "`over`: the budget does not hold."
    )
    outlook: str = Field(description="The same in a sentence.")
    curve: list[tuple[float, int]] = Field(description="Times, and the bytes spent by then.")


class LedgerStep(NamedTuple):
    """An hour, or a day if the period is longer than a month."""

    start: float
    """For the fleet's first step, the moment at which the fleet began."""
    data_bytes: float
    upkeep_bytes: float


class _Period(NamedTuple):
    name: str
    start: float
    end: float

    @classmethod
    def of(cls, budget: Budget | None, now: float) -> "_Period":
        """Without a budget per time, spending is shown by the month."""
        calendar = budget if budget and budget.by_time else _MONTHLY
        return cls(calendar.per, *calendar.period_around(now))

    @property
    def step_s(self) -> int:
        return HOUR_S if self.end - self.start <= 31 * DAY_S else DAY_S

    def pace_since(self, now: float) -> float:
        return (now - min(self.end - self.start, LONGEST_PACE_S)) // self.step_s * self.step_s


def read_ledger(
    store: Store, budget: Budget | None, started_at: float, now: float
) -> list[LedgerStep]:
    """Of the period, and of enough before it to tell the pace. `started_at` is this central's."""
    period = _Period.of(budget, now)
    since = min(period.start, period.pace_since(now))
    steps = [LedgerStep(*step) for step in store.spending(since, now, period.step_s)]
    began = min([started_at, *(version.added_at for version in store.models())])
    if steps and 0 < began - steps[0].start < period.step_s:
        steps[0] = steps[0]._replace(start=began)
    return steps


def forecast(summary: BudgetSummary, ledger: list[LedgerStep], now: float) -> SpendingForecast:
    budget, period = summary.budget, _Period.of(summary.budget, now)
    within = [step for step in ledger if step.start >= period.start]
    totals = list(accumulate((step.data_bytes + step.upkeep_bytes for step in within), initial=0.0))
    # The ledger trails the central by a moment, and by longer while the store is away.
    spent = max(totals[-1], summary.spent_bytes)
    curve = [(step.start, round(total)) for step, total in zip(within, totals, strict=False)]
    most = max(spent, _most_under_caps(summary, period, spent, now))
    committed = spent + summary.upkeep_bytes_per_s * (period.end - now)
    pace = _data_bytes_per_s(ledger, period.pace_since(now), now)
    wanted = None if pace is None else committed + pace * (period.end - now)
    expected = None if wanted is None else min(wanted, most)
    outlook = "There is too little history for a forecast."
    if expected is not None:
        outlook = f"At this pace the {period.name} will cost {format_bytes(expected)}."
    if budget and not budget.by_time and summary.readings:
        each = format_bytes(round(summary.data_bytes / summary.readings, 2))
        outlook = f"Data has cost {each} a reading so far. {outlook}"
    verdict: BudgetVerdict | None = None
    if overrun := _overrun(summary, spent, min(committed, most)):
        verdict, outlook = "over", overrun
    elif shortage := _shortage(summary, wanted or 0, most):
        verdict, outlook = "tight", f"{outlook} {shortage}"
    elif (budget or summary.device_cap) and expected is not None:
        verdict = "holds"
    return SpendingForecast(
        budget=str(budget) if budget else None,
        device_cap=str(summary.device_cap) if summary.device_cap else None,
        period=period.name,
        start=period.start,
        end=period.end,
        limit_bytes=round(budget.bytes) if budget and budget.by_time else None,
        spent_bytes=round(spent),
        forecast_bytes=None if expected is None else round(expected),
        verdict=verdict,
        outlook=outlook,
        curve=[*curve, (now, round(spent))],
    )


def _data_bytes_per_s(ledger: list[LedgerStep], since: float, now: float) -> float | None:
    if not ledger or (watched_s := now - max(since, ledger[0].start)) < SHORTEST_PACE_S:
        return None
    return sum(step.data_bytes for step in ledger if step.start >= since) / watched_s


def _most_under_caps(summary: BudgetSummary, period: _Period, spent: float, now: float) -> float:
    """A cap holds for any stretch of its length."""
    if not ((cap := summary.device_cap) and cap.by_time and summary.links):
        return math.inf
    all_caps, left = summary.links * cap.bytes, math.ceil((period.end - now) / cap.period_s)
    return all_caps if cap.period_s >= period.end - period.start else spent + left * all_caps


def _overrun(summary: BudgetSummary, spent: float, committed: float) -> str:
    """Why the budget does not hold, if it does not. `committed` is with no more data."""
    if not (budget := summary.budget):
        return ""
    if not budget.by_time:
        each = summary.data_bytes / summary.readings if summary.readings else 0
        said = f"Data has cost {format_bytes(round(each, 2))} a reading so far."
        cause = "A new fleet's first messages cost more than its readings earn."
        return f"{said} {cause}" if each > budget.bytes else ""
    if spent > budget.bytes:
        return f"The {budget.per} has cost {format_bytes(spent)} already; raise --budget."
    if committed > budget.bytes:
        return (
            f"Upkeep will bring the {budget.per} to {format_bytes(committed)} with no more data; "
            "raise --budget, or lengthen the agents' --keepalive and --heartbeat."
        )
    return ""


def _shortage(summary: BudgetSummary, wanted: float, most: float) -> str:
    """A throttled link spends only what it may, so a low forecast does not rule a shortage out."""
    budget = summary.budget
    if summary.short_links and (budget or summary.device_cap):
        short = f"{summary.short_links:,} of {summary.links:,}"
        return f"Links that are short of bytes, and tell changes later: {short}."
    if budget and budget.by_time and min(wanted, most) > budget.bytes:
        return "To keep within the budget, devices will tell changes later."
    return "To keep within --device-cap, devices will tell changes later." if wanted > most else ""
