"""A run of readings at one byte a value.

Readings that follow one another differ little. So a run holds each column's least and greatest
value as float32, and then one byte for each value: its place among 255 even steps between the two.
"""

import numpy as np

from lociq.common.arrays import Readings
from lociq.common.errors import MalformedError

MAX_RUN_READINGS = 256
MAX_RUNS = 64
_TOP, _MISSING = 254, 255


def run_bytes(readings: int, features: int) -> int:
    return features * (8 + readings)


def pack_run(readings: Readings) -> bytes:
    values = np.where(np.isfinite(readings), readings, np.nan).astype(np.float64)
    bounds = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
    width = bounds[1] - bounds[0]
    steps = np.rint((values - bounds[0]) * _TOP / np.where(width > 0, width, 1))
    codes = np.nan_to_num(steps, nan=_MISSING).astype(np.uint8)
    return bytes(bounds.astype("<f4").tobytes() + codes.tobytes())


def unpack_run(packed: bytes, features: int) -> Readings:
    if not features or len(packed) % features or len(packed) < run_bytes(1, features):
        raise MalformedError("a run of readings of the wrong length")
    bounds = np.frombuffer(packed, "<f4", 2 * features)
    if not np.isfinite(bounds).all():
        raise MalformedError("a run of readings without bounds")
    low, high = bounds.astype(np.float64).reshape(2, features)
    codes = np.frombuffer(packed, np.uint8, offset=8 * features).reshape(-1, features)
    values = np.where(codes == _MISSING, np.nan, low + (high - low) * codes / _TOP)
    return values.astype(np.float32)
