"""The budget's figures, for those who only show them."""

from typing import NamedTuple

from lociq.budget.limit import Budget


class BudgetSummary(NamedTuple):
    budget: Budget | None
    device_cap: Budget | None
    spent_bytes: float
    """By this central, in the present period of a budget per time."""
    readings: int
    data_bytes: float
    """What those readings have cost."""
    upkeep_bytes_per_s: float
    """For the whole fleet, of which this central may serve only some shares."""
    other_bytes: float
    """Spent on no device, such as on peers, since this central started."""
    links: int = 0
    """In the whole fleet."""
    short_links: int = 0
    """Of this central's, those that have lately held news back for want of bytes."""
