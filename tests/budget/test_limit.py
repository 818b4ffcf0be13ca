"""Budgets as users type them, and their periods."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from lociq.budget.limit import Budget, parse_cycle_start
from lociq.common.errors import LociqError


def at(*date):
    return datetime(*date, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        ("3B/reading", Budget(3, "reading")),
        (" 0.5 b / Reading ", Budget(0.5, "reading")),
        ("500MB/month", Budget(5e8, "month")),
        ("2KiB/hour", Budget(2048, "hour")),
        ("500MB/10y", Budget(5e8, "10 years")),
        ("50MB/year", Budget(5e7, "year")),
        ("1GB / 30 days", Budget(1e9, "30 days")),
        ("5MB/1w", Budget(5e6, "week")),
    ],
)
def test_budgets_as_typed(text, budget):
    assert Budget.parse(text) == Budget.parse(str(budget)) == budget


@pytest.mark.parametrize(
    "text", ["", "3", "3B", "0B/day", "-1B/day", "1,5MB/day", "5MB/m", "5MB/0d", "5B/2reading"]
)
def test_what_is_no_budget(text):
    with pytest.raises(LociqError, match="like 3B/reading"):
        Budget.parse(text)


def test_a_month_is_the_calendars():
    month = Budget(1, "month")
    assert month.period_around(at(2028, 2, 29, 23)) == (at(2028, 2, 1), at(2028, 3, 1))
    assert month.period_around(at(2026, 12, 1)) == (at(2026, 12, 1), at(2027, 1, 1))


@pytest.mark.parametrize(
    ("text", "start", "now", "period"),
    [
        ("1MB/month", "15", (2026, 1, 14, 23), [(2025, 12, 15), (2026, 1, 15)]),
        ("1MB/month", "31", (2026, 3, 1), [(2026, 2, 28), (2026, 3, 31)]),
        ("1MB/30d", "2026-03-14", (2026, 4, 20), [(2026, 4, 13), (2026, 5, 13)]),
        ("1MB/10y", "2024-02-29", (2033, 1, 1), [(2024, 2, 29), (2034, 2, 28)]),
        ("1MB/year", "2027-06-01", (2026, 12, 1), [(2026, 6, 1), (2027, 6, 1)]),
    ],
)
def test_a_cycle_starts_on_any_day(text, start, now, period):
    budget = replace(Budget.parse(text), cycle_start=parse_cycle_start(start))
    begins, ends = budget.period_around(at(*now))
    assert [begins, ends] == [at(*day) for day in period]
    assert ends - begins <= budget.period_s


@pytest.mark.parametrize("text", ["0", "32", "14/03/2026", ""])
def test_what_is_no_start_of_a_cycle(text):
    with pytest.raises(LociqError, match="a date like"):
        parse_cycle_start(text)
