import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest

from lociq.fleet.events import Retired, Status
from lociq.fleet.groups import Group
from lociq.fleet.loaded import LoadedModel
from lociq.model.fusion import group_prior
from lociq.protocol import frames
from lociq.protocol.codebook import STEPS_PER_NAT
from lociq.protocol.packets import UplinkPacket, encode_uplink
from lociq.sim.pumps import FEATURES
from tests.support.direct import DirectFleet, new_agent
from tests.support.fleet import States, readings_of, sensor_trace, write_csv
from tests.support.groups import group_model


def group_of(*views):
    """Each member has a status, and the class that it favours by eight nats."""
    model, group = group_model(), Group("g")
    for role, (status, state) in zip(model.roles, views, strict=False):
        score = STEPS_PER_NAT * (group_prior(model) + 8 * (np.array(model.classes) == state))
        connected = status is not Status.OFFLINE
        member = SimpleNamespace(
            status=status,
            loaded_model=LoadedModel(model, role),
            evidence=SimpleNamespace(score=score, current=True),
            connected=connected,
            problems={},
            kind="",
        )
        assert group.seat(member, role.name)
    return group


LIVE = Status.LIVE, "idle"


def test_evidence_is_weighted_and_the_prior_counted_once():
    model, report = group_model(), group_of(LIVE, LIVE, (Status.ASLEEP, "pumping")).report(0)
    first, second, third = (8 * role.weight for role in model.roles)
    odds = dict(zip(model.classes, np.exp(group_prior(model)), strict=True))
    odds["idle"] *= np.exp(first + second)
    odds["pumping"] *= np.exp(third)
    assert (report.state, report.problem) == ("idle", "")
    assert report.confidence == pytest.approx(odds["idle"] / sum(odds.values()), abs=1e-3)


@pytest.mark.parametrize("status", [Status.THROTTLED, Status.STALE, Status.OFFLINE])
def test_members_that_cannot_speak_lower_the_confidence_and_do_not_outvote_one_that_can(status):
    report = group_of(LIVE, (status, "pumping"), (status, "pumping")).report(0)
    assert (report.state, report.status) == ("idle", Status.LIVE)
    assert report.problem == "nothing current from node1, node2"
    assert report.confidence < group_of(LIVE, LIVE).report(0).confidence < 0.9


@pytest.mark.parametrize(("status", "state"), [(Status.THROTTLED, "idle"), (Status.STALE, None)])
def test_a_group_is_as_well_as_its_best_member(status, state):
    report = group_of((status, "idle"), (Status.OFFLINE, "pumping")).report(0)
    assert (report.status, report.state) == (status, state)


def test_a_plugin_overrules_only_a_whole_group():
    for views, state in (([LIVE] * 3, "cavitating"), ([LIVE] * 2, "idle")):
        group = group_of(*views)
        group.overruled = group_model().classes.index("cavitating"), 0.7
        assert group.report(0).state == state


def test_a_role_passes_on_only_once_its_holder_is_offline():
    group, spare = group_of(LIVE, (Status.OFFLINE, "idle")), object()
    assert not group.seat(spare, "node0")
    assert group.seat(spare, "node1")


def whole_group(*more):
    members = [new_agent(f"m{n}", group="g", role=f"node{n}") for n in range(3)]
    fleet = DirectFleet(*members, *more, models=group_model())
    fleet.show("idle")
    return fleet


def test_a_spare_takes_the_role_at_its_next_heartbeat_and_its_problem_ends():
    fleet = whole_group(new_agent("spare", group="g", role="node0", heartbeat_s=20))
    assert fleet.report("spare").problem == "another device is node0 of g"
    fleet.central.receive("m0", encode_uplink(UplinkPacket(0, [frames.Gone(1, 1)])), fleet.now)
    del fleet.agents["m0"]
    fleet.show("idle", rows=25)
    assert fleet.report("spare").problem == fleet.central.groups["g"].shown.problem == ""


def test_a_group_names_the_failed_columns_of_its_members():
    fleet = whole_group()
    fleet.show([np.nan] * 6, rows=100)
    report = fleet.central.groups["g"].shown
    assert (report.status, report.state) == (Status.STALE, None)
    assert all(column in report.problem for column in FEATURES)


def test_a_members_change_without_evidence_takes_its_old_evidence_out_of_the_vote():
    fleet = whole_group()
    pumping = frames.FIRST_CLASS + group_model().classes.index("pumping")
    for name, contents in (("m0", 1), ("m1", 0), ("m2", 0)):
        device = fleet.central.devices[name]
        changes = frames.Changes(device.history.taken, (frames.Past(pumping, 90, 50),))
        packet = UplinkPacket(device.link.seq + 1, [changes] * contents, throttled=True)
        fleet.central.receive(name, encode_uplink(packet), fleet.now + 60)
    fleet.settle()
    assert [change.state for change in fleet.history if change.subject == "m0"][1:] == ["pumping"]
    assert fleet.shown("m0") == (Status.THROTTLED, "idle")
    assert fleet.central.groups["g"].shown.problem == "nothing current from node0"


def test_a_restart_does_not_move_the_start_of_a_groups_state():
    fleet = whole_group()
    fleet.show("pumping", rows=30)
    before, changes = fleet.central.groups["g"].shown, len(fleet.history)
    fleet.now += 5
    fleet.restart(fleet.save())
    fleet.central.roll_call(fleet.now)
    fleet.settle()
    assert fleet.central.groups["g"].shown.repeats(before)
    assert len(fleet.history) == changes


def test_retiring_a_group_retires_its_members():
    fleet = whole_group()
    fleet.central.retire("group/g", fleet.now)
    retired = [event.subject for event in fleet.central.drain() if isinstance(event, Retired)]
    assert (retired, fleet.central.reports()) == (["m0", "m1", "m2", "group/g"], [])


def test_a_fused_replay_counts_every_device_and_decides_once_a_row(lociq, tmp_path):
    group_model().save(tmp_path / "m.model")
    write_csv(sensor_trace(2, 600, seed=5, dwell_rows=60), tmp_path / "t.csv")

    def replay(*flags):
        words = "replay", "m.model", "t.csv", "--json", "--decisions", "d.csv"
        figures = json.loads(lociq(*words, *flags).out)
        with (tmp_path / "d.csv").open() as file:
            confidences = [float(row["confidence"] or 0) for row in csv.DictReader(file)]
        assert len(confidences) == 1200
        assert figures["accuracy"] > 0.9
        return figures["readings"], np.mean(confidences)

    (readings, confidence), (fewer, lower) = replay(), replay("--dead", "node1")
    assert (readings, fewer) == (3600, 2400)
    assert lower < confidence - 0.1


@pytest.mark.slow
def test_five_agents_give_one_state(mosquitto, spawn, tmp_path):
    model = group_model(5)
    model.save(tmp_path / "m.model")
    spawn("central", "m.model", "--broker", mosquitto.url)
    common = "--broker", mosquitto.url, "--input", "-", "--backend", "numpy", "--group", "pump"
    agents = {
        role: spawn("agent", *common, "--id", f"pi-{role.name}", "--role", role.name)
        for role in model.roles
    }

    def feed(state):
        """Each agent sees its own columns only."""
        for role, agent in agents.items():
            agent.stdin.write(readings_of(state, columns=role.part.columns))
            agent.stdin.flush()

    with States(mosquitto.url) as states:
        feed("idle")
        whole = states.wait_for("group/pump", state="idle", status="live", problem=None)
        agents.pop(model.roles[1]).kill()
        short = states.wait_for("group/pump", state="idle", problem="nothing current from node1")
        assert short["confidence"] < whole["confidence"]
        feed("worn bearing")
        states.wait_for("group/pump", state="worn bearing", status="live")
