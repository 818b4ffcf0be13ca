"""No change is lost or doubled, whatever is lost on the way or forgotten in a restart."""

from dataclasses import replace

import pytest

from lociq.fleet.events import Status
from lociq.protocol import frames
from lociq.protocol.terms import Policy
from lociq.sim.pumps import FEATURES
from tests.support.direct import DirectFleet, new_agent

STATES = ["pumping", "idle", "cavitating", "idle", "pumping"]


def journal_of(agent):
    return [
        (entry.state, pytest.approx(entry.at, abs=0.11)) for entry in agent.device.journal.entries
    ]


def history_of(fleet):
    return [(change.state, change.at) for change in fleet.history]


def play(fleet, states=STATES):
    for state in states:
        for _ in range(10):
            fleet.show(state, rows=1)


def test_changes_in_lost_packets_are_recalled_with_their_own_times():
    fleet = DirectFleet(agent := new_agent(), has_store=True)
    play(fleet, ["idle"])
    for state in STATES[:-1]:
        fleet.sense(state)
        agent.drain()
    play(fleet, STATES[-1:])
    assert history_of(fleet) == journal_of(agent)
    assert [change.late for change in fleet.history][:3] == [False, True, True]
    assert fleet.report().since == fleet.history[-1].at


def test_only_what_the_store_has_committed_is_acknowledged():
    fleet = DirectFleet(agent := new_agent(), has_store=True)
    play(fleet, STATES[:2])
    batch = fleet.save()
    play(fleet, STATES[2:])
    fleet.save()  # a later batch, which is not committed
    unstored = journal_of(agent)[2:]
    fleet.central.stored(batch.devices, fleet.now)
    assert not fleet.sent(frames.Stored)
    fleet.central.host.poll(fleet.central.devices["a"], fleet.now)
    fleet.settle()
    assert [entry[0] for entry in journal_of(agent)] == [entry[0] for entry in unstored]


def test_many_unacknowledged_changes_earn_a_packet_of_their_own(monkeypatch):
    monkeypatch.setattr("lociq.fleet.downlink.MAX_UNACKNOWLEDGED", 4)
    fleet = DirectFleet(agent := new_agent())
    play(fleet, STATES[:4] * 5)
    assert len(agent.device.journal.entries) < 4 <= len(fleet.sent(frames.Stored))


def test_a_restart_recalls_exactly_what_its_store_never_had():
    fleet = DirectFleet(agent := new_agent(), has_store=True)
    play(fleet, STATES[:2])
    saved, committed = fleet.save(), len(fleet.events)
    play(fleet, STATES[2:])
    made = journal_of(agent)
    del fleet.events[committed:]
    fleet.restart(saved)
    assert fleet.shown() == (Status.STALE, None)
    fleet.central.roll_call(fleet.now)
    fleet.settle()
    assert history_of(fleet) == made


def test_changes_that_the_store_dropped_come_again():
    fleet = DirectFleet(agent := new_agent(), has_store=True)
    play(fleet, STATES[:2])
    fleet.central.stored(fleet.save().devices, fleet.now)
    committed = len(fleet.events)
    play(fleet, STATES[2:])
    del fleet.events[committed:]
    fleet.central.lost(["a"], fleet.now)
    fleet.settle()
    assert [change.state for change in fleet.history] == STATES
    assert fleet.shown() == (Status.LIVE, agent.decision.state)


@pytest.mark.parametrize(
    ("link", "status"), [({"sleeps": True}, Status.ASLEEP), ({"datagram": True}, Status.LIVE)]
)
def test_a_device_that_cannot_be_asked_keeps_its_state_over_a_restart(link, status):
    fleet = DirectFleet(new_agent(**link), values=((FEATURES[0], 0.0),))
    play(fleet)
    before, changes = fleet.report(), len(fleet.history)
    fleet.restart(fleet.save())
    fleet.central.roll_call(fleet.now)
    fleet.settle()
    assert (fleet.report().status, fleet.report().values.keys()) == (status, {FEATURES[0]})
    assert fleet.report().repeats(before)
    fleet.show("idle")
    assert fleet.shown() == (status, "idle")
    assert (len(fleet.history), fleet.sent(frames.Resync)) == (changes + 1, [])


def test_a_sleeper_that_became_overdue_while_the_central_was_down_is_offline():
    fleet = DirectFleet(new_agent(sleeps=True, heartbeat_s=600))
    fleet.show("idle")
    saved = fleet.save()
    fleet.now += 1000
    fleet.restart(saved)
    assert fleet.shown() == (Status.OFFLINE, None)


def test_values_are_not_taken_for_another_columns_after_a_restart_with_other_flags():
    fleet = DirectFleet(new_agent(sleeps=True), values=((FEATURES[0], 0.0),))
    fleet.show("idle")
    fleet.restart(fleet.save(), replace(fleet.central.settings, values=((FEATURES[1], 0.0),)))
    fleet.show("pumping")
    assert not fleet.report().values
    fleet.show("idle")
    assert fleet.report().values.keys() == {FEATURES[1]}


def test_where_the_central_decides_it_adds_only_the_changes_that_it_did_not_hear():
    fleet = DirectFleet(agent := new_agent(), policy=Policy.RAW)
    play(fleet, STATES[:2])
    agent.disconnected(fleet.now)
    for state in STATES[2:]:
        fleet.sense(state)
    fleet.connect(agent)
    assert [change.state for change in fleet.history] == STATES


def test_a_step_of_the_clock_takes_no_device_offline():
    fleet = DirectFleet(new_agent())
    fleet.show("idle")
    fleet.central.clock_stepped(7200, fleet.now + 7200)
    fleet.central.tick(fleet.now + 7200)
    assert fleet.shown() == (Status.LIVE, "idle")
    fleet.central.tick(fleet.now + 14400)
    assert fleet.shown() == (Status.OFFLINE, None)
