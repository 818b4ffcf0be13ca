"""What an operator decides about spending."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lociq.budget.limit import Budget
from lociq.protocol.terms import Policy
from lociq.protocol.topics import SHARES, Topics
from lociq.transport.costs import DEFAULT_OVERHEAD_BYTES


@dataclass(frozen=True)
class BudgetSettings:
    policy: Policy = Policy.PUSH
    budget: Budget | None = None
    device_cap: Budget | None = None
    price: float | None = None
    """At which devices decide. None takes the model's, below which more bytes buy nothing."""
    devices: int | None = None
    """The size of the fleet, where it is known before the devices join."""
    trace_readings: Mapping[str, int] | None = None
    """All the readings that each device will ever take, which only a replay knows."""
    overhead_bytes: int = DEFAULT_OVERHEAD_BYTES
    topics: Topics = field(default_factory=Topics)
    shares: tuple[int, ...] = tuple(range(SHARES))
    """The consecutive shares of the fleet that this central serves."""
