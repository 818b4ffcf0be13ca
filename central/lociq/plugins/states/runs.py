"""Runs of consecutive readings from the devices' rings, and the trace that they make."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.traces.trace import UNLABELLED, Trace

OVERVIEW_STEP, COARSE = 3, 2.0
"""The fewest readings between an overview's points, and the step that marks it as one."""


class Run(NamedTuple):
    device: str
    times: Floats
    rows: Readings

    @property
    def id(self) -> str:
        return (
            f"{zlib.crc32(self.device.encode() + self.times.tobytes() + self.rows.tobytes()):08x}"
        )

    @property
    def step_s(self) -> float:
        return float(self.times[-1] - self.times[0]) / max(len(self.times) - 1, 1)

    def repeats(self, other: "Run") -> bool:
        """Times are worked out from ages, so neighbouring runs may seem to overlap a little."""
        if self.device != other.device:
            return False
        overlap_s = min(self.times[-1], other.times[-1]) - max(self.times[0], other.times[0])
        overlaps = overlap_s > (self.times[-1] - self.times[0]) / 10
        return bool(overlaps or np.array_equal(self.rows, other.rows))


def without_overviews(runs: Sequence[Run]) -> list[Run]:
    period_s = {run.device: run.step_s for run in sorted(runs, key=lambda run: -run.step_s)}
    return [run for run in runs if run.step_s <= COARSE * period_s[run.device]]


def filled(runs: Sequence[Run]) -> list[Run]:
    """One run for each device, at the pace of its readings. Each point of an overview stands for
    the readings around it, but where a finer run has them."""
    whole = []
    for device in dict.fromkeys(run.device for run in runs):
        own = sorted((run for run in runs if run.device == device), key=lambda run: run.step_s)
        period_s = np.median([run.step_s for run in without_overviews(own)]) or 1.0
        ticks, rows = [], []
        for run in own:
            places = (run.times - own[0].times[0]) / period_s
            reach = run.step_s / period_s / 2
            ticks.append(np.arange(round(places[0] - reach + 0.4), round(places[-1] + reach + 0.6)))
            nearest = np.interp(ticks[-1], places, np.arange(len(places))).round()
            rows.append(run.rows[nearest.astype(np.int64)])
        kept, finest = np.unique(np.concatenate(ticks), return_index=True)
        whole.append(Run(device, own[0].times[0] + kept * period_s, np.concatenate(rows)[finest]))
    return whole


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


def listed(row: Readings | Floats) -> list[float | None]:
    """For JSON, which has no NaN."""
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in row]
