"""What happens to the blocks of every input: `--where`, `--missing` and `--map`."""

import logging
import re
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from lociq.agent.inputs.block import Block
from lociq.agent.inputs.options import InputOptions
from lociq.parsing.failures import FailureCodes
from lociq.parsing.names import (
    DEVICE_ID,
    PLACE,
    SOURCE,
    SWITCHED_BY,
    fold,
    position,
    renamed,
    series_and_value,
    words,
)

log = logging.getLogger(__name__)

_NAMES_A_DEVICE = re.compile("|".join([*SOURCE, DEVICE_ID, PLACE]))
_MOST_IDS = 64
"""A column with more values than this is numbering the messages."""
_MOST_WARNINGS = 100


class BlockFilter:
    def __init__(self, name: str, options: InputOptions) -> None:
        self._name, self._options = name, options
        self._missing = {fold(word) for word in options.missing}
        self._renamed = lru_cache(8192)(partial(renamed, mapping=options.mapping))
        self._codes = lru_cache(64)(lambda _names: FailureCodes(options.missing))
        self._ids: dict[str, list[str]] = {}
        """For each column that may name a device, its values so far, with the latest last."""
        self._warned: set[str] = set()

    def apply(self, block: Block) -> Block:
        """The block that results may be empty."""
        for name, value in self._options.where:
            block = self._where(block, name, value)
        if not len(block):
            return block
        self._watch_ids(block)
        if block.period_s is None or self._missing:  # a sampled signal passes through every value
            block = self._without_failures(block)
        if self._options.mapping:
            names = tuple(map(self._renamed, block.names))
            texts = {self._renamed(name): word for name, word in block.words.items()}
            block = replace(block, names=names, words=texts)
        return block

    def _where(self, block: Block, name: str, value: str) -> Block:
        cells = _cells(block, name)
        fits = {cell: _same(cell, value) for cell in cells}
        if any(fits.values()):
            self._warned.add(f"where {name}")
        elif len(block):
            has = f"{name}={cells[0]}" if cells else f"no column {name!r}"
            self._warn(f"where {name}", f"waiting for {name}={value}; the first reading has {has}")
        return block.take(np.array([fits[cell] for cell in cells] or [False] * len(block), bool))

    def _without_failures(self, block: Block) -> Block:
        if self._missing:
            kept = {k: word for k, word in block.words.items() if fold(word) not in self._missing}
            block = replace(block, words=kept)
        failed = self._codes(block.names).find(np.asarray(block.values, np.float64))
        if not failed.any():
            return block
        for column in np.flatnonzero(failed.any(axis=0)):
            name, code = block.names[column], block.values[failed[:, column], column][0]
            self._warn(
                f"failed {name}",
                f"{name} holds {code:.10g}, which marks a failed value and counts as missing"
                + ("" if self._missing else "; if it is a real value, add --missing none"),
            )
        return replace(block, values=np.where(failed, np.nan, block.values))

    def _watch_ids(self, block: Block) -> None:
        """Warn once an id has changed and come back: two sensors share this input."""
        for name in _id_columns((*block.names, *block.words)):
            seen = self._ids.setdefault(words(name)[-20:], []) if len(self._ids) < 100 else []
            for cell in _cells(block, name) if len(seen) <= _MOST_IDS else ():
                if fold(cell) in (*SWITCHED_BY, "nan", *seen[-1:]):
                    continue
                if fold(cell) in seen:
                    self._warn(
                        "ids",
                        f"the readings come from several devices, with {name}={cell} and "
                        f"{name}={seen[-1]}; choose one with --where {name}={cell}",
                    )
                    break
                seen.append(fold(cell))

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(topic)
            log.warning("%s: %s", self._name, message)


@lru_cache(64)
def _id_columns(names: tuple[str, ...]) -> list[str]:
    series = (series_and_value(names) or (None,))[0]
    return [n for at, n in enumerate(names) if _NAMES_A_DEVICE.fullmatch(words(n)) and at != series]


def _cells(block: Block, name: str) -> list[str]:
    """A column as text; empty if the block lacks it."""
    if (at := position(name, list(block.words))) is not None:
        return [list(block.words.values())[at]] * len(block)
    if (at := position(name, block.names)) is not None:
        return [f"{value:.17g}" for value in block.values[:, at].tolist()]
    return []


def _same(cell: str, value: str) -> bool:
    try:
        return fold(cell) == fold(value) or float(cell) == float(value)
    except ValueError:
        return False
