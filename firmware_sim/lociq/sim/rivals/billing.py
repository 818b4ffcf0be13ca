"""What a rival's messages cost on a link.

A rival has lociq's link, and lociq's duty to show that it is alive: an empty message after each
heartbeat's worth of silence. It also has lociq's ways to save on upkeep. Other doubts go its way:
its payloads are bare, with no version or number; it downloads no model; and its link loses nothing.
"""

from dataclasses import replace

import numpy as np

from lociq.agent.machine import LINGER_S
from lociq.common.arrays import Floats, Ints
from lociq.protocol.terms import Limit
from lociq.sim.meter import Bill
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.playlist import Track
from lociq.sim.rivals.inputs import RivalInputs, RivalRun
from lociq.transport.costs import Costs, WireCosts
from lociq.transport.upkeep import plan_upkeep


def billed(inputs: RivalInputs, run: RivalRun, options: ReplayOptions) -> Outcome:
    playlist, trace, bill = inputs.playlist, inputs.playlist.scored, Bill()
    devices = len(playlist.tracks_by_source) * len(run.messages)
    for role, (rows, lengths) in run.messages.items():
        for start, stop in zip(inputs.bounds, inputs.bounds[1:], strict=False):
            track = playlist.tracks_by_source[trace.source[inputs.order[start]]][role]
            sent = slice(*rows.searchsorted([start, stop]))
            off_at = inputs.times_s[stop - 1] + inputs.model.period_s
            silences_s = np.diff(inputs.times_s[rows[sent]], append=off_at)
            bill += _stream_bill(track, silences_s, lengths[sent], options, devices)
    back, readings = np.argsort(inputs.order), len(trace) * len(inputs.columns)
    beliefs = run.states[back], run.confidences[back]
    return Outcome(trace, inputs.model.classes, *beliefs, readings, devices, bill)


def _stream_bill(
    track: Track, silences_s: Floats, lengths: Ints, options: ReplayOptions, devices: int
) -> Bill:
    """`silences_s` follow each message. The first is sent as the device is switched on."""
    first, costs = (options.costs(track.id, track.group, again) for again in (False, True))
    device = options.device
    plan = plan_upkeep(_limits(options, devices), costs, device.heartbeat_s, device.sleeps)
    heartbeats = int((np.ceil(silences_s / plan.heartbeat_s) - 1).sum())
    powered_s = float(silences_s.sum())
    exchanges = heartbeats + 1 + int(np.count_nonzero(silences_s[:-1] > LINGER_S))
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
        powered_s=powered_s,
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


def _limits(options: ReplayOptions, devices: int) -> list[Limit]:
    """A device's even share of each budget per time."""
    caps = (options.central.budget, devices), (options.central.device_cap, 1)
    return [
        Limit(int(cap.bytes / among), int(cap.period_s))
        for cap, among in caps
        if cap and cap.by_time
    ]
