"""The budget through its own interface, with no central around it."""

import pytest

from lociq.budget.controller import BudgetController
from lociq.budget.costs import LinkProfile, link_costs
from lociq.budget.limit import Budget
from lociq.budget.purpose import Purpose
from lociq.budget.settings import BudgetSettings

DAY_S = 86400


def controller_for(budget=None, now=0.0, **settings):
    return BudgetController(BudgetSettings(budget=budget and Budget.parse(budget), **settings), now)


def join(controller):
    return controller.open(link_costs(LinkProfile(), None, controller.settings), 0.0)


@pytest.mark.parametrize("purpose", sorted(set(Purpose) - {Purpose.SURPLUS}, key=str))
def test_a_request_is_approved_only_while_its_bytes_are_left(purpose):
    controller = controller_for("1MB/day")
    account = join(controller)
    payer = None if purpose in (Purpose.PEER, Purpose.ROLLOUT) else account
    assert controller.approve(purpose, 1000, 0.0, payer)
    controller.charge(account, 999_500, True, 0.0)
    assert not controller.approve(purpose, 1000, 0.0, payer)


def test_a_device_cap_refuses_what_the_fleet_could_pay():
    controller = controller_for("1GB/day", device_cap=Budget.parse("100kB/day"))
    assert not controller.approve(Purpose.FETCH, 200_000, 0.0, join(controller))


def test_samples_leave_most_of_the_budget_to_what_cannot_wait():
    controller = controller_for("1MB/day")
    account = join(controller)
    approved = sum(controller.approve(Purpose.SAMPLE, 1000, 0.0, account) for _ in range(1000))
    assert 0 < approved < 150
    assert controller.approve(Purpose.FETCH, 500_000, 0.0, account)


def test_bytes_spent_on_peers_outlive_a_restart_and_a_new_split_of_the_shares():
    before = controller_for("20MB/month")
    before.charge(join(before), 5_658, True, 1.0)
    before.charge_other(3_280_000, 1.0)
    whole, half = controller_for("20MB/month"), controller_for("20MB/month", shares=tuple(range(8)))
    whole.restore([before.save(2.0)] * 16, 5_658)
    half.restore([before.save(2.0)] * 8, 0)
    assert whole.summary(3.0).spent_bytes == 2 * half.summary(3.0).spent_bytes == 3_285_658


def test_what_was_saved_for_another_period_gives_way_to_the_ledger():
    before = controller_for("1MB/day")
    before.charge_other(900_000, 1.0)
    after = controller_for("1MB/day", now=DAY_S + 5)
    after.restore([before.save(2.0)] * 16, 700)
    assert after.summary(DAY_S + 5).spent_bytes == 700
