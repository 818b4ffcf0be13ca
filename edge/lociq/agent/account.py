"""A link's own bytes: its limits, what it has spent, and what it can afford.

The agent pays for each packet and connection beforehand, by the link's costs, and settles with the
link's meter afterwards. It needs nobody's help for that, so its limits hold whoever is down.
"""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

from lociq.agent.pacing import BURST_SHARE, DEPTH_SHARE, wait_readings
from lociq.protocol.frames import DEFAULT_HEARTBEAT_S
from lociq.protocol.terms import Limit, Unit
from lociq.protocol.window import SpendingWindow
from lociq.transport.costs import WireCosts
from lociq.transport.upkeep import (
    USUAL_PACKET_BYTES,
    UpkeepPlan,
    headroom_bytes,
    plan_upkeep,
    workable,
)

ALARM_RESERVE, NEWS_RESERVE = 1 / 8, 1 / 4
"""Of the most that can be to spare: what news leaves for alarms, and what bulk leaves for news."""
USAGE_ERROR_BYTES = 128
"""The central is told the meter's figure once its own count is this far off."""


class Priority(IntEnum):
    """Each leaves bytes for those before it."""

    UPKEEP = 0
    ALARM = 1
    NEWS = 2
    BULK = 3


class SpendingAccount:
    costs: WireCosts
    """Set by `adopt`, before anything is spent."""

    def __init__(self) -> None:
        self.windows: list[SpendingWindow] = []
        self.upkeep = UpkeepPlan(DEFAULT_HEARTBEAT_S, False, 0.0, 0)
        self.economises = False
        """The limits have made the link sleep, or space its heartbeats."""
        self.readings = 0
        """Over all starts: the position of the windows that count readings."""
        self.charged_bytes = 0
        """In this start."""
        self.has_alarms = False
        self._earlier_bytes = 0
        self._link_bytes = 0
        """The meter's last figure, and the expected cost of what has been sent since."""
        self._central_count = self._reserved_up_to = 0
        self._before_reboot: dict[Limit, list[list[float]]] = {}

    def adopt(
        self, limits: Iterable[Limit], costs: WireCosts, heartbeat_s: int, sleeps: bool, now: float
    ) -> None:
        """Take up these limits, and fit the heartbeat and the sleeping to them.

        A limit that is new starts with the connection over which it came.
        """
        held = {(window.limit.period, window.limit.unit): window for window in self.windows}
        self.windows, self.costs = [], costs
        for limit in (workable(limit, costs) for limit in limits):
            if (window := held.get((limit.period, limit.unit))) is None:
                window = self._successor(limit, held.values(), now)
            window.limit = limit
            self.windows.append(window)
        self.upkeep = plan_upkeep((w.limit for w in self.windows), costs, heartbeat_s, sleeps)
        self.economises = self.upkeep.heartbeat_s > heartbeat_s or self.upkeep.sleeps > sleeps

    @property
    def has_limit_per_reading(self) -> bool:
        return any(not window.limit.by_time for window in self.windows)

    def recall(self, spent: Sequence[Sequence[int]], now: float) -> None:
        """Take the central's record of each limit where it shows more, as after a lost spool."""
        for index, (window, parts) in enumerate(zip(self.windows, spent, strict=False)):
            if sum(parts) > window.spent:
                position = self._position(window, now)
                self.windows[index] = SpendingWindow.from_parts(window.limit, parts, position)

    # Paying.

    def pay(self, wire_bytes: int, is_data: bool, now: float) -> None:
        """For a packet, either way."""
        self._central_count += wire_bytes
        self.settle(self._link_bytes + wire_bytes, now)
        for window in self.windows if is_data else ():
            if not window.limit.by_time:
                window.add(wire_bytes, self.readings)

    def settle(self, metered_bytes: int, now: float) -> None:
        self._link_bytes = metered_bytes
        if (more := metered_bytes - self.charged_bytes) > 0:
            self.charged_bytes = metered_bytes
            for window in self.windows:
                if window.limit.by_time:
                    window.add(more, now)

    @property
    def reserved_bytes(self) -> int:
        return max(self._reserved_up_to - self.charged_bytes, 0)

    def reserve(self, wire_bytes: int) -> None:
        """Set bytes aside for a connection or an answer, until the link has spent so many."""
        self._reserved_up_to = self.charged_bytes + wire_bytes

    @property
    def total_bytes(self) -> int:
        """Over all starts."""
        return self._earlier_bytes + self._link_bytes

    @property
    def usage_is_news(self) -> bool:
        """The central counts packets. Only the device sees connections and keepalives."""
        return abs(self.total_bytes - self._central_count) >= USAGE_ERROR_BYTES

    def usage_told(self) -> None:
        self._central_count = self.total_bytes

    # What can be afforded.

    def is_overdrawn(self, now: float) -> bool:
        """What came unasked has taken most of the headroom."""
        return any(
            window.spare(now, self.upkeep.bytes_per_s)
            < headroom_bytes(window.limit, self.costs) / 3
            for window in self.windows
            if window.limit.by_time
        )

    def spare(self, priority: Priority, is_data: bool, now: float) -> float:
        counted = (w for w in self.windows if is_data or w.limit.by_time)
        return min((self._spare(window, priority, now) for window in counted), default=math.inf)

    def shortfall_s(
        self, wire_bytes: float, data_bytes: float, priority: Priority, reading_s: float, now: float
    ) -> float:
        """How long until that can be afforded. Limits per reading count only the `data_bytes`."""
        seconds = 0.0
        for window in self.windows:
            if window.limit.by_time:
                lack = wire_bytes - self._spare(window, priority, now)
                seconds = max(seconds, lack / window.refill_rate(self.upkeep.bytes_per_s))
            elif data_bytes and (lack := data_bytes - self._spare(window, priority, now)) > 0:
                rate = window.refill_rate(0)
                seconds = max(seconds, math.ceil(lack / rate) * reading_s if rate else math.inf)
        return seconds

    def pace(self, reading_s: float) -> tuple[float, float]:
        """The bytes per second that the tightest limit pays for beyond upkeep, and its period."""
        return min(
            (self._rate(w, reading_s), w.limit.period * (1 if w.limit.by_time else reading_s))
            for w in self.windows
        )

    def wait_readings(self, packets: int, throttled: bool, reading_s: float, now: float) -> float:
        """By the rule of `pacing`, after so many more packets."""
        wait = 0.0
        for window in self.windows:
            limit, position = window.limit, self._position(window, now)
            cost = self.upkeep.wake_bytes if limit.by_time else self.costs.up(USUAL_PACKET_BYTES)
            rate = self._rate(window, reading_s) * reading_s
            level = self._spare(window, Priority.NEWS, now)
            if limit.renews:
                even = rate * limit.period / (reading_s if limit.by_time else 1)
                level = min(level, (BURST_SHARE + DEPTH_SHARE) * even - window.ahead(position))
            else:
                # A replay ends, so its bytes are held against what the rest would take at an even
                # pace. A wait that has begun goes on until some are over, so it varies less.
                even = rate * max(limit.period - position, 1)
                level -= (1 - DEPTH_SHARE + throttled * DEPTH_SHARE / 3) * even
            wait = max(wait, wait_readings(rate / cost, level - packets * cost, DEPTH_SHARE * even))
        return wait

    # Across starts.

    def was_off(self, seconds: float, now: float) -> None:
        """What was spent before the reboot is so much older than it was taken to be."""
        for index, window in enumerate(self.windows):
            if window.limit in self._before_reboot:
                slots = [(expiry - seconds, n) for expiry, n in self._before_reboot[window.limit]]
                self.windows[index] = SpendingWindow(window.limit, slots)
                self.windows[index].add(self.charged_bytes, now)

    def save(self) -> dict[str, Any]:
        windows = [(window.limit, list(window.slots)) for window in self.windows]
        return {"windows": windows, "readings": self.readings, "total_bytes": self.total_bytes}

    def load(
        self, saved: dict[str, Any], shift_s: float | None, unsaved_bytes: int, now: float
    ) -> None:
        """After a reboot, `shift_s` moves the saved times to the new clock. `unsaved_bytes` may
        have been spent between the last save and a power cut."""
        self.readings, self._earlier_bytes = int(saved["readings"]), int(saved["total_bytes"])
        for (count, period, unit), slots in saved["windows"]:
            window = SpendingWindow(Limit(count, period, Unit(unit)), slots)
            self.windows.append(window)
            if window.limit.by_time and shift_s is not None:
                window.age(-shift_s)
                window.add(unsaved_bytes, now)
                self._before_reboot[window.limit] = [list(slot) for slot in window.slots]
            else:
                window.add(unsaved_bytes, self._position(window, now))

    def _position(self, window: SpendingWindow, now: float) -> float:
        return now if window.limit.by_time else self.readings

    def _rate(self, window: SpendingWindow, reading_s: float) -> float:
        rate = max(window.limit.bytes, 1) / window.limit.period
        return (
            max(rate - self.upkeep.bytes_per_s, rate / 64)
            if window.limit.by_time
            else rate / reading_s
        )

    def _successor(
        self, limit: Limit, held: Iterable[SpendingWindow], now: float
    ) -> SpendingWindow:
        window = SpendingWindow(limit)
        if limit.by_time:
            joining_bytes = self.costs.connection_bytes + 3 * self.costs.up(USUAL_PACKET_BYTES)
            window.add(min(self.charged_bytes, joining_bytes), now)
        elif not limit.renews:  # the trace's length was a guess
            window.add(sum(w.spent for w in held if w.limit.unit == limit.unit), self.readings)
        return window

    def _spare(self, window: SpendingWindow, priority: Priority, now: float) -> float:
        share = NEWS_RESERVE if priority >= Priority.BULK else 0.0
        if priority >= Priority.NEWS and self.has_alarms:
            share += ALARM_RESERVE
        if not window.limit.by_time:
            return window.spare(self.readings) - share * window.capacity()
        kept = share * window.capacity(self.upkeep.bytes_per_s)
        # An alarm leaves enough for the next heartbeat, and news for a fault as well.
        kept += headroom_bytes(window.limit, self.costs) + self.reserved_bytes
        kept += min(min(priority, Priority.NEWS) * self.upkeep.wake_bytes, window.limit.bytes / 8)
        return window.spare(now, self.upkeep.bytes_per_s) - kept
