from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from lociq.budget.limit import Budget
from lociq.budget.summary import BudgetSummary
from lociq.fleet.events import Status
from lociq.fleet.settings import CentralSettings
from lociq.model.train import train
from lociq.service.spending import LedgerStep, forecast, read_ledger
from lociq.sim.options import ReplayOptions
from lociq.sim.replay import Replay
from tests.support.fleet import sensor_trace

APRIL = datetime(2026, 4, 1, tzinfo=UTC).timestamp()
DAY_S = 86400


def steady(first_day, last_day, data_bytes=1000, upkeep_bytes=360):
    hours = range(24 * first_day, 24 * last_day)
    return [LedgerStep(APRIL + 3600 * hour, data_bytes, upkeep_bytes) for hour in hours]


def on_day(day, budget, hours, own_bytes=0.0, throttled=False, readings=0, cap=None):
    """Of ten links, whose upkeep runs at 360 bytes an hour in all."""
    figures = dict.fromkeys(BudgetSummary._fields, 0) | {
        "budget": budget and Budget.parse(budget),
        "device_cap": cap and Budget.parse(cap),
        "spent_bytes": own_bytes,
        "readings": readings,
        "data_bytes": 2500,
        "upkeep_bytes_per_s": 0.1,
        "links": 10,
        "short_links": 10 * throttled,
    }
    return forecast(BudgetSummary(**figures), hours, APRIL + day * DAY_S)


@pytest.mark.parametrize(
    ("budget", "verdict"),
    [(None, None), ("980kB/month", "holds"), ("979kB/month", "tight"), ("499kB/month", "over")],
)
def test_a_steady_month_is_forecast_exactly(budget, verdict):
    spending = on_day(10, budget, steady(-3, 10))
    assert (spending.spent_bytes, spending.forecast_bytes) == (240 * 1360, 720 * 1360)
    assert spending.verdict == verdict
    assert spending.curve[0] == (APRIL, 0)
    assert spending.curve[-1] == (APRIL + 10 * DAY_S, 240 * 1360)


def test_a_download_and_an_old_burst_are_spent_but_not_forecast_again():
    hours = steady(0, 2, data_bytes=9000) + steady(2, 10)
    hours[-1] = hours[-1]._replace(upkeep_bytes=360 + 1e6)
    assert on_day(10, None, hours).forecast_bytes == 720 * 1360 + 48 * 8000 + 1e6


def test_a_new_period_takes_its_pace_from_the_last():
    spending = on_day(0, "1GB/month", steady(-7, 0))
    assert (spending.spent_bytes, spending.forecast_bytes) == (0, 720 * 1360)


def test_a_fleet_that_has_just_begun_is_paced_from_its_start():
    began = APRIL + 3000
    store = SimpleNamespace(
        spending=lambda *_: [(APRIL, 600, 0)], models=lambda: [SimpleNamespace(added_at=began)]
    )
    hours = read_ledger(store, None, began + 5, began + 5)
    assert on_day(3010 / DAY_S, "1MB/day", hours).forecast_bytes is None
    assert on_day(3600 / DAY_S, "1MB/day", hours).forecast_bytes == 600 + 23 * 3960


def test_the_centrals_own_count_stands_in_for_a_ledger_that_trails():
    assert on_day(1, "1GB/month", [], own_bytes=5000).spent_bytes == 5000


@pytest.mark.parametrize(
    ("budget", "throttled", "verdict"),
    [("3B/reading", False, "holds"), ("3B/reading", True, "tight"), ("2B/reading", False, "over")],
)
def test_a_budget_per_reading_has_no_limit_for_the_month(budget, throttled, verdict):
    spending = on_day(1, budget, steady(0, 1), throttled=throttled, readings=1000)
    assert (spending.limit_bytes, spending.period, spending.verdict) == (None, "month", verdict)
    assert "2.5B a reading" in spending.outlook


@pytest.mark.parametrize("limits", [("2MB/month", None), ("40kB/day", None), (None, "1MB/month")])
@pytest.mark.parametrize("day", [0.001, 0.999, 1, 1.001, 5.5, 29.999, 30])
def test_throttled_devices_are_never_shown_as_holding(limits, day):
    budget, cap = limits
    hours = [hour for hour in steady(-7, 31) if hour.start < APRIL + day * DAY_S]
    verdicts = [on_day(day, budget, hours, throttled=t, cap=cap).verdict for t in (False, True)]
    assert verdicts == ["holds", "tight"]


@pytest.mark.parametrize(
    ("cap", "forecast_bytes", "verdict"),
    [
        ("100kB/month", 720 * 1360, "holds"),
        ("50kB/month", 500_000, "tight"),
        ("2kB/day", 240 * 1360 + 20 * 20_000, "tight"),
        ("50kB/10y", 500_000, "tight"),
    ],
)
def test_the_forecast_does_not_pass_the_caps(cap, forecast_bytes, verdict):
    spending = on_day(10, "1GB/month", steady(-3, 10), cap=cap)
    assert (spending.forecast_bytes, spending.verdict) == (forecast_bytes, verdict)


@pytest.mark.parametrize(
    ("limit", "text", "is_tight"),
    [("budget", "40kB/day", True), ("device_cap", "20kB/day", True), ("budget", "5MB/day", False)],
)
def test_the_verdict_on_real_agents_over_three_midnights(limit, text, is_tight):
    def look():
        now, central = world.now, world.central
        spent = [sum(a.data_bytes for a in central.controller.accounts)]
        spent += [sum(a.upkeep_bytes for a in central.controller.accounts)]
        before = [sum(step[kind] for step in ledger) for kind in (1, 2)]
        ledger.append(LedgerStep(now - 3599, spent[0] - before[0], spent[1] - before[1]))
        verdict = forecast(central.controller.summary(now), ledger, now).verdict
        seen.append((verdict, any(r.status is Status.THROTTLED for r in central.reports())))

    trace = sensor_trace(2, 4 * 1440, seed=3, dwell_rows=4, period_s=60)
    model = train(sensor_trace(3, 500, seed=0, dwell_rows=4, period_s=60))
    options = ReplayOptions(CentralSettings(**{limit: Budget.parse(text)}), link="coap")
    replay, ledger, seen = Replay(model, trace, options), [], []
    world = replay.world
    for hour in range(1, 4 * 24):
        world.at(3600 * hour - 1, look)
    replay.run()
    if is_tight:
        first = [is_throttled for _, is_throttled in seen].index(True)
        assert {verdict for verdict, _ in seen[first:]} == {"tight"}
        assert sum(is_throttled for _, is_throttled in seen) > 3 * 24
    else:
        assert set(seen) == {("holds", False)}
