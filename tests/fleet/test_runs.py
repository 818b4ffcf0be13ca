"""The history is true: its gaps, its totals when a journal is full, and each run's figures."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from lociq.agent.journal import MAX_CHANGES
from lociq.agent.storage import AgentStorage
from lociq.agent.values import RunMeter
from lociq.fleet.events import Status, ValuesRead
from lociq.model.model import Model
from lociq.sim.pumps import FEATURES, TYPICAL
from tests.agent.test_storage import MemoryDisk
from tests.support.direct import DirectFleet, new_agent


def totals(history, until):
    seconds, starts = Counter(), Counter()
    for change, later in pairwise([*history, structs.replace(history[-1], at=until, lost={})]):
        seconds[change.state] += later.at - change.at
        starts[change.state] += 1
        for state, (lost_s, lost_starts) in later.lost.items():
            seconds[state] += lost_s
            starts[state] += lost_starts
    del seconds[""], starts[""]
    return seconds, starts


@pytest.mark.parametrize("loses", ["power", "its process", "its disk"])
def test_time_in_which_no_agent_ran_is_in_no_state(loses):
    storage = AgentStorage(disk := MemoryDisk(), "first", 0.0)
    fleet = DirectFleet(new_agent(state=storage.state))
    fleet.show("idle")
    for _ in range(12):
        fleet.show("pumping", 1)
        storage.sync(fleet.now)
    saved, heard_at, fleet.now = fleet.save(), fleet.central.links["a"].heard_at, fleet.now + 400
    fleet.restart(saved)
    clock = "first" if loses == "its process" else "second"
    state = AgentStorage(MemoryDisk() if loses == "its disk" else disk, clock, fleet.now).state
    fleet.connect(new_agent(boot=2, now=fleet.now, state=state))
    fleet.show("pumping", 1)
    assert [change.state for change in fleet.history] == ["idle", "pumping", "", "pumping"]
    # After a power cut only the device's last write counts, and those come at doubling intervals.
    # Without its disk, nothing shows that it ran after its last packet.
    ended_at = heard_at if loses == "its disk" else fleet.history[1].at + 11
    assert fleet.history[2].at == pytest.approx(ended_at, abs=3 * (loses == "power") + 0.2)
    assert fleet.report().since == pytest.approx(423, abs=0.2)


def test_since_is_the_start_of_the_state_also_after_an_outage():
    fleet = DirectFleet(agent := new_agent(heartbeat_s=60))
    fleet.show("idle")
    heard_at = fleet.central.links["a"].heard_at
    agent.disconnected(fleet.now)
    fleet.sense("pumping", 100)
    fleet.central.tick(fleet.now)
    assert (fleet.report().status, fleet.report().since) == (Status.OFFLINE, heard_at)
    fleet.sense("idle", 50)
    fleet.connect(agent)
    assert (fleet.report().state, fleet.report().since) == ("idle", pytest.approx(111, abs=0.2))


def test_a_full_journal_keeps_the_totals_and_marks_the_stretch():
    fleet = DirectFleet(agent := new_agent())
    fleet.show("idle", 3)
    agent.disconnected(fleet.now)
    rounds = MAX_CHANGES
    rows = np.tile(np.repeat([TYPICAL["pumping"], TYPICAL["idle"]], [5, 3], axis=0), (rounds, 1))
    rows = (rows * np.random.default_rng(0).normal(1, 1e-3, rows.shape)).astype(np.float32)
    times, fed = fleet.now + 1 + np.arange(len(rows)), 0
    while fed < len(rows):
        fed += agent.feed(times[fed:], rows[fed:])
    fleet.now = times[-1] + 1
    assert len(agent.device.journal.entries) <= MAX_CHANGES + 32
    fleet.connect(agent)
    seconds, starts = totals(fleet.history, fleet.now)
    assert starts == {"pumping": rounds, "idle": rounds + 1}
    assert seconds == pytest.approx({"pumping": 5 * rounds, "idle": 3 * rounds + 3}, abs=2)
    assert [change.state for change in fleet.history].count("") == 1


def test_a_run_s_figures_ride_on_the_change_that_ends_it():
    fleet = DirectFleet(new_agent(), values=((FEATURES[0], 0.0),))
    for state in ("idle", "pumping", "idle"):
        fleet.show(state, 100)
    level = TYPICAL["pumping"][0]
    assert fleet.history[-1].figures == {
        FEATURES[0]: pytest.approx((level, level, 100 * level), rel=0.005)
    }
    assert len([packet for packet in fleet.uplinks if not packet.upkeep]) == 3


@given(
    st.lists(
        st.tuples(st.integers(1, 9), st.none() | st.integers(-50, 50)), min_size=2, max_size=60
    ),
    st.data(),
)
def test_figures_equal_those_of_the_held_signal(rows, data):
    """A small ring, so that most rows are summed before their run ends."""
    times = np.cumsum([step for step, _ in rows]).astype(float)
    values = np.array([[value] for _, value in rows], np.float32)
    meter, held, signal = RunMeter(("x",), 12 * 16), None, []
    meter.end_run(0.0)
    for index, (at, later) in enumerate(pairwise([*times, times[-1]])):
        meter.observe(times[index : index + 1], values[index : index + 1])
        held = held if rows[index][1] is None else rows[index][1]
        signal += [(second, held) for second in range(int(at), int(later)) if held is not None]
    split = data.draw(st.integers(int(times[-8:][0]), int(times[-1])))
    for start, stop in ((0, split), (split, times[-1])):
        run = [value for second, value in signal if start <= second < stop]
        expected = [("x", pytest.approx(np.mean(run)), max(run), sum(run))] if run else []
        assert meter.end_run(stop) == expected


def test_a_run_keeps_its_figures_when_another_column_is_watched_and_that_one_has_none():
    fleet = DirectFleet(agent := new_agent(), values=((FEATURES[0], 0.0),))
    fleet.show("idle")
    fleet.show("pumping", 50)
    both = replace(fleet.central.settings, values=((FEATURES[1], 0.0), (FEATURES[0], 0.0)))
    fleet.restart(fleet.save(), both)
    agent.disconnected(fleet.now)
    fleet.connect(agent)
    fleet.show("pumping", 50)
    fleet.show("idle")
    level = TYPICAL["pumping"][0]
    assert fleet.history[-1].figures == {
        FEATURES[0]: pytest.approx((level, level, 100 * level), rel=0.005)
    }
    fleet.show("pumping")
    assert set(fleet.history[-1].figures) == set(FEATURES[:2])


def test_a_limit_that_an_alert_watches_earns_a_packet_once_for_each_crossing():
    fleet = DirectFleet(new_agent(), values=(("level", 0.0),))
    fleet.columns["a"] = (*FEATURES, "level")
    fleet.central.host.watch_limits([("level", 9.0, 10.0)], 0.0)
    for level in (5, 9.5, 10.5, 9.5, 11, 8.5, 9.5, 8):
        fleet.show((*TYPICAL["idle"], level), 2)
    told = [read.values["level"] for read in fleet.all_of(ValuesRead)]
    assert told == pytest.approx([5, 10.5, 8.5], abs=0.05)


RULES = """
[[state]]
name = "overload"
when.power.above = 3000
[[state]]
name = "running"
when.power.above = 10
delay_off = "6s"
[[state]]
name = "off"
"""


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_state_that_lasted_for_no_time_is_no_start(tmp_path, goes_on):
    (tmp_path / "plug.toml").write_text(RULES)
    fleet = DirectFleet(new_agent(), models=Model.load(tmp_path / "plug.toml"))
    fleet.columns["a"] = ("power",)
    for power in [0] * 5 + [3600] * 5 + [0] * 3 + [500 * goes_on] * 10:
        fleet.show((power,), 1)
    last = "running" if goes_on else "off"
    assert [(c.state, round(c.at)) for c in fleet.history] == [
        ("off", 1),
        ("overload", 6),
        (last, 11),
    ]
    assert (fleet.report().state, round(fleet.report().since)) == (last, 11)
