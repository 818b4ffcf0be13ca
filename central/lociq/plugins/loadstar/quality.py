"""LoadStar's measures of a decision that is made from a prediction and not from a reading.

Scores are log p(class, x) in nats, with the classes along the last axis. `weight` is what it costs
to miss each class; with ones, the risk is the zero-one loss of the paper.
"""

import numpy as np

from lociq.common.arrays import Floats
from lociq.inference.softmax import softmax


def expected_evidence(belief: Floats, log_likelihood: Floats) -> Floats:
    """Σ_j E[log p(x_j | class)], from p(bin) by component and the tables by component and bin."""
    return belief.ravel() @ log_likelihood.reshape(belief.size, -1)


def q1(expected_score: Floats, weight: Floats) -> float:
    """The expected log ratio of the best class to the second."""
    second, best = np.sort(expected_score + np.log(weight))[-2:]
    return float(best - second)


def observational_risk(draws: Floats, weight: Floats) -> Floats:
    """1 − Q2: what the best decision in advance loses to deciding after seeing x.

    `draws` holds the scores of equally likely x along its last axis but one.
    """
    gains = softmax(draws) * weight
    lost = gains.max(axis=-1).sum(axis=-1) - gains.sum(axis=-2).max(axis=-1)
    return np.asarray(lost / draws.shape[-2])


def q_obs(prior: Floats, draws: Floats, expected: Floats, weight: Floats) -> Floats:
    """For each member, the risk that goes when its evidence is fixed at what is expected of it.

    `draws` is evidence by member, draw and class, and `expected` by member and class. The method
    fixes E[x]; bins have no order, so here it is the mean of their evidence.
    """
    scores = prior + draws.sum(axis=0)
    after = observational_risk(scores - draws + expected[:, None], weight)
    return np.asarray(observational_risk(scores, weight) - after)
