"""A sliding window over a device's spending: the one mechanism that makes a limit hold.

Bytes count against a limit for one period after they were spent. So no stretch of that length holds
more than the limit, wherever the carrier's own period starts, and nobody needs to know the date.
The device keeps one window for each of its limits, and the central a copy.

A *position* is a time in seconds, or a count of readings, as the limit's unit says.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Self

from lociq.protocol.terms import Limit

SLOTS = 64
"""Spending is gathered in so many slots to a period, and expires at the end of its slot."""
PARTS = 32
RESERVED_SHARE = 0.25
"""At least this share of a limit is released evenly, so a burst cannot silence a whole period."""
SHORTEST_HORIZON = 0.25
"""In periods. A pace is set for at least so long ahead, or it would follow single slots."""


class SpendingWindow:
    __slots__ = ("limit", "slots", "spent")

    def __init__(self, limit: Limit, slots: Iterable[Iterable[float]] = ()) -> None:
        self.limit = limit
        self.slots: list[list[float]] = [list(slot) for slot in slots]
        """Pairs of the position at which bytes expire and their number, the oldest first."""
        self.spent: float = sum([count for _, count in self.slots])

    @classmethod
    def from_parts(cls, limit: Limit, parts: Sequence[int], position: float) -> Self:
        width = limit.period / PARTS if limit.renews else math.inf
        return cls(limit, [(position + n * width, part) for n, part in enumerate(parts, 1) if part])

    def parts(self, position: float) -> tuple[int, ...]:
        """A short form: the bytes that expire in each coming 32nd of the period."""
        self._expire(position)
        if not self.limit.renews:
            return (math.ceil(self.spent),)
        parts, corrected = [0] * (PARTS + 1), False
        for expiry, count in self.slots:
            part = min(int((expiry - position) * PARTS / self.limit.period), PARTS)
            parts[part] += math.ceil(count)
            corrected |= count < 0  # a correction may be negative
        return tuple(max(part, 0) for part in parts) if corrected else tuple(parts)

    def add(self, wire_bytes: float, position: float) -> None:
        slots, period = self.slots, self.limit.period
        if not slots or slots[-1][0] < position + period:
            self._expire(position)
            width = period / SLOTS
            expiry = (position // width + 1) * width + period if self.limit.renews else math.inf
            slots.append([expiry, 0.0])
        slots[-1][1] += wire_bytes
        self.spent += wire_bytes

    def spare(self, position: float, reserved_rate: float = 0.0) -> float:
        """What can be spent now, such that `reserved_rate` can be spent from now on as well.

        It grows at `refill_rate` or faster, while nothing is spent.
        """
        self._expire(position)
        rate, left = self.refill_rate(reserved_rate), self.limit.bytes - self.spent
        if not rate:
            return left
        spare = self.capacity(reserved_rate)
        for expiry, count in self.slots:
            spare = min(spare, left - rate * (expiry - position))
            left += count
        return spare

    def capacity(self, reserved_rate: float = 0.0) -> float:
        """What is to spare once nothing has been spent for a period."""
        period = self.limit.period * (1 + 1 / SLOTS)
        return self.limit.bytes - self.refill_rate(reserved_rate) * period

    def left(self, position: float) -> float:
        self._expire(position)
        return self.limit.bytes - self.spent

    def least_limit(self, position: float, spare: float) -> float:
        """The lowest limit under which `spare` would still be to spare."""
        self._expire(position)
        least = counted = self.spent + spare
        for expiry, count in self.slots if self.limit.renews else ():
            least = max(
                least, counted / (1 - RESERVED_SHARE * (expiry - position) / self.limit.period)
            )
            counted -= count
        return least

    def refill_rate(self, reserved_rate: float) -> float:
        if not self.limit.renews:
            return 0.0
        return max(reserved_rate, RESERVED_SHARE * self.limit.bytes / self.limit.period)

    def pace(self, position: float) -> float:
        """The bytes per second, or per reading, that would just use up the limit."""
        self._expire(position)
        period, left = self.limit.period, self.limit.bytes - self.spent
        if not self.limit.renews:
            return left / max(period - position, 1)
        horizon = max(
            self.slots[0][0] - position if self.slots else period, SHORTEST_HORIZON * period
        )
        freed = sum(count for expiry, count in self.slots if expiry < position + horizon)
        return (left + freed) / horizon

    def ahead(self, position: float) -> float:
        """By how many bytes the spending has run ahead of an even pace, over the worst stretch."""
        self._expire(position)
        rate = self.limit.bytes / self.limit.period
        if not self.limit.renews:
            return max(self.spent - rate * position, 0.0)
        lifetime, since, most = self.limit.period * (1 + 1 / SLOTS), self.spent, 0.0
        for expiry, count in self.slots:
            most = max(most, since - rate * (position + lifetime - expiry))
            since -= count
        return most

    def age(self, span: float) -> None:
        """So much more has passed since all this spending than the positions show."""
        for slot in self.slots:
            slot[0] -= span

    def _expire(self, position: float) -> None:
        while self.slots and self.slots[0][0] <= position:
            self.spent -= self.slots.pop(0)[1]
