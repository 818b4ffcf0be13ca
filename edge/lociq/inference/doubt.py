"""When a reading is worth sending in full, to a central that holds a better model.

The device cannot know what that model said of the last reading that it sent. It expects the
central to hold class c with the probability that it gave c itself, so each silent reading risks
1 − Σ_c p_now[c]·p_sent[c]. That adds up as regret does, and a frame is due past the price.
"""

from lociq.common.arrays import Floats

TOLERATED_RISK = 0.02
"""Risk below this does not add up, so a confident device stays silent for ever."""


class Doubt:
    def __init__(self, class_weight: Floats) -> None:
        self._weight = class_weight
        self._sent: Floats | None = None
        self._risk = 0.0

    def is_due(self, posterior: Floats, price: float) -> bool:
        """Take the next reading's posterior. If a frame is due, take it as sent."""
        if self._sent is not None:
            risk = float((posterior * self._weight * (1 - self._sent)).sum())
            self._risk = max(self._risk + risk - TOLERATED_RISK, 0.0)
            if self._risk <= price:
                return False
        self._sent, self._risk = posterior, 0.0
        return True


def needs_opinion(posterior: Floats) -> bool:
    """Whether the frame should carry the reading, where a delta would be cheaper."""
    return bool(1 - posterior.max() > TOLERATED_RISK / 2)
