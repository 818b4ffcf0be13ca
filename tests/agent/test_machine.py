"""The rules of the agent's state machine, as a central sees them."""

from dataclasses import replace

import numpy as np
import pytest

from lociq.budget.limit import Budget
from lociq.fleet.events import Status
from lociq.protocol import frames, packets
from lociq.protocol.runs import unpack_run
from lociq.protocol.terms import Limit, Policy, Terms, Unit, WatchedColumn, price_code
from lociq.sim.pumps import FEATURES, TYPICAL
from tests.agent.talking import agent_with, obey, packets_for, sent
from tests.support.direct import DirectFleet, new_agent
from tests.support.fleet import sensor_trace, small_model

NO_VALUES = (np.nan,) * len(FEATURES)


def alone(terms, part=None):
    return agent_with(terms, part or small_model().roles[0].part)


def test_a_steady_state_costs_one_packet_and_then_bare_heartbeats():
    fleet = DirectFleet(agent := new_agent(heartbeat_s=200))
    fleet.sense("idle", 500)
    first, *heartbeats = agent.drain()
    assert not packets.decode_uplink(first).upkeep
    assert [len(payload) for payload in heartbeats] == [5, 5]


def test_a_lost_last_packet_is_mended_by_the_heartbeat():
    fleet = DirectFleet(agent := new_agent(heartbeat_s=60))
    fleet.show("idle")
    fleet.sense("pumping")
    agent.drain()
    assert fleet.shown() == (Status.LIVE, "idle")
    fleet.show("pumping", 55)
    assert fleet.shown() == (Status.LIVE, "pumping")
    assert [change.state for change in fleet.history] == ["idle", "pumping"]


def test_changes_during_an_outage_arrive_once_with_their_own_times():
    fleet = DirectFleet(agent := new_agent())
    fleet.show("idle")
    agent.disconnected(fleet.now)
    for state in ("pumping", "cavitating", "idle", "worn bearing"):
        fleet.sense(state, 100)
        assert agent.decision.state == state
    assert not agent.drain()
    for _ in range(2):
        fleet.connect(agent)
        agent.disconnected(fleet.now)
    history = fleet.history[1:]
    assert [c.state for c in history] == ["pumping", "cavitating", "idle", "worn bearing"]
    assert [c.at for c in history] == pytest.approx([12, 112, 212, 312], abs=2)


def test_a_silent_sensor_is_stale_and_a_silent_device_offline():
    fleet = DirectFleet(new_agent(stale_after_s=30, heartbeat_s=100))
    fleet.show("idle")
    fleet.wait(31)
    assert fleet.shown() == (Status.STALE, None)
    fleet.show("idle")
    assert fleet.shown() == (Status.LIVE, "idle")
    fleet.central.tick(fleet.now + 200)
    assert fleet.shown() == (Status.OFFLINE, None)


def test_an_input_without_any_of_the_columns_names_them():
    fleet = DirectFleet(new_agent(stale_after_s=5))
    fleet.show("idle")
    fleet.columns["a"] = tuple("uvwxyz")
    fleet.show("idle", 3)
    assert fleet.shown() == (Status.LIVE, "idle")
    fleet.show("idle", 10)
    assert fleet.shown() == (Status.STALE, None)
    assert all(name in fleet.report().problem for name in FEATURES)


def test_a_flapping_sensor_costs_no_storm_and_its_history_is_whole():
    fleet = DirectFleet(agent := new_agent())
    fleet.show("idle")
    before = len(fleet.uplinks)
    for _ in range(60):
        fleet.show(NO_VALUES, 25)
        assert fleet.shown() == (Status.STALE, None)
        fleet.show("idle", 25)
    assert len(fleet.uplinks) - before < 30
    fleet.show("idle", 3700)
    assert fleet.shown() == (Status.LIVE, "idle")
    assert not agent.device.journal.behind


def test_a_device_without_bytes_decides_at_once_and_does_not_show_live():
    fleet = DirectFleet(agent := new_agent(), device_cap=Budget.parse("12kB/hour"))
    for state in ("idle", "pumping") * 40 + ("idle", "cavitating"):
        fleet.show(state, 8)
        assert agent.decision.state == state
        assert fleet.shown() == (Status.LIVE, state) or fleet.shown()[0] == Status.THROTTLED
    assert fleet.shown()[0] == Status.THROTTLED
    fleet.show("cavitating", 200)
    assert fleet.shown()[1] == "cavitating"
    assert len(fleet.history) == 82


def test_a_throttled_device_is_live_again_once_it_can_be():
    fleet = DirectFleet(new_agent(), device_cap=Budget.parse("20kB/hour"))
    for state in ("idle", "pumping") * 60:
        fleet.show(state, 8)
    assert fleet.shown()[0] == Status.THROTTLED
    fleet.show("idle", 3000)
    assert fleet.shown() == (Status.LIVE, "idle")


def test_a_staged_rollout_and_a_rollback_that_downloads_nothing():
    fleet = DirectFleet(*(new_agent(f"d{n}") for n in range(10)))
    old, new = small_model(0), small_model(1)

    def running(model):
        fleet.show("pumping")
        assert {fleet.shown(name) for name in fleet.agents} == {(Status.LIVE, "pumping")}
        return sum(agent.part.id == model.roles[0].part.id for agent in fleet.agents.values())

    fleet.central.deploy(new, fleet.now, percent=30)
    assert running(new) == 3
    fleet.central.deploy(new, fleet.now)
    assert running(new) == 10
    pieces = len(fleet.downloads)
    fleet.central.follow(fleet.central.catalog.plans[""].rolled_back(), fleet.now)
    assert running(old) == 10
    assert len(fleet.downloads) == pieces


def test_one_odd_reading_before_a_new_model_does_not_set_the_state():
    fleet = DirectFleet(new_agent(), price=3.0)
    fleet.show("pumping")
    fleet.sense("idle", rows=1)
    fleet.central.deploy(small_model(1), fleet.now)
    fleet.settle()
    assert fleet.report().model == small_model(1).id
    assert [change.state for change in fleet.history] == ["pumping"]


def test_a_model_that_was_damaged_on_its_way_is_not_used():
    agent, part = alone(Terms(1)), small_model(1).roles[0].part
    obey(agent, 1.0, frames.ModelOffer(part.id, len(part.blob)))
    obey(agent, 1.0, frames.Piece(part.id, 0, part.blob[:-1] + b"!"))
    assert (agent.part.id, agent.malformed) == (small_model().roles[0].part.id, 1)


def test_a_lost_piece_is_asked_for_again_from_where_it_stood():
    agent, part = alone(Terms(1)), small_model(1).roles[0].part
    obey(
        agent,
        1.0,
        frames.ModelOffer(part.id, len(part.blob)),
        frames.Piece(part.id, 0, part.blob[:300]),
    )
    agent.tick(30.0)
    assert [want.offset for want in sent(agent, frames.WantPiece)] == [300, 300]


def test_an_unanswered_device_holds_its_news():
    part = small_model().roles[0].part
    state = alone(Terms(1, Policy.RAW), part).state
    agent, trace = new_agent(boot=2, state=state), sensor_trace(1, 600, 3, 10)
    agent.connected(0.0)
    for row in range(len(trace)):
        agent.feed(trace.times_s[row : row + 1], trace.values[row : row + 1])
    assert len(sent(agent, frames.Keyframe)) == 6


def test_a_value_rides_along_and_earns_a_packet_by_its_step():
    agent = alone(
        Terms(1, price_code=64, watched=(WatchedColumn("level", 0.5), WatchedColumn("other")))
    )
    trace, levels = sensor_trace(1, 40, 0, 10**6), np.arange(40, dtype=np.float32) / 8
    rows, row = np.column_stack([trace.values, levels, -levels]), 0
    while row < len(rows):
        row += agent.feed(trace.times_s[row:], rows[row:], (*FEATURES, "level", "other"))
    told = [[value.number for value in frame.values] for frame in sent(agent, frames.Values)]
    assert told == [[n / 2, -n / 2] for n in range(10)]


def test_a_sample_has_the_rare_state_among_its_unusual_runs():
    agent = alone(Terms(1, price_code=64))
    rows = np.array([TYPICAL["idle"]] * 400, np.float32) + np.random.default_rng(0).normal(
        0, 0.1, (400, 6)
    )
    rows[130:150], row = TYPICAL["cavitating"] + rows[:20] - TYPICAL["idle"], 0
    while row < len(rows):
        row += agent.feed(np.arange(row, 400.0), rows[row:].astype(np.float32))
    agent.drain()
    obey(agent, 400.0, frames.SampleRequest(1, 10, even_runs=3, unusual_runs=1))
    currents = {
        run.unusual: unpack_run(run.packed, 6)[:, 0].mean() for run in sent(agent, frames.SampleRun)
    }
    assert currents == pytest.approx({False: 0.5, True: 9.5}, abs=0.2)


@pytest.mark.parametrize(
    "limit",
    [Limit(6000, 3000, Unit.TRACE_READINGS), Limit(4096, 2000, Unit.READINGS), Limit(12_000, 3600)],
)
def test_a_limit_is_made_to_last_in_whatever_blocks_the_readings_come(limit):
    trace, terms = (
        sensor_trace(1, 3000, 9, 15),
        Terms(1, Policy.PUSH, price_code(0.5), limits=(limit,)),
    )
    in_blocks, one_by_one = (packets_for(alone(terms), trace.values, rows) for rows in (4096, 1))
    assert in_blocks == one_by_one
    assert in_blocks[-1][0] > 2600


def test_alarms_are_told_at_once_while_other_changes_wait():
    part = small_model().roles[0].part
    weights = np.where(np.array(part.classes) == "cavitating", 2, 1).astype(np.float32)
    part = replace(part, codebook=replace(part.codebook, class_weight=weights))
    agent = alone(Terms(1, price_code=64, limits=(Limit(12_000, 3600),)), part)
    fleet = DirectFleet()
    fleet.agents["a"] = agent
    new_alarms = waited = 0
    for _ in range(12):
        for state in ("idle", "pumping") * 10 + ("idle",):
            fleet.sense(state, 12)
            waited += agent.packer.devices[0].composer.told_state != state
        fleet.sense("idle", 100)
        new_alarms += agent.packer.devices[0].composer.told_state != "cavitating"
        fleet.sense("cavitating", 5)
        assert agent.packer.devices[0].composer.told_state == "cavitating"
    assert new_alarms >= 8
    assert waited > 50
