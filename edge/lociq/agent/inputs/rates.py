"""The rates of those counters that a model reads, added to a live input's blocks."""

import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from lociq.agent.inputs.block import Block
from lociq.agent.inputs.clock import InputClock, UnclearTimesError
from lociq.agent.inputs.sources import MAX_SOURCES
from lociq.parsing.counters import CounterRate, counter_of, rate_column
from lociq.parsing.names import position
from lociq.parsing.times import TimeHints

log = logging.getLogger(__name__)


class CounterRates:
    """It goes by the input's own times where there are any, as `record` and so `train` do."""

    def __init__(self, input_name: str = "", hints: TimeHints | None = None) -> None:
        self._clock: InputClock | None = InputClock(input_name, hints or TimeHints())
        self.counters: set[str] = set()
        self._rate = lru_cache(4 * MAX_SOURCES)(lambda _source, _counter: CounterRate())

    def want(self, columns: Iterable[str]) -> None:
        """Take note of a model's columns. Any thread may call this."""
        self.counters.update(set(filter(None, map(counter_of, columns))))

    def added_to(self, block: Block, arrived_s: float | None = None) -> Block:
        if not (self.counters and (places := _places(frozenset(self.counters), block.names))):
            return block
        times_s = self._times_s(block, time.monotonic() if arrived_s is None else arrived_s)
        rates = [
            list(map(self._rate(block.source, name).after, block.values[:, at].tolist(), times_s))
            for name, at in places.items()
        ]
        values = np.hstack((block.values, np.transpose(rates)))
        return replace(block, names=block.names + tuple(places), values=values)

    def _times_s(self, block: Block, arrived_s: float) -> list[float]:
        try:
            if self._clock and (own_s := self._clock.seconds(block)) is not None:
                return list(np.nan_to_num(own_s, nan=arrived_s))
        except UnclearTimesError as error:
            log.warning("%s; until then, rates go by when the readings arrive", error)
            self._clock = None
        return [arrived_s] * len(block)


@lru_cache(1024)
def _places(counters: frozenset[str], names: tuple[str, ...]) -> dict[str, int]:
    """For each rate that the input lacks, its counter's place. `m/s` may well be a column's own."""
    lacking = (counter for counter in counters if position(rate_column(counter), names) is None)
    return {rate_column(name): at for name in lacking if (at := position(name, names)) is not None}
