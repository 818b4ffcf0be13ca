"""Numbers that boards and loggers write in place of a value that they failed to measure."""

from collections.abc import Sequence

import numpy as np

from lociq.common.arrays import Floats, Mask
from lociq.parsing.numbers import read_number

USUAL_CODES = np.array(
    [
        *(-127, -196.6),  # a DS18B20 that does not answer, in °C and °F
        *(-888.88, -888.9, -6999, 6999, -7999, 7999),  # HOBO and Campbell loggers
        *(-99.9, -99.99, -999, -999.9, -999.99, 999.9, -273.15),
        *(-9999, -9999.9, -9999.99, 9999, -99999, 99999),
        *(
            -32768,
            -32767,
            -3276.8,
            -327.68,
            32767,
            3276.7,
            327.67,
            65535,
            6553.5,
            655.35,
        ),  # 16 bits
        *(-2147483648, 2147483647, 4294967295),  # 32 bits
        *(-9.9e37, 9.9e37, 9.91e37),  # SCPI instruments
    ]
)
_FEWEST_OTHERS = 20
_NO_CODE_BETWEEN = USUAL_CODES[USUAL_CODES < 0].max(), USUAL_CODES[USUAL_CODES > 0].min()


def likely_code(values: Floats) -> float | None:
    """A whole number that is on no list, but stands as alone as a code: 85 among room temperatures.

    It may be a real value, so it is only worth a warning. Zero is real too often even for that.
    """
    known = values[np.isfinite(values)]
    for extreme in (known.min(), known.max()) if len(known) else ():
        others = known[known != extreme]
        if extreme and extreme % 1 == 0 and len(others) > max(0.8 * len(known), _FEWEST_OTHERS):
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
        numbers = (read_number(text, ".") for text in own)
        self._own = [number for number in numbers if number is not None] if own else None
        self._low: Floats = np.array(np.nan)
        self._high: Floats = np.array(np.nan)

    def find(self, values: Floats) -> Mask:
        if self._own is not None:
            return np.isin(values, self._own)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        suspect = np.zeros(values.shape, bool)
        if np.any((low <= _NO_CODE_BETWEEN[0]) | (high >= _NO_CODE_BETWEEN[1])):
            suspect = np.isin(values, USUAL_CODES)
        if any_suspect := suspect.any():
            others = np.where(suspect, np.nan, values)
            low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        self._low, self._high = low, high = np.fmin(self._low, low), np.fmax(self._high, high)
        if not any_suspect:
            return suspect
        with np.errstate(invalid="ignore"):
            near = np.maximum(low - values, values - high) <= high - low
        switch = (low == high) & (low == 0) & (values > 0)  # off is 0, and on is full scale
        return np.asarray(suspect & ~near & ~switch)
