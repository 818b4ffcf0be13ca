"""How several devices' evidence makes one group's decision.

    score = log p(class) + Σ_role weight · (the role's full log score − log p(class))

The sum runs over the members that are present, so a missing one only lowers the confidence.
"""

from collections.abc import Iterable

import numpy as np

from lociq.common.arrays import Floats
from lociq.model.model import Model


def group_prior(model: Model) -> Floats:
    """log p(class) in nats, from the training frequencies."""
    return np.asarray(model.arrays["fusion.log_prior"], np.float64)


def fuse(log_prior: Floats, members: Iterable[tuple[float, Floats]]) -> Floats:
    """The group's log score, from each present member's weight and log score, all in nats."""
    return sum((weight * (score - log_prior) for weight, score in members), start=log_prior)
