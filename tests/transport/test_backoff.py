import random

from lociq.transport.backoff import Backoff


def backoff(seed=0):
    return Backoff(max_wait_s=120, max_flapping_wait_s=900, rng=random.Random(seed))


def test_waits_double_up_to_the_limit_for_ever_and_a_connection_resets_them():
    link = backoff()
    waits = [link.after_failure() for _ in range(2000)]
    for wait, longest in zip(waits, [1, 2, 4, 8, 16, 32, 64] + [120] * 1993, strict=True):
        assert longest / 2 <= wait <= longest
    assert link.after_loss(lasted_s=3600) <= 1
    assert link.after_failure() <= 1


def test_a_fleet_does_not_return_in_one_rush():
    returns = [sum(link.after_failure() for _ in range(12)) for link in map(backoff, range(1000))]
    assert max(sum(second <= at < second + 1 for at in returns) for second in range(800)) < 25


def test_two_clones_that_evict_each_other_slow_down_and_are_noticed():
    clones, now, wait_s, connections = [backoff(1), backoff(2)], 0.0, 1.0, 0
    while now < 86400:
        # The one that holds the connection keeps it until the other has waited.
        now, connections = now + wait_s, connections + 1
        wait_s = clones[connections % 2].after_loss(lasted_s=wait_s)
    assert connections < 200
    assert all(clone.flapping for clone in clones)


def test_rare_losses_and_hanging_up_are_not_flapping():
    link = backoff()
    assert all(link.after_loss(lasted_s=600) <= 1 for _ in range(50))
    assert not link.flapping
    for _ in range(3):
        link.after_loss(lasted_s=1)
    assert link.flapping
    link.after_hanging_up()
    assert not link.flapping
