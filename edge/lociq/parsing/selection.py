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
from lociq.parsing.names import position, series_and_value, why_no_measurement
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
    names = list(dict.fromkeys(column.partition("=")[0] for column in columns))
    if with_words and (pair := series_and_value(names)):
        series, value = (names[at] for at in pair)
        if position(word_column(series, name), columns) is not None and value in columns:
            return columns.index(value)
    return _ABSENT
