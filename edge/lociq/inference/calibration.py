"""One device's correction of its readings: a gain and an offset for some of the features.

Packed, it is a version byte, one bit for each feature (the first is the highest) that says whether
it is corrected, and for each of those the gain less 1 and the offset. Both are bfloat16, the upper
two bytes of a float32, little-endian.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Readings
from lociq.common.errors import MalformedError

_VERSION = 1


@dataclass(frozen=True, eq=False)
class Calibration:
    gain: NDArray[np.float32]
    offset: NDArray[np.float32]

    def apply(self, readings: Readings) -> Readings:
        """`readings` are features: for a model with windows, their statistics."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(readings, np.float32) * self.gain + self.offset

    def pack(self) -> bytes:
        """Rounds each number to three digits, so measure what `unpack` gives back."""
        bits = np.column_stack([self.gain - 1, self.offset]).astype(np.float32).view(np.uint32)
        pairs = ((bits + 0x8000) >> 16).astype("<u2")
        corrected = (pairs & 0x7FFF).any(axis=1)
        return bytes([_VERSION, *np.packbits(corrected)]) + bytes(pairs[corrected])

    @classmethod
    def unpack(cls, blob: bytes, features: int) -> Self:
        if blob[:1] != bytes([_VERSION]):
            raise MalformedError("a calibration of an unknown format; upgrade lociq")
        start = 1 + (features + 7) // 8
        corrected = np.flatnonzero(np.unpackbits(np.frombuffer(blob[1:start], np.uint8)))
        if len(blob) != start + 4 * len(corrected) or (corrected >= features).any():
            raise MalformedError(f"a calibration that is not for {features} features")
        bits = np.zeros((features, 2), np.uint32)
        bits[corrected] = np.frombuffer(blob[start:], "<u2").reshape(-1, 2)
        numbers = (bits << 16).view(np.float32)
        if not np.isfinite(numbers).all():
            raise MalformedError("a damaged calibration")
        return cls(numbers[:, 0] + 1, numbers[:, 1].copy())
