"""A trace as a device sees it: unbroken streams, windows, and missing values carried over."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lociq.common.arrays import Ints, Mask, Readings
from lociq.inference.gaps import gap_s
from lociq.inference.windows import summarise
from lociq.protocol.part import window_features
from lociq.traces.trace import Trace


def usual_period_s(trace: Trace) -> float:
    """The usual time between two rows of a source; 1 where the trace does not tell."""
    steps = np.concatenate([np.diff(trace.times_s[rows]) for rows in trace.rows_by_source()])
    moving = steps[steps > 0]
    if not len(moving):
        return 1.0
    # Times are rounded, or stamped by a clock coarser than the sensor, so take the mean step.
    longest_s = 1.5 * min(np.quantile(moving, 0.9), 2 * np.median(moving))  # a longer one is a gap
    return float(f"{steps[steps <= longest_s].mean():.5g}")


def streams(trace: Trace, period_s: float) -> list[Ints]:
    """The row numbers of each stretch of one source without a gap, in time order.

    Sources stand as they first appear in the trace.
    """
    pieces: list[Ints] = []
    for rows in sorted(filter(len, trace.rows_by_source()), key=lambda rows: rows[0]):
        pieces += np.split(rows, np.flatnonzero(np.diff(trace.times_s[rows]) > gap_s(period_s)) + 1)
    return pieces


def feature_mask(inputs: Sequence[str], own: Sequence[str], features: int) -> Mask:
    """Which of the features of all `inputs` come from the columns `own`."""
    return np.isin(inputs, own).repeat(features // len(inputs))


def window_indices(trace: Trace, window_rows: int) -> Ints:
    """The row numbers of each whole window. No window spans two sources or a gap."""
    whole = [
        rows[: len(rows) - len(rows) % window_rows]
        for rows in streams(trace, usual_period_s(trace) * window_rows)
    ]
    windows = np.concatenate([np.empty(0, np.int64), *whole]).reshape(-1, window_rows)
    return np.asarray(windows[np.argsort(windows[:, -1])])


def windowed(trace: Trace, window_rows: int, bands: int = 0) -> Trace:
    """One row of statistics per window, with the time and the label of the window's last row.

    With `window_rows` 0, the trace is returned as it is.
    """
    if not window_rows:
        return trace
    windows = window_indices(trace, window_rows)
    return replace(
        trace.take(windows[:, -1]),
        features=window_features(trace.features, bands),
        values=summarise(trace.values[windows.ravel()], window_rows, bands),
    )


def carried_over(trace: Trace) -> Readings:
    """The values, with a missing one replaced by its source's last, as `Encoder` does.

    Before a source's first value NaN stays, which a codebook reads as the column's centre.
    """
    incomplete = np.flatnonzero(~np.isfinite(trace.values).all(axis=0))
    if not len(incomplete):
        return trace.values
    values = np.where(np.isfinite(trace.values), trace.values, np.float32("nan"))
    for rows in trace.rows_by_source():
        block = values[np.ix_(rows, incomplete)]
        last_seen = np.maximum.accumulate(~np.isnan(block) * np.arange(len(rows))[:, None])
        values[np.ix_(rows, incomplete)] = np.take_along_axis(block, last_seen, axis=0)
    return values
