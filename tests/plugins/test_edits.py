"""Every edit of a deployed model's states, its undo, and the step that comes after both."""

from functools import partial

import pytest

from lociq.common.errors import LociqError
from lociq.fleet.events import Status
from lociq.model import train
from lociq.plugins.labels.names import UnknownStateError
from lociq.plugins.states import plugin
from lociq.plugins.states.rollout import Rollout
from lociq.protocol.timing import Summary
from lociq.sim.pumps import FEATURES
from tests.plugins.pumps import Pumps
from tests.support.direct import new_agent
from tests.support.fleet import small_model

STATES = {"idle", "pumping", "cavitating", "worn bearing"}


def shown_after(pumps, state):
    pumps.run(30, state)
    return {pumps.report(name).state for name in pumps.agents}


def alarms(pumps):
    return {state.name: state.alarm for state in pumps.view().states}


def plan(pumps, kind=""):
    return pumps.central.catalog.plans[kind]


def with_an_offer():
    pumps = Pumps(3)
    pumps.run(150, "pumping", p1="dry run", p2="dry run")
    (offer,) = pumps.view().offers
    return pumps, offer.id


@pytest.mark.parametrize("way_back", ["undo", "split"])
def test_a_merge_is_taken_back_with_its_names_and_its_alarm(way_back):
    pumps = Pumps(1)
    editor = pumps.editor()
    editor.merge(["pumping"], "running", pumps.now)
    editor.mark_alarm("cavitating", True, pumps.now)
    before = alarms(pumps)
    editor.merge(["running", "cavitating"], "on", pumps.now)
    assert alarms(pumps)["on"] and shown_after(pumps, "pumping") == {"on"}
    pumps.restart_with_plugins()
    pumps.undo() if way_back == "undo" else pumps.editor().split("on", pumps.now)
    assert alarms(pumps) == before and plan(pumps).alarm_states == {"cavitating"}
    assert shown_after(pumps, "pumping") == {"running"}
    assert pumps.label("p0", "running", 5) == "accepted"


def test_a_merged_alarm_that_was_rolled_out_does_not_stick_to_its_parts():
    pumps = Pumps(1)
    pumps.editor().mark_alarm("cavitating", True, pumps.now)
    pumps.editor().merge(["cavitating", "pumping"], "on", pumps.now)
    pumps.states.roll_out("", pumps.now)
    assert set(plan(pumps).current.alarms) == {"cavitating", "pumping"}
    pumps.editor().split("on", pumps.now)
    assert plan(pumps).alarm_states == {"cavitating"} and not pumps.view().rolled_out


def test_undos_lead_back_through_every_kind_of_edit_and_over_restarts():
    pumps, offer = with_an_offer()
    edits = [
        lambda kind: kind.editor.merge(["idle"], "off", pumps.now),
        lambda kind: kind.accept(offer, "idle", pumps.now),  # a name that has just become free
        lambda kind: kind.editor.mark_alarm("idle", True, pumps.now),
        lambda kind: kind.editor.split("pumping", pumps.now),
        lambda kind: kind.editor.merge(["pumping 1", "off"], "fine", pumps.now),
        lambda kind: kind.editor.roll_out(Rollout(), pumps.now),
    ]
    views = []
    for edit in edits:
        views.append(pumps.view())
        edit(pumps.states.kind(""))
    assert shown_after(pumps, "dry run") == {"idle"} and shown_after(pumps, "idle") == {"fine"}
    for view in reversed(views):
        pumps.restart_with_plugins()
        pumps.undo()
        assert pumps.view() == view
    assert plan(pumps).current.id == small_model().id and shown_after(pumps, "idle") == {"idle"}
    with pytest.raises(LociqError, match="no edit to undo"):
        pumps.undo()


def test_a_former_name_leads_to_the_state_as_it_is_called_now():
    pumps = Pumps(1)
    for old, new in [("idle", "off"), ("off", "resting"), ("pumping", "idle")]:
        pumps.editor().merge([old], new, pumps.now)
    names = [plan(pumps).present_name(name) for name in ("off", "pumping", "idle", "other")]
    assert names == ["resting", "idle", "idle", "other"]


def test_a_mistyped_label_is_asked_about_and_a_new_state_waits_for_its_rollout():
    pumps = Pumps(2)
    pumps.run(80, "idle", p0="dry run")
    with pytest.raises(UnknownStateError, match="did you mean 'pumping'"):
        pumps.label("p0", "pumpign", 70)
    assert not list(pumps.labels.store)
    assert "is a new state" in pumps.label("p0", "dry run", 70, new=True)
    pumps.restart_with_plugins()
    pumps.run(5, "dry run")
    assert plan(pumps).current.id == small_model().id and not pumps.view().rolled_out
    pumps.editor().merge(["dry run"], "dry", pumps.now)
    assert "new state" in pumps.label("p0", "dry", 2)
    pumps.states.roll_out("", pumps.now)
    assert shown_after(pumps, "dry run") == {"dry"}
    for _ in range(3):
        pumps.undo()
    pumps.restart_with_plugins()
    assert shown_after(pumps, "idle") == {"idle"} and set(alarms(pumps)) == STATES


def test_an_accepted_offer_does_not_come_back_and_a_dismissed_one_can():
    pumps, offer = with_an_offer()
    pumps.states.kind("").dismiss(offer, pumps.now)
    assert not pumps.view().offers
    pumps.undo()
    assert [each.id for each in pumps.view().offers] == [offer]
    pumps.states.kind("").accept(offer, "dry run", pumps.now)
    pumps.restart_with_plugins()
    pumps.run(300, "dry run")
    assert pumps.shown("p0") == (Status.UNKNOWN, None) and not pumps.view().offers
    pumps.states.roll_out("", pumps.now)
    assert shown_after(pumps, "dry run") == {"dry run"} and not pumps.view().offers


def test_a_stage_is_shown_and_is_replaced_only_when_that_is_asked_for():
    pumps, offer = with_an_offer()
    pumps.states.kind("").accept(offer, "dry run", pumps.now)
    editor = pumps.editor()
    editor.roll_out(Rollout(first=["p1"]), pumps.now)
    editor.roll_out(Rollout(first=["p2"]), pumps.now)
    assert shown_after(pumps, "dry run") == {None, "dry run"}
    stage = pumps.view().stage
    assert (stage.to, stage.devices, stage.is_of_these_states) == ("p1, p2", 2, True)

    editor.mark_alarm("dry run", True, pumps.now)
    with pytest.raises(LociqError, match=f"{stage.model} is staged on p1, p2"):
        editor.roll_out(Rollout(first=["p0"]), pumps.now)
    editor.roll_out(Rollout(first=["p0"], replace=True), pumps.now)
    assert pumps.view().stage.to == "p0"
    editor.withdraw(pumps.now)
    assert shown_after(pumps, "dry run") == {None} and alarms(pumps)["dry run"]
    editor.roll_out(Rollout(percent=1), pumps.now)
    editor.widen(pumps.now)
    assert shown_after(pumps, "dry run") == {"dry run"} and pumps.view().rolled_out


def test_one_kinds_rollout_leaves_other_kinds_with_its_columns_alone():
    pumps = Pumps(4, models={})
    pumps.columns["p2"] = pumps.columns["p4"] = (*FEATURES[:4], "door", "inside_c")
    pumps.connect(new_agent("spare", kind="spare"))
    pumps.columns["p3"] = (*FEATURES, "a")
    for state in ("idle", "pumping") * 2:
        pumps.run(100, state)

    def kinds():
        pumps.run(20, "idle")
        reports = map(pumps.report, pumps.agents)
        return {report.subject: (report.kind, report.state is not None) for report in reports}

    def roll_out(kind):
        pumps.states.find(kind, 2, pumps.now)
        pumps.states.roll_out(kind, pumps.now)

    roll_out("spare")
    assert {name for name, (_, has_state) in kinds().items() if has_state} == {"spare"}
    roll_out("kind-1")
    pumps.restart_with_plugins()
    pumps.connect(new_agent("p4", now=pumps.now))
    expected = dict.fromkeys(("p0", "p1", "p3"), ("kind-1", True)) | {"spare": ("spare", True)}
    assert kinds() == expected | dict.fromkeys(("p2", "p4"), ("kind-2", False))
    assert pumps.report("p2").problem == ""
    roll_out("kind-2")
    assert kinds() == expected | dict.fromkeys(("p2", "p4"), ("kind-2", True))


def test_a_kind_without_devices_gives_up_its_place(monkeypatch):
    monkeypatch.setattr(plugin, "MAX_SAMPLED_KINDS", 2)
    pumps = Pumps(3, models={})
    pumps.columns = {name: (f"{name} a", f"{name} b") for name in pumps.agents}
    pumps.run(3, "idle")
    assert "not sampled" in pumps.report("p2").problem
    pumps.central.retire("p0", pumps.now)
    del pumps.agents["p0"]
    pumps.run(3, "idle")
    assert [view.columns[0] for view in pumps.states.views(pumps.now)] == ["p1 a", "p2 a"]
    assert pumps.report("p2").problem == ""


def test_an_edit_reaches_another_central_through_the_plan_alone():
    here, there = Pumps(1), Pumps(1)
    here.editor().mark_alarm("cavitating", True, here.now)
    here.editor().merge(["idle", "pumping"], "fine", here.now)
    stored = plan(here)
    there.central.follow(stored.load(*stored[:3], stored.percent, stored.details), there.now)
    assert alarms(there) == alarms(here) and shown_after(there, "pumping") == {"fine"}
    there.editor().merge(["worn bearing"], "worn", there.now)
    here.central.follow(plan(there), here.now)
    here.undo()
    assert sorted(alarms(here)) == ["cavitating", "idle", "pumping", "worn"]


def test_found_states_whose_model_has_memory_take_a_new_state(monkeypatch):
    remembering = partial(train.TrainOptions, memory=(Summary("mean", 1),))
    monkeypatch.setattr(train, "TrainOptions", remembering)
    pumps = Pumps(3, models={})
    for state in ("idle", "pumping") * 3:
        pumps.run(100, state)
    pumps.states.find("kind-1", 2, pumps.now)
    pumps.states.roll_out("kind-1", pumps.now)
    assert plan(pumps, "kind-1").current.roles[0].part.memory and pumps.view().rolled_out
    pumps.run(150, "dry run")
    pumps.states.kind("kind-1").accept(pumps.view().offers[0].id, "dry run", pumps.now)
    pumps.states.roll_out("kind-1", pumps.now)
    assert shown_after(pumps, "dry run") == {"dry run"} != shown_after(pumps, "idle")


def test_devices_that_run_a_model_start_afresh_on_a_new_database_without_one():
    pumps = Pumps(3)
    assert shown_after(pumps, "idle") == {"idle"}
    pumps.start_on_a_new_database()
    for state in ("idle", "pumping") * 2:
        pumps.run(100, state)
    assert pumps.shown("p0") == (Status.WAITING, None)
    pumps.states.find("kind-1", 2, pumps.now)
    pumps.states.roll_out("kind-1", pumps.now)
    assert shown_after(pumps, "idle") | shown_after(pumps, "pumping") == {"state 1", "state 2"}
