"""Fitting the cost of being there, which is heartbeats, keepalives and connections, to a limit."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from lociq.protocol.terms import Limit
from lociq.transport.costs import WireCosts

USUAL_PACKET_BYTES = 16
RETRANSMISSION_BYTES = 1500
"""What TCP sends into a dead link before it gives up."""
MOST_SHARE, AWAKE_SHARE, ASLEEP_SHARE = 0.95, 0.8, 0.5
"""Upkeep above the first share of a limit is cut: to the second by rarer heartbeats, or to the
third by sleeping as well. A sleeper keeps more for its news, which needs connections too."""


class UpkeepPlan(NamedTuple):
    heartbeat_s: int
    sleeps: bool
    bytes_per_s: float
    wake_bytes: int
    """A usual packet, with its connection if the device sleeps."""


def headroom_bytes(limit: Limit, costs: WireCosts) -> float:
    """Kept free for what comes unasked: the central's answer, and retransmissions."""
    return 2 * costs.up(USUAL_PACKET_BYTES) + min(RETRANSMISSION_BYTES, limit.bytes / 16)


def workable(limit: Limit, costs: WireCosts) -> Limit:
    """A limit too small to connect under would lock the device out for good, so it is stretched
    over as many periods as that takes. The central refuses such a cap where it can foresee it."""
    if not limit.by_time:
        return limit._replace(period=max(limit.period, 1))
    periods = 1
    while (stretched := _over(limit, periods)).bytes < 2.1 * joining_bytes(stretched, costs):
        periods *= 2
    return stretched


def plan_upkeep(
    limits: Iterable[Limit], costs: WireCosts, heartbeat_s: int, sleeps: bool
) -> UpkeepPlan:
    plan = upkeep_at(costs, heartbeat_s, sleeps)
    for limit in limits:
        if not limit.by_time:
            continue
        room = limit.bytes - 2 * joining_bytes(limit, costs)
        most, awake, asleep = (
            max(min(share * limit.bytes, room), ASLEEP_SHARE * limit.bytes) / limit.period
            for share in (MOST_SHARE, AWAKE_SHARE, ASLEEP_SHARE)
        )
        if plan.bytes_per_s > most:
            can_stay = not plan.sleeps and costs.keepalive_bytes_per_s < AWAKE_SHARE * awake
            plan = _spaced(costs, plan.heartbeat_s, not can_stay, awake if can_stay else asleep)
    return plan


def _spaced(costs: WireCosts, heartbeat_s: int, sleeps: bool, bytes_per_s: float) -> UpkeepPlan:
    left = bytes_per_s if sleeps else bytes_per_s - costs.keepalive_bytes_per_s
    needed_s = math.ceil(upkeep_at(costs, heartbeat_s, sleeps).wake_bytes / left)
    return upkeep_at(costs, max(heartbeat_s, needed_s), sleeps)


def upkeep_at(costs: WireCosts, heartbeat_s: int, sleeps: bool) -> UpkeepPlan:
    packet_bytes = costs.up(USUAL_PACKET_BYTES)
    if sleeps and not costs.datagram:
        wake_bytes = packet_bytes + costs.connection_bytes
        return UpkeepPlan(heartbeat_s, True, wake_bytes / heartbeat_s, wake_bytes)
    bytes_per_s = packet_bytes / heartbeat_s + costs.keepalive_bytes_per_s
    return UpkeepPlan(heartbeat_s, False, bytes_per_s, packet_bytes)


def _over(limit: Limit, periods: int) -> Limit:
    return Limit(max(limit.bytes, 1) * periods, max(limit.period, 1) * periods, limit.unit)


def joining_bytes(limit: Limit, costs: WireCosts) -> float:
    """What a device must be able to spend at once, or it could never connect."""
    return costs.connection_bytes + 3 * costs.up(USUAL_PACKET_BYTES) + headroom_bytes(limit, costs)
