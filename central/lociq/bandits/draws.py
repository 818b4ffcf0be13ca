"""Quasi-random numbers from a counter, so that a restart has no random state to restore."""

_GOLDEN = 0x9E3779B97F4A7C15


def draw(count: int) -> float:
    """A number in [0, 1). Successive counts spread evenly, and so does every n-th count."""
    return (count * _GOLDEN % (1 << 64) >> 11) / (1 << 53)
