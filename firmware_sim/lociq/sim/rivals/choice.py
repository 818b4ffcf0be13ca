"""A rival's best setting. It is chosen in hindsight, on the very rows that score it."""

from collections.abc import Callable

from lociq.budget.limit import LONGEST_PERIOD_S, Budget
from lociq.sim.month import MONTH_S
from lociq.sim.outcome import Outcome


def spending(outcome: Outcome, per: str) -> float:
    """The fleet's bytes, as a budget per reading or per length of time counts them."""
    if per == "reading":
        return outcome.bill.data_bytes / outcome.readings
    assert outcome.month
    return sum(outcome.month) * outcome.devices * LONGEST_PERIOD_S[per] / MONTH_S


def fits(outcome: Outcome, budget: Budget | None) -> bool:
    return budget is None or spending(outcome, budget.per) <= budget.bytes


def merit_within(budget: Budget | None) -> Callable[[Outcome], tuple[float, ...]]:
    """Ranks first the most accurate within the budget, or else the cheapest."""

    def merit(outcome: Outcome) -> tuple[float, ...]:
        data_bytes, accuracy = outcome.bill.data_bytes, outcome.accuracy
        if not fits(outcome, budget):
            return 0, -data_bytes, accuracy or 0
        # Without labels, the most that can be afforded is the best guess.
        return (1, data_bytes) if accuracy is None else (1, accuracy, -data_bytes)

    return merit
