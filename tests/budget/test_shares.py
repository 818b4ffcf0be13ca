"""No device, present or gone, takes more than its share of a budget."""

import math

import pytest

from lociq.budget.limit import Budget
from lociq.fleet.events import Status
from tests.support.direct import DirectFleet, new_agent
from tests.support.months import month_of, pumps_that_change


@pytest.mark.parametrize("gone", [False, True])
def test_a_device_with_a_costly_heartbeat_does_not_starve_the_others(gone):
    fleet = DirectFleet(new_agent("a"), budget=Budget.parse("20MB/month"))
    fleet.connect(new_agent("hasty", heartbeat_s=2))
    fleet.show("idle")
    if gone:
        fleet.central.receive("hasty", fleet.agents.pop("hasty").dial(fleet.now), fleet.now)
    fleet.wait(40)
    fleet.connect(new_agent("new"))
    for state in ("pumping", "idle") * 10:
        fleet.sense(state, 100)
        fleet.wait(0)
        fleet.settle()
        assert fleet.shown("a") == fleet.shown("new") == (Status.LIVE, state)


def test_links_without_a_share_come_once_a_week_when_nothing_is_left_to_pay_for_it():
    budget = Budget.parse("1MB/month")
    replay = month_of(pumps_that_change([[300]] * 2), budget=budget)
    controller = replay.world.central.controller
    controller.charge_other(budget.bytes, 0.0)
    replay.run()
    assert not any(account.terms.serial for account in controller.accounts)
    assert {account.connection[1] for account in controller.accounts} == {math.ceil(31 / 7)}
    assert controller.summary(replay.world.now).short_links == 2
