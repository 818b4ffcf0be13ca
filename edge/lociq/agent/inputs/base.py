"""What every input can do, and how it outlives its sensor's faults."""

import fcntl
import logging
import os
import select
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from lociq.agent.inputs.block import Block, Reject
from lociq.agent.inputs.filters import BlockFilter
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.rates import CounterRates
from lociq.common.errors import LociqError

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 18
"""Each chunk costs the agent a turn of its loop. One of 64 KiB made that a third of its work."""
GATHER_S = 0.02
"""A site's input rests so long between reads, as waking costs more than a row does."""
_LONGEST_WAIT_S = 1e9  # a 32-bit time_t holds no more

Decoder = Callable[[Iterable[bytes], Reject, InputOptions], Iterator[Block]]
"""Turns the bytes of a pipe or a file into blocks. An empty chunk is the input's clean end."""


class Retries:
    """The failures in a row of one sensor, and the pause before it is tried again."""

    FIRST_PAUSE_S = 1.0
    LONGEST_PAUSE_S = 30.0
    _LASTING = 3
    """Fewer failures are a hiccup, which is not worth a device's state or a packet."""

    def __init__(self, name: str) -> None:
        self._name, self._failures = name, 0
        self.fault: str | None = None

    @property
    def pause_s(self) -> float:
        return min(
            self.FIRST_PAUSE_S * 2 ** min(max(self._failures - 1, 0), 20), self.LONGEST_PAUSE_S
        )

    @property
    def is_lasting(self) -> bool:
        return self._failures >= self._LASTING

    def failed(self, fault: str, trace: Exception | None = None) -> None:
        if fault != self.fault:
            log.warning("%s: %s; trying again", self._name, fault, exc_info=trace)
        self.fault, self._failures = fault, self._failures + 1

    def succeeded(self) -> None:
        if self.fault:
            log.info("%s: reading again", self._name)
            self.fault, self._failures = None, 0


class Input:
    """Read `blocks` once, on one thread. It blocks, and ends with the input or at `close`."""

    patient = False
    """A pipe or a file. It ends, and pausing its reader loses nothing, so a full queue should block
    that and not drop readings. Any other input is opened again when it ends."""
    files: tuple[Path, ...] = ()
    """The files that the input's settings name, which a service needs too."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.options = InputOptions()
        self.closed = False
        self._retries, self._skipped = Retries(name), 0
        self._woken, self._waker = os.pipe()
        weakref.finalize(self, os.close, self._woken).atexit = False
        weakref.finalize(self, os.close, self._waker).atexit = False

    @property
    def is_site(self) -> bool:
        """Whether its blocks name their sources."""
        return bool(self.options.source_columns or self.options.source_name)

    @property
    def fault(self) -> str | None:
        """Why the sensor cannot be read, until a reading arrives again."""
        return self._retries.fault

    @property
    def unreadable(self) -> int:
        """The lines or messages that held no reading."""
        return self._skipped

    @cached_property
    def rates(self) -> CounterRates:
        return CounterRates(self.name, self.options.times)

    def blocks(self, is_alone: bool = True) -> Iterator[Block]:
        """Whatever has arrived, at once: a slow sensor gives blocks of one row.

        After an error the sensor is opened again, and if that does not help, its sources are said
        to be unavailable. A LociqError is the user's mistake, and ends a lone input that has never
        given a reading. It also ends a pipe or a file, which would only fail again.
        """
        sources = BlockFilter(self.name, self.options, self.reject, self.is_site)
        retries, pause_s, has_read = self._retries, 0.0, False
        while self._wait(timeout_s=pause_s):
            try:
                for block in self._read():
                    if len(block):
                        retries.succeeded()
                        has_read = True
                    yield from map(self.rates.added_to, sources.apply(block))
                if self.patient:
                    return
            except Exception as error:
                is_mistake = isinstance(error, LociqError)
                if self.patient and (is_mistake or not self.options.paced):
                    raise
                if is_mistake and is_alone and not has_read:
                    raise
                if self.closed:
                    return
                if isinstance(error, OSError | LociqError):
                    retries.failed(getattr(error, "strerror", None) or str(error))
                else:
                    retries.failed(f"it failed with {error!r}"[:200], error)
                if retries.is_lasting or not isinstance(error, OSError):
                    yield from sources.all_unavailable(f"{self.name}: {self.fault}")
            pause_s = retries.pause_s

    def _read(self) -> Iterator[Block]:
        """Open the sensor and read it, until it ends or raises OSError."""
        raise NotImplementedError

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

    def _chunks(self, descriptor: int) -> Iterator[bytes]:
        """Until closed, or up to an empty chunk at the end."""
        with suppress(OSError, AttributeError):  # only a pipe on Linux can grow
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)
        while self._wait(descriptor):
            with suppress(BlockingIOError):
                yield (chunk := os.read(descriptor, CHUNK_BYTES))
                if not chunk:
                    return
                if self.is_site and len(chunk) < select.PIPE_BUF:
                    self._wait(timeout_s=GATHER_S)

    def _ticks(self, period_s: float) -> Iterator[None]:
        """Once a period, until closed. Ticks that a stall has missed are not made up for."""
        due_s = time.monotonic()
        while self._wait(timeout_s=due_s - time.monotonic()):
            yield
            due_s = max(due_s + period_s, time.monotonic())

    def reject(self, text: str, reason: str) -> None:
        self._skipped += 1
        # Only the 1st, 10th, 100th … is logged: noise must not wear out the SD card.
        if str(self._skipped).rstrip("0") == "1":
            log.warning(
                "%s: skipped %r: %s (%d so far)", self.name, text[:60], reason, self._skipped
            )
