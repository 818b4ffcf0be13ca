"""From log scores to probabilities."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Float = TypeVar("_Float", bound=np.floating)


def softmax(scores: NDArray[_Float], axis: int = -1) -> NDArray[_Float]:
    """Scores are in nats, and keep their precision.

    The last digit may differ between platforms. What a device and the central must agree on goes
    through `lociq.inference.bayes.posterior_of`, which works in whole numbers.
    """
    odds = np.exp(scores - scores.max(axis=axis, keepdims=True))
    probabilities: NDArray[_Float] = odds / odds.sum(axis=axis, keepdims=True)
    return probabilities
