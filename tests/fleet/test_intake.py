"""What packets do to the central, and above all those that are wrong, late or missing."""

import random

import numpy as np
import pytest

from lociq.budget.limit import Budget
from lociq.fleet.central import REVOKED_PROBLEM, ROLL_CALL_S
from lociq.fleet.events import Notice, Samples, Send, Status, ValuesRead
from lociq.fleet.receiver import CLONE_PROBLEM
from lociq.protocol import frames
from lociq.protocol.conditions import ColumnFault, Condition, InputVerdict, Reason
from lociq.protocol.packets import UplinkPacket, encode_uplink
from lociq.sim.pumps import FEATURES, TYPICAL
from tests.support.direct import DirectFleet, new_agent


def running(state="idle", agent=None, **settings):
    fleet = DirectFleet(agent or new_agent(), **settings)
    fleet.show(state)
    return fleet


def inject(fleet, *contents, ahead=1, **header):
    packet = UplinkPacket(fleet.central.devices["a"].link.seq + ahead, contents, **header)
    fleet.central.receive("a", encode_uplink(packet), fleet.now)


def test_a_joining_device_is_welcomed_and_offered_its_model_in_one_packet():
    fleet = running()
    first = fleet.all_of(Send)[0].message.frames
    assert [type(frame).__name__ for frame in first] == ["Welcome", "Terms", "ModelOffer"]
    assert fleet.shown() == (Status.LIVE, "idle")


@pytest.mark.parametrize(("readings", "ahead"), [(1000, 1), (10**9, 1), (1000, 5)])
def test_a_malformed_delta_earns_no_readings(readings, ahead):
    fleet = running(budget=Budget(3, "reading"))
    before = fleet.central.devices["a"].readings
    inject(fleet, frames.Delta(b"\xff" * 40), readings=readings, ahead=ahead)
    assert fleet.central.devices["a"].readings == before


def test_after_a_gap_there_is_no_state_until_a_keyframe_even_if_the_missing_packet_comes():
    fleet = running()
    for state in ("pumping", "cavitating"):
        fleet.sense(state)
    late, *later = fleet.agents["a"].drain()
    for payload in (*later, late):
        fleet.central.receive("a", payload, fleet.now)
        assert fleet.shown() == (Status.STALE, None)
    fleet.settle()
    assert fleet.shown() == (Status.LIVE, "cavitating")


def test_a_duplicate_changes_nothing():
    fleet = running()
    fleet.sense("pumping")
    packets = fleet.agents["a"].drain()
    for payload in packets * 2:
        fleet.central.receive("a", payload, fleet.now)
    assert fleet.central.counts["ignored"] == len(packets)
    assert fleet.shown() == (Status.LIVE, "pumping")


@pytest.mark.parametrize(
    ("condition", "status", "state"),
    [
        (Condition.DEGRADED, Status.LIVE, "idle"),
        (Condition.UNSOUND, Status.STALE, None),
        (Condition.UNFAMILIAR, Status.UNKNOWN, None),
    ],
)
def test_a_fault_names_its_columns_until_it_is_over(condition, status, state):
    fleet = running()
    inject(fleet, InputVerdict(condition, (ColumnFault(2, Reason.STUCK),)))
    assert fleet.shown() == (status, state)
    assert f"{FEATURES[2]} is stuck" in fleet.report().problem
    inject(fleet, InputVerdict(), throttled=True)
    assert (fleet.report().problem, fleet.report().state) == ("", state)


def test_a_fault_that_keeps_returning_is_one_notice():
    fleet = running()
    for column in range(4):
        inject(fleet, InputVerdict(Condition.UNSOUND, (ColumnFault(column, Reason.STUCK),)))
        inject(fleet, InputVerdict())
    assert sum(isinstance(event, Notice) for event in fleet.central.drain()) == 1


def test_blank_columns_leave_no_state_and_a_stretch_without_one_in_the_history():
    fleet = running()
    fleet.show([TYPICAL["idle"][0], *[np.nan] * 5], rows=60)
    assert fleet.shown() == (Status.STALE, None)
    assert FEATURES[1] in fleet.report().problem
    assert fleet.history[-1].state == ""
    fleet.show("pumping", rows=100)
    assert (fleet.shown(), fleet.report().problem) == ((Status.LIVE, "pumping"), "")


def test_a_silent_device_goes_offline_by_its_latest_heartbeat():
    fleet = running()
    fleet.connect(new_agent(boot=2, heartbeat_s=20, now=fleet.now))
    fleet.central.tick(fleet.now + 39)
    assert fleet.report().status != Status.OFFLINE
    fleet.central.tick(fleet.now + 41)
    assert fleet.report().status == Status.OFFLINE


def test_a_device_that_misses_the_roll_call_is_offline():
    fleet = running()
    fleet.central.roll_call(fleet.now)
    fleet.central.tick(fleet.now + ROLL_CALL_S)
    assert fleet.shown() == (Status.OFFLINE, None)


def test_a_keyframe_that_its_will_overtook_brings_no_device_back():
    fleet = running()
    agent = fleet.agents["a"]
    agent.disconnected(fleet.now)
    will = agent.dial(fleet.now)
    agent.connected(fleet.now)
    fleet.central.receive("a", will, fleet.now)
    fleet.settle()
    assert fleet.shown() == (Status.OFFLINE, None)


def test_a_revoked_sleeper_is_offline_until_it_is_let_in_again():
    fleet = running(agent=new_agent(sleeps=True))
    fleet.central.receive_side("revoked/a", b"", fleet.now)
    fleet.restart(fleet.save())
    assert (fleet.shown(), fleet.report().problem) == ((Status.OFFLINE, None), REVOKED_PROBLEM)
    fleet.show("pumping")
    assert (fleet.shown(), fleet.report().problem) == ((Status.ASLEEP, "pumping"), "")


def test_two_devices_with_one_id_are_a_problem_until_one_has_stopped():
    fleet, first, second = DirectFleet(), new_agent(heartbeat_s=60), new_agent(boot=2)
    for agent in (first, second, first):
        fleet.now += 5
        agent.disconnected(fleet.now)
        fleet.connect(agent)
    assert fleet.report().problem == CLONE_PROBLEM
    fleet.show("idle", rows=130)
    assert (fleet.shown(), fleet.report().problem) == ((Status.LIVE, "idle"), "")


def test_every_datagram_gets_exactly_one_answer_and_nothing_else_is_sent():
    fleet = running(agent=new_agent(datagram=True))
    assert fleet.central.fetcher.fetch(fleet.central.devices["a"], [fleet.now], fleet.now)
    assert not fleet.central.events
    fleet.sense("pumping")
    packet, *_ = fleet.agents["a"].drain()
    answers = []
    for payload in (packet, packet, b"\x20", b""):
        fleet.central.receive("a", payload, fleet.now)
        (answer,) = [event for event in fleet.central.drain() if isinstance(event, Send)]
        answers.append(answer)
    assert frames.Fetch in map(type, answers[0].message.frames)
    assert [len(answer.payload) for answer in answers[1:]] == [1, 1, 1]


def test_values_are_reported_with_their_times():
    fleet = running(values=((FEATURES[1], 0.5), ("absent", 0.0)))
    fleet.show("pumping")
    ((name, latest),) = fleet.report().values.items()
    value, at = latest.value, latest.at
    assert (name, value) == (FEATURES[1], pytest.approx(TYPICAL["pumping"][1], rel=0.01))
    assert fleet.all_of(ValuesRead)[-1] == ValuesRead("a", at, {name: value})


def test_a_value_that_is_no_number_is_not_reported():
    fleet = running(values=((FEATURES[1], 0.5),))
    fleet.show("pumping")
    device, before = fleet.central.devices["a"], fleet.report().values
    values = tuple(frames.ColumnValue(0, 0, number) for number in (np.nan, np.inf))
    packet = UplinkPacket((device.link.seq + 1) % 65536, [frames.Values(values)])
    applied = fleet.central.counts["applied"]
    fleet.central.receive("a", encode_uplink(packet), fleet.now)
    assert fleet.central.counts["applied"] == applied + 1 and fleet.report().values == before
    assert not any(isinstance(event, ValuesRead) for event in fleet.central.drain())


def test_absurd_ages_give_no_time_before_1970():
    fleet = running(values=((FEATURES[0], 0.0),))
    fetched = frames.Fetched(1, (1 << 48,), bytes(4 * len(FEATURES)))
    inject(fleet, frames.Values((frames.ColumnValue(0, 1 << 48, 1.0),)), fetched)
    (samples,) = [event for event in fleet.central.drain() if isinstance(event, Samples)]
    assert samples.times[0] == fleet.report().values[FEATURES[0]].at == 0


def test_a_keyframe_cannot_claim_costs_that_would_spend_the_fleets_budget():
    fleet = running(budget=Budget.parse("20MB/month"))
    device = fleet.central.devices["a"]
    inject(
        fleet,
        device.link.keyframe._replace(stamp=device.link.position.advanced(), uplink_bytes=10**8),
    )
    assert fleet.central.counts["malformed"] == 1
    assert fleet.central.controller.summary(fleet.now).spent_bytes < 100_000


def test_a_packets_score_is_exactly_the_classifiers():
    classifier, chance = running().central.devices["a"].evidence.classifier, random.Random(0)
    for _ in range(200):
        known = chance.randint(1, classifier.codebook.components)
        knowledge = [chance.randrange(2 * classifier.bins) for _ in range(known)]
        assert classifier.score_one(knowledge).tolist() == classifier.score(knowledge).tolist()


def test_no_mutated_packet_raises():
    chance, fleet = random.Random(0), running(values=((FEATURES[0], 0.1),))
    agent = fleet.agents["a"]
    for _ in range(400):
        agent.packer.demand_keyframe() if chance.random() < 0.3 else None
        fleet.sense(chance.choice(sorted(TYPICAL)), rows=4)
        for payload in agent.drain():
            spoilt = bytearray(payload)
            spoilt[chance.randrange(len(spoilt))] ^= 1 << chance.randrange(8)
            fleet.central.receive(chance.choice("ab"), bytes(spoilt), fleet.now)
            fleet.central.receive("a", payload, fleet.now)
        fleet.settle()
    assert min(fleet.central.counts[key] for key in ("applied", "ignored", "malformed")) > 10
