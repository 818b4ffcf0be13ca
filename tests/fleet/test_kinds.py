"""Kinds of device, their rollouts, the names of their states, and leaving the fleet."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from lociq.common.errors import LociqError
from lociq.fleet.events import Renamed, Retired, Samples, Send, Status
from lociq.fleet.plans import (
    Registration,
    RolloutPlan,
    RolloutStage,
    checked_state_name,
    kind_for,
    launch,
)
from lociq.fleet.plugin import Plugin
from lociq.inference.calibration import Calibration
from lociq.model.train import train
from lociq.protocol import frames
from lociq.sim.pumps import FEATURES, TYPICAL
from tests.support.direct import DirectFleet, new_agent
from tests.support.fleet import sensor_trace, small_model

FAN_COLUMNS = tuple(f"fan_{name}" for name in FEATURES)


@cache
def fan_model():
    return train(replace(sensor_trace(3, 300, seed=3, dwell_rows=25), features=FAN_COLUMNS))


def pump_and_fan(models, **options):
    fleet = DirectFleet(new_agent("pump"), new_agent("fan"), models=models, **options)
    fleet.columns["fan"] = FAN_COLUMNS
    for _ in range(2):
        fleet.show("idle")
    return fleet


def running_model(fleet, model):
    return {name for name in fleet.agents if fleet.report(name).model == model.id}


def test_columns_settle_a_devices_kind_and_a_rollout_is_for_one_kind():
    fleet = pump_and_fan({"pumps": small_model(), "fans": fan_model()})
    assert [fleet.report(name).kind for name in ("pump", "fan")] == ["pumps", "fans"]
    fleet.central.deploy(small_model(1), fleet.now, kind="pumps")
    fleet.settle()
    assert running_model(fleet, small_model(1)) == {"pump"}
    assert running_model(fleet, fan_model()) == {"fan"}
    assert fleet.shown("pump") == fleet.shown("fan") == (Status.LIVE, "idle")


def test_between_kinds_with_the_same_columns_the_device_or_the_operator_has_to_choose():
    models = {"old": small_model(), "new": small_model(1)}
    fleet = DirectFleet(new_agent("a"), new_agent("b", kind="old"), models=models)
    fleet.show("idle")
    assert "could be of the kinds 'old', 'new'" in fleet.report("a").problem
    assert running_model(fleet, small_model()) == {"b"}
    for name in "ab":
        fleet.central.register(name, Registration(kind="new"), fleet.now)
    fleet.settle()
    assert running_model(fleet, small_model(1)) == {"a", "b"}
    assert fleet.report("a").problem == ""


def test_an_empty_central_takes_columns_and_readings_and_then_a_model_for_one_kind():
    class Gathers(Plugin):
        def on_run(self, device, times, rows, unusual, now):
            self.run = device.id, times, rows

    fleet = pump_and_fan({}, plugins=[plugin := Gathers()])
    host, fan = plugin.host, fleet.central.devices["fan"]
    assert (fan.columns, fan.kind, fan.shown.problem) == (FAN_COLUMNS, None, "")
    assert host.fetch(fan, [fleet.now], fleet.now) and host.sample(fan, 8, 1, 0, fleet.now)
    fleet.settle()
    name, times, rows = plugin.run
    assert name == "fan" and np.diff(times).tolist() == [1] * 7
    for readings in (rows, fleet.all_of(Samples)[0].values):
        assert readings[0] == pytest.approx(TYPICAL["idle"], rel=0.01)
    host.deploy("pumps", small_model(), fleet.now)
    fleet.show("idle")
    assert (fleet.shown("pump"), fleet.shown("fan")) == (
        (Status.LIVE, "idle"),
        (Status.WAITING, None),
    )
    assert f"the nearest needs {FEATURES[0]}" in fan.shown.problem
    fleet.restart(fleet.save())
    fleet.columns["fan-2"] = FAN_COLUMNS
    fleet.connect(new_agent("fan-2", now=fleet.now))
    fleet.show("idle")
    assert (fleet.central.devices["fan-2"].columns, fleet.report("fan-2").model) == (
        FAN_COLUMNS,
        "",
    )


@pytest.mark.parametrize("size", [1, 5, 7, 200])
@pytest.mark.parametrize("percent", [1, 10, 50, 99])
def test_a_stage_is_its_share_of_the_devices_rounded_up(size, percent):
    names = [f"pump-{n}" for n in range(size)]
    chosen = set(filter(RolloutStage.of(percent, names).holds, names))
    assert len(chosen) == -(-size * percent // 100)
    assert chosen <= set(filter(RolloutStage.of(percent + 1, names).holds, names))


def test_a_stage_can_name_its_devices_or_go_by_tags_and_be_withdrawn():
    fleet = DirectFleet(*map(new_agent, "abcd"))
    central = fleet.central
    central.register("b", Registration(tags=frozenset({"lab"})), 0)
    central.deploy(small_model(1), 0, percent=0, first=["a"], tags=["lab"])
    central.register("c", Registration(tags=frozenset({"lab"})), 0)
    fleet.settle()
    assert running_model(fleet, small_model(1)) == {"a", "b", "c"}
    pieces = len(fleet.downloads)
    central.follow(central.catalog.plans[""].rolled_back(), 0)
    fleet.settle()
    assert (running_model(fleet, small_model(1)), len(fleet.downloads)) == (set(), pieces)


def test_a_plan_survives_the_store():
    plan = RolloutPlan(small_model()).deployed(
        small_model(1), RolloutStage.of(10, "abc", "d", ["lab"])
    )
    plan = plan.named({"idle": "off"})
    assert RolloutPlan.load(*plan[:3], plan.percent, plan.details) == plan


def test_a_sleeper_gets_a_rollout_when_it_next_speaks():
    fleet = DirectFleet(new_agent(sleeps=True))
    fleet.show("idle")
    fleet.central.deploy(small_model(1), fleet.now)
    assert not any(isinstance(event, Send) for event in fleet.central.events)
    fleet.show("pumping")
    assert running_model(fleet, small_model(1)) == {"a"}


def test_a_start_rolls_out_only_a_model_that_the_last_start_did_not_name():
    first, second = small_model(), small_model(1)
    stored, last = {"": RolloutPlan(second, first)}, {"": first.id}
    assert launch(stored, last, {"pump": first}) == {}
    assert launch(stored, last, {"pump": first, "fan": fan_model()}).keys() == {"fan"}
    stored = {"pump": RolloutPlan(first), "fan": RolloutPlan(fan_model())}
    assert launch(stored, {"pump": first.id}, {"pump-2": second}) == {
        "pump": RolloutPlan(second, first)
    }
    assert kind_for(stored, second) == "pump"
    with pytest.raises(LociqError, match="name one of 'pump', 'fan', 'spare'"):
        kind_for(stored | {"spare": stored["pump"]}, second)


def test_renaming_and_merging_states_sends_nothing_and_keeps_the_classes_in_the_history():
    fleet = DirectFleet(new_agent())
    fleet.show("pumping")
    sends, since = len(fleet.all_of(Send)), fleet.report().since
    plan = fleet.central.catalog.plans[""]
    fleet.central.follow(plan.named({"pumping": "on", "cavitating": "on"}), fleet.now)
    fleet.show("cavitating")
    assert fleet.all_of(Renamed) == [Renamed("", ("a",), {"cavitating": "on", "pumping": "on"})]
    assert (fleet.report().state, fleet.report().since) == ("on", since)
    assert len(fleet.all_of(Send)) == sends
    assert [change.state for change in fleet.history] == ["pumping", "cavitating"]


@pytest.mark.parametrize("name", ["", "a\nb", "x" * 65])
def test_a_bad_name_is_refused(name):
    with pytest.raises(LociqError):
        checked_state_name(name)


def test_a_retired_device_is_forgotten_and_only_its_own_packets_bring_it_back():
    fleet = DirectFleet(agent := new_agent(), new_agent("b"))
    fleet.show("idle")
    central = fleet.central
    central.retire("a", fleet.now)
    central.receive("a", agent.dial(fleet.now), fleet.now)  # its will
    central.tick(fleet.now + 1e6)
    assert Retired("a") in central.drain()
    assert [report.subject for report in central.reports()] == ["b"]
    assert len(central.controller.accounts) == 1
    fleet.show("pumping")
    assert fleet.shown() == (Status.LIVE, "pumping")
    assert [c.state for c in fleet.history if c.subject == "a"] == ["idle", "pumping"]
    central.retire("a", fleet.now)
    fleet.connect(new_agent(boot=2, now=fleet.now))
    fleet.show("cavitating")
    assert [c.state for c in fleet.history if c.subject == "a"][2:] == ["cavitating"]
    with pytest.raises(LociqError, match="no device"):
        central.retire("c", fleet.now)


def test_a_calibration_is_kept_over_a_restart_and_sent_until_the_device_has_it():
    fleet = DirectFleet(agent := new_agent(sleeps=True))
    fleet.show("idle")
    blob = Calibration(np.full(6, 1.01, np.float32), np.zeros(6, np.float32)).pack()
    fleet.central.host.calibrate(fleet.central.devices["a"], agent.part.id, blob, fleet.now)
    fleet.restart(fleet.save())
    assert not fleet.central.devices["a"].calibrated
    for state in ("pumping", "idle"):
        fleet.show(state, rows=100)
    assert fleet.central.devices["a"].calibrated
    assert (
        fleet.sent(frames.Calibrate) == [agent.device.saved.calibration] == [(agent.part.id, blob)]
    )
