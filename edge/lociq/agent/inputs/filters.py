"""What happens to the blocks of every input: choosing rows and sources, and `--missing`."""

import logging
import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from lociq.agent.inputs.block import Block, Reject
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.sources import MAX_SOURCES, is_chosen
from lociq.parsing.failures import FailureCodes, is_good, quality_columns
from lociq.parsing.names import (
    DEVICE_ID,
    PLACE,
    SOURCE,
    SWITCHED_BY,
    fold,
    has_role,
    is_series,
    position,
    radios_own,
    renamed,
    words,
)
from lociq.parsing.numbers import is_same
from lociq.parsing.selection import UNAVAILABLE

log = logging.getLogger(__name__)

_NAMES_A_DEVICE = re.compile("|".join([*SOURCE, DEVICE_ID, PLACE]))
_MEASURES_A_QUALITY = re.compile(r"\b(air|link|signal|water)")
_is_bad = re.compile("(?i)bad|uncertain").match
_MOST_IDS = 64
"""A column with more values than this is numbering the messages."""
_MOST_WARNINGS = 100


class BlockFilter:
    def __init__(self, name: str, options: InputOptions, reject: Reject, is_site: bool) -> None:
        self._name, self._options, self._reject, self._is_site = name, options, reject, is_site
        self._missing = {fold(word) for word in options.missing}
        self._renamed = lru_cache(8192)(partial(renamed, mapping=options.mapping))
        self._codes = lru_cache(2 * MAX_SOURCES)(lambda *_: FailureCodes(options.missing))
        self._is_chosen = lru_cache(MAX_SOURCES)(
            partial(is_chosen, options.include, options.exclude)
        )
        self._problems = {"": "", options.source_name: ""}
        """For each source so far, why it is unavailable, if it is. The first is the input's own."""
        self._ids: dict[str, list[str]] = {}
        """For each column that may name a device, its values so far, with the latest last."""
        self._lead_of_good: Counter[str] = Counter()
        self._warned: set[str] = set()

    def apply(self, block: Block) -> list[Block]:
        """Nothing, or the block, which the news that its source is back may precede."""
        if not block.source and self._options.source_name:
            block = replace(block, source=self._options.source_name)
        if block.source and not self._is_chosen(block.source):
            return []
        if block.available is not None:
            is_ours = block.source in self._problems or not self._options.where
            return self._tell(block.source, block.problem) if is_ours else []
        for name, value in self._options.where:
            block = self._where(block, name, value)
        if not len(block):
            return []
        if not self._is_site:
            self._watch_ids(block)
        elif not block.source:
            columns = " or ".join(self._options.source_columns)
            self._reject(", ".join(block.columns), f"it has no {columns} for --source")
            return []
        if block.period_s is None or self._missing:  # a sampled signal passes through every value
            block = self._without_failures(self._without_bad(block))
        if block.words and (envelope := _envelope((*block.names, *block.words))):
            kept = {name: word for name, word in block.words.items() if name not in envelope}
            block = replace(block, words=kept)
        if self._options.mapping:
            names = tuple(map(self._renamed, block.names))
            texts = {self._renamed(name): word for name, word in block.words.items()}
            block = replace(block, names=names, words=texts)
        if self._problems.get(block.source) == "" == self._problems[""]:
            return [block]
        return [*self._tell("", ""), *self._tell(block.source, ""), block]

    def all_unavailable(self, problem: str) -> list[Block]:
        return [block for source in list(self._problems) for block in self._tell(source, problem)]

    def _tell(self, source: str, problem: str) -> list[Block]:
        """A source's availability, if that is news."""
        is_news = self._problems.get(source, "") != problem
        if source in self._problems or len(self._problems) <= MAX_SOURCES:
            self._problems[source] = problem
        return [Block.of_availability(source, problem)] if is_news else []

    def _where(self, block: Block, name: str, value: str) -> Block:
        is_source = position(name, self._options.source_columns) is not None
        cells = _cells(block, name) or [block.source] * len(block) * is_source
        fits = {cell: is_same(cell, value) for cell in cells}
        if any(fits.values()):
            self._warned.add(f"where {name}")
        elif len(block):
            has = f"{name}={cells[0]}" if cells else f"no column {name!r}"
            self._warn(f"where {name}", f"waiting for {name}={value}; the first reading has {has}")
        return block.take(np.array([fits[cell] for cell in cells] or [False] * len(block), bool))

    def _without_bad(self, block: Block) -> Block:
        """Such a name may be a measurement's. It counts once it has been mostly good."""
        if not (qualities := _qualities(block.names)):
            return block
        values = block.values.copy()
        for quality in set(qualities.values()):
            name, bad = block.names[quality], []
            for cell in _cells(block, name):
                if cell != "nan" and self._lead_of_good[name] <= 0:
                    self._lead_of_good[name] += 1 if is_good(cell) else -1
                is_judged = self._lead_of_good[name] > 0 and cell != "nan"
                bad.append(not is_good(cell) if is_judged else bool(_is_bad(cell)))
            values[np.ix_(bad, [at for at in qualities if qualities[at] == quality])] = UNAVAILABLE
        return replace(block, values=values)

    def _without_failures(self, block: Block) -> Block:
        if self._missing:
            kept = {k: word for k, word in block.words.items() if fold(word) not in self._missing}
            block = replace(block, words=kept)
        failed = self._codes(block.source, block.names).find(np.asarray(block.values, np.float64))
        if failed is None:
            return block
        for column in np.flatnonzero(failed.any(axis=0)):
            name, code = block.names[column], block.values[failed[:, column], column][0]
            self._warn(
                f"failed {name}",
                f"{name} holds {code:.10g}, which marks a failed value and counts as missing"
                + ("" if self._missing else "; if it is a real value, add --missing none"),
            )
        return replace(block, values=np.where(failed, UNAVAILABLE, block.values))

    def _watch_ids(self, block: Block) -> None:
        """Warn once an id has changed and come back: two sensors share this input."""
        for name in _id_columns((*block.names, *block.words)):
            seen = self._ids.setdefault(words(name)[-20:], []) if len(self._ids) < 100 else []
            for cell in _cells(block, name) if len(seen) <= _MOST_IDS else ():
                if fold(cell) in (*SWITCHED_BY, "nan", "inf", *seen[-1:]):
                    continue
                if fold(cell) in seen:
                    self._warn(
                        "ids",
                        f"the readings come from several devices, with {name}={cell} and "
                        f"{name}={seen[-1]}; choose one with --where {name}={cell}, "
                        f"or take all with --source {name}",
                    )
                    break
                seen.append(fold(cell))

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(topic)
            log.warning("%s: %s", self._name, message)


@lru_cache(256)
def _envelope(names: tuple[str, ...]) -> frozenset[str]:
    """Its texts are new in every uplink, and each would count as a new column."""
    return frozenset(name for name in radios_own(names) if not has_role(name))


@lru_cache(256)
def _qualities(names: tuple[str, ...]) -> dict[int, int]:
    return quality_columns(names, lambda at: not _MEASURES_A_QUALITY.search(words(names[at])))


@lru_cache(64)
def _id_columns(names: tuple[str, ...]) -> list[str]:
    return [n for n in names if _NAMES_A_DEVICE.fullmatch(words(n)) and not is_series(n, names)]


def _cells(block: Block, name: str) -> list[str]:
    """A column as text; empty if the block lacks it."""
    if (at := position(name, list(block.words))) is not None:
        return [list(block.words.values())[at]] * len(block)
    if (at := position(name, block.names)) is not None:
        return [f"{value:.17g}" for value in block.values[:, at].tolist()]
    return []
