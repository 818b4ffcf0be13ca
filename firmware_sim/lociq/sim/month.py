"""What a month costs at a replay's pace, connected and asleep.

Upkeep is worked out from the tariff and not scaled up from the bill: a short trace holds a
connection that is paid once, and none of the keepalives that are paid for ever.
"""

import math
from dataclasses import replace

from lociq.budget.costs import LinkProfile, link_costs
from lociq.budget.limit import LONGEST_PERIOD_S, format_bytes
from lociq.sim.outcome import Month, Outcome
from lociq.sim.playlist import Playlist
from lociq.sim.replay import ReplayOptions

MONTH_S, DAY_S = LONGEST_PERIOD_S["month"], LONGEST_PERIOD_S["day"]


def with_month(
    outcome: Outcome, playlist: Playlist, options: ReplayOptions, heartbeats: bool = True
) -> Outcome:
    bill, device, track = outcome.bill, options.device, playlist.tracks[-1]
    pace = device.heartbeat_s, device.keepalive_s
    habits = LinkProfile(track.id, track.group, track.role, *pace, sleeps=False, tls=device.tls)
    tariff = link_costs(habits, playlist.model.roles[-1].part, options.central)
    heartbeat_bytes = (tariff.upkeep_per_s - tariff.keepalive_per_s) * device.heartbeat_s

    frames_per_s = bill.messages / bill.powered_s
    beats_per_s = heartbeats * _beats_per_s(frames_per_s, device.heartbeat_s)
    dials_per_s = bill.connections / bill.powered_s if device.sleeps else frames_per_s + beats_per_s
    asleep_per_s = dials_per_s * tariff.connection + beats_per_s * heartbeat_bytes
    awake_per_s = tariff.upkeep_per_s if heartbeats else tariff.keepalive_per_s
    month = Month(
        data_bytes=bill.data_bytes / bill.powered_s * MONTH_S,
        upkeep_bytes=(asleep_per_s if device.sleeps else awake_per_s) * MONTH_S,
    )
    if not heartbeats:
        return replace(outcome, month=month)

    saved_bytes = (awake_per_s - asleep_per_s) * MONTH_S
    paying_per_day = (awake_per_s - beats_per_s * heartbeat_bytes) / tariff.connection * DAY_S
    verdict = "pays: it saves" if saved_bytes > 0 else "does not pay: it adds"
    headline = (
        f"{verdict} {format_bytes(abs(saved_bytes))} a month. At {format_bytes(tariff.connection)} "
        f"each, it pays below {paying_per_day:,.0f} connections a day, "
        f"and this pace needs {dials_per_s * DAY_S:,.0f}"
    )
    if saved_bytes <= 0 and frames_per_s < tariff.keepalive_per_s / tariff.connection:
        headline += "; a longer --heartbeat would make it pay"
    sleeping = {
        "headline": headline,
        "saves_bytes_per_month": saved_bytes,
        "connection_bytes": tariff.connection,
        "connections_per_day": dials_per_s * DAY_S,
        "pays_below_per_day": paying_per_day,
    }
    return replace(outcome, month=month, extras=outcome.extras | {"sleeping": sleeping})


def _beats_per_s(frames_per_s: float, heartbeat_s: float) -> float:
    """A sleeper's heartbeat falls due only after a whole silence. Frames are taken as Poisson."""
    if not frames_per_s:
        return 1 / heartbeat_s
    return frames_per_s / math.expm1(min(frames_per_s * heartbeat_s, 100))
