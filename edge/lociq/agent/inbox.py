"""The bounded queue between whatever reads the sensor and the agent's loop."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lociq.agent.inputs.block import Block
from lociq.common.arrays import Floats

MAX_VALUES = 1 << 19
MAX_ARRIVALS = 4096
WAIT_FOR_ROOM_S = 20.0
WAITING_VALUES, WAITING_ARRIVALS = 1 << 12, 256
"""With so much queued, a reader that can wait does so until the agent has dealt with it. Two busy
threads would waste much of their time in handing over the interpreter's lock."""


class Arrival(NamedTuple):
    at: float
    block: Block


class Inbox:
    """When full it drops the oldest readings, since the newest is the one that holds the state."""

    def __init__(self, wake: Callable[[], None], wants_columns: bool = True) -> None:
        self.dropped = 0
        self.columns: tuple[str, ...] = ()
        """Those of the latest arrival."""
        self._wake, self._wants_columns = wake, wants_columns
        self._arrivals: deque[Arrival] = deque()
        self._values = 0
        self._stuck = False
        self._room = threading.Condition()

    def __bool__(self) -> bool:
        return bool(self._arrivals)

    def put(self, arrival: Arrival, patient: bool) -> None:
        """A `patient` reader waits for room, unless the agent has stopped taking readings."""
        with self._room:
            while self._values >= MAX_VALUES or len(self._arrivals) >= MAX_ARRIVALS:
                oldest = self._arrivals.popleft().block.values
                self._values -= oldest.size
                self.dropped += len(oldest)
            self._arrivals.append(arrival)
            block = arrival.block
            self._values += block.values.size
            is_new = self._wants_columns and len(block.values) and block.columns != self.columns
            if is_new:
                self.columns = block.columns
            if len(self._arrivals) == 1 or is_new:
                self._wake()
            if patient and not self._stuck and not self.is_short:
                self._stuck = not self._room.wait_for(lambda: self.is_short, WAIT_FOR_ROOM_S)

    def take(self) -> Iterator[tuple[Floats, list[Block]]]:
        """All that waits, in runs of blocks that are alike, with each row's time of arrival."""
        with self._room:
            arrivals, self._arrivals = self._arrivals, deque()
            self._values, self._stuck = 0, False
        for _, alike in groupby(arrivals, key=_shape):
            times, blocks = zip(*alike, strict=True)
            yield np.array(times).repeat([len(block.values) for block in blocks]), list(blocks)
        with self._room:
            self._room.notify_all()

    @property
    def is_short(self) -> bool:
        return self._values < WAITING_VALUES and len(self._arrivals) < WAITING_ARRIVALS


def _shape(arrival: Arrival) -> object:
    block = arrival.block
    return block.source, block.names, block.words, block.available, block.problem
