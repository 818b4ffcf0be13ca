"""How much each device of a subject needs to be polled, at one tick, by each of the measures."""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache

import numpy as np

from lociq.common.arrays import Floats, Ints
from lociq.fleet.loaded import LoadedModel
from lociq.inference.bayes import Classifier
from lociq.model.fusion import group_prior
from lociq.plugins.loadstar import quality
from lociq.plugins.loadstar.markov import Chains
from lociq.protocol.codebook import STEPS_PER_NAT

DRAWS = 32
LEAST_RISK = 0.002
"""A risk too small for the draws to find is still a risk, so every device's turn comes."""


class Measure(StrEnum):
    """The last two are there for comparison."""

    Q1 = "q1"
    Q2 = "q2"
    Q_OBS = "qobs"
    RANDOM = "random"
    ROUND_ROBIN = "round-robin"

    @property
    def predicts(self) -> bool:
        return self not in (Measure.RANDOM, Measure.ROUND_ROBIN)


class Forecast:
    """What one device is likely to add to its subject's score, in nats, as `fuse` counts it."""

    def __init__(self, loaded_model: LoadedModel, classifier: Classifier, bins: Ints) -> None:
        self.loaded_model, self.classifier = loaded_model, classifier
        self.chains = Chains(bins, classifier.bin_probability)
        own_prior = classifier.codebook.log_prior / STEPS_PER_NAT
        self.prior = group_prior(loaded_model.model) if loaded_model.model.fused else own_prior
        self._offset, self._tables = own_prior - self.prior, _tables(classifier)

    def expected(self) -> Floats:
        evidence = quality.expected_evidence(self.chains.belief, self._tables)
        return self.loaded_model.role.weight * (evidence + self._offset)

    def drawn(self, rng: np.random.Generator) -> Floats:
        components, bins, classes = self._tables.shape
        cells = self.chains.draw(DRAWS, rng) + bins * np.arange(components)
        evidence = self._tables.reshape(-1, classes).take(cells.T, axis=0).sum(axis=0)
        return np.asarray(self.loaded_model.role.weight * (evidence + self._offset))


def needs(measure: Measure, members: Sequence[Forecast], rng: np.random.Generator) -> list[float]:
    """Q1 and Q2 judge the subject's decision, so they give all its members the same need."""
    prior = members[0].prior
    weight = members[0].classifier.codebook.class_weight.astype(np.float64)
    if measure is Measure.Q1:
        q1 = quality.q1(sum((member.expected() for member in members), start=prior), weight)
        # Not the odds exp(−Q1): naive Bayes is so sure that most devices would never be polled.
        return [(1 + q1) ** -2] * len(members)
    draws = np.array([member.drawn(rng) for member in members])
    if measure is Measure.Q2 or len(members) == 1:  # seeing a lone device leaves no risk
        risk = float(quality.observational_risk(prior + draws.sum(axis=0), weight))
        return [risk + LEAST_RISK] * len(members)
    expected = np.array([member.expected() for member in members])
    return [max(gain, 0.0) + LEAST_RISK for gain in quality.q_obs(prior, draws, expected, weight)]


@lru_cache(maxsize=128)
def _tables(classifier: Classifier) -> Floats:
    """One copy for all the devices of a role."""
    return classifier.codebook.log_likelihood / STEPS_PER_NAT
