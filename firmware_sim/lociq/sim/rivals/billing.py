"""What a rival's messages cost on a link.

A rival has lociq's link, and lociq's duty to show that it is alive: an empty message after each
heartbeat's worth of silence. It also has lociq's ways to save: sleep, a site's one link, and
waiting to share a packet. Other doubts go its way: its payloads are bare, with no version or
number; it downloads no model; and its link loses nothing.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints
from lociq.sim.meter import Bill
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.playlist import Track
from lociq.sim.rivals.inputs import RivalInputs, RivalRun
from lociq.sim.series import StateSeries, moments
from lociq.sim.site import SITE_ID
from lociq.transport.costs import Costs, WireCosts
from lociq.transport.link import HANG_UP_S
from lociq.transport.upkeep import UpkeepPlan


class Session(NamedTuple):
    """A link from switching on to switching off, and its messages in the order of time."""

    track: Track
    times_s: Floats
    lengths: Ints
    on_at: float
    off_at: float


def billed(inputs: RivalInputs, run: RivalRun, options: ReplayOptions) -> Outcome:
    playlist, sessions = inputs.playlist, []
    for role, (rows, lengths) in run.messages.items():
        firsts = rows.searchsorted(inputs.bounds)
        for stream, (source, *powered) in enumerate(inputs.stretches):
            sent = slice(firsts[stream], firsts[stream + 1])
            track = playlist.tracks_by_source[source][role]
            sessions.append(Session(track, inputs.times_s[rows[sent]], lengths[sent], *powered))
    devices = len(playlist.tracks_by_source) * len(run.messages)
    plan, delay_s = options.upkeep(1 if options.site else devices), options.device.max_delay_s
    bills: defaultdict[str, Bill] = defaultdict(Bill)
    shown_s = inputs.times_s.copy()
    for number, session in enumerate([_merged(sessions, devices)] if options.site else sessions):
        packets = _in_packets(session, delay_s) if options.site or delay_s else session
        bills[session.track.id] += _session_bill(packets, options, plan)
        if delay_s and number < len(inputs.stretches):
            told = slice(None) if options.site else slice(*inputs.bounds[number : number + 2])
            leaving_s = np.append(packets.times_s, packets.off_at)
            shown_s[told] = leaving_s[leaving_s.searchsorted(shown_s[told])]
    shown = StateSeries.of(moments(inputs.moments.real, shown_s), run.states, run.confidences)
    dated = run.states if run.history is None else run.history
    history = StateSeries.of(inputs.moments, dated, ends=playlist.switched_off)
    readings = playlist.readings * len(inputs.columns) // len(inputs.model.roles)
    return Outcome(playlist, shown, history, readings, devices, [*bills.values()], delay_s)


def _merged(sessions: list[Session], devices: int) -> Session:
    """On a site's link, each message starts with the number of its device."""
    times_s = np.concatenate([session.times_s for session in sessions])
    lengths = np.concatenate([session.lengths for session in sessions])
    lengths += -(-(devices - 1).bit_length() // 8)
    order, off_at = times_s.argsort(), max(session.off_at for session in sessions)
    return Session(
        replace(sessions[0].track, id=SITE_ID), times_s[order], lengths[order], 0.0, off_at
    )


def _in_packets(session: Session, delay_s: float) -> Session:
    """A packet leaves `delay_s` after its first message, with all that have come by then."""
    times_s, firsts = session.times_s, [0]
    left_behind = times_s.searchsorted(times_s + delay_s, side="right").tolist()
    while left_behind[firsts[-1]] < len(times_s):
        firsts.append(left_behind[firsts[-1]])
    leaving_s = np.minimum(times_s[firsts] + delay_s, session.off_at)
    return session._replace(times_s=leaving_s, lengths=np.add.reduceat(session.lengths, firsts))


def _session_bill(session: Session, options: ReplayOptions, plan: UpkeepPlan) -> Bill:
    track, lengths = session.track, session.lengths
    silences_s = np.diff(session.times_s, append=session.off_at)
    first, costs = (options.costs(track.id, track.group, again) for again in (False, True))
    heartbeats = int((np.ceil(silences_s / plan.heartbeat_s) - 1).clip(0).sum())
    exchanges = heartbeats + 1 + int(np.count_nonzero(silences_s[:-1] > HANG_UP_S))
    counts = list(
        zip(*(side.tolist() for side in np.unique(lengths, return_counts=True)), strict=True)
    )
    bill = Bill(
        data_bytes=sum(count * costs.up(length) for length, count in counts),
        upkeep_bytes=first.connection_bytes + heartbeats * costs.up(0),
        payload_bits=8 * int(lengths.sum()),
        messages=len(lengths),
        connections=1,
        recurring_bytes=heartbeats * costs.up(0),
        exchanges=exchanges,
        wakeups=heartbeats + len(lengths),
        powered_s=float(session.off_at - session.on_at),
    )
    if costs.datagram:
        return bill
    topic = options.central.topics.uplink(track.id, track.group)
    sizes = [*counts, (0, heartbeats)]
    bill.mqtt_bytes = sum(n * Costs().publish(topic, length).mqtt_bytes for length, n in sizes)
    asleep, awake = _asleep(bill, costs), _awake(bill, costs)
    if costs.idle_limited and not plan.sleeps:
        return min(asleep, awake, key=lambda bill: bill.recurring_bytes)
    return asleep if plan.sleeps else awake


def _asleep(bill: Bill, costs: WireCosts) -> Bill:
    return replace(
        bill,
        upkeep_bytes=bill.upkeep_bytes + (bill.exchanges - 1) * costs.connection_bytes,
        recurring_bytes=bill.recurring_bytes + bill.exchanges * costs.connection_bytes,
        connections=bill.exchanges,
    )


def _awake(bill: Bill, costs: WireCosts) -> Bill:
    keepalive_bytes = costs.keepalive_bytes_per_s * bill.powered_s
    return replace(
        bill,
        upkeep_bytes=bill.upkeep_bytes + round(keepalive_bytes),
        recurring_bytes=bill.recurring_bytes + keepalive_bytes,
    )
