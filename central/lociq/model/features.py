"""A trace as a device sees it: held and ticked, in unbroken streams, in windows, with memory."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.inference.backend import load_backend
from lociq.inference.gaps import gap_s
from lociq.inference.stage import MOST_TICKS, Hold, Recall
from lociq.inference.windows import summarise
from lociq.model.habits import find_timing
from lociq.protocol.part import DevicePart, window_features
from lociq.protocol.timing import Memory, Summary, Timing
from lociq.traces.trace import Trace

_SPAN, _WEIGHT = " span", " weight"
"""Among a trace's extras. No column's name begins with a space."""
_TICKS_PER_ROW, _FREE_TICK_VALUES, _LEAST_TICKS = 8, 1 << 20, 16
"""Long holds are cut short as far as needed to keep a trace's size in proportion to its rows."""
_LONGEST_HOLD = 4 * MOST_TICKS
"""In readings. A longer one weighs no more, or one year's silence would outweigh all else."""
_GLITCH_RANGES = 5.0


@dataclass(frozen=True)
class EvenTrace(Trace):
    """A row for each reading, so that rows can be counted as time."""

    period_s: float = 1.0
    timing: Timing | None = None
    """How a device is to make these readings of its rows."""


def evenly(trace: Trace, part: DevicePart | None = None) -> EvenTrace:
    """Held and ticked as by that part, or else as the trace's own habits ask."""
    if isinstance(trace, EvenTrace):
        return trace
    if part:
        period_s, timing = part.period_s / (part.window_rows or 1), part.timing
    else:
        period_s, timing = find_timing(trace, usual_period_s(trace))
    if timing and len(trace):
        trace = _ticked(trace, timing, period_s)
    own = {field.name: getattr(trace, field.name) for field in fields(Trace)}
    return EvenTrace(**own, period_s=period_s, timing=timing)


def _ticked(trace: Trace, timing: Timing, period_s: float) -> Trace:
    by_source = [rows for rows in trace.rows_by_source() if len(rows)]
    held = np.concatenate([np.diff(trace.times_s[rows]) for rows in by_source]) / period_s
    room = max(_TICKS_PER_ROW * len(trace), _FREE_TICK_VALUES // len(trace.features))
    most_ticks = _LONGEST_HOLD
    while most_ticks > _LEAST_TICKS and np.minimum(held, most_ticks).sum() > room:
        most_ticks //= 2
    pieces = []
    for rows in by_source:
        hold = Hold(timing, period_s, load_backend(), most_ticks)
        for values, times, latest, _ in hold.streams(trace.times_s[rows], trace.values[rows]):
            spans = np.maximum(np.diff(times, append=times[-1:]) // period_s, 1.0)
            pieces.append((values, times, rows[latest], spans))
    values, times, rows, spans = map(np.concatenate, zip(*pieces, strict=True))
    weight = np.minimum(np.bincount(rows, spans), _LONGEST_HOLD)[rows] / np.bincount(rows)[rows]
    ticked = trace.take(rows)
    extras = ticked.extras | {_SPAN: spans, _WEIGHT: weight}
    return replace(ticked, values=values, times_s=times, extras=extras)


def spans(trace: Trace) -> Floats:
    """The readings that each row stands for: 1, but for the last of a hold that was cut short."""
    return trace.extras.get(_SPAN, np.ones(len(trace)))


def time_weights(trace: Trace) -> Floats:
    """As `spans`, but shared evenly among a hold's rows."""
    return trace.extras.get(_WEIGHT, np.ones(len(trace)))


def readings_of(trace: Trace, part: DevicePart) -> Trace:
    """What the part's codebook reads."""
    readings = windowed(evenly(trace, part), part.window_rows, part.window_bands)
    return remembered(readings, part.memory) if part.memory else readings


def memory_for(values: Readings, summaries: Sequence[Summary]) -> Memory:
    known = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    low, high = np.nan_to_num([np.fmin.reduce(known), np.fmax.reduce(known)])
    margin = _GLITCH_RANGES * np.where(high > low, high - low, np.abs(high) + 1)
    largest = float(np.finfo(np.float32).max)
    bounds = np.clip([low - margin, high + margin], -largest, largest)
    return Memory(tuple(summaries), bounds.astype(np.float32))


def remembered(trace: Trace, memory: Memory | Sequence[Summary]) -> Trace:
    """With each feature's summaries, which start afresh in each stream."""
    if not isinstance(memory, Memory):
        if not memory:
            return trace
        memory = memory_for(trace.values, memory)
    features = memory.names(trace.features)
    values = np.empty((len(trace), len(features)), np.float32)
    for rows in streams(trace, usual_period_s(trace)):
        values[rows] = Recall(memory, load_backend()).take(trace.values[rows])
    return replace(trace, features=features, values=values)


def usual_period_s(trace: Trace) -> float:
    """The usual time between two rows of a source; 1 where the trace does not tell."""
    if isinstance(trace, EvenTrace):
        return trace.period_s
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
    held_s = (spans(trace) - 1) * period_s
    for rows in sorted(filter(len, trace.rows_by_source()), key=lambda rows: rows[0]):
        silences = np.diff(trace.times_s[rows]) - held_s[rows[:-1]]
        pieces += np.split(rows, np.flatnonzero(silences >= gap_s(period_s)) + 1)
    return pieces


def in_streams(trace: Trace, period_s: float = 0.0) -> tuple[Ints, Ints]:
    """The rows stream by stream, and the stream of each."""
    pieces = streams(trace, period_s or usual_period_s(trace))
    return np.concatenate(pieces), np.arange(len(pieces)).repeat(list(map(len, pieces)))


def feature_mask(inputs: Sequence[str], own: Sequence[str], features: int) -> Mask:
    """Which of the features of all `inputs` come from the columns `own`. A group has no memory."""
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
    last_rows = trace.take(windows[:, -1])
    if isinstance(last_rows, EvenTrace):
        last_rows = replace(last_rows, period_s=last_rows.period_s * window_rows)
    if _SPAN in trace.extras:  # a window's own span ends with the next one, where a cut may lie
        later = np.diff(last_rows.times_s, append=0.0) // usual_period_s(last_rows)
        is_cut = spans(trace)[np.minimum(windows + window_rows - 1, len(trace) - 1)].max(axis=1) > 1
        last_rows.extras[_SPAN] = np.where(is_cut, np.maximum(later, 1.0), 1.0)
    return replace(
        last_rows,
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
