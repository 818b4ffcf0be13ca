"""Standard input and pipes, read as fast as they come, and files, played at their own pace."""

import gzip
import logging
import os
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lociq.agent.inputs.base import CHUNK_BYTES, Decoder, Input
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.clock import InputClock
from lociq.common.errors import LociqError
from lociq.parsing.names import SOURCE, SWITCHED_BY, fold

log = logging.getLogger(__name__)

_SHORTEST_WAIT_S = 0.01
"""Faster samples are played in blocks, as a sound card would deliver them."""


class PipeInput(Input):
    """Standard input, or a named pipe."""

    patient = True

    def __init__(self, decode: Decoder, path: Path | None = None) -> None:
        super().__init__(str(path or "standard input"))
        self._decode, self._path = decode, path

    def _read(self) -> Iterator[Block]:
        # A thread blocked in sys.stdin.buffer holds its lock, which aborts Python's shutdown.
        path = self._path
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if path else sys.stdin.fileno()
        try:
            yield from self._decode(self._chunks(descriptor), self.reject, self.options)
        finally:
            if path:
                os.close(descriptor)


class FileInput(Input):
    """One source of a file: the one named, or else the first. For a site, all of them."""

    patient = True

    def __init__(
        self, decode: Decoder, path: Path, speed: float = 1.0, source: str | None = None
    ) -> None:
        super().__init__(str(path))
        path.open("rb").close()
        self._decode, self._path, self._speed, self._source = decode, path, speed, source

    def _read(self) -> Iterator[Block]:
        return self._paced() if self.options.paced else self._of_one_source()

    def _paced(self) -> Iterator[Block]:
        clock = InputClock(self.name, self.options.times)
        last_due_s, previous_s = time.monotonic(), np.nan
        for block in self._of_one_source():
            if (times_s := clock.seconds(block)) is None:
                if np.isnan(previous_s):
                    raise LociqError(
                        f"{self.name} has no `time` column to pace it by, and no rate; "
                        "feed it to standard input instead"
                    )
                times_s = np.full(len(block), previous_s)
            steps_s = np.nan_to_num(np.diff(times_s, prepend=previous_s)).clip(0) / self._speed
            due_s = last_due_s + np.cumsum(steps_s)
            last_due_s, previous_s = due_s[-1], np.nan_to_num(times_s[-1], nan=previous_s)
            start = 0
            while start < len(block):
                soon = np.searchsorted(due_s, due_s[start] + _SHORTEST_WAIT_S, "right") - 1
                if not self._wait(timeout_s=due_s[soon] - time.monotonic()):
                    return
                end = max(int(np.searchsorted(due_s, time.monotonic(), "right")), int(soon) + 1)
                yield block.take(slice(start, end))
                start = end

    def _of_one_source(self) -> Iterator[Block]:
        playing, found, warned = self._source, False, bool(self._source)
        for block in self._decode(self._content(), self.reject, self.options):
            source = block.words.get(block.word_named(SOURCE), "")
            source = block.source if self._source and block.source else source
            source = "" if fold(source) in SWITCHED_BY and not self._source else source
            playing = source if playing is None else playing
            if fold(source) == fold(playing) or (block.source and not self._source):
                found = True
                yield block
            elif not warned:
                warned = True
                log.warning("%s: playing only %r; choose with ?source=NAME", self.name, playing)
        if not (found or self.closed):
            whose = f" of source {self._source!r}" if self._source else ""
            raise LociqError(f"{self.name} holds no readings{whose}; `lociq record` writes traces")

    def _content(self) -> Iterator[bytes]:
        with gzip.open(self._path) if self._path.suffix == ".gz" else self._path.open("rb") as file:
            try:
                while not self.closed:
                    yield (chunk := file.read(CHUNK_BYTES))
                    if not chunk:
                        return
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise LociqError(f"{self.name} is damaged ({error}); copy it again") from None
