"""Copying a live input into a trace, with a time for every row."""

import time

import numpy as np

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.clock import InputClock, UnclearTimesError
from lociq.agent.inputs.writer import TraceWriter
from lociq.common.errors import LociqError
from lociq.inference.gaps import MIN_GAP_S
from lociq.parsing.times import epoch_unit_s


def record(readings: Input, trace: TraceWriter, label: str | None) -> None:
    """Rows keep the input's own times, and otherwise get the time at which they arrive."""
    clock, shift_s = InputClock(readings.name, readings.options.times), None
    # The wall clock is read once: a Pi's jumps at its first time sync.
    wall_s, step_s = time.time() - time.monotonic(), readings.options.times.unit_s
    for block in filter(len, readings.blocks()):
        if block.period_s == 0:
            raise LociqError(f"{readings.name} does not tell its rate; add the option rate=HERTZ")
        try:
            times_s = clock.seconds(block)
        except UnclearTimesError:
            trace.discard()
            raise
        if times_s is None and step_s:
            times_s = (trace.rows + np.arange(len(block), dtype=np.float64)) * step_s
        if times_s is None:
            # Rows that arrive together get times a microsecond apart, which keep their order.
            times_s = wall_s + time.monotonic() - 1e-6 * np.arange(len(block))[::-1]
        elif (unread := np.isnan(times_s)).any():
            for row in np.flatnonzero(unread).tolist():
                readings.reject(block.times[row], "no time")
            block, times_s = block.take(~unread), times_s[~unread]
        if len(block):
            shift_s = _shift_s(times_s[0], trace.earlier_end_s) if shift_s is None else shift_s
            trace.add(block, times_s + shift_s, label)


def _shift_s(first_s: float, earlier_end_s: float | None) -> float:
    """Times that count from their own start would mingle with the file's earlier rows. They go
    after those, beyond a gap."""
    if earlier_end_s is None or first_s > earlier_end_s or epoch_unit_s(first_s) == 1:
        return 0.0
    return float(np.ceil(earlier_end_s - first_s + 2 * MIN_GAP_S))
