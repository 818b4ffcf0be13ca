"""The rules of the agent's state machine, as a central sees them."""

import numpy as np
import pytest

from lociq.fleet.events import Status
from lociq.fleet.intake import CLONE_PROBLEM
from lociq.protocol import frames
from lociq.protocol.terms import Policy, Terms, price_code
from tests.support.desk import Desk, new_agent
from tests.support.fleet import sensor_trace, small_model


def test_a_steady_state_costs_one_frame():
    desk = Desk(agent := new_agent())
    desk.sense("idle", 500)
    assert len(agent.drain()) == 1


def test_a_lost_last_frame_is_mended_by_the_heartbeat():
    desk = Desk(agent := new_agent(heartbeat_s=60))
    desk.show("idle")
    desk.sense("pumping")
    agent.drain()
    assert desk.shown() == (Status.LIVE, "idle")
    desk.sense("pumping", 45)
    desk.settle()
    assert desk.shown() == (Status.LIVE, "pumping")


def test_changes_during_an_outage_arrive_once_with_their_own_times():
    desk = Desk(agent := new_agent())
    desk.show("idle")
    agent.disconnected()
    for state in ("pumping", "cavitating", "idle", "worn bearing"):
        desk.sense(state, 100)
        assert agent.decision.state == state
    assert not agent.has_frames
    desk.connect(agent)
    desk.connect(agent)
    history = sorted(desk.history, key=lambda change: change.at)[1:]
    assert [c.state for c in history] == ["pumping", "cavitating", "idle", "worn bearing"]
    assert [c.at for c in history] == pytest.approx([12, 112, 212, 312], abs=2)


def test_a_silent_sensor_is_stale_and_a_silent_device_offline():
    desk = Desk(agent := new_agent(stale_after_s=30, heartbeat_s=100))
    desk.show("idle")
    agent.feed(np.array([desk.now + 20]), np.full((1, 6), np.nan, np.float32))
    desk.wait(31)
    assert desk.shown() == (Status.STALE, None)
    desk.show("idle")
    assert desk.shown() == (Status.LIVE, "idle")
    desk.central.tick(desk.now + 200)
    assert desk.shown() == (Status.OFFLINE, None)


def test_two_devices_with_one_id_are_reported():
    first, second = new_agent(boot=1), new_agent(boot=2)
    desk = Desk(first, second, first, second)
    assert desk.central.devices["a"].shown.problem == CLONE_PROBLEM


def test_a_staged_rollout_and_a_rollback_that_downloads_nothing():
    desk = Desk(*(new_agent(f"d{n}") for n in range(20)))
    old, new = small_model(0), small_model(1)

    def running(model):
        desk.show("pumping")
        assert {desk.shown(name) for name in desk.agents} == {(Status.LIVE, "pumping")}
        return sum(agent.part.id == model.roles[0].part.id for agent in desk.agents.values())

    desk.central.deploy(new, desk.now, percent=30)
    assert 0 < running(new) < 12
    desk.central.deploy(new, desk.now)
    assert running(new) == 20
    desk.central.roll_back(desk.now)
    assert running(old) == 20
    desk.connect(desk.agents["d0"])
    assert len(desk.downloads) == 40


def test_one_odd_reading_before_a_new_model_does_not_set_the_state():
    desk = Desk(new_agent(), price=3.0)
    desk.show("pumping")
    desk.sense("idle", rows=1)
    desk.central.deploy(small_model(1), desk.now)
    desk.settle()
    assert desk.central.devices["a"].shown.model == small_model(1).id
    assert [change.state for change in desk.history] == ["pumping"]


def test_a_model_that_was_damaged_on_its_way_is_not_used():
    desk = Desk(agent := new_agent())
    part = small_model(1).roles[0].part
    offer = frames.NewModel(agent.stamp, agent.terms, part.id, part.blob[:-1] + b"!")
    agent.receive(frames.encode(offer), desk.now)
    assert (agent.part.id, agent.malformed) == (small_model().roles[0].part.id, 1)


def frames_under(terms, block_rows):
    """The rows at which an agent speaks, with no central to correct it."""
    trace, part, agent = sensor_trace(1, 3000, 9, 15), small_model().roles[0].part, new_agent()
    agent.connected(0.0)
    agent.receive(frames.encode(frames.NewModel(agent.stamp, terms, part.id, part.blob)), 0.0)
    agent.drain()
    row, spoke = 0, []
    while row < len(trace):
        row += agent.feed(*(a[row : row + block_rows] for a in (trace.times_s, trace.values)))
        spoke += [row for _ in agent.drain()]
    return spoke


def test_a_last_credit_is_made_to_last_in_whatever_blocks_the_readings_come():
    terms = Terms(Policy.PUSH, price_code(0.5), credit=6000, toll=116)
    paced = terms._replace(span=3000, thirst_code=price_code(8))
    assert frames_under(terms, 4096)[-1] < 1500
    assert frames_under(paced, 4096)[-1] > 2800
    assert frames_under(paced, 4096) == frames_under(paced, 1)
