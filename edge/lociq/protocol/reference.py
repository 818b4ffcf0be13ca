"""The reference vector that a device and the central both hold, and its boolean encoding.

A delta's `bits` are, highest bit first:

    vectors   a 1 for each boolean vector after the first, and then a 0
    changed   a bit per component that those vectors cover: does it differ from the reference?
    sent      a bit per changed component: does its value follow?
    values    L bits for each of those

and zeros up to a whole byte. Only a value that is sent enters the reference.
"""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from lociq.common.arrays import Bins
from lociq.common.errors import MalformedError
from lociq.protocol.codebook import Codebook

Knowledge = list[int]
"""Per component that is covered: a bin b, or `bins + b` for the negative knowledge "not b"."""


class Reference:
    __slots__ = ("_width", "values")

    def __init__(self, values: Iterable[int], value_bits: int) -> None:
        self.values = bytearray(values)
        self._width = value_bits

    @classmethod
    def unpack(cls, vector: bytes, codebook: Codebook) -> Self:
        """Read a whole vector."""
        bits = _BitReader(vector)
        values = [bits.take(codebook.value_bits) for _ in range(codebook.components)]
        bits.finish()
        return cls(values, codebook.value_bits)

    def pack(self) -> bytes:
        return _pack((value, self._width) for value in self.values)

    @property
    def bins(self) -> Bins:
        return np.frombuffer(self.values, np.uint8)

    @property
    def vectors(self) -> int:
        """How many boolean vectors cover all the components: ⌈d/L⌉."""
        return -(-len(self.values) // self._width)

    def covered(self, vectors: int) -> int:
        return min(vectors * self._width, len(self.values))

    def encode(self, bins: Bins, changes: Bins, vectors: int, components: Sequence[int]) -> bytes:
        """Tell of `bins`, with the values of those `components` that are covered and changed.

        `changes` holds the boolean vectors, as the kernel `pack_changes` gives them.
        """
        covered = self.covered(vectors)
        mask = int.from_bytes(changes.tobytes()) >> (8 * len(changes) - covered)
        changed = [j for j in range(covered) if mask >> (covered - 1 - j) & 1] if mask else []
        wanted = set(components)
        fields = [((1 << vectors) - 2, vectors), (mask, covered)]
        fields += [(j in wanted, 1) for j in changed]
        for j in changed:
            if j in wanted:
                self.values[j] = bins[j]
                fields.append((self.values[j], self._width))
        return _pack(fields)

    def decode(self, payload: bytes) -> Knowledge:
        """Apply a delta. A malformed one leaves the reference as it was."""
        bits, vectors = _BitReader(payload), 1
        while bits.take(1):
            vectors += 1
        if vectors > self.vectors:
            raise MalformedError("a delta with too many boolean vectors")
        covered = self.covered(vectors)
        changed = bits.take(covered)
        sent = bits.take(changed.bit_count())
        reference, width, bins = self.values, self._width, 1 << self._width
        values = bits.take(width * sent.bit_count())
        bits.finish()
        knowledge = list(reference[:covered])
        for j in reversed(range(covered)):  # so that each field is read from its lowest bit
            if changed & 1:
                if sent & 1:
                    knowledge[j] = reference[j] = values % bins
                    values >>= width
                else:
                    knowledge[j] += bins
                sent >>= 1
            changed >>= 1
        return knowledge


def _pack(fields: Iterable[tuple[int, int]]) -> bytes:
    number = length = 0
    for value, width in fields:
        number, length = number << width | value, length + width
    return (number << -length % 8).to_bytes((length + 7) // 8)


class _BitReader:
    __slots__ = ("_left", "_number")

    def __init__(self, payload: bytes) -> None:
        if len(payload) > 512:  # 256 components of 8 bits take 324
            raise MalformedError("a vector that is too long")
        self._number, self._left = int.from_bytes(payload), 8 * len(payload)

    def take(self, width: int) -> int:
        self._left -= width
        if self._left < 0:
            raise MalformedError("a vector that is cut short")
        return self._number >> self._left & (1 << width) - 1

    def finish(self) -> None:
        if self._left >= 8 or self.take(self._left):
            raise MalformedError("a vector with bits after its end")
