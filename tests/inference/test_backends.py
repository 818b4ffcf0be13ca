"""Numba and NumPy give the same bits, and so the same frames."""

import numpy as np
import pytest

from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.protocol.terms import Policy, Terms, price_code
from tests.agent.talking import agent_with, packets_for
from tests.protocol.books import part_of, random_codebook, wandering

BACKENDS = ("numba", "numpy")
SHAPES = [(5, 7, 3, 3), (2, 3, 1, 2), (120, 33, 5, 19), (10, 4, 8, 2)]
"""Features, components, bits in a value, classes."""


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_stage_is_equal_to_the_bit(shape):
    book, rows = random_codebook(0, *shape), wandering(0, 300, shape[0], gaps=True)
    stages = []
    for name, block in zip(BACKENDS, (300, 7), strict=True):
        encoder = Encoder(book, load_backend(name))
        rotated = np.vstack([encoder.rotate(rows[i : i + block]) for i in range(0, 300, block)])
        bins = encoder.cut(rotated)
        changes = encoder.backend.pack_changes(bins[0], bins[-1])
        stages.append([rotated, bins, encoder.posteriors(bins), changes])
    for ours, theirs in zip(*stages, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert len(np.unique(stages[0][1])) > 1


def frames_of(backend, part, terms, rows, block):
    return packets_for(agent_with(terms, part, load_backend(backend)), rows, block)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("policy", "price"), [(Policy.PUSH, 0.01), (Policy.PUSH, 0.5), (Policy.PULL, 1)]
)
def test_frames_are_identical_however_the_readings_are_batched(shape, policy, price):
    part = part_of(random_codebook(5, *shape, weighted=shape[3] > 2))
    rows, terms = wandering(1, 300, shape[0], gaps=True), Terms(1, policy, price_code(price))
    sent = frames_of("numba", part, terms, rows, block=300)
    assert len(sent) > 5
    assert frames_of("numpy", part, terms, rows, block=150) == sent
    assert frames_of("numpy", part, terms, rows, block=1) == sent


@pytest.mark.parametrize("name", BACKENDS)
def test_a_missing_value_repeats_the_last_of_its_own_stream(name):
    encoder, rows = Encoder(random_codebook(0), load_backend(name)), wandering(0, 2)
    first = encoder.rotate(rows[:1])
    blank = np.array([[np.nan, np.inf, -np.inf, np.nan, np.nan]], np.float32)
    assert not encoder.fork().rotate(blank).any()
    assert np.array_equal(encoder.rotate(blank), first)


@pytest.mark.parametrize("name", BACKENDS)
def test_rows_of_another_width_never_reach_a_kernel(name):
    with pytest.raises(ValueError, match="5 features"):
        Encoder(random_codebook(0), load_backend(name)).encode(wandering(0, 2, features=4))
