"""The three promises, checked at every instant of a schedule that has been played.

The devices' decisions, what the central showed and every byte are recorded with their times. Each
is constant between two events, so a check at every event misses nothing.
"""

import math
from bisect import bisect_right
from collections import Counter
from itertools import groupby, pairwise
from typing import NamedTuple

from lociq.protocol.terms import Policy
from lociq.service.clock import MAX_SETBACK_S
from lociq.transport.mqtt.connection import ANSWER_S
from tests.sim.faults.schedule import HEARTBEAT_S, KEEPALIVE_S, MAX_DELAY_S
from tests.sim.faults.sensors import PERIOD_S

UNSOUND_READINGS, BLANK_READINGS = 3, 10
"""So many such readings may pass before the device has no state."""
OVERDUE_S = 10
RETRANSMITTED_S = {"mqtt": ANSWER_S, "coap": 35}
"""For so long a link may hold a packet back, and still deliver it."""
EXCHANGES = {"mqtt": 1, "coap": 3}
"""CoAP sends one packet at a time, so a change may also wait for the packets ahead of it."""


class BrokenPromiseError(AssertionError):
    pass


class Findings(NamedTuple):
    link: str
    """The row of the table in docs/faults.md."""
    wrong_s: float
    """The longest that a state was shown as current after the device had left it."""
    wrong_share: float
    """The same, as a share of its limit."""
    cap_share: float
    changes: int
    late_changes: int


def check(schedule):
    wrong = [_check_shown(schedule, *pair) for pair in _subjects(schedule)]
    for device in schedule.devices:
        _check_sound(device)
        _check_history(schedule, device)
        _check_recovered(schedule, device)
    history = [change for changes in schedule.world.history.values() for change in changes]
    link, wrong_s, share = max(wrong, key=lambda found: found[2])
    late = sum(change.late for change in history)
    return Findings(link, wrong_s, share, _check_caps(schedule), len(history), late)


def _require(holds, promise, text):
    if not holds:
        raise BrokenPromiseError(f"{promise}: {text}")


# 1. A state shown as current is true to the device, and the device's input is sound.


def longest_wrong_s(schedule, devices):
    """The kind of link, and for how long a fault on it can leave a wrong state on show."""
    setup = schedule.setup
    in_transit_s = RETRANSMITTED_S[setup.link] + MAX_DELAY_S
    by_heartbeat_s = 1.5 * max(d.longest_heartbeat_s for d in devices) + OVERDUE_S + in_transit_s
    if -MAX_SETBACK_S < (ahead_s := schedule.world.wall_ahead_s or 0) < 0:
        by_heartbeat_s += min(-ahead_s, by_heartbeat_s)  # the central's time runs at half speed
    if setup.link == "coap":
        return "coap", by_heartbeat_s
    if any(device.has_slept for device in devices):
        return "mqtt, asleep", by_heartbeat_s
    if setup.network.loss or setup.network.delay:
        return "mqtt, through a broker that drops or reorders", by_heartbeat_s
    return "mqtt", 1.5 * KEEPALIVE_S + in_transit_s


def _subjects(schedule):
    yield from ((device.track.id, [device]) for device in schedule.devices)
    if schedule.setup.grouped:
        yield "group/g", schedule.devices


def _check_shown(schedule, subject, devices):
    link, limit_s = longest_wrong_s(schedule, devices)
    policy = schedule.setup.policy
    if policy == Policy.POLLED:  # it promises only what the last poll found
        return link, 0.0, 0.0
    # Where the central decides, it does so once in each period.
    lag_s = 0 if policy in (Policy.PUSH, Policy.RAW) else PERIOD_S
    held = {}
    for device in devices:
        for (start, state), (stop, _) in pairwise([*device.decisions, (math.inf, None)]):
            held.setdefault(state, []).append((start, stop))
    worst_s, is_silent_stop = (
        0.0,
        any(d.has_slept or d.longest_heartbeat_s > HEARTBEAT_S for d in devices),
    )
    outages = schedule.outages + [(at, at) for at in schedule.stops if is_silent_stop]
    for (start, state), (stop, _) in pairwise(
        [*schedule.world.shown[subject], (schedule.end_s, None)]
    ):
        for left_at, until in _not_held(held.get(state, []), start, stop) if state else ():
            wrong_s = until - left_at - lag_s
            excused = any(a <= until and left_at <= b + limit_s for a, b in outages)
            text = f"{subject} shows {state} until {until:.1f}, which it left at {left_at:.1f}"
            _require(wrong_s <= (limit_s if excused else 0), "state", text)
            worst_s = max(worst_s, wrong_s)
    return link, worst_s, worst_s / limit_s


def _not_held(stretches, start, stop):
    """Each gap between the stretches that reaches into `start` to `stop`, up to `stop`."""
    left_at = -math.inf
    for begin, end in [*sorted(stretches), (math.inf, math.inf)]:
        if max(left_at, start) < min(begin, stop):
            yield left_at, min(begin, stop)
        left_at = max(left_at, end)


def _check_sound(device):
    times, blanks = device.track.times, [b for b in device.broken if b[0] == "blank"]
    for _, start, stop in device.broken:
        is_blank = any(begin < stop and start < end for _, begin, end in blanks)
        unsound = times[(times >= start) & (times < stop)]
        unsound = unsound[BLANK_READINGS if is_blank else UNSOUND_READINGS :]
        for at in unsound.tolist():
            index = bisect_right(device.decisions, at, key=lambda decision: decision[0]) - 1
            state = device.decisions[index][1]
            _require(state is None, "input", f"{device.track.id} holds {state} at {at}")


def _check_recovered(schedule, device):
    """Showing nothing would keep the first promise too, so in the end the state must be there."""
    name, report = device.track.id, schedule.world.central.devices[device.track.id].shown
    held = device.decisions[-1][1]
    # Each kill is charged with what it may not have saved, and only readings earn that back.
    is_in_debt = schedule.setup.limit == "per reading" and len(device.excused) > 1
    is_short = is_in_debt or (
        schedule.setup.limit != "none" and not _can_pay(schedule.setup, device)
    )
    _require(
        held and (is_short or report.state == held), "recovery", f"{name} holds {held}: {report}"
    )


# 2. The cap is the bill.


def _check_caps(schedule):
    """Return the greatest share of a cap that was spent."""
    budget, cap = schedule.settings.budget, schedule.settings.device_cap
    devices = [device for device in schedule.devices if device.version == 2]
    if cap:
        shares = [0.0, *(_busiest_hour(schedule, device) / cap.bytes for device in devices)]
    elif not budget or len(devices) < len(schedule.devices):
        shares = [0.0]
    elif budget.by_time:
        shares = [_busiest_calendar_hour(schedule) / budget.bytes]
    else:
        data_bytes = sum(device.meter.bill.data_bytes for device in devices)
        readings = sum(len(device.track.times) + _window_readings(device) for device in devices)
        shares = [data_bytes / (budget.bytes * readings)]
    _require(max(shares) <= 1, "cap", f"{[round(share, 3) for share in shares]} of {budget or cap}")
    return max(shares)


def _window_readings(device):
    """A live budget per reading starts with one window's worth."""
    return max((limit.period for limit in device.agent.state.terms.limits), default=0)


def _busiest_hour(schedule, device):
    """Of all the hours that begin once the device knows its cap, wherever they begin."""
    if device.reboots and schedule.world.wall_ahead_s is not None:  # it misjudges the time off
        return 0
    log = sorted(entry for entry in device.meter.log if entry[0] >= device.limited_since)
    most = spent = first = 0
    for at, wire_bytes in log:
        spent += wire_bytes
        while log[first][0] <= at - 3600:
            spent, first = spent - log[first][1], first + 1
        most = max(most, spent)
    return most


def _busiest_calendar_hour(schedule):
    if schedule.world.wall_ahead_s is not None:  # the central's hours are no longer the true ones
        return 0
    hours = Counter()
    for device in schedule.devices:
        for at, wire_bytes in device.meter.log:
            hours[at // 3600] += wire_bytes * (at >= device.limited_since)
    return max(hours.values())


# 3. No change is lost.


def _check_history(schedule, device):
    name, setup = device.track.id, schedule.setup
    if setup.policy == Policy.POLLED or (setup.limit != "none" and not _can_pay(setup, device)):
        return
    made = [(at, state) for at, state in device.decisions if state]
    stored = sorted(schedule.world.history[name], key=lambda change: change.at)
    stored = [change for change in stored if change.state]
    owed = [(at, s) for at, s in made if not any(a <= at <= b for a, b in device.excused)]
    states = [change.state for change in stored]
    runs = [state for state, _ in groupby(state for _, state in owed)]
    text = f"{name} made {made}, and the history has {[(round(c.at, 1), c.state) for c in stored]}"
    _require(_is_within(runs, states), "history, lost", text)
    if setup.policy != Policy.PUSH and (setup.policy != Policy.PULL or device.version == 1):
        return
    _require(_is_within(states, [state for _, state in made]), "history, invented", text)
    if schedule.world.wall_ahead_s is None:
        # No device can know for how long it was without power between two starts offline.
        known_from = max(device.reboots) if len(device.reboots) > 1 else -math.inf
        late_s = (RETRANSMITTED_S[setup.link] + MAX_DELAY_S + 1) * EXCHANGES[setup.link]
        firsts = [next(run) for _, run in groupby(made, key=lambda change: change[1])]
        for before, (at, state) in pairwise([None, *firsts]):
            # Without the change before it, version 1 shows no change here.
            is_visible = device.version == 2 or before is None or before in owed
            if at > known_from and (at, state) in owed and is_visible:
                near = (c for c in stored if c.state == state and abs(c.at - at) <= late_s)
                _require(any(near), "history, mistimed", f"{state} at {at}: {text}")


def _can_pay(setup, device):
    """A policy that speaks at every reading spends its limit on those."""
    return setup.policy == Policy.PUSH and device.version == 2


def _is_within(some, others):
    remaining = iter(others)
    return all(item in remaining for item in some)
