import numpy as np
import pytest

from lociq.plugins.loadstar.markov import PRIOR_COUNT, PRIOR_TICKS, WINDOW, Chains

BINS = 4
USUAL = np.array([[0.1, 0.2, 0.3, 0.4], [0.25] * 4, [0.5, 0.5, 0, 0]])


def observed(vectors, gaps):
    chains = Chains(np.array(vectors[0]), USUAL)
    for vector, gap in zip(vectors[1:], gaps, strict=True):
        chains.observe(np.array(vector), gap)
    return chains


def matrix(values, gaps, usual):
    """The module's formula, cell by cell."""
    counts, moves = np.zeros((BINS, BINS)), 0
    for before, after, gap in zip(values, values[1:], gaps, strict=False):
        counts[before, before] += gap - 1
        counts[before, after] += 1
        moves += before != after
    leaves = (moves + 1) / (sum(gaps) + PRIOR_TICKS)
    haunts = (np.bincount(values, minlength=BINS) + usual) / (len(values) + 1)
    counts += PRIOR_COUNT * ((1 - leaves) * np.eye(BINS) + leaves * haunts)
    return counts / counts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("pairs", [0, 1, 9, 3 * WINDOW])
def test_prediction_is_a_power_of_the_windows_matrix(pairs):
    rng = np.random.default_rng(pairs)
    vectors, gaps = rng.integers(0, BINS, (pairs + 1, 3)), rng.integers(1, 6, pairs)
    chains = observed(vectors, gaps)
    for steps in range(6):
        for j, usual in enumerate(USUAL):
            moves = matrix(vectors[-WINDOW - 1 :, j], gaps[-WINDOW:], usual)
            expected = np.linalg.matrix_power(moves, steps)[vectors[-1, j]]
            assert chains.belief[j] == pytest.approx(expected)
        chains.step()


def test_it_learns_a_cycle_and_forgets_it():
    cycle = [[n % BINS, 0, 0] for n in range(WINDOW + 1)]
    chains = observed(cycle, [1] * WINDOW)
    chains.step()
    assert chains.belief[0, (WINDOW + 1) % BINS] > 0.85
    for _ in range(WINDOW + 1):
        chains.observe(np.zeros(3, int), 1)
    chains.step()
    assert chains.belief[0, 0] > 0.99


def test_a_second_frame_within_a_tick_replaces_the_first():
    twice, once = observed([[0] * 3, [2] * 3, [1] * 3], [3, 0]), observed([[0] * 3, [1] * 3], [3])
    twice.step()
    once.step()
    assert (twice.belief == once.belief).all()


def test_draws_follow_the_belief():
    chains = observed([[0, 1, 0], [2, 3, 1], [1, 1, 0]], [1, 2])
    chains.step()
    draws = chains.draw(40_000, np.random.default_rng(0))
    shares = np.array([np.bincount(column, minlength=BINS) for column in draws.T]) / len(draws)
    assert shares == pytest.approx(chains.belief, abs=0.01)
    assert not shares[2, 2:].any()
