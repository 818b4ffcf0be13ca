"""Neither side repeats at once what has changed nothing."""

import numpy as np

from lociq.agent.values import ValueTracker
from lociq.budget.limit import Budget
from lociq.fleet.central import VERSION_PROBLEM
from lociq.fleet.events import Send, Status
from lociq.protocol import frames
from lociq.protocol.packets import UplinkPacket, encode_uplink
from tests.agent.talking import obey
from tests.support.direct import DirectFleet, new_agent


def test_values_that_arrive_at_one_moment_cost_a_packet_each():
    budget = Budget.parse("500MB/month")
    fleet = DirectFleet(agent := new_agent(), models={}, budget=budget, values=(("casing", 8.0),))
    before = len(fleet.uplinks)
    for value in range(0, 50, 10):
        agent.feed(np.zeros(1), np.array([[value]], np.float32), ("casing",))
        fleet.settle()
    assert len(fleet.uplinks) - before == 5
    assert fleet.report().values["casing"].value == 40


def test_an_agent_with_a_fault_that_would_make_it_send_for_ever_slows_down(monkeypatch):
    fleet = DirectFleet(new_agent(), values=(("current", 1.0),))
    fleet.show("idle")
    monkeypatch.setattr(ValueTracker, "has_moved", property(lambda _: True, lambda *_: None), False)
    before = len(fleet.uplinks)
    fleet.show("pumping")
    for _ in range(50):
        fleet.wait(1)
    assert 4 < len(fleet.uplinks) - before < 14


def test_an_agent_answers_a_central_that_keeps_asking_ever_later():
    fleet = DirectFleet(agent := new_agent())
    fleet.show("idle")
    for step in range(200):
        obey(agent, fleet.now + step / 10, frames.Resync(1, 1))
    assert 4 < len(agent.drain()) < 10


def test_a_central_answers_an_agent_that_keeps_asking_ever_later():
    fleet = DirectFleet(agent := new_agent())
    central, asked = fleet.central, [frames.WantPiece(agent.part.id, 0, 500)]
    for step in range(200):
        packet = UplinkPacket(central.links["a"].seq + 1, asked, upkeep=True)
        central.receive("a", encode_uplink(packet), step / 10)
    assert 4 < sum(isinstance(event, Send) for event in central.drain()) < 10


def test_an_agent_of_version_1_gets_a_problem_and_no_answer():
    fleet = DirectFleet()
    for _ in range(3):
        fleet.central.receive("old", bytes.fromhex("10 01 01 05 01 00 00"), 0.0)
    fleet.settle()
    assert (fleet.shown("old"), fleet.downlinks) == ((Status.OFFLINE, None), [])
    assert fleet.report("old").problem == VERSION_PROBLEM
    fleet.connect(new_agent("old"))
    fleet.show("idle")
    assert (fleet.shown("old"), fleet.report("old").problem) == ((Status.LIVE, "idle"), "")


def test_a_device_without_a_share_comes_only_as_often_as_can_be_paid_for():
    fleet = DirectFleet(budget=Budget.parse("1MB/month"))
    fleet.central.controller.charge_other(999_900, 0.0)
    assert fleet.central.controller.absence_s(3600, 0.0) == 3600  # while any bytes are free
    fleet.connect(agent := new_agent())
    connections = 1
    while fleet.now < 20 * 86400:
        fleet.wait(
            min(agent.next_wake(), agent.connection.hang_up_at(), max(agent.dial_at(), fleet.now))
            - fleet.now
        )
        if fleet.now >= agent.connection.hang_up_at():
            agent.disconnected(fleet.now, on_purpose=True)
        elif fleet.now >= agent.dial_at():
            fleet.connect(agent)
            connections += 1
    assert "waiting for a share" in fleet.report().problem
    assert connections == 3  # one a week
    assert len(fleet.uplinks) < 25
