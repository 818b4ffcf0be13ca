"""What every input can do."""

import logging
import os
import select
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lociq.agent.inputs.block import Block, Reject
from lociq.agent.inputs.filters import BlockFilter
from lociq.agent.inputs.options import InputOptions

log = logging.getLogger(__name__)

_LONGEST_WAIT_S = 1e9  # a 32-bit time_t holds no more

Decoder = Callable[[Iterable[bytes], Reject, InputOptions], Iterator[Block]]
"""Turns the bytes of a pipe or a file into blocks. An empty chunk is the input's clean end."""


class Input(ABC):
    """Read `blocks` once, on one thread. It blocks, and ends with the input or at `close`."""

    patient = False
    """Pausing the reader loses nothing, so a full queue should block it and not drop readings."""
    files: tuple[Path, ...] = ()
    """The files that the input's settings name, which a service needs too."""
    is_site = False
    """Its blocks name their sources."""
    fault: str | None = None
    """Why the sensor cannot be read, until a reading arrives again."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.options = InputOptions()
        self.unreadable = 0
        """The lines or messages that held no reading."""
        self.closed = False
        self._woken, self._waker = os.pipe()
        weakref.finalize(self, os.close, self._woken).atexit = False
        weakref.finalize(self, os.close, self._waker).atexit = False

    def blocks(self) -> Iterator[Block]:
        """Whatever has arrived, at once: a slow sensor gives blocks of one row."""
        block_filter = BlockFilter(self.name, self.options)
        return filter(len, map(block_filter.apply, self._read()))

    @abstractmethod
    def _read(self) -> Iterator[Block]: ...

    def close(self) -> None:
        """Any thread may call this, and so may a signal handler."""
        if not self.closed:
            self.closed = True
            os.write(self._waker, b".")

    def _wait(self, descriptor: int | None = None, timeout_s: float = _LONGEST_WAIT_S) -> bool:
        """Block until `descriptor` is readable or the time is up. Return false once closed."""
        watched = [self._woken] if descriptor is None else [self._woken, descriptor]
        select.select(watched, [], [], min(max(timeout_s, 0), _LONGEST_WAIT_S))
        return not self.closed

    def _ticks(self, period_s: float) -> Iterator[None]:
        """Once a period, until closed. Ticks that a stall has missed are not made up for."""
        due_s = time.monotonic()
        while self._wait(timeout_s=due_s - time.monotonic()):
            yield
            due_s = max(due_s + period_s, time.monotonic())

    def reject(self, text: str, reason: str) -> None:
        self.unreadable += 1
        # Only the 1st, 10th, 100th … is logged: noise must not wear out the SD card.
        if str(self.unreadable).rstrip("0") == "1":
            log.warning(
                "%s: skipped %r: %s (%d so far)", self.name, text[:60], reason, self.unreadable
            )


class Reopening(Input):
    """An input that outlives its sensor: whenever that fails, it is opened again after a pause."""

    FIRST_PAUSE_S = 1.0
    LONGEST_PAUSE_S = 30.0

    @abstractmethod
    def _attempt(self) -> Iterator[Block]:
        """Open the sensor and read it, until it ends or raises OSError."""

    def _read(self) -> Iterator[Block]:
        pause_s = 0.0
        while self._wait(timeout_s=pause_s):
            pause_s = min(max(2 * pause_s, self.FIRST_PAUSE_S), self.LONGEST_PAUSE_S)
            try:
                for block in self._attempt():
                    if self.fault:
                        log.info("%s: reading again", self.name)
                    self.fault, pause_s = None, self.FIRST_PAUSE_S
                    yield block
            except OSError as error:
                fault = error.strerror or str(error)
                if fault != self.fault and not self.closed:
                    log.warning("%s: %s; trying again", self.name, fault)
                self.fault = fault
