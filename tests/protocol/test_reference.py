from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lociq.common.errors import MalformedError
from lociq.inference.bayes import Classifier
from lociq.inference.selection import unsent_values
from lociq.protocol.reference import Reference
from tests.protocol.books import random_codebook

BEFORE = [1, 4, 3, 3, 4, 2, 3, 1]


def tell(device, bins, vectors, components=()):
    bins = np.array(bins, np.uint8)
    return device.encode(bins, np.packbits(bins != device.bins), vectors, components)


def other_than(value, value_bits=4):
    return (1 << value_bits) + value


def test_the_worked_example_of_wang_and_yang():
    """Eight values of four bits. Their slide prints the old reference after the last step."""
    device, central = Reference(BEFORE, 4), Reference(BEFORE, 4)
    reading = [1, 2, 3, 4, 4, 5, 3, 1]
    assert device.vectors == 2

    bits = tell(device, reading, vectors=1)
    assert bits == bytes([0b0_0101_00_0])
    assert central.decode(bits) == [1, other_than(4), 3, other_than(3)]

    knowledge = central.decode(tell(device, reading, vectors=2))
    assert knowledge == [1, other_than(4), 3, other_than(3), 4, other_than(2), 3, 1]
    assert list(device.values) == list(central.values) == BEFORE
    classifier = Classifier(random_codebook(0, components=8, value_bits=4))
    assert sorted(unsent_values(classifier, knowledge)) == [1, 3, 5]

    bits = tell(device, reading, vectors=2, components=[1])
    assert bits == bytes([0b10_010101, 0b00_100_001, 0b0_0000000])
    assert central.decode(bits) == [1, 2, 3, other_than(3), 4, other_than(2), 3, 1]
    assert list(device.values) == list(central.values) == [1, 2, 3, 3, 4, 2, 3, 1]


@given(st.integers(1, 8), st.sampled_from([1, 2, 7, 8, 9, 64, 256]), st.integers(0, 1000))
def test_both_copies_stay_equal_and_the_central_learns_only_truths(value_bits, components, seed):
    rng, top = np.random.default_rng(seed), 1 << value_bits
    device = Reference(rng.integers(0, top, components).tolist(), value_bits)
    shape = SimpleNamespace(components=components, value_bits=value_bits)
    central = Reference.unpack(device.pack(), shape)
    for _ in range(5):
        before, vectors = list(device.values), int(rng.integers(device.vectors)) + 1
        bins = np.where(rng.random(components) < 0.5, before, rng.integers(0, top, components))
        wanted = np.flatnonzero(rng.random(components) < 0.5).tolist()
        knowledge = central.decode(tell(device, bins, vectors, wanted))
        assert knowledge == [
            bins[j] if j in wanted or bins[j] == before[j] else other_than(before[j], value_bits)
            for j in range(min(vectors * value_bits, components))
        ]
        assert central.values == device.values


@pytest.mark.parametrize(("value_bits", "size"), [(8, 324), (1, 128)])
def test_the_largest_deltas_fit(value_bits, size):
    device, central = (Reference([0] * 256, value_bits) for _ in range(2))
    bits = tell(device, [1] * 256, device.vectors, range(256))
    assert len(bits) == size
    assert central.decode(bits) == [1] * 256


@pytest.mark.parametrize(
    "bits",
    ["", "80", "c00000", "952100" + "00", "952101", "953f", "00" * 100_000],
    ids=["empty", "no mask", "3 vectors", "a byte more", "padding", "values cut", "huge"],
)
def test_a_malformed_delta_leaves_the_reference_as_it_was(bits):
    central = Reference(BEFORE, 4)
    with pytest.raises(MalformedError):
        central.decode(bytes.fromhex(bits))
    assert list(central.values) == BEFORE


@pytest.mark.parametrize("vector", ["ffff", "ffffff", "fffff800"])
def test_a_keyframe_s_vector_has_one_length_and_zeros_for_padding(vector):
    with pytest.raises(MalformedError):
        Reference.unpack(bytes.fromhex(vector), random_codebook(0))
