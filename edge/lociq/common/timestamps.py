"""Times as the central shows them."""

from datetime import UTC, datetime
from functools import lru_cache


def iso_time(at: float) -> str:
    second, microsecond = divmod(round(at * 1e6), 1_000_000)
    return f"{_iso_second(second)}.{microsecond // 1000:03}+00:00"


@lru_cache(64)
def _iso_second(second: int) -> str:
    """Most of the work, and the same for all the frames of a second."""
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")
