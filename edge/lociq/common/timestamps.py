"""Times as the central shows them."""

from datetime import UTC, datetime
from functools import lru_cache


@lru_cache(16)
def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
