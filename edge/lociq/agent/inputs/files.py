"""Standard input, read as fast as it comes, and a trace, played at its recorded pace."""

import gzip
import logging
import os
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from lociq.agent.inputs.sample import Input, Sample
from lociq.agent.inputs.stream import CHUNK_BYTES, lines, samples
from lociq.common.errors import LociqError

log = logging.getLogger(__name__)


class StandardInput(Input):
    patient = True

    def __init__(self) -> None:
        super().__init__("standard input")

    def __iter__(self) -> Iterator[Sample]:
        return samples(lines(self._chunks(), self._reject), self._reject)

    def _chunks(self) -> Iterator[bytes]:
        # A thread blocked in sys.stdin.buffer holds its lock, which aborts Python's shutdown.
        descriptor = sys.stdin.fileno()
        while self._wait(descriptor):
            chunk = os.read(descriptor, CHUNK_BYTES)
            yield chunk or b"\n"
            if not chunk:
                return


class PacedTrace(Input):
    """One source of a trace: the one named, or else the first."""

    patient = True

    def __init__(self, path: Path, speed: float = 1.0, source: str | None = None) -> None:
        super().__init__(str(path))
        path.open("rb").close()
        self._path, self._speed, self._source = path, speed, source

    def __iter__(self) -> Iterator[Sample]:
        due_s, previous_s = time.monotonic(), None
        for sample in self._of_one_source():
            if sample.time_s is not None:
                if previous_s is not None:
                    due_s += max(sample.time_s - previous_s, 0) / self._speed
                previous_s = sample.time_s
            elif previous_s is None:
                raise LociqError(
                    f"{self.name} has no `time` column to pace it by; feed it to --input - instead"
                )
            if not self._wait(timeout_s=due_s - time.monotonic()):
                return
            yield sample

    def _of_one_source(self) -> Iterator[Sample]:
        playing, found, warned = self._source, False, bool(self._source)
        for sample in samples(lines(self._chunks(), self._reject), self._reject):
            if not found and playing is None:
                playing = sample.source
            if sample.source == playing:
                found = True
                yield sample
            elif not warned:
                warned = True
                log.warning("%s: playing only %r; choose with ?source=NAME", self.name, playing)
        if not found:
            whose = f" of source {self._source!r}" if self._source else ""
            raise LociqError(f"{self.name} holds no readings{whose}; `lociq record` writes traces")

    def _chunks(self) -> Iterator[bytes]:
        with gzip.open(self._path) if self._path.suffix == ".gz" else self._path.open("rb") as file:
            try:
                yield from iter(lambda: file.read(CHUNK_BYTES), b"")
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise LociqError(f"{self.name} is damaged ({error}); copy it again") from None
        yield b"\n"
