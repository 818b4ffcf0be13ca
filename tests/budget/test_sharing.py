"""The state machines that keep a central within its portion of a budget, and within its pace."""

import random

import pytest

from lociq.budget.limit import Budget
from lociq.budget.quota import QuotaRequest, settle
from lociq.service.overload import RISE_STEPS
from tests.support.desk import Desk, new_agent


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
    desk = Desk(new_agent(), budget=budget)
    desk.show("idle")
    terms = desk.central.devices["a"].account.terms
    desk.central.controller.surcharge_steps = RISE_STEPS
    desk.show("pumping")
    assert desk.central.devices["a"].account.terms.price == 4 * terms.price
