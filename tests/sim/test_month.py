"""The month that a replay works out, against a month that is really played."""

from dataclasses import replace
from functools import cache

import pytest

from lociq.agent.account import USAGE_ERROR_BYTES
from lociq.agent.settings import AgentSettings
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import MONTH_S
from lociq.sim.pumps import simulate_pumps
from lociq.sim.replay import Replay
from lociq.sim.sleeping import with_sleep_advice
from tests.support.fleet import small_model

PERIOD_S = 300


@cache
def played(rows=MONTH_S // PERIOD_S, heartbeat_s=3600, sleeps=False, **link):
    model = small_model()
    role = model.roles[0]
    model = replace(model, roles=(replace(role, part=replace(role.part, period_s=PERIOD_S)),))
    device = AgentSettings("d0", heartbeat_s=heartbeat_s, sleeps=sleeps)
    options = ReplayOptions(device=device, **link)
    replay = Replay(model, simulate_pumps(1, rows, 5, 100, PERIOD_S), options)
    return with_sleep_advice(replay.run(), options)


def spent_bytes(outcome):
    return outcome.bill.wire_bytes - outcome.bill.download_bytes


@pytest.mark.parametrize(
    ("settings", "pays"),
    [({}, False), ({"heartbeat_s": 43200}, True), ({"heartbeat_s": 7200, "tls": True}, False)],
)
def test_what_sleeping_saves_is_foreseen(settings, pays):
    awake, asleep = played(**settings), played(sleeps=True, **settings)
    for outcome in (awake, asleep):
        assert sum(outcome.month) == pytest.approx(spent_bytes(outcome), rel=0.02)
    foreseen = awake.extras["sleeping"]
    assert (spent_bytes(asleep) < spent_bytes(awake)) == pays
    assert foreseen["headline"].startswith("pays" if pays else "does not pay")
    assert sum(awake.month) - foreseen["saves_bytes_per_month"] == pytest.approx(
        spent_bytes(asleep), rel=0.05
    )
    assert (foreseen["connections_per_day"] < foreseen["pays_below_per_day"]) == pays


def test_a_trace_too_short_for_a_keepalive_is_still_charged_for_them():
    keepalive_bytes_per_s = ReplayOptions().costs("d0", "").keepalive_bytes_per_s
    assert played(rows=3).month.upkeep_bytes == pytest.approx(keepalive_bytes_per_s * MONTH_S)


def test_over_coap_a_month_is_its_heartbeats_and_changes_and_no_more():
    coap, mqtt = played(link="coap"), played()
    assert coap.states.tolist() == mqtt.states.tolist()
    assert coap.bill.connections == 1
    assert sum(coap.month) == pytest.approx(spent_bytes(coap), rel=0.02)
    assert 90 < sum(coap.month) / coap.bill.exchanges < 110
    assert 24 * 31 <= coap.bill.exchanges <= 24 * 31 + coap.bill.messages + 2


@pytest.mark.parametrize("link", ["mqtt", "coap"])
def test_the_centrals_ledger_equals_the_bill(link):
    replay = Replay(small_model(), simulate_pumps(2, 300, seed=1), ReplayOptions(link=link))
    bill, accounts = replay.run().bill, replay.world.central.controller.accounts
    assert sum(account.data_bytes for account in accounts) == bill.data_bytes
    upkeep_bytes = sum(account.upkeep_bytes for account in accounts)
    assert upkeep_bytes == pytest.approx(bill.upkeep_bytes, abs=2 * USAGE_ERROR_BYTES)


def test_behind_a_nat_a_device_takes_the_cheaper_of_keepalives_and_sleep():
    free, asleep = played(), played(sleeps=True)
    assert played(idle_limit_s=7200).bill == free.bill
    assert played(idle_limit_s=1000).bill.connections == 1
    assert sum(free.month) < sum(played(idle_limit_s=1000).month) < sum(asleep.month)
    assert sum(played(idle_limit_s=120).month) == pytest.approx(sum(asleep.month), rel=0.02)
