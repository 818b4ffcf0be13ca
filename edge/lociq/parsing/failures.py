"""How boards and loggers mark a value that they failed to measure: by a code, or by a quality."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from lociq.common.arrays import Floats, Mask
from lociq.parsing.names import words
from lociq.parsing.numbers import read_number

_WIDE_CODES = (-32768, -32767, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1, -9999, -99999, 99999)
_SHORT_CODES = (
    *(-127, -196.6),  # a DS18B20 that does not answer, in °C and °F
    *(-888.88, -888.9, -6999, 6999, -7999, 7999),  # HOBO and Campbell loggers
    *(-99.9, 999.9, -273.15),
)
USUAL_CODES = (
    *(code * scale for code in _WIDE_CODES for scale in (10, 1, 0.1, 0.01)),
    *(code * scale for code in _SHORT_CODES for scale in (10, 1)),
    *(-699.9, -799.9, -9999.99),
    *(-9.9e37, 9.9e37, 9.91e37),  # SCPI instruments
    *(-3.4028235e38, 3.4028235e38),  # float32's ends
)
"""A gateway scales a code with its register. A short one, scaled down, would be a usual value."""
_PRECISION = 3e-7
"""A float32, scaled and printed, is off by this much: 3276.7 becomes 3276.699951."""
_FEWEST_OTHERS = 20
_MOST_UNSEEN = 16
_QUALITY = re.compile(r"qualit|validity|integrity")
is_good = re.compile(r"(?i)(192|0xc0|good|gut)\b").match
"""OPC's code for a good quality, and the word for it."""


def quality_columns(names: Sequence[str], may_be: Callable[[int], bool]) -> dict[int, int]:
    """For each column, the next that says how good the values before it are."""
    found: dict[int, int] = {}
    for at, name in enumerate(names):
        if _QUALITY.search(words(name)) and may_be(at):
            before = range(max(found.values(), default=-1) + 1, at)
            own = [one for one in before if names[one] and names[one] in name]
            found |= dict.fromkeys(own[-1:] or before, at)
    return found


def is_code(value: float, code: float) -> bool:
    return abs(value - code) <= _PRECISION * abs(code)


@lru_cache(8)
def _edges(own: tuple[str, ...]) -> Floats:
    """Where each code's range starts and ends, so that a code has an odd place among them."""
    numbers = [read_number(text, ".") for text in own] if own else USUAL_CODES
    codes = np.sort([n for n in numbers if n is not None and np.isfinite(n)])
    codes = codes[np.diff(codes, prepend=-np.inf) > 2 * _PRECISION * np.abs(codes)]
    slack = _PRECISION * np.abs(codes) + np.finfo(np.float64).tiny
    return np.stack((codes - slack, codes + slack), axis=1).ravel()


def likely_code(values: Floats) -> float | None:
    """A whole number that is on no list, but stands as alone as a code: 85 among room temperatures.

    It may be a real value, so it is only worth a warning. Zero is real too often even for that.
    """
    known = values[np.isfinite(values)]
    for extreme in (known.min(), known.max()) if len(known) else ():
        others = known[known != extreme] if extreme and extreme % 1 == 0 else known[:0]
        if len(others) > max(0.8 * len(known), _FEWEST_OTHERS):
            low, high = others.min(), others.max()
            if max(low - extreme, extreme - high) > 3 * (high - low) > 0:
                return float(extreme)
    return None


class FailureCodes:
    """Finds the codes in one column, or in blocks of rows that have the same columns.

    A usual code counts only if it lies further from its column's other values than they lie from
    each other: -127 is a failure among room temperatures, and a value in an 8-bit signal. The
    user's own codes always count, and replace the usual ones.
    """

    def __init__(self, own: Sequence[str] = ()) -> None:
        self._edges, self._always = _edges(tuple(own)), bool(own)
        self._range: list[Floats] = []
        """Rows that span the other values so far. Reducing them at every row would take long."""

    def find(self, values: Floats) -> Mask | None:
        """None if there is no code."""
        span = _span(values) if len(values) > _MOST_UNSEEN else values.copy()
        places = self._edges.searchsorted(span)
        # Many rows that all lie between the same two codes need no search of their own.
        if len(span) < len(values) and ((places[0] != places[1]) | places[0] & 1).any():
            places = self._edges.searchsorted(values)
        suspect = places & 1
        if not np.count_nonzero(suspect):
            self._range.append(span)
            if len(self._range) > _MOST_UNSEEN:
                self._range = [_span(np.concatenate(self._range))]
            return None
        found: Mask = suspect.astype(bool)
        if not self._always:
            self._range.append(np.where(found, np.nan, values))
            self._range = [_span(np.concatenate(self._range))]
            low, high = self._range[0]
            with np.errstate(invalid="ignore"):
                near = np.maximum(low - values, values - high) <= high - low
            switch = (low == high) & (low == 0) & (values > 0)  # off is 0, and on is full scale
            found &= ~near & ~switch
        return found if found.any() else None


def _span(rows: Floats) -> Floats:
    """Each column's least and greatest value, without those that have failed."""
    span = np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])
    return _span(np.where(np.isinf(rows), np.nan, rows)) if np.isinf(span).any() else span
