"""A budget holds, by the meters on the devices' links and not by the central's own count."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lociq.agent.settings import AgentSettings
from lociq.budget.limit import Budget
from lociq.budget.shares import water_level
from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Report, Send, Status
from lociq.fleet.settings import CentralSettings
from lociq.sim.network import Faults, FaultyNetwork
from lociq.sim.replay import Replay, ReplayOptions
from tests.support.fleet import listened, sensor_trace, small_model
from tests.support.months import (
    accuracy_by_part,
    month_of,
    pumps_that_change,
    slow_model,
    total_bytes,
)

CALM = 200


@given(st.lists(st.floats(0, 100), min_size=1, max_size=20), st.floats(0, 1000))
def test_the_level_uses_up_the_supply(demands, supply):
    served = np.minimum(demands, water_level(np.array(demands), supply))
    assert served.sum() == pytest.approx(min(supply, sum(demands)), abs=1e-6)


@pytest.mark.slow
def test_a_monthly_cap_holds_when_events_rise_tenfold_in_mid_month():
    trace = pumps_that_change([(40, 4)] * 3)
    free = month_of(trace).run()
    budget = Budget(free.bill.upkeep_bytes + 0.6 * free.bill.data_bytes, "month")
    replay = month_of(trace, budget=budget)
    sent = listened(replay, Send)
    capped = replay.run()

    assert 0.97 * budget.bytes < total_bytes(capped.bill) <= budget.bytes
    assert len(sent) < 0.1 * capped.bill.messages
    before, after = accuracy_by_part(capped, 2).mean(axis=0)
    assert before > accuracy_by_part(free, 2)[:, 0].mean() - 0.01
    # These states have no memory, so each packet buys one stretch whichever is told. The rest of
    # the time the central is right by chance. That ideal pays nothing for the history.
    calm_bytes = free.bill.data_bytes / 11
    told = (capped.bill.data_bytes - calm_bytes) / (free.bill.data_bytes - calm_bytes)
    chance = np.square(np.bincount(trace.label) / len(trace)).sum()
    assert after > told * free.accuracy + (1 - told) * chance - 0.06


def test_one_noisy_device_pays_for_its_own_noise():
    trace = pumps_that_change([(4,), (CALM,), (CALM,), (CALM,)])
    free = month_of(trace).run()
    budget = Budget(free.bill.upkeep_bytes + 0.4 * free.bill.data_bytes, "month")
    capped = month_of(trace, budget=budget).run()
    assert total_bytes(capped.bill) <= budget.bytes
    assert (accuracy_by_part(capped, 1)[1:] > accuracy_by_part(free, 1)[1:] - 0.01).all()


@pytest.mark.slow
def test_a_device_cap_holds_for_each_device():
    cap = Budget.parse("520kB/month")
    replay = month_of(pumps_that_change([(4,), (CALM,)]), device_cap=cap)
    outcome = replay.run()
    noisy, calm = (total_bytes(device.meter.bill) for device in replay.world.devices.values())
    assert calm < noisy <= cap.bytes
    assert accuracy_by_part(outcome, 1)[1] > 0.97


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("fault", ["loss", "no central"])
def test_the_cap_holds_though_the_central_cannot_steer(fault, devices):
    trace, budget = sensor_trace(devices, 3000, seed=5, dwell_rows=10), Budget(3, "reading")
    network = FaultyNetwork(Faults(loss=0.2 * (fault == "loss")))
    replay = Replay(
        small_model(), trace, ReplayOptions(CentralSettings(budget=budget)), (), network
    )
    if fault == "no central":
        replay.world.at(20, lambda: setattr(replay.world, "central_up", False))
    outcome = replay.run()
    assert 0 < outcome.bill.data_bytes <= budget.bytes * outcome.readings


@pytest.mark.parametrize("devices", [1, 5])
@pytest.mark.parametrize("per_reading", [1, 2, 4])
def test_a_budget_per_reading_is_kept_and_used(devices, per_reading):
    trace = sensor_trace(devices, 2000, seed=6, dwell_rows=15)
    options = ReplayOptions(CentralSettings(budget=Budget(per_reading, "reading")))
    outcome = Replay(small_model(), trace, options).run()
    assert 0.7 * per_reading < outcome.bill.data_bytes / outcome.readings <= per_reading


def test_heartbeats_carry_history_but_no_state_past_a_budget_per_reading():
    trace = pumps_that_change([[60]])
    free, tight = month_of(trace), month_of(trace, budget=Budget(0.2, "reading"))
    decided, recorded, reports = (
        listened(free, Change),
        listened(tight, Change),
        listened(tight, Report),
    )
    free.run()
    outcome = tight.run()
    assert [change.state for change in recorded] == [change.state for change in decided]
    assert np.count_nonzero(np.diff(outcome.states)) < outcome.bill.messages < len(decided) / 4
    (account,) = tight.world.central.controller.accounts
    assert account.data_bytes == outcome.bill.data_bytes <= 0.2 * outcome.readings
    began = {change.at: change.state for change in recorded}
    assert all(began.get(r.since, r.state) == r.state for r in reports if r.state)


def test_frequent_heartbeats_do_not_use_up_a_budget_per_reading_early():
    outcome = month_of(pumps_that_change([[15]]), budget=Budget(2, "reading")).run()
    changes = [np.count_nonzero(np.diff(part)) for part in np.array_split(outcome.states, 4)]
    assert min(changes) > 0.6 * max(changes)


def test_a_budget_is_a_cap_and_not_a_target():
    trace = sensor_trace(3, 2000, seed=7)
    free = Replay(small_model(), trace, ReplayOptions()).run()
    options = ReplayOptions(CentralSettings(budget=Budget(500, "reading")))
    assert Replay(small_model(), trace, options).run().bill.data_bytes < 1.1 * free.bill.data_bytes


def test_a_device_that_the_cap_has_silenced_shows_throttled():
    options = ReplayOptions(CentralSettings(budget=Budget(0.2, "reading")))
    replay = Replay(small_model(), sensor_trace(1, 1000, seed=8, dwell_rows=10), options)
    reports = listened(replay, Report)
    replay.run()
    assert [report.status for report in reports[-2:]] == [Status.THROTTLED, Status.OFFLINE]


def test_a_budget_below_upkeep_is_refused_with_the_least_that_works():
    trace = pumps_that_change([(CALM,)] * 3)
    with pytest.raises(LociqError, match="the upkeep of 3 devices") as refusal:
        month_of(trace, budget=Budget.parse("100kB/month"))
    least = Budget.parse(re.search(r"works is (\S+)", str(refusal.value))[1])
    outcome = month_of(trace, budget=least).run()
    assert 0.8 * least.bytes < total_bytes(outcome.bill) <= least.bytes
    assert (outcome.states.reshape(3, -1)[:, 0] >= 0).all()


def test_each_day_has_its_own_bytes():
    trace, budget = pumps_that_change([(4,)]), Budget.parse("23kB/day")
    replay = month_of(trace, budget=budget)
    spent = [0]
    for day in range(1, 6):
        replay.world.run(until=day * 86400 - 1)
        spent.append(replay.world.bill.data_bytes)
    assert np.diff(spent).min() > 500
    assert np.diff(spent).max() < budget.bytes - 72 * 160  # the day's keepalives alone


def test_a_quiet_sleeping_pump_tells_every_change_under_a_cap_above_its_need():
    trace, device = (
        pumps_that_change([(150,)]),
        AgentSettings("d", heartbeat_s=6 * 3600, sleeps=True),
    )
    free = Replay(slow_model(), trace, ReplayOptions(device=device)).run()
    settings = CentralSettings(device_cap=Budget(1.35 * total_bytes(free.bill), "month"))
    capped = Replay(slow_model(), trace, ReplayOptions(settings, device)).run()
    assert (capped.states == free.states).all()


@pytest.mark.parametrize("link", ["mqtt", "coap"])
@pytest.mark.slow
def test_a_cap_for_heartbeats_and_a_few_bytes_a_change_keeps_the_history_whole(link):
    trace, runs = pumps_that_change([(6,)]), []
    for is_capped in (False, True):
        cap = None
        if is_capped:
            idle = Replay(
                slow_model(), pumps_that_change([(10**9,)]), ReplayOptions(link=link)
            ).run()
            cap = Budget(1.1 * total_bytes(idle.bill) + 8 * len(runs[0]), "month")
        replay = Replay(
            slow_model(), trace, ReplayOptions(CentralSettings(device_cap=cap), link=link)
        )
        runs.append(listened(replay, Change))
        bill = replay.run().bill
    free, capped = runs
    assert total_bytes(bill) <= cap.bytes
    assert len(free) > 500
    assert [change.state for change in capped] == [change.state for change in free]
    assert [change.at for change in capped] == pytest.approx([change.at for change in free], abs=1)
