"""The sliding window, against a plain list of everything that was spent."""

import random

import pytest

from lociq.protocol.terms import Limit, Unit
from lociq.protocol.window import SpendingWindow

LIMIT = Limit(10_000, 1000)


def most_in_any_period(spending):
    return max(
        sum(n for at, n in spending if start <= at < start + LIMIT.period) for start, _ in spending
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("upkeep_rate", [0, 7])
def test_no_period_holds_more_than_the_limit_and_upkeep_always_fits(seed, upkeep_rate):
    rng, window, spending = random.Random(seed), SpendingWindow(LIMIT), []
    for now in range(0, 5000, 10):
        upkeep = 10 * upkeep_rate
        is_busy = now // 700 % 3 == seed % 3
        spare = window.spare(now, upkeep_rate) - upkeep
        data = max(min(rng.choice([0, 300, 2000]), spare), 0) * is_busy
        window.add(upkeep + data, now)
        spending.append((now, upkeep + data))
    assert 0.8 * LIMIT.bytes < most_in_any_period(spending) <= LIMIT.bytes


def test_steady_spending_can_use_nearly_all_of_the_limit():
    window, spent = SpendingWindow(LIMIT), 0
    for now in range(5000):
        amount = min(window.pace(now), window.spare(now))
        window.add(amount, now)
        spent += amount
    assert spent > 0.96 * 5 * LIMIT.bytes


def test_a_burst_leaves_a_quarter_of_the_rate():
    window = SpendingWindow(LIMIT)
    window.add(window.spare(0), 0)
    assert window.spare(100) >= 0.25 * 1000 - 50


def test_the_limit_of_a_replay_is_all_there_at_once_and_never_renewed():
    window = SpendingWindow(Limit(1000, 50, Unit.TRACE_READINGS))
    assert window.spare(0) == 1000
    window.add(600, 0)
    assert (window.spare(10**6), window.pace(10)) == (400, 10)


@pytest.mark.parametrize("seed", range(3))
def test_the_short_form_and_the_least_limit_err_on_the_safe_side(seed):
    rng, window = random.Random(seed), SpendingWindow(LIMIT)
    for now in sorted(rng.sample(range(1500), 30)):
        window.add(rng.randrange(200), now)
    copy = SpendingWindow.from_parts(LIMIT, window.parts(1500), 1500)
    assert window.spare(1500) - 400 < copy.spare(1500) <= window.spare(1500)
    window.limit = LIMIT._replace(bytes=window.least_limit(1500, spare=300))
    assert window.spare(1500) == pytest.approx(300)
