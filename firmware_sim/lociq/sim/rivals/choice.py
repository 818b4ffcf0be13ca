"""A rival's best setting. It is chosen in hindsight, on the very rows that score it."""

from collections.abc import Callable

from lociq.budget.limit import Budget
from lociq.budget.settings import BudgetSettings
from lociq.sim.outcome import MONTH_S, Outcome


def spending(outcome: Outcome, cap: Budget, devices: int) -> float:
    """The bytes of so many average devices, as that cap counts them."""
    if not cap.by_time:
        return outcome.bill.data_bytes / outcome.readings
    assert outcome.month
    return sum(outcome.month) * devices * cap.period_s / MONTH_S


def broken_cap(outcome: Outcome, caps: BudgetSettings) -> Budget | None:
    """The budget or device cap that this pace would overspend, if any."""
    for cap, devices in ((caps.budget, outcome.devices), (caps.device_cap, 1)):
        if cap and spending(outcome, cap, devices) > cap.bytes:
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
