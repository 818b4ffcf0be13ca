"""The central's record of one link's bytes: what it has spent, and what it may spend."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from lociq.protocol.frames import DEFAULT_HEARTBEAT_S, DEFAULT_KEEPALIVE_S, Flags, Keyframe
from lociq.protocol.terms import Limit, Terms
from lociq.protocol.topics import Topics
from lociq.protocol.window import SpendingWindow
from lociq.transport.costs import WireCosts, coap_costs, mqtt_costs
from lociq.transport.upkeep import USUAL_PACKET_BYTES, headroom_bytes, upkeep_at

PRIOR_READINGS = 10.0
MOST_UNSEEN_BYTES = 1 << 30
SHORTAGE_PERIODS = 1 / 8
_NO_TERMS = Terms()
_SLEEPS, _DATAGRAM, _ECONOMISES = int(Flags.SLEEPS), int(Flags.DATAGRAM), int(Flags.ECONOMISES)


@dataclass(slots=True, eq=False)
class Account:
    id: str
    costs: WireCosts
    heard_at: float
    opened_at: float
    heartbeat_s: int = DEFAULT_HEARTBEAT_S
    sleeps: bool = False
    economises: bool = False
    upkeep_bytes_per_s: float = 0.0
    period_s: float = 1.0
    """The model's usual time between readings."""
    model_bytes: int = 0
    short_until: float = -math.inf
    """Until then it counts as short of bytes, unless its share is doubled."""

    data_bytes: float = 0.0
    upkeep_bytes: float = 0.0
    readings: int = 0
    data_packets: int = 0
    period_bytes: float = 0.0
    """What counts against the fleet's budget in its present period."""
    usage_bytes: float | None = None
    """What the device's own meter should show by now. None until it has said."""

    share: SpendingWindow | None = None
    """The device's part of the fleet's budget, and its spending under it."""
    cap: SpendingWindow | None = None
    held_bytes: float = 0.0
    """The largest share that the device may be holding. 0 while it is gone."""
    approved_bytes: float = 0.0
    """For requests whose answers have yet to come."""
    wants_more: bool = False

    terms: Terms = _NO_TERMS
    """As last sent."""
    wishes: Terms | None = None
    """What was last found to agree with `terms`."""
    terms_outdated: bool = True
    unconfirmed_packets: int | None = None
    """The packets heard since terms were sent that the device has not confirmed."""
    needs_spent: bool = False
    """The device may not know all that it has spent, so its next terms say."""
    connection: tuple[int, int] = (0, 0)
    """The boot and the connection of the last keyframe."""
    is_new_start: bool = False
    stopped_at: float = math.inf

    _timed_readings: float = 0.0
    _timed_s: float = 0.0
    _calm_limit: Limit | None = None
    _calm_bytes: float = 0.0
    """Under that limit, a share of which less is spent is not running low."""

    def set_link(self, keyframe: Keyframe) -> None:
        self.heartbeat_s, self.sleeps = keyframe.heartbeat_s, keyframe.flags & _SLEEPS > 0
        self.economises = keyframe.flags & _ECONOMISES > 0
        self.costs, self.upkeep_bytes_per_s = _link_costs(
            keyframe.flags & _DATAGRAM > 0,
            self.sleeps,
            keyframe.heartbeat_s,
            keyframe.uplink_bytes,
            keyframe.downlink_bytes,
            keyframe.connection_bytes,
            keyframe.keepalive_bytes_per_day,
        )
        self._calm_limit = None

    def charge(self, wire_bytes: float, is_data: bool, now: float) -> None:
        if is_data:
            self.data_bytes += wire_bytes
            self.data_packets += 1
        else:
            self.upkeep_bytes += wire_bytes
        if self.usage_bytes is not None:
            self.usage_bytes += wire_bytes
        for window in (self.share, self.cap):
            if window and window.limit.by_time:
                window.add(wire_bytes, now)
            elif window and is_data:
                window.add(wire_bytes, self.readings)

    def unseen_bytes(self, metered_bytes: int, now: float) -> float:
        """What the link's meter shows beyond the books: connections, keepalives, lost packets.

        No more is believed than its own limits allow, or one false report could take the fleet's
        budget. The caller books the result.
        """
        is_new_start, self.is_new_start = self.is_new_start, False
        least = min(metered_bytes, 2 * self.costs.connection_bytes)
        # What it spent before it was known may be of any period. After a new start, its meter may
        # have lost the last one's end, or everything.
        if self.usage_bytes is None or (is_new_start and metered_bytes < self.usage_bytes):
            unseen = least if self.usage_bytes is None else min(least, self.costs.connection_bytes)
            self.usage_bytes = metered_bytes - unseen
            return unseen
        left = (w.left(now) if self.terms.limits else 0 for w in self.windows() if w.limit.by_time)
        most = max(min(left, default=MOST_UNSEEN_BYTES), self.costs.connection_bytes)
        return min(max(metered_bytes - self.usage_bytes, -self.upkeep_bytes), most)

    def shift_clock(self, step_s: float) -> None:
        self.heard_at += step_s
        self.opened_at += step_s
        self.stopped_at += step_s
        self.short_until += step_s
        for window in self.windows():
            if window.limit.by_time:
                window.age(-step_s)

    def note_shortage(self, now: float) -> None:
        """Under a tight limit a link is throttled on and off, so a shortage is remembered."""
        periods = (window.limit.period for window in self.windows() if window.limit.by_time)
        self.short_until = now + max(
            SHORTAGE_PERIODS * max(periods, default=0), 2 * self.heartbeat_s
        )

    def is_running_low(self, now: float) -> bool:
        """On its share of a budget per time: low enough to be raised before it is throttled."""
        share = self.share
        if share and share.limit is self._calm_limit and share.spent < self._calm_bytes:
            return self.economises
        if not share or not share.limit.by_time:
            return False
        capacity = share.capacity(self.upkeep_bytes_per_s)
        self._calm_limit, self._calm_bytes = share.limit, capacity / 16
        if self.economises or share.spent < self._calm_bytes:
            return self.economises
        data_per_s = share.limit.bytes / share.limit.period - self.upkeep_bytes_per_s
        even_bytes = data_per_s * (now - self.opened_at)
        is_ahead = min(share.spent, self.data_bytes) > even_bytes + self._calm_bytes
        return is_ahead or self.spare(share, now) < capacity / 4

    @property
    def packet_bytes(self) -> float:
        """The cost of this device's usual packet of data."""
        return (self.data_bytes + self.costs.up(USUAL_PACKET_BYTES)) / (self.data_packets + 1)

    @property
    def readings_per_s(self) -> float:
        prior_s = PRIOR_READINGS * self.period_s
        return (self._timed_readings + PRIOR_READINGS) / (self._timed_s + prior_s)

    def count(self, readings: int, now: float) -> None:
        self.readings += readings
        if self.held_bytes or not self.share:
            self._timed_readings += readings
            if (silent_s := now - self.heard_at) > 0:
                self._timed_s += silent_s if silent_s < self.heartbeat_s else self.heartbeat_s
        self.heard_at, self.approved_bytes = now, 0.0
        if self.unconfirmed_packets is not None:
            self.unconfirmed_packets += 1

    def windows(self) -> Iterator[SpendingWindow]:
        return filter(None, (self.share, self.cap))

    def position(self, window: SpendingWindow, now: float) -> float:
        return now if window.limit.by_time else self.readings

    def spare(self, window: SpendingWindow, now: float) -> float:
        """Beyond the device's upkeep, its headroom and what is promised."""
        if not window.limit.by_time:
            return window.spare(self.readings) - self.approved_bytes
        kept = headroom_bytes(window.limit, self.costs) + self.approved_bytes
        return window.spare(now, self.upkeep_bytes_per_s) - kept

    def pace(self, window: SpendingWindow | None, now: float) -> float:
        """The bytes of data per second that would just use up the window's limit."""
        if not window:
            return math.inf
        if window.limit.by_time:
            return max(window.pace(now) - self.upkeep_bytes_per_s, 0.0)
        return max(window.pace(self.readings_by(now)), 0.0) * self.readings_per_s

    def readings_by(self, now: float) -> float:
        """With those that no packet has counted yet. A burst is not taken for a lasting rate."""
        silent_s = min(max(now - self.heard_at, 0.0), self.heartbeat_s)
        return self.readings + silent_s * min(self.readings_per_s, 1 / self.period_s)


@lru_cache(256)
def assumed_costs(prefix: str, id_length: int) -> WireCosts:
    """Of a link that has yet to say."""
    return mqtt_costs(Topics(prefix), "d" * id_length, keepalive_s=DEFAULT_KEEPALIVE_S)


@lru_cache(256)
def _link_costs(
    datagram: bool, sleeps: bool, heartbeat_s: int, up: int, down: int, connection: int, daily: int
) -> tuple[WireCosts, float]:
    """With the upkeep in bytes per second. Most links of a fleet are alike."""
    costs = replace(
        coap_costs() if datagram else assumed_costs(Topics().prefix, 1),
        uplink_bytes=up,
        downlink_bytes=down,
        connection_bytes=connection,
        keepalive_bytes_per_s=daily / 86400,
    )
    return costs, upkeep_at(costs, heartbeat_s, sleeps).bytes_per_s
