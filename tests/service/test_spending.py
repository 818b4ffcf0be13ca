from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from lociq.budget.limit import Budget
from lociq.budget.summary import BudgetSummary
from lociq.service.spending import LedgerStep, forecast, read_ledger

APRIL = datetime(2026, 4, 1, tzinfo=UTC).timestamp()
DAY_S = 86400


def steady(first_day, last_day, data_bytes=1000, upkeep_bytes=360):
    hours = range(24 * first_day, 24 * last_day)
    return [LedgerStep(APRIL + 3600 * hour, data_bytes, upkeep_bytes) for hour in hours]


def on_day(day, budget, hours, own_bytes=0.0, throttled=False, readings=0):
    """Upkeep runs at 360 bytes an hour."""
    books = BudgetSummary(
        budget and Budget.parse(budget), None, own_bytes, readings, 2500, 0.1, 0, 0
    )
    return forecast(books, hours, throttled, APRIL + day * DAY_S)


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
