"""A codebook laid out for the kernels, and the state that they carry from reading to reading."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats
from lociq.protocol.codebook import STEPS_PER_NAT, Codebook
from lociq.protocol.timing import SUMMARY_KINDS

ODDS: Floats = np.rint(np.exp(-np.arange(16 * STEPS_PER_NAT) / STEPS_PER_NAT) * (1 << 20))
"""exp(−gap) in whole numbers, by the gap to the best score. No two libms agree on exp itself."""

SURE_NATS = 8
"""A reading with a wider lead counts no more, so that one glitch cannot outweigh many readings."""
SURE_STEPS = SURE_NATS * STEPS_PER_NAT

MEAN, ROUGHNESS, PEAK, OCTAVE, RISING = range(len(SUMMARY_KINDS))
RISING_STEPS = float(1 << 20)

MOST_DECIMAL_CHARS = 15
"""So many digits are below 2^53."""
POWERS_OF_TEN: Floats = np.array([float(10**exponent) for exponent in range(MOST_DECIMAL_CHARS)])


class Transform(NamedTuple):
    roots: NDArray[np.uint8]
    center: Floats
    gain: Floats
    projection: Floats


class Cuts(NamedTuple):
    starts: NDArray[np.uint32]  # one more than there are components
    axis: NDArray[np.uint16]
    at: Floats
    step: NDArray[np.uint8]


class Scores(NamedTuple):
    log_likelihood: NDArray[np.int32]
    log_prior: NDArray[np.int32]
    class_weight: Floats
    log_weight: NDArray[np.int32]


class RegretTotals(NamedTuple):
    """Per class, the regret of not having announced it, and the readings since that began.

    The held class has no regret; its row sums the readings since the last frame.
    """

    regret: Floats  # (classes,), in steps of the score
    counts: Floats  # (classes,)
    sums: Floats  # (classes, axes)
    latest: Floats  # (axes,): the last reading, rotated


@lru_cache(64)
def lay_out(codebook: Codebook) -> tuple[Transform, Cuts, Scores]:
    """Cached, so that the devices of a site share them."""

    def wide(array: NDArray[np.generic]) -> Floats:
        return np.ascontiguousarray(array, np.float64)

    book = codebook
    starts = np.append(book.cut_starts, len(book.cut_at)).astype(np.uint32)
    return (
        Transform(book.roots, wide(book.center), wide(book.gain), wide(book.projection)),
        Cuts(starts, book.cut_axis, wide(book.cut_at), book.cut_step),
        Scores(
            np.ascontiguousarray(book.log_likelihood, np.int32),
            book.log_prior.astype(np.int32),
            wide(book.class_weight),
            np.rint(np.log(wide(book.class_weight)) * STEPS_PER_NAT).astype(np.int32),
        ),
    )
