"""How much of a budget is left, and how fast it may go. It serves a fleet or one device."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from lociq.budget.limit import Budget

OPENING_BYTES = 2048
"""What a token bucket gains for each device that joins, so that the device can say anything."""
DEPTH_BYTES = 32_768
"""The most that a token bucket saves up, per device."""


@dataclass(slots=True)
class Outlook:
    """What the devices under an allowance will need and earn, whatever the price."""

    devices: int = 0
    upkeep_bytes_per_s: float = 0.0
    upkeep_lump_bytes: float = 0.0
    """Upkeep is booked at each heartbeat, so this much may be spent and not yet booked."""
    readings_per_s: float = 0.0
    unreported_readings: float = 0.0
    throttled_readings: float = 0.0
    """Those of the unreported readings that throttled devices, which cannot tell, have taken."""


class Allowance(ABC):
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.spent = 0.0
        self.readings = 0.0

    def charge(self, wire_bytes: float, is_data: bool, now: float) -> None:
        self.spent += wire_bytes * is_data

    @abstractmethod
    def left(self, outlook: Outlook, now: float) -> float:
        """The bytes that may go to data without breaking the cap."""

    @abstractmethod
    def pace(self, outlook: Outlook, now: float) -> float:
        """The bytes of data per second that would use up the allowance just in time."""

    def seconds_left(self, outlook: Outlook, now: float) -> float:
        """For how long what is left has to last."""
        return math.inf

    @property
    def period_start(self) -> float:
        return 0.0

    @property
    def used_bytes(self) -> float:
        """What is spent, less what readings have earned. It outlasts a change of rate."""
        return self.spent - (0.0 if self.budget.by_time else self.budget.bytes * self.readings)


class Calendar(Allowance):
    """So many bytes per hour, day or month. Upkeep to the period's end is set aside first."""

    def __init__(self, budget: Budget, now: float) -> None:
        super().__init__(budget)
        self.start, self.end = budget.period_around(now)

    def charge(self, wire_bytes: float, is_data: bool, now: float) -> None:
        self._turn(now)
        self.spent += wire_bytes

    def left(self, outlook: Outlook, now: float) -> float:
        self._turn(now)
        upkeep = outlook.upkeep_bytes_per_s * (self.end - now) + outlook.upkeep_lump_bytes
        return self.budget.bytes - self.spent - upkeep

    def pace(self, outlook: Outlook, now: float) -> float:
        return self.left(outlook, now) / self.seconds_left(outlook, now)

    def seconds_left(self, outlook: Outlook, now: float) -> float:
        self._turn(now)
        return self.end - now

    @property
    def period_start(self) -> float:
        return self.start

    def _turn(self, now: float) -> None:
        if now >= self.end:
            self.start, self.end = self.budget.period_around(now)
            self.spent = 0.0


class Horizon(Allowance):
    """So many bytes per reading, over a number of readings that is known, as in a replay."""

    def __init__(self, budget: Budget, total_readings: int) -> None:
        super().__init__(budget)
        self._total_readings = total_readings

    def left(self, outlook: Outlook, now: float) -> float:
        return self.budget.bytes * self._total_readings - self.spent

    def pace(self, outlook: Outlook, now: float) -> float:
        return self.left(outlook, now) / self.seconds_left(outlook, now)

    def seconds_left(self, outlook: Outlook, now: float) -> float:
        to_come = max(self._total_readings - self.readings - outlook.unreported_readings, 1)
        return to_come / outlook.readings_per_s if outlook.readings_per_s else math.inf


class Bucket(Allowance):
    """So many bytes per reading, without end: each reading adds its bytes to a token bucket."""

    def left(self, outlook: Outlook, now: float) -> float:
        balance = self.budget.bytes * self.readings + OPENING_BYTES * outlook.devices - self.spent
        overflow = max(balance - self._depth(outlook), 0.0)
        self.spent += overflow
        return balance - overflow + self.budget.bytes * outlook.throttled_readings

    def pace(self, outlook: Outlook, now: float) -> float:
        """Under the rate while the bucket is low and over it when full, which keeps a reserve."""
        fill = self.left(outlook, now) / self._depth(outlook)
        return self.budget.bytes * outlook.readings_per_s * (0.8 + fill)

    def _depth(self, outlook: Outlook) -> float:
        return max(DEPTH_BYTES, 256 * self.budget.bytes) * max(outlook.devices, 1)


def allowance_for(budget: Budget, now: float, total_readings: int | None) -> Allowance:
    if budget.by_time:
        return Calendar(budget, now)
    return Bucket(budget) if total_readings is None else Horizon(budget, total_readings)
