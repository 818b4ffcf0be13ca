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
from lociq.transport.link import ANSWER_S
from tests.sim.faults.schedule import HEARTBEAT_S, KEEPALIVE_S, MAX_DELAY_S
from tests.sim.faults.sensors import PERIOD_S

UNSOUND_READINGS, BLANK_READINGS = 3, 10
"""So many such readings may pass before the device has no state."""
OVERDUE_S = 10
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
    _check_packets(schedule)
    if not schedule.setup.has_model:
        return Findings("mqtt", 0.0, 0.0, _check_caps(schedule), 0, 0)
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
    in_transit_s = ANSWER_S + MAX_DELAY_S  # a link may retransmit for so long, and still deliver
    by_heartbeat_s = (
        1.5 * max(d.host.longest_heartbeat_s for d in devices) + OVERDUE_S + in_transit_s
    )
    if -MAX_SETBACK_S < (ahead_s := schedule.world.wall_ahead_s or 0) < 0:
        by_heartbeat_s += min(-ahead_s, by_heartbeat_s)  # the central's time runs at half speed
    if setup.link == "coap":
        return "coap", by_heartbeat_s
    if any(device.host.has_slept for device in devices):
        return "mqtt, asleep", by_heartbeat_s
    if setup.network.loss or setup.network.delay:
        return "mqtt, through a broker that drops or reorders", by_heartbeat_s
    return "mqtt", 1.5 * KEEPALIVE_S + in_transit_s


def _subjects(schedule):
    yield from ((device.id, [device]) for device in schedule.devices)
    if schedule.setup.grouped:
        yield "group/g", schedule.devices


def _check_shown(schedule, subject, devices):
    link, limit_s = longest_wrong_s(schedule, devices)
    policy = schedule.setup.policy
    if policy == Policy.POLLED:  # it promises only what the last poll found
        return link, 0.0, 0.0
    # Where the central decides, it does so once in each period.
    lag_s = 0 if policy in (Policy.PUSH, Policy.RAW) else PERIOD_S
    lag_s += schedule.world.network.round_trip_s * (4 if devices[0].host.has_slept else 1) * 1.001
    held = {}
    for device in devices:
        for (start, state), (stop, _) in pairwise([*device.decisions, (math.inf, None)]):
            held.setdefault(state, []).append((start, stop))
    worst_s, is_silent_stop = (
        0.0,
        any(d.host.has_slept or d.host.longest_heartbeat_s > HEARTBEAT_S for d in devices),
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
            _require(state is None, "input", f"{device.id} holds {state} at {at}")


def _check_recovered(schedule, device):
    """Showing nothing would keep the first promise too, so in the end the state must be there."""
    name, report = device.id, schedule.world.central.devices[device.id].shown
    held = device.decisions[-1][1]
    # Each kill is charged with what it may not have saved, and only readings earn that back.
    is_in_debt = schedule.setup.limit == "per reading" and len(device.host.excused) > 1
    is_short = is_in_debt or (schedule.setup.limit != "none" and not _can_pay(schedule.setup))
    _require(
        held and (is_short or report.state == held), "recovery", f"{name} holds {held}: {report}"
    )


# 2. The cap is the bill.


def _check_caps(schedule):
    """Return the greatest share of a cap that was spent."""
    budget, cap = schedule.settings.budget, schedule.settings.device_cap
    agents = schedule.agents
    if cap:
        shares = [_busiest_hour(schedule, agent) / cap.bytes for agent in agents]
    elif not budget:
        shares = [0.0]
    elif budget.by_time:
        shares = [_busiest_calendar_hour(schedule) / budget.bytes]
    else:
        data_bytes = sum(agent.meter.bill.data_bytes for agent in agents)
        readings = sum(
            agent.agent.state.account.readings + _window_readings(agent) for agent in agents
        )
        lost_readings = (
            schedule.end_s / PERIOD_S * len(schedule.devices) * any(a.downtimes for a in agents)
        )
        shares = [data_bytes / (budget.bytes * (readings + lost_readings))]
    _require(max(shares) <= 1, "cap", f"{[round(share, 3) for share in shares]} of {budget or cap}")
    return max(shares)


def _window_readings(device):
    """A live budget per reading starts with one window's worth."""
    return max((limit.period for limit in device.agent.state.terms.limits), default=0)


def _busiest_hour(schedule, agent):
    """Of all the hours that begin once the agent knows its cap, wherever they begin.

    An agent takes a forward step of the central's clock for time in which it was off. So after
    one, the hours on either side of a reboot count apart.
    """
    offsets = [offset for _, offset in schedule.world.clock_offsets]
    has_stepped = any(later > earlier + 60 for earlier, later in pairwise(offsets))
    edges = [agent.limited_since, *(at for at in agent.reboots if has_stepped), math.inf]
    log = sorted(entry for entry in agent.meter.log if entry[0] >= agent.limited_since)
    return max(_most_in_an_hour([e for e in log if a <= e[0] < b]) for a, b in pairwise(edges))


def _most_in_an_hour(log):
    most = spent = first = 0
    for at, wire_bytes in log:
        spent += wire_bytes
        while log[first][0] <= at - 3600:
            spent, first = spent - log[first][1], first + 1
        most = max(most, spent)
    return most


def _busiest_calendar_hour(schedule):
    """By the central's own calendar."""
    hours, offsets = Counter(), schedule.world.clock_offsets
    for agent in schedule.agents:
        for at, wire_bytes in agent.meter.log:
            ahead_s = offsets[bisect_right(offsets, (at, math.inf)) - 1][1]
            hours[(at + ahead_s) // 3600] += wire_bytes * (at >= agent.limited_since)
    return max(hours.values())


def _check_packets(schedule):
    """No storm: the packets of a link are bounded by its news, and by what went wrong with it."""
    setup, world = schedule.setup, schedule.world
    for agent in schedule.agents:
        changes = sum(len(device.decisions) for device in agent.devices)
        moves = (
            sum(len(d.boundaries) + 60 * len(d.broken) for d in agent.devices) * setup.has_values
        )
        readings = (
            0 if setup.policy == Policy.PUSH else len(agent.devices) * schedule.end_s / PERIOD_S
        )
        news = changes + moves + 2 * readings + schedule.end_s / HEARTBEAT_S
        joinings = agent.meter.bill.connections + len(schedule.story) + 4 * schedule.rollouts
        most = 2 * news + 16 * joinings + 4 * world.packets[agent.link.device, "lost"]
        sent = world.packets[agent.link.device, "all"]
        _require(sent <= most, "packets", f"{agent.link.device} has {sent}, for at most {most:.0f}")


# 3. The history is true: no change is lost, each is dated to its start, and time that nobody saw
# is in no state.


def _check_history(schedule, device):
    setup, host, history = schedule.setup, device.host, schedule.world.history[device.id]
    _require(all(a.at <= b.at for a, b in pairwise(history)), "history, out of order", str(history))
    if setup.policy == Policy.POLLED or (setup.limit != "none" and not _can_pay(setup)):
        return
    made = [
        (at, state, date) for (at, state), date in zip(device.decisions, device.dates, strict=True)
    ]
    made = [change for change in made if change[1]]
    stored = [change for change in history if change.state]
    owed = [change for change in made if not any(a <= change[0] <= b for a, b in host.excused)]
    states = [change.state for change in stored]
    runs = [state for state, _ in groupby(change[1] for change in owed)]
    kept = [(round(change.at, 1), change.state) for change in history]
    text = f"{device.id} made {made}, and the history has {kept}"
    _require(_is_within(runs, states), "history, lost", text)
    if setup.policy not in (Policy.PUSH, Policy.PULL):
        return
    _require(_is_within(states, [change[1] for change in made]), "history, invented", text)
    _check_dates(schedule, device)
    if schedule.world.wall_ahead_s is not None:
        return
    # No device can know for how long it was without power between two starts offline.
    known_from = max(host.reboots) if len(host.reboots) > 1 else -math.inf
    late_s = MAX_DELAY_S + 1 + schedule.world.network.round_trip_s
    late_s += ANSWER_S * EXCHANGES[setup.link] * bool(schedule.outages)
    for at, state, date in owed:
        near = (c for c in stored if c.state == state and abs(c.at - date) <= late_s)
        _require(at <= known_from or any(near), "history, mistimed", f"{state} at {date}: {text}")
    for killed_at, power_cut, started_at in host.downtimes:
        # After a crash the will ends the last run, and a link that is broken delays the will.
        others = [(a, b) for a, b in schedule.outages if a != killed_at]
        if killed_at >= known_from and (
            power_cut
            or not any(a <= started_at and killed_at <= b + 1.5 * KEEPALIVE_S for a, b in others)
        ):
            for change, after in pairwise(history):
                overlap_s = min(after.at, started_at) - max(change.at, killed_at)
                _require(not change.state or overlap_s <= late_s, "history, unseen", text)


def _check_dates(schedule, device):
    """A change from one state to another is dated to when the machine made it."""
    if device.broken or schedule.rollouts or schedule.stops:
        return
    for (_, before), (_, state), date in zip(
        device.decisions, device.decisions[1:], device.dates[1:], strict=False
    ):
        is_true = not (before and state) or any(abs(date - at) < 1 for at in device.boundaries)
        _require(is_true, "history, misdated", f"{device.id} dates {state} to {date}")


def _can_pay(setup):
    """A policy that speaks at every reading spends its limit on those."""
    return setup.policy == Policy.PUSH


def _is_within(some, others):
    remaining = iter(others)
    return all(item in remaining for item in some)
