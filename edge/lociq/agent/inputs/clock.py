"""An input's own times in seconds, for `record` and for playing a file at its pace."""

import numpy as np

from lociq.agent.inputs.block import Block
from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.times import DatedTimes, TimeFormat, TimeHints, time_format

_TELLING_CELLS = 100
"""Until so many times have come, each new one may still show that the format is in doubt."""


class UnclearTimesError(LociqError):
    """Times that can be read in two ways. Those that were read before it may be wrong."""


class InputClock:
    def __init__(self, input_name: str, hints: TimeHints) -> None:
        self._input_name, self._hints = input_name, hints
        self._seen: list[str] = []
        self._seen_s: Floats = np.empty(0)
        self._format: TimeFormat | None = None
        self._next_sample_s = 0.0

    def seconds(self, block: Block) -> Floats | None:
        """NaN for a cell that is no time. None if the block has no times."""
        if block.period_s:
            start_s = self._next_sample_s
            self._next_sample_s += len(block) * block.period_s
            return start_s + np.arange(len(block)) * block.period_s
        if not any(block.times):
            return None
        try:
            if self._format is None or len(self._seen) < _TELLING_CELLS:
                seconds = self._read_afresh(block)
            else:
                seconds = self._format.read(block.times)
        except LociqError as error:
            raise UnclearTimesError(
                f"{self._input_name}: {block.time_name.strip()!r} holds {block.times[0][:60]!r}, "
                f"and {error}"
            ) from error
        return np.where(np.abs(seconds) < 1e11, seconds, np.nan)

    def _read_afresh(self, block: Block) -> Floats:
        self._seen += block.times
        self._format = time_format(block.time_name, self._seen, self._hints)
        earlier_s, self._seen_s = self._seen_s, self._format.read(self._seen)
        if not np.array_equal(earlier_s, self._seen_s[: len(earlier_s)], equal_nan=True):
            flag = "--dates" if isinstance(self._format, DatedTimes) else "--time-unit"
            raise LociqError(f"shows that the times before it were misread; add {flag}")
        return self._seen_s[len(earlier_s) :]
