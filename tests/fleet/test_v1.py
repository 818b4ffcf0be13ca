"""Devices of protocol version 1, played by an agent that was written from its page alone."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from lociq.agent.journal import Journal, JournalEntry
from lociq.agent.state import AgentState
from lociq.budget.limit import Budget
from lociq.fleet.events import Send, Status
from lociq.model.model import Role
from lociq.protocol import v1
from lociq.protocol.frames import Stamp
from lociq.protocol.terms import Policy
from lociq.sim.pumps import TYPICAL
from tests.protocol.plain.v1_agent import PlainV1Agent
from tests.support.direct import DirectFleet, new_agent
from tests.support.fleet import small_model

STATES = ["pumping", "idle", "cavitating", "idle", "pumping"]


@cache
def unchecked_model(seed=0):
    """Without input checks, as the first release trained them."""
    model = small_model(seed)
    part = replace(model.roles[0].part, sensor_limits=None, novelty_limits=None)
    return replace(model, roles=(Role("", part),))


class V1Fleet(DirectFleet):
    def __init__(self, **options):
        super().__init__(models=unchecked_model(), **options)
        self.old, self.losing = PlainV1Agent(boot=7, heartbeat_s=60), False
        self.old.connected()
        self.exchange()

    def exchange(self):
        while self.old.sent or self.central.events:
            sent, self.old.sent, seen = self.old.sent, [], len(self.events)
            for payload in () if self.losing else sent:
                self.central.receive("a", payload, self.now)
            self.settle()
            for event in self.events[seen:]:
                if isinstance(event, Send):
                    self.old.receive(event.payload)

    def play(self, *states, rows=15):
        for state in np.repeat(states, rows):
            self.old.now = self.now = self.now + 1
            self.old.tick()
            self.old.read(TYPICAL[state])
            self.central.tick(self.now)
            self.exchange()


@pytest.mark.parametrize("policy", [Policy.PUSH, Policy.RAW])
def test_it_gets_its_model_and_its_lost_changes_are_recalled(policy):
    fleet = V1Fleet(policy=policy)
    fleet.play(STATES[0])
    fleet.losing = True
    fleet.play(*STATES[1:-1])
    fleet.losing = False
    fleet.play(STATES[-1], rows=70)
    assert fleet.shown() == (Status.LIVE, STATES[-1])
    assert [change.state for change in sorted(fleet.history, key=lambda c: c.at)] == STATES
    assert all(v1.is_v1(send.payload) for send in fleet.all_of(Send))


def test_under_a_monthly_budget_it_gets_its_model_at_once():
    fleet = V1Fleet(budget=Budget.parse("20MB/month"))
    assert fleet.report().model == unchecked_model().id


def test_a_heartbeat_between_raw_readings_leaves_the_state_standing():
    fleet = V1Fleet(policy=Policy.RAW)
    fleet.play("idle")
    fleet.old.keyframe(heartbeat=True)
    fleet.exchange()
    assert (fleet.shown(), fleet.sent(v1.V1Resync)) == ((Status.LIVE, "idle"), [])


def test_its_credit_keeps_it_under_a_cap_and_it_shows_as_throttled():
    fleet = V1Fleet(device_cap=Budget.parse("2B/reading"))
    fleet.play(*STATES[:4] * 20)
    assert fleet.report().status == Status.THROTTLED
    assert 2000 < fleet.central.devices["a"].data_bytes <= 4096


def test_once_its_credit_is_gone_no_former_state_is_shown_as_live():
    fleet, seen = V1Fleet(device_cap=Budget.parse("2B/reading")), set()
    for state in STATES[:4] * 20:
        fleet.play(state)
        status, shown = fleet.shown()
        assert status == Status.THROTTLED or shown == state
        seen.add(status)
    assert seen == {Status.LIVE, Status.THROTTLED}


def test_terms_that_take_its_credit_away_show_it_as_throttled_at_once(monkeypatch):
    fleet = V1Fleet()
    fleet.play("idle")
    silence = v1.V1Terms(Policy.PUSH, 0, 0)
    monkeypatch.setattr(fleet.central.controller, "v1_terms", lambda *_: silence)
    fleet.play("pumping", "idle")
    assert fleet.shown() == (Status.THROTTLED, "pumping")


def test_a_model_too_large_for_the_broker_is_a_problem_and_is_never_sent():
    limit = len(unchecked_model().roles[0].part.blob)
    fleet = V1Fleet(max_packet_bytes=limit)
    fleet.play("idle", rows=100)
    assert "upgrade the agent, or raise --max-packet" in fleet.report().problem
    assert not fleet.sent(v1.V1NewModel)


def test_a_download_that_does_not_fit_the_budget_is_no_problem_after_a_rollback(monkeypatch):
    fleet = V1Fleet()
    fleet.play("idle")
    monkeypatch.setattr(fleet.central.controller, "approve", lambda *_: False)
    fleet.central.deploy(unchecked_model(1), fleet.now)
    assert "does not fit the budget" in fleet.report().problem
    fleet.central.roll_back(fleet.now)
    assert fleet.report().problem == ""


def test_it_is_followed_over_a_restart():
    fleet = V1Fleet()
    fleet.play(*STATES[:2])
    fleet.restart(fleet.save())
    fleet.play(*STATES[2:])
    assert [change.state for change in fleet.history] == STATES


def test_its_upgraded_agent_does_not_repeat_the_changes_in_its_spool():
    fleet = V1Fleet()
    fleet.play(*STATES[:3])
    fleet.losing = True
    fleet.play(STATES[3])
    classes = unchecked_model().classes
    spool = [JournalEntry(Stamp(*s), at, classes[n], sure) for s, at, n, sure in fleet.old.changes]
    state = AgentState(epoch=2, journal=Journal(spool, spool[-1].stamp))
    fleet.connect(new_agent(boot=8, now=fleet.now, state=state))
    fleet.show(STATES[4])
    assert [change.state for change in fleet.history] == STATES
    assert fleet.shown() == (Status.LIVE, STATES[4])
