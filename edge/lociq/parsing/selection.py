"""A model's columns among those of a live input.

An input gives a cell of text as a column of its own, named `column=text` and holding 1. A model
names a column of two words in the same way, and that is 0 wherever the input gives another word.

A value that was not sent is NaN. One that the source says it lacks is `UNAVAILABLE`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Ints, Readings
from lociq.parsing.counters import counter_of
from lociq.parsing.names import VALUE, named_like, position, why_no_measurement
from lociq.parsing.numbers import SWITCHES

UNAVAILABLE = np.inf
_ABSENT = -1
_OTHER_WORD = -2


class _Places(NamedTuple):
    taken: Ints
    constants: Readings
    """For each wanted column that is not taken from the input, its value."""
    unchanged: bool


def word_column(name: str, word: str) -> str:
    return f"{name}={word}"


def select(wanted: tuple[str, ...], columns: tuple[str, ...], rows: Readings) -> Readings:
    """`rows` with the `wanted` columns, which are NaN where the input lacks them."""
    places = _places(wanted, columns)
    if places.unchanged:
        return rows
    selected = np.tile(places.constants, (len(rows), 1))
    found = places.taken >= 0
    selected[:, found] = rows[:, places.taken[found]]
    return selected


def absent(wanted: Sequence[str], columns: Sequence[str]) -> list[str]:
    taken = _places(tuple(wanted), tuple(columns)).taken
    lacking = [name for name, place in zip(wanted, taken, strict=True) if place == _ABSENT]
    return [name for name in lacking if position(counter_of(name) or name, columns) is None]


@lru_cache(64)
def measurements(columns: tuple[str, ...]) -> tuple[str, ...]:
    """The columns that `train` would not leave out for their names, without those of text."""
    cells = [name.partition("=") for name in columns]
    others = {name for name, _, word in cells if word and word.lower() not in SWITCHES}
    others |= why_no_measurement([name for name, _, _ in cells]).keys()
    return tuple(name for name, _, word in cells if not word and name not in others)


@lru_cache(1024)
def _places(wanted: tuple[str, ...], columns: tuple[str, ...]) -> _Places:
    taken = np.array([_place(name, columns) for name in wanted], np.int64)
    constants = np.where(taken == _OTHER_WORD, 0, np.nan).astype(np.float32)
    return _Places(taken, constants, wanted == columns)


def _place(name: str, columns: tuple[str, ...]) -> int:
    if (place := position(name, columns)) is not None:
        return place
    with_words = [column.partition("=")[0] for column in columns if "=" in column]
    if "=" in name and position(name.partition("=")[0], with_words) is not None:
        return _OTHER_WORD
    # A line may hold one value, beside the name of its series.
    is_series = position(name, [column.partition("=")[2] for column in columns]) is not None
    if is_series and (values := measurements(columns)):
        value = named_like(values, [VALUE])
        if value is not None or len(values) == 1:
            return columns.index(values[value or 0])
    return _ABSENT
