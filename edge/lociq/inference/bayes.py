"""LOCI's progressive naive Bayes, which classifies from values and from negative knowledge."""

from functools import cached_property, lru_cache

import numpy as np

from lociq.common.arrays import Bins, Floats, Ints
from lociq.inference.tables import ODDS
from lociq.protocol.codebook import IMPOSSIBLE, STEPS_PER_NAT, Codebook
from lociq.protocol.reference import Knowledge

_ODDS: list[float] = ODDS.tolist()
_REMEMBERED_VECTORS = 64


class Classifier:
    """Scores are whole numbers of 1/STEPS_PER_NAT, so a device knows what the central concludes."""

    def __init__(self, codebook: Codebook) -> None:
        self.codebook = codebook
        self.bins: int = codebook.log_likelihood.shape[1]
        likelihood = np.exp(codebook.log_likelihood / STEPS_PER_NAT)
        self.likelihood: Floats = likelihood / likelihood.sum(axis=1, keepdims=True)
        """p(bin | class), by component, bin and class."""
        # Rounding lifts a near-certain bin to 1, so p(¬v | c) is the other bins' share.
        rest = np.maximum(1 - self.likelihood, np.exp(IMPOSSIBLE / STEPS_PER_NAT))
        negative = np.rint(np.log(rest) * STEPS_PER_NAT)
        self.evidence: Ints = np.hstack([codebook.log_likelihood, negative]).astype(np.int64)
        """What an entry of `Knowledge` adds to each class's score, by component and entry."""
        self._rows = self.evidence.reshape(-1, codebook.classes)
        self._first_rows = np.arange(codebook.components) * 2 * self.bins
        self._prior = codebook.log_prior.astype(np.int64)
        weight = codebook.class_weight.astype(np.float64)
        self._weight = weight if np.ptp(weight) else None
        self._decide_bins = lru_cache(_REMEMBERED_VECTORS)(
            lambda bins: self.decide(self.score(np.frombuffer(bins, np.uint8)))
        )

    def decide_vector(self, bins: Bins) -> tuple[int, float]:
        """As `decide`, with every value known. One vector is asked about several times."""
        return self._decide_bins(bins.tobytes())

    def score(self, knowledge: Knowledge | Bins | Ints) -> Ints:
        """From the first `len(knowledge)` components."""
        rows = self._rows[self._first_rows[: len(knowledge)] + knowledge]
        score: Ints = np.add.reduce(rows) + self._prior
        return score

    def decide(self, score: Ints) -> tuple[int, float]:
        """The class that costs least to announce, and its probability."""
        scores: list[int] = score.tolist()  # NumPy takes longer to start than this takes in all
        best, last = max(scores), len(_ODDS) - 1
        odds = [_ODDS[best - each] if best - each < last else _ODDS[last] for each in scores]
        total = sum(odds)
        if self._weight is None:
            state = odds.index(_ODDS[0])
        else:
            state = int((np.array(odds) / total * self._weight).argmax())
        return state, odds[state] / total

    @cached_property
    def information(self) -> Floats:
        """H(j) by component and reference value v: what the value adds to knowing "not v"."""
        joint = self._joint()
        per_bin = _weighted_entropy(joint)
        before = _weighted_entropy(joint.sum(axis=1, keepdims=True) - joint)
        after = per_bin.sum(axis=1, keepdims=True) - per_bin
        # Rounded, so that a last-digit difference between platforms cannot reorder components.
        return np.asarray(np.round(before - after, 9))

    @cached_property
    def bin_probability(self) -> Floats:
        """p(bin), by component."""
        return np.asarray(self._joint().sum(axis=2))

    def _joint(self) -> Floats:
        prior = np.exp((self._prior - self._prior.max()) / STEPS_PER_NAT)
        joint: Floats = self.likelihood * prior / prior.sum()
        return joint


shared_classifier = lru_cache(64)(Classifier)
"""One for all the devices of a site."""


def posterior_of(scores: Ints) -> Floats:
    """Along the last axis."""
    # `take` would refuse these indices on a 32-bit system.
    odds = ODDS[np.minimum(scores.max(axis=-1, keepdims=True) - scores, len(ODDS) - 1)]
    posterior: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return posterior


def _weighted_entropy(joint: Floats) -> Floats:
    """p(event) · H(class | event), from p(event, class) along the last axis."""
    joint = np.maximum(joint, 1e-300)
    entropy: Floats = -(joint * np.log(joint / joint.sum(axis=-1, keepdims=True))).sum(axis=-1)
    return entropy
