import random

import pytest

from lociq.transport.mqtt.idle import RETRY_AFTER_BYTES, IdleLimit

KEEPALIVE_S, PING_BYTES = 1200, 204


def losses_behind(limit_s, idle, pings=200):
    losses = 0
    for _ in range(pings):
        silence_s = idle.interval_s + 0.003
        idle.spent(PING_BYTES)
        if silence_s < limit_s:
            idle.survived(silence_s)
        else:
            losses += 1
            idle.lost(silence_s, on_sending=True)
    return losses


@pytest.mark.parametrize("limit_s", [45, 60, 120, 240, 300, 350, 600, 900, 1199])
def test_it_settles_within_a_tenth_of_the_limit_after_a_few_losses(limit_s):
    idle = IdleLimit(KEEPALIVE_S, {})
    assert losses_behind(limit_s, idle) <= 9
    assert 0.9 * limit_s <= idle.interval_s < limit_s
    assert losses_behind(limit_s, IdleLimit(KEEPALIVE_S, idle.memory)) == 0


def test_it_follows_a_limit_that_shrinks_and_one_that_goes():
    idle = IdleLimit(KEEPALIVE_S, {})
    losses_behind(600, idle)
    assert losses_behind(240, idle) <= 7
    assert 216 <= idle.interval_s < 240
    pings = RETRY_AFTER_BYTES // PING_BYTES
    assert losses_behind(240, idle, pings=3 * pings) <= 3
    losses_behind(1e9, idle, pings=2 * pings)
    assert (idle.interval_s, idle.memory) == (KEEPALIVE_S, {})


def test_outages_and_evictions_are_not_taken_for_a_limit():
    idle, rng = IdleLimit(KEEPALIVE_S, {}), random.Random(0)
    for _ in range(50):
        assert not idle.lost(rng.uniform(0, KEEPALIVE_S), on_sending=True)
        idle.survived(KEEPALIVE_S)
    assert not any(idle.lost(2.0**doublings, on_sending=False) for doublings in range(10))
    assert idle.interval_s == KEEPALIVE_S
