"""A rival's best setting. It is chosen in hindsight, on the very rows that score it."""

from collections.abc import Callable

from lociq.budget.limit import Budget
from lociq.budget.settings import BudgetSettings
from lociq.sim.outcome import MONTH_S, Outcome


def _spending(outcome: Outcome, cap: Budget, month_bytes: float) -> float:
    """In the cap's own unit."""
    if cap.by_time:
        return month_bytes * cap.period_s / MONTH_S
    return outcome.bill.data_bytes / outcome.readings


def broken_cap(outcome: Outcome, caps: BudgetSettings) -> Budget | None:
    """The budget or device cap that this pace would overspend, if any."""
    fleet_bytes, link_bytes = sum(outcome.month) * len(outcome.bills), sum(outcome.busiest_month)
    for cap, month_bytes in ((caps.budget, fleet_bytes), (caps.device_cap, link_bytes)):
        if cap and _spending(outcome, cap, month_bytes) > cap.bytes:
            return cap
    return None


def merit_within(caps: BudgetSettings) -> Callable[[Outcome], tuple[float, ...]]:
    """Ranks first the most accurate within the caps, or else the cheapest."""

    def merit(outcome: Outcome) -> tuple[float, ...]:
        data_bytes, accuracy = outcome.bill.data_bytes, outcome.accuracy
        if broken_cap(outcome, caps):
            return 0, -data_bytes, accuracy or 0
        # Without labels, the most that can be afforded is the best guess.
        return (1, data_bytes) if accuracy is None else (1, accuracy, -data_bytes)

    return merit
