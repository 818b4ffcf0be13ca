"""Contexts as users give them, and as the points that a partition cuts."""

import hashlib
import math
from collections.abc import Iterable, Sequence

MAX_CONTEXTS = 32
MAX_NAMED_VALUES = 4096
MISSING = -math.inf
"""Below every number, so that one cut can set the missing values apart."""

Point = tuple[float, ...]


class Contexts:
    """A number stays as it is, since cuts go by rank. A text becomes a hash of itself.

    A context counts as text, whose values have no order, from its first value that is no number.
    """

    def __init__(self, names: Sequence[str], text: Iterable[str] = ()) -> None:
        self.names = tuple(names)
        self.text = set(text)
        self.spellings: dict[float, str] = {}

    @property
    def unordered(self) -> list[bool]:
        return [name in self.text for name in self.names]

    def point(self, values: Iterable[float | str | None]) -> Point:
        return tuple(map(self._coordinate, self.names, values))

    def spell(self, coordinate: float) -> str:
        if coordinate == MISSING:
            return "missing"
        return self.spellings.get(coordinate) or f"{coordinate:.15g}"

    def _coordinate(self, name: str, value: float | str | None) -> float:
        if value is None:
            return MISSING
        try:
            number = float(value)
        except ValueError:
            return self._hash(name, str(value).strip())
        return number if math.isfinite(number) else MISSING

    def _hash(self, name: str, text: str) -> float:
        if not text:
            return MISSING
        self.text.add(name)
        code = float(int.from_bytes(hashlib.blake2s(text.encode(), digest_size=6).digest()))
        if len(self.spellings) < MAX_NAMED_VALUES:
            self.spellings[code] = text[:64]
        return code
