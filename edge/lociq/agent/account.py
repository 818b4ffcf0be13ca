"""A device's own bytes: its limits, what it has spent, and what it can afford.

The device pays for each packet and connection beforehand, by the link's costs, and settles with the
link's meter afterwards. It needs nobody's help for that, so its limits hold whoever is down.
"""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from lociq.protocol.terms import Limit, Unit
from lociq.protocol.window import PARTS, SpendingWindow
from lociq.transport.costs import WireCosts
from lociq.transport.upkeep import USUAL_PACKET_BYTES, headroom_bytes, plan_upkeep, workable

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


class Shortfall(NamedTuple):
    """How long until something can be afforded."""

    seconds: float = 0.0
    readings: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.seconds or self.readings)


class SpendingAccount:
    def __init__(self) -> None:
        self.windows: list[SpendingWindow] = []
        self.readings = 0
        """Over all starts: the position of the windows that count readings."""
        self.charged_bytes = 0
        """In this start."""
        self.upkeep_bytes_per_s = 0.0
        self.wake_bytes = 0
        """What a usual packet costs from rest, with the connection if the device sleeps."""
        self.has_alarms = False
        self._costs: WireCosts | None = None
        self._history_bytes_per_s = 0.0
        self._earlier_bytes = 0
        self._data_bytes = self._data_packets = 0
        self._link_bytes = 0
        """The meter's last figure, and the expected cost of what has been sent since."""
        self._central_count = self._reserved_up_to = 0
        self._before_reboot: dict[Limit, list[list[float]]] = {}

    def adopt(self, limits: Iterable[Limit], costs: WireCosts, now: float) -> None:
        """A limit that is new starts with the connection over which it came."""
        held = {(window.limit.period, window.limit.unit): window for window in self.windows}
        self.windows, self._costs = [], costs
        for limit in (workable(limit, costs) for limit in limits):
            if (window := held.get((limit.period, limit.unit))) is None:
                window = self._successor(limit, held.values(), costs, now)
            window.limit = limit
            self.windows.append(window)

    @property
    def has_limit_per_reading(self) -> bool:
        return any(not window.limit.by_time for window in self.windows)

    def recall(self, spent: Sequence[Sequence[int]], now: float) -> None:
        """Take the central's record of each limit where it shows more, as after a lost spool."""
        for index, (window, parts) in enumerate(zip(self.windows, spent, strict=False)):
            if sum(parts) > window.spent:
                position = self._position(window, now)
                self.windows[index] = SpendingWindow.from_parts(window.limit, parts, position)

    def plan(self, heartbeat_s: int, sleeps: bool) -> tuple[int, bool]:
        """Return the heartbeat and the sleeping that the limits can pay for, and reserve that."""
        assert self._costs
        plan = plan_upkeep((w.limit for w in self.windows), self._costs, heartbeat_s, sleeps)
        self.upkeep_bytes_per_s, self.wake_bytes = plan.bytes_per_s, plan.wake_bytes
        return plan.heartbeat_s, plan.sleeps

    def expect_history(self, wire_bytes: float, span_s: float) -> None:
        """Changes have taken so much in that time. News must leave them as much from now on."""
        periods = [w.limit.period for w in self.windows if w.limit.by_time]
        self._history_bytes_per_s = wire_bytes / (span_s + max(periods, default=1) / PARTS)

    def pay(self, wire_bytes: int, is_data: bool, now: float) -> None:
        """For a packet, either way."""
        self._link_bytes += wire_bytes
        self._central_count += wire_bytes
        self._charge_up_to(self._link_bytes, now)
        if is_data:
            self._data_bytes += wire_bytes
            self._data_packets += 1
        for window in self.windows if is_data else ():
            if not window.limit.by_time:
                window.add(wire_bytes, self.readings)

    @property
    def reserved_bytes(self) -> int:
        return max(self._reserved_up_to - self.charged_bytes, 0)

    def reserve(self, wire_bytes: int) -> None:
        """Set bytes aside for a connection or an answer, until the link has spent so many."""
        self._reserved_up_to = self.charged_bytes + wire_bytes

    def is_overdrawn(self, now: float) -> bool:
        """What came unasked has taken most of the headroom."""
        assert self._costs
        return any(
            window.spare(now, self.upkeep_bytes_per_s)
            < headroom_bytes(window.limit, self._costs) / 3
            for window in self.windows
            if window.limit.by_time
        )

    def settle(self, metered_bytes: int, now: float) -> None:
        self._link_bytes = metered_bytes
        self._charge_up_to(metered_bytes, now)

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

    def usage_unknown(self) -> None:
        self._central_count = -USAGE_ERROR_BYTES

    def spare(self, priority: Priority, is_data: bool, now: float) -> float:
        counted = (w for w in self.windows if is_data or w.limit.by_time)
        return min((self._spare(window, priority, now) for window in counted), default=math.inf)

    def shortfall(
        self, wire_bytes: float, data_bytes: float, priority: Priority, now: float
    ) -> Shortfall:
        """`data_bytes` is the part of `wire_bytes` that limits per reading count."""
        seconds = readings = 0.0
        for window in self.windows:
            if window.limit.by_time:
                lack = wire_bytes - self._spare(window, priority, now)
                seconds = max(seconds, lack / window.refill_rate(self._reserved_rate(priority)))
            elif data_bytes and (lack := data_bytes - self._spare(window, priority, now)) > 0:
                rate = window.refill_rate(0)
                readings = max(readings, lack / rate if rate else math.inf)
        return Shortfall(seconds, readings)

    def packets_paid_for(self, seconds: float, readings: float, slack: float, now: float) -> float:
        """The packets of news that the limits' present pace pays for in such a span, and `slack`
        of those that could be sent at once, where the limit renews."""
        assert self._costs
        packets = math.inf
        for window in self.windows:
            spare = max(self._spare(window, Priority.NEWS, now), 0)
            burst = slack * spare if window.limit.renews else 0.0
            if window.limit.by_time:
                paced = max(window.pace(now) - self._reserved_rate(Priority.NEWS), 0) * seconds
                packets = min(packets, (paced + burst) / self.wake_bytes)
            else:
                paced = max(window.pace(self.readings), 0) * readings
                packets = min(packets, (paced + burst) / self._data_packet_bytes())
        return packets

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

    def _data_packet_bytes(self) -> float:
        """The mean so far, with the history that rides along, and at first the usual size."""
        assert self._costs
        usual_bytes = self._costs.up(USUAL_PACKET_BYTES)
        return (self._data_bytes + 2 * usual_bytes) / (self._data_packets + 2)

    def _position(self, window: SpendingWindow, now: float) -> float:
        return now if window.limit.by_time else self.readings

    def _successor(
        self, limit: Limit, held: Iterable[SpendingWindow], costs: WireCosts, now: float
    ) -> SpendingWindow:
        window = SpendingWindow(limit)
        if limit.by_time:
            joining_bytes = costs.connection_bytes + 3 * costs.up(USUAL_PACKET_BYTES)
            window.add(min(self.charged_bytes, joining_bytes), now)
        elif not limit.renews:  # the trace's length was a guess
            window.add(sum(w.spent for w in held if w.limit.unit == limit.unit), self.readings)
        return window

    def _charge_up_to(self, wire_bytes: int, now: float) -> None:
        if (more := wire_bytes - self.charged_bytes) > 0:
            self.charged_bytes = wire_bytes
            for window in self.windows:
                if window.limit.by_time:
                    window.add(more, now)

    def _spare(self, window: SpendingWindow, priority: Priority, now: float) -> float:
        assert self._costs
        share = NEWS_RESERVE if priority >= Priority.BULK else 0.0
        if priority >= Priority.NEWS and self.has_alarms:
            share += ALARM_RESERVE
        if not window.limit.by_time:
            return window.spare(self.readings) - share * window.capacity()
        kept = share * window.capacity(self.upkeep_bytes_per_s)
        # An alarm leaves enough for the next heartbeat, and news for a fault as well.
        kept += headroom_bytes(window.limit, self._costs) + self.reserved_bytes
        kept += min(min(priority, Priority.NEWS) * self.wake_bytes, window.limit.bytes / 8)
        return window.spare(now, self._reserved_rate(priority)) - kept

    def _reserved_rate(self, priority: Priority) -> float:
        if priority < Priority.NEWS:
            return self.upkeep_bytes_per_s
        return self.upkeep_bytes_per_s + self._history_bytes_per_s
