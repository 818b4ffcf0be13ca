"""How long to wait before connecting again. Every attempt costs bytes."""

import random

FIRST_WAIT_S = 1.0
STEADY_S = 60.0
SUSPICIOUS_LOSSES = 4
DEVICE_WAITS_S = 120, 900
"""On MQTT, the longest wait after a failed attempt, and after a connection that was soon lost."""


class Backoff:
    """Waits double, with jitter, so that a fleet does not return in one rush.

    A connection that is lost soon after it was made counts against the next, up to a longer wait
    than failing to connect does: it cost a whole handshake. Two clones that evict each other each
    last about as long as the other waits, so "soon" grows with the wait.
    """

    def __init__(self, max_wait_s: float, max_flapping_wait_s: float, rng: random.Random) -> None:
        self._max_wait_s = max_wait_s
        self._max_flapping_wait_s = max_flapping_wait_s
        self._rng = rng
        self._failures = 0
        self._losses = 0

    @property
    def flapping(self) -> bool:
        return self._losses >= SUSPICIOUS_LOSSES

    def after_failure(self) -> float:
        self._failures += 1
        return self._jittered(_doubled(self._failures - 1, self._max_wait_s))

    def after_loss(self, lasted_s: float) -> float:
        soon = lasted_s < max(STEADY_S, 4 * _doubled(self._losses, self._max_flapping_wait_s))
        self._failures, self._losses = 0, self._losses + 1 if soon else 1
        return self._jittered(_doubled(self._losses - 1, self._max_flapping_wait_s))

    def after_hanging_up(self) -> None:
        self._failures = self._losses = 0

    def _jittered(self, wait_s: float) -> float:
        return wait_s * self._rng.uniform(0.5, 1.0)


def _doubled(times: int, limit_s: float) -> float:
    return min(FIRST_WAIT_S * 2.0 ** min(times, 30), limit_s)
