"""Rules on a fleet: staged like any model, with thresholds of a device's own."""

import pytest

from lociq.common.errors import LociqError
from lociq.model.rules import parse_rules, simple_rules
from lociq.plugins.states.rollout import Rollout
from tests.plugins.pumps import Pumps

ABOVE = "running.current_a.above"


def rules(threshold=5, column="current_a"):
    return parse_rules(simple_rules(column, threshold))


def states(pumps):
    pumps.run(30, "pumping")
    return [pumps.report(name).state for name in pumps.agents]


def set_own(pumps, values, device="p0"):
    pumps.thresholds.set(pumps.central.devices[device], values, pumps.now)


def test_a_kind_with_no_model_gets_rules_and_then_a_stage_of_others():
    pumps = Pumps(2, models={})
    pumps.run(3, "pumping")
    editor = pumps.editor("kind-1")
    with pytest.raises(LociqError, match=r"line 5: .*'curent_a'; the nearest is 'current_a'"):
        editor.deploy(rules(column="curent_a"), Rollout(), pumps.now)
    editor.deploy(rules(), Rollout(), pumps.now)
    assert states(pumps) == ["running", "running"]
    editor.merge(["off"], "standby", pumps.now)
    editor.deploy(rules(50), Rollout(first=["p1"]), pumps.now)
    assert states(pumps) == ["running", "standby"] and pumps.view().rolled_out
    pumps.undo("kind-1")
    assert states(pumps) == ["running", "running"]


def test_a_devices_own_threshold_outlasts_restarts_labels_and_other_rules():
    pumps = Pumps(2, models=rules())
    assert states(pumps) == ["running", "running"]
    downloads = len(pumps.downloads)
    set_own(pumps, {ABOVE: 50})
    assert states(pumps) == ["off", "running"] and len(pumps.downloads) == downloads
    for _ in range(3):
        pumps.label("p0", "running", 20)
        pumps.restart_with_plugins()
        assert states(pumps) == ["off", "running"]
    pumps.editor().deploy(rules(6), Rollout(), pumps.now)
    assert states(pumps) == ["off", "running"]
    assert pumps.thresholds.defaults(pumps.central.devices["p0"]) == {ABOVE: 6}
    set_own(pumps, {})
    assert states(pumps) == ["running", "running"]


def test_a_threshold_that_the_rules_lack_is_refused():
    ruled, learned = Pumps(1, models=rules()), Pumps(1)
    with pytest.raises(LociqError, match=f"the nearest is '{ABOVE}'"):
        set_own(ruled, {"running.current.above": 1})
    with pytest.raises(LociqError, match="runs rules"):
        ruled.calibrator.calibrate("p0", ruled.now)
    with pytest.raises(LociqError, match="runs no rules"):
        set_own(learned, {ABOVE: 1})


def test_a_device_starts_on_new_rules_with_its_own_threshold():
    pumps = Pumps(2, models=rules())
    set_own(pumps, {ABOVE: 6})
    assert states(pumps) == ["running", "running"]
    changes = len(pumps.history)
    pumps.editor().deploy(rules(50), Rollout(), pumps.now)
    assert states(pumps) == ["running", "off"]
    assert [change for change in pumps.history[changes:] if change.subject == "p0"] == []
