"""From devices with no model to named states, and on to a state that was never seen."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from lociq.budget.controller import SAMPLING_RESERVE
from lociq.budget.limit import Budget
from lociq.common.errors import LociqError
from lociq.fleet.events import Renamed, Send, Status
from lociq.plugins.states import sampler
from lociq.plugins.states.export import sample_rows
from lociq.plugins.states.rollout import Rollout
from lociq.protocol import frames
from lociq.protocol.packets import encode_uplink
from lociq.sim.pumps import FEATURES
from tests.plugins.pumps import LOOKS, Pumps
from tests.support.direct import new_agent

SEEN = ("idle", "pumping", "cavitating")
KIND = "kind-1"


def sampled(**settings):
    """Each pump also has a column that counts the seconds."""
    pumps = Pumps(5, models={}, **settings)
    pumps.columns = dict.fromkeys(pumps.agents, (*FEATURES, "ticker"))
    for state in SEEN * 2:
        pumps.run(100, state)
    return pumps


def true_name(state_view):
    medians = np.array([state_view.typical[column][1] for column in FEATURES])
    return min(LOOKS, key=lambda state: np.abs(np.log(LOOKS[state]) - np.log(abs(medians))).sum())


def name_the_states(pumps):
    for state in pumps.view().states:
        pumps.states.rename(KIND, state.name, true_name(state), pumps.now)


def shown_after(pumps, state):
    pumps.run(30, state)
    return {pumps.shown(name) for name in pumps.agents}


def test_a_merge_can_be_undone_after_the_first_rollout():
    pumps = sampled()
    pumps.states.find(KIND, None, pumps.now)
    name_the_states(pumps)
    pumps.editor(KIND).merge(["pumping", "cavitating"], "on", pumps.now)
    pumps.editor(KIND).roll_out(Rollout(), pumps.now)
    assert shown_after(pumps, "cavitating") == {(Status.LIVE, "on")}
    pumps.restart_with_plugins()
    assert pumps.view().undo == "merging pumping and cavitating to on"
    pumps.undo(KIND)
    assert not pumps.view().rolled_out
    pumps.editor(KIND).roll_out(Rollout(), pumps.now)
    for state in SEEN:
        assert shown_after(pumps, state) == {(Status.LIVE, state)}


def test_from_no_model_to_named_states_and_then_to_a_new_one_with_restarts_between():
    pumps = sampled(background_jobs=True)
    before = pumps.view()
    assert (before.kind, before.devices, before.sample.devices) == (KIND, 5, 5)
    assert pumps.states.latest_reading("p3").values[0] == pytest.approx(9.5, abs=9.5)
    pumps.restart_with_plugins()
    assert pumps.view() == before

    pumps.states.find(KIND, None, pumps.now)
    with pytest.raises(LociqError, match="still finding states"):
        pumps.states.roll_out(KIND, pumps.now)
    pumps.settle()
    found = pumps.view()
    assert found.columns == list(FEATURES) and not found.rolled_out
    assert sorted(map(true_name, found.states)) == sorted(SEEN)
    json.dumps(asdict(found), allow_nan=False)
    name_the_states(pumps)
    pumps.states.mark_alarm(KIND, "cavitating", True, pumps.now)
    pumps.restart_with_plugins()

    pumps.states.roll_out(KIND, pumps.now)
    pumps.settle()
    for state in SEEN:
        assert shown_after(pumps, state) == {(Status.LIVE, state)}
    assert pumps.view().rolled_out and pumps.central.catalog.plans[KIND].alarm_states == {
        "cavitating"
    }

    pumps.run(150, "pumping", p1="dry run", p2="dry run")
    assert pumps.shown("p1") == (Status.UNKNOWN, None)
    pumps.restart_with_plugins()
    (offer,) = pumps.view().offers
    assert true_name(offer) == "dry run" and sorted(offer.devices) == ["p1", "p2"]
    pumps.states.kind(KIND).accept(offer.id, "dry run", pumps.now)
    assert not pumps.view().offers and not pumps.view().rolled_out
    pumps.states.roll_out(KIND, pumps.now)
    pumps.settle()
    for state in ("dry run", *SEEN):
        assert shown_after(pumps, state) == {(Status.LIVE, state)}


def test_states_are_merged_split_and_exported_with_their_labels():
    pumps = sampled()
    with pytest.raises(LociqError, match="find them first"):
        pumps.states.roll_out(KIND, pumps.now)
    pumps.label("p0", "trouble", 90)
    pumps.states.find(KIND, 3, pumps.now)
    names = {true_name(state): state.name for state in pumps.view().states}
    assert names["cavitating"] == "trouble"
    with pytest.raises(LociqError, match="merge the two"):
        pumps.states.rename(KIND, names["idle"], "trouble", pumps.now)

    pumps.editor(KIND).merge([names["idle"], names["pumping"]], "fine", pumps.now)
    assert {state.name for state in pumps.view().states} == {"fine", "trouble"}
    pumps.editor(KIND).split("fine", pumps.now)
    parts = {true_name(state): state.name for state in pumps.view().states}
    assert {parts["idle"], parts["pumping"]} == {"fine 1", "fine 2"}

    header, rows = sample_rows(pumps.central.save_plugins(pumps.now), {})
    rows = list(rows)
    assert header == ["time", "source", *FEATURES, "label"]
    assert len(rows) == pumps.view().sample.readings == len({(round(r[0]), r[1]) for r in rows})
    right = [parts[SEEN[(round(at) - 1) // 100 % 3]] == label for at, *_, label in rows]
    assert np.mean(right) > 0.98


def test_the_sample_is_spread_over_the_day_and_the_devices_and_then_stops(monkeypatch):
    monkeypatch.setattr(sampler, "MOST_READINGS", 4096)
    pumps = Pumps(40, models={}, agent={"heartbeat_s": 7200})
    rng = np.random.default_rng(0)
    for agent in pumps.agents.values():
        agent.see_columns(FEATURES, 0.0)
    pumps.settle()
    while pumps.now < 30 * 3600:
        times = pumps.now + 10 * np.arange(1, 61)
        for name, agent in pumps.agents.items():
            rows = rng.normal(LOOKS["pumping"], 1, (60, 6)).astype(np.float32)
            if name == "p7" and pumps.now == 36_000:
                rows[:] = LOOKS["dry run"]
            used = 0
            while used < len(rows):
                used += agent.feed(times[used:], rows[used:], FEATURES)
        pumps.wait(600)
        pumps.settle()
    sample = pumps.view().sample
    assert sample.wanted <= sample.readings < 1.1 * sample.wanted
    assert sample.devices == 40 and sample.hours_covered >= 20
    payload_bytes = sum(len(encode_uplink(packet)) for packet in pumps.uplinks)
    assert payload_bytes < 0.6 * 4 * len(FEATURES) * sample.readings
    requests = len(pumps.sent(frames.SampleRequest))
    pumps.wait(7200)
    assert len(pumps.sent(frames.SampleRequest)) == requests < 200


def test_a_rare_stretch_is_favoured_over_its_share():
    pumps = Pumps(1, models={})
    pumps.run(1, "pumping")
    agent, rng = pumps.agents["p0"], np.random.default_rng(0)
    rows = rng.normal(LOOKS["pumping"], 1, (20_000, 6)).astype(np.float32)
    rows[7000:7064] = rng.normal(LOOKS["dry run"], 1, (64, 6))
    times, used = 1 + np.arange(1, 20_001) / 1000, 0
    while used < len(rows):
        used += agent.feed(times[used:], rows[used:], FEATURES)
    pumps.wait(20)
    pumps.settle()
    _, rows = sample_rows(pumps.central.save_plugins(pumps.now), {})
    casings = [row[-2] for row in rows]
    assert len(casings) <= 1024 and sum(casing > 70 for casing in casings) >= 32


def test_a_tight_cap_slows_the_sample_down():
    def spent(pumps):
        costs = pumps.agents["p0"].state.account.costs
        down = sum(costs.down(len(send.payload)) for send in pumps.all_of(Send))
        return down + sum(costs.up(len(encode_uplink(packet))) for packet in pumps.uplinks)

    free, capped = sampled(), sampled(device_cap=Budget.parse("9kB/hour"))
    assert spent(capped) < len(capped.agents) * 9000 * SAMPLING_RESERVE < spent(free)
    assert 0 < capped.view().sample.readings < free.view().sample.readings


def test_devices_with_other_columns_are_another_kind():
    pumps = Pumps(3, models={})
    pumps.columns["p2"] = ("door", "inside_c")
    pumps.connect(new_agent("p3", kind="spare"))
    pumps.run(5, "idle")
    kinds = {view.kind: (view.devices, view.columns[0]) for view in pumps.states.views(pumps.now)}
    assert kinds == {"kind-1": (2, FEATURES[0]), "kind-2": (1, "door"), "spare": (1, FEATURES[0])}
    with pytest.raises(LociqError, match="wait for 256"):
        pumps.states.find("kind-2", None, pumps.now)
    with pytest.raises(LociqError, match="no kind 'kind-3'"):
        pumps.states.find("kind-3", None, pumps.now)


def test_renaming_and_merging_a_running_model_download_nothing():
    pumps = Pumps(2)
    pumps.run(20, "cavitating", p1="worn bearing")
    downloads = len(pumps.downloads)
    pumps.states.mark_alarm("", "cavitating", True, pumps.now)
    pumps.editor().merge(["cavitating", "worn bearing"], "fault", pumps.now)
    pumps.restart_with_plugins()
    assert shown_after(pumps, "worn bearing") == {(Status.LIVE, "fault")}
    assert [(state.name, state.alarm) for state in pumps.view().states] == [
        ("fault", True),
        ("idle", False),
        ("pumping", False),
    ]
    assert len(pumps.downloads) == downloads


def test_history_follows_a_new_name():
    pumps = Pumps(1)
    pumps.run(20, "idle")
    pumps.states.rename("", "idle", "off", pumps.now)
    pumps.settle()
    assert pumps.all_of(Renamed) == [Renamed("", ("p0",), {"idle": "off"})]
