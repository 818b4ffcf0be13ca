"""The kernel that reads plain decimal numbers from a whole batch of lines, in NumPy.

`float` takes several times longer for each number than a few passes of NumPy over its bytes do.
The result is the same to the bit: the digits as a whole number and the power of ten are both exact
in a float64, so their quotient is rounded once, as `float` rounds.
"""

import numpy as np

from lociq.common.arrays import Bins, Floats, Mask
from lociq.inference.tables import MOST_DECIMAL_CHARS, POWERS_OF_TEN


def decimals(chars: Bins, separator: int, mark: int, wanted: Mask) -> Floats:
    """The `wanted` cells, row after row, of lines that each end with a newline.

    Empty unless each line has `len(wanted)` cells, and each wanted one is digits with at most a
    minus sign and one decimal `mark`.
    """
    width, columns = len(wanted), np.flatnonzero(wanted)
    newline = chars == ord("\n")
    ends = np.flatnonzero(newline | (chars == separator))
    lines = np.count_nonzero(newline)
    if len(ends) != lines * width or not newline[ends[width - 1 :: width]].all():
        return np.empty(0)
    starts = np.concatenate(([0], ends[:-1] + 1))
    if len(columns) < width:
        starts, ends = (at.reshape(lines, width)[:, columns].ravel() for at in (starts, ends))
    negative = chars[starts] == ord("-")
    starts += negative
    lengths = ends - starts
    if (longest := lengths.max()) > MOST_DECIMAL_CHARS:
        return np.empty(0)

    # One pass for each place in a cell, from the left. `marked_at` counts from 1.
    whole, lengths = np.zeros(len(starts)), lengths.astype(np.uint8)
    digits, marks, marked_at = np.zeros((3, len(starts)), np.uint8)
    for place in range(longest):
        char, inside = chars[place:].take(starts, mode="clip"), lengths > place
        digit = char - np.uint8(ord("0"))
        is_digit, is_mark = (digit < 10) & inside, (char == mark) & inside
        whole *= is_digit * np.uint8(9) + np.uint8(1)
        whole += digit * is_digit
        digits += is_digit
        marks += is_mark
        marked_at += is_mark * np.uint8(place + 1)
    if not ((digits > 0) & (marks < 2) & (digits + marks == lengths)).all():
        return np.empty(0)
    whole /= POWERS_OF_TEN.take((lengths - marked_at) * marks)
    whole *= np.int8(1) - negative * np.int8(2)
    return whole
