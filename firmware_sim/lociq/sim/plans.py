"""A month against the caps, and the SIM plan that holds it."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

from lociq.budget.limit import Budget
from lociq.budget.settings import BudgetSettings
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import MONTH_S, Outcome

PLAN_MARGIN = 1.2
"""A plan leaves this much room for restarts, rollouts and busier months."""
_ROUND_SIZES = [factor * 10.0**power for power in range(3, 16) for factor in (1, 2, 5)]


class SimPlan(NamedTuple):
    """For one link, and for 31 days."""

    month_bytes: float
    """Of the mean link."""
    busiest_month_bytes: float
    plan_bytes: float
    """Enough for the busiest."""
    pooled_plan_bytes: float
    """Enough where the SIMs share their bytes."""

    @classmethod
    def of(cls, outcome: Outcome, options: ReplayOptions) -> Self:
        """A cap holds the bill, so no plan need be larger."""
        mean, busiest = sum(outcome.month), sum(outcome.busiest_month)
        budget, device_cap = map(per_month, (options.central.budget, options.central.device_cap))
        alone = min(plan_bytes(busiest), budget, device_cap)
        return cls(mean, busiest, alone, min(plan_bytes(mean), alone, budget / len(outcome.bills)))


def per_month(cap: Budget | None) -> float:
    return cap.bytes * MONTH_S / cap.period_s if cap and cap.by_time else math.inf


def broken_cap(outcome: Outcome, caps: BudgetSettings) -> Budget | None:
    """The budget or device cap that this pace would overspend, if any."""
    fleet_bytes, link_bytes = sum(outcome.month) * len(outcome.bills), sum(outcome.busiest_month)
    per_reading = outcome.bill.data_bytes / outcome.readings
    for cap, month_bytes in ((caps.budget, fleet_bytes), (caps.device_cap, link_bytes)):
        if cap and (month_bytes > per_month(cap) if cap.by_time else per_reading > cap.bytes):
            return cap
    return None


def plan_bytes(month_bytes: float) -> float:
    """The smallest round size that leaves the margin."""
    return next(size for size in _ROUND_SIZES if size >= PLAN_MARGIN * month_bytes)


def smaller_plans(than_bytes: float) -> Iterator[Budget]:
    return (Budget(size, "month") for size in reversed(_ROUND_SIZES) if size < than_bytes)
