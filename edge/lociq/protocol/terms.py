"""The terms on which a device speaks: a policy, a price, and limits on its bytes."""

from bisect import bisect_right
from enum import IntEnum, IntFlag
from typing import NamedTuple

PRICES = tuple((8 + code % 8) * 2.0 ** (code // 8 - 11) for code in range(256))
"""Eight steps to a doubling, from 1/256 up. Each is exact in binary, so all platforms agree."""
DOUBLING_STEPS = 8


class Policy(IntEnum):
    PUSH = 0
    """Speak when the decision changes."""
    PULL = 1
    """Send the first boolean vector of every reading, and more when asked."""
    RAW = 2
    """Send every reading in full."""
    POLLED = 3
    """Speak only when polled."""
    CASCADE = 4
    """Run a chain's first stages, and forward the readings that pass."""


class Unit(IntEnum):
    """What a limit's period is counted in."""

    SECONDS = 0
    """The limit covers every byte on the link."""
    READINGS = 1
    """The limit covers data alone."""
    TRACE_READINGS = 2
    """As READINGS, but the period is a whole replay, so the bytes are never renewed."""


_SECONDS, _TRACE_READINGS = Unit.SECONDS, Unit.TRACE_READINGS  # looking a member up is slow


class Limit(NamedTuple):
    """At most so many bytes in any one period, wherever that period starts."""

    bytes: int
    period: int
    unit: Unit = Unit.SECONDS

    @property
    def by_time(self) -> bool:
        return self.unit == _SECONDS

    @property
    def renews(self) -> bool:
        return self.unit != _TRACE_READINGS


class WatchedColumn(NamedTuple):
    """A column whose value rides on packets, and earns one when it has moved by `step`."""

    name: str
    step: float = 0.0
    """0 means that it never earns one."""


class Threshold(NamedTuple):
    """A watched column earns a packet when it rises above `high`, or falls below `low`."""

    watched: int
    low: float
    high: float


class TermsFlags(IntFlag):
    CONFIRM = 1
    """The central is waiting to hear that these terms are in force."""
    TELL_COLUMNS = 2
    NO_MODEL = 4
    """The central has no model for this device, which should keep its readings for sampling."""
    UNKNOWN_MODEL = 8
    """Nor does it know the one that the device runs, which the device should set aside."""


class Terms(NamedTuple):
    serial: int = 0
    """Rises with each new terms for a device, so that late or repeated ones are ignored."""
    policy: Policy = Policy.PUSH
    price_code: int = 0
    """The price at which the device decides. No budget changes it."""
    flags: int = 0
    limits: tuple[Limit, ...] = ()
    watched: tuple[WatchedColumn, ...] = ()
    least_wait_readings: int = 0
    """An overloaded central has devices wait this long before they tell of a change."""
    overhead_bytes: tuple[int, ...] = ()
    """What the carrier bills for the headers of a packet and its ACK, if the operator has said."""
    spent: tuple[tuple[int, ...], ...] = ()
    """For a device that has lost its count: each limit's `SpendingWindow.parts`, at the central."""
    thresholds: tuple[Threshold, ...] = ()

    @property
    def price(self) -> float:
        return PRICES[min(self.price_code, len(PRICES) - 1)]


def price_code(price: float) -> int:
    """The code of the highest price that is not above `price`."""
    return max(bisect_right(PRICES, price) - 1, 0)
