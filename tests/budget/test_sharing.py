"""The state machines that keep a central within its portion of a budget, and within its pace."""

import random

import pytest

from lociq.budget.limit import Budget
from lociq.budget.quota import QuotaRequest, settle
from lociq.fleet.events import Status
from lociq.service.overload import RISE_STEPS
from tests.support.direct import DirectFleet, new_agent


def test_portions_never_add_up_to_more_than_the_budget():
    chance, held = random.Random(0), [QuotaRequest(0.25, 0.0, 1.0)] * 4
    for _ in range(1000):
        who, wish = chance.randrange(4), QuotaRequest(chance.random(), 0.0, 1.0)
        granted = settle(wish, held[:who] + held[who + 1 :]).granted
        held[who] = wish._replace(portion=granted)
        total = sum(claim.portion for claim in held)
        assert total <= 1 + 1e-9
        assert granted == wish.portion or total > 1 - 1e-9


@pytest.mark.parametrize("budget", [None, Budget(1e9, "month")])
def test_a_surcharge_is_told_in_answer_to_the_very_next_frame(budget):
    fleet = DirectFleet(agent := new_agent(), budget=budget, price=2.0)
    fleet.show("idle")
    fleet.central.controller.surcharge_steps = RISE_STEPS
    fleet.show("pumping")
    assert agent.state.terms.least_wait_readings == 3 * 2
    fleet.show("idle")
    before = len(fleet.uplinks)
    fleet.show("pumping", 5)
    assert (agent.decision.state, fleet.shown()) == ("pumping", (Status.THROTTLED, "idle"))
    fleet.show("pumping", 5)
    assert (len(fleet.uplinks), fleet.shown()[1]) == (before + 1, "pumping")
