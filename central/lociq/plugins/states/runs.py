"""Runs of consecutive readings from the devices' rings, and the trace that they make."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.traces.trace import UNLABELLED, Trace


class Run(NamedTuple):
    device: str
    times: Floats
    rows: Readings

    @property
    def id(self) -> str:
        return (
            f"{zlib.crc32(self.device.encode() + self.times.tobytes() + self.rows.tobytes()):08x}"
        )

    def repeats(self, other: "Run") -> bool:
        """Times are worked out from ages, so neighbouring runs may seem to overlap a little."""
        if self.device != other.device:
            return False
        overlap_s = min(self.times[-1], other.times[-1]) - max(self.times[0], other.times[0])
        overlaps = overlap_s > (self.times[-1] - self.times[0]) / 10
        return bool(overlaps or np.array_equal(self.rows, other.rows))


def trace_of(features: Sequence[str], runs: Sequence[Run]) -> Trace:
    """Unlabelled, with the rows in the order of the runs."""
    sources = {device: n for n, device in enumerate(dict.fromkeys(run.device for run in runs))}
    lengths = [len(run.times) for run in runs]
    return Trace(
        tuple(features),
        np.concatenate([np.empty((0, len(features)), np.float32), *(run.rows for run in runs)]),
        np.concatenate([np.empty(0), *(run.times for run in runs)]),
        tuple(sources),
        np.repeat(np.array([sources[run.device] for run in runs], np.int64), lengths),
        (),
        np.full(sum(lengths), UNLABELLED),
    )


def pack_runs(features: Sequence[str], runs: Sequence[Run]) -> tuple[list[Any], Floats, Readings]:
    trace = trace_of(features, runs)
    return [[run.device, len(run.times)] for run in runs], trace.times_s, trace.values


def unpack_runs(heads: list[Any], times: Floats, rows: Readings) -> list[Run]:
    runs, first = [], 0
    for device, count in heads:
        runs.append(Run(device, times[first : first + count], rows[first : first + count]))
        first += count
    return runs


def listed(row: Readings) -> list[float | None]:
    """For JSON, which has no NaN."""
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in row]
