"""Telling from a trace how its columns are sent: regularly, on change, or in bursts."""

from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Mask
from lociq.inference.gaps import gap_s
from lociq.protocol.timing import Habit, Timing
from lociq.traces.trace import Trace

_BURST_STEP_S, _BURST_APART, _BURST_ROWS = 0.5, 20, 8
"""A burst's rows are at most so far apart, bursts are so many times farther, and have so few rows
or two for each column. More are a fast sensor's samples, stamped as they arrived."""
_EVEN = 1.3
"""A step within this factor of the median is even."""
_LONGEST_PERIOD_S = 60.0
"""Of input that is sent on change. A decision may take a few periods."""
_OFTEN_REPEATED = 0.25
_IDLE_SHARE = 0.02
"""Of a column's greatest value. Standby lies below it."""
_MOST_COLUMNS_AT_REST = 8
"""Among more, one would be low before each outage by chance."""


class _Steps(NamedTuple):
    """From each row, or burst, to the next of its source."""

    seconds: Floats
    before: Floats
    """The values at the start of each step."""
    repeats: Mask

    @property
    def usual_s(self) -> float:
        return float(np.median(self.seconds))

    @property
    def is_silence(self) -> Mask:
        return np.asarray(self.seconds >= gap_s(self.usual_s))

    @property
    def uneven(self) -> float:
        """The share of steps, without silences."""
        ratio = self.seconds[~self.is_silence] / self.usual_s
        return float(np.mean((ratio > _EVEN) | (ratio < 1 / _EVEN)))


def find_timing(trace: Trace, period_s: float) -> tuple[float, Timing | None]:
    """The period of readings, and how rows become them. `period_s` is the rows' usual step."""
    order, width = np.concatenate(trace.rows_by_source()), len(trace.features)
    times, source, values = trace.times_s[order], trace.source[order], trace.values[order]
    for column in np.flatnonzero(np.isin(trace.features, list(trace.on_change))):
        is_filled = (values[1:, column] == values[:-1, column]) & (source[1:] == source[:-1])
        values[1:, column][is_filled] = np.nan
    is_sent = ~np.isnan(values)
    burst_s = _burst_s(np.diff(times)[source[1:] == source[:-1]], width, bool(is_sent.all()))

    def steps_of(rows: Mask, columns: slice) -> _Steps:
        at, owner, sent = times[rows], source[rows], values[rows, columns]
        ends_burst = (np.diff(at, append=np.inf) > burst_s) | (np.diff(owner, append=-1) != 0)
        at, owner, sent = at[ends_burst], owner[ends_burst], sent[ends_burst]
        kept, repeats = owner[1:] == owner[:-1], (sent[1:] == sent[:-1]).all(axis=1)
        return _Steps(np.diff(at)[kept], sent[:-1][kept].astype(float), repeats[kept])

    rows = steps_of(np.ones(len(times), bool), slice(None))
    if len(rows.seconds) < 2 or (rows.usual_s < _BURST_STEP_S and rows.uneven < 0.1):
        return period_s, None
    whole = _hold_s(rows)
    holds = [
        whole if sent.all() else _hold_s(steps_of(sent, slice(column, column + 1)))
        for column, sent in enumerate(is_sent.T)
    ]
    on_change = None in holds
    in_time = rows.seconds[~rows.is_silence]
    is_spread = in_time[in_time > 2.5 * rows.usual_s].sum() > in_time.sum() / 3
    is_spread |= np.mean(in_time < rows.usual_s / 5) > 0.1 and rows.usual_s > 10
    has_heartbeat = whole is not None and whole > 2 * gap_s(rows.usual_s)
    is_staggered = rows.uneven > 0.3 and not is_sent.all()
    if not (burst_s or on_change or has_heartbeat or is_staggered or (is_spread and period_s >= 1)):
        if rows.repeats.mean() < _OFTEN_REPEATED or width > _MOST_COLUMNS_AT_REST:
            return period_s, None
        tops = np.max(values, axis=0, where=np.isfinite(values), initial=0)
        idle_below = tuple(float(f"{_IDLE_SHARE * top:.2g}") for top in tops)
        return period_s, Timing((Habit.EITHER,) * width, (gap_s(period_s),) * width, 0, idle_below)
    period_s = rows.usual_s if rows.uneven < 0.1 else float(np.quantile(rows.seconds, 0.1))
    period_s = float(f"{min(period_s, _LONGEST_PERIOD_S if on_change else np.inf):.4g}")
    habits = tuple(Habit.REGULAR if hold_s else Habit.ON_CHANGE for hold_s in holds)
    hold_s = tuple(float(round(hold_s or gap_s(period_s))) for hold_s in holds)
    return period_s, Timing(habits, hold_s, min(burst_s, period_s / 4))


def _burst_s(steps: Floats, width: int, is_complete: bool) -> float:
    """A time that covers a burst, or 0 if the rows come in none."""
    is_short = steps <= _BURST_STEP_S
    short, long = steps[is_short], steps[~is_short]
    if not len(long) or not len(long) / 10 < len(short) < max(_BURST_ROWS, 2 * width) * len(long):
        return 0.0
    apart_s, within_s = np.quantile(long, 0.25), np.quantile(short, 0.9)
    is_coarse_clock = not short.any() and is_complete and np.median(long) <= 60
    if is_coarse_clock or apart_s < max(_BURST_APART * within_s, 4 * _BURST_STEP_S):
        return 0.0
    lengths = np.bincount(np.cumsum(~is_short), steps * is_short)
    return float(f"{max(2 * np.quantile(lengths, 0.95), 0.1):.2g}")


def _hold_s(steps: _Steps) -> float | None:
    """For how long a value stands, or None if it is sent on change."""
    if len(steps.seconds) < 2:
        return None
    is_silence, usual_s = steps.is_silence, steps.usual_s
    silences = steps.seconds[is_silence]
    if len(silences) > 2:  # on change, and at a fixed interval besides
        longest_s = np.quantile(silences, 0.9)
        is_heartbeat = np.abs(silences / longest_s - 1) < 0.1
        if np.mean(is_heartbeat & steps.repeats[is_silence]) > 0.25:
            return gap_s(float(longest_s))
    values = np.where(np.isfinite(steps.before), steps.before, 0.0)
    never_repeats = (values[1:] == values[:-1]).all(axis=1).mean() < 0.02
    if len(silences) >= (1 if never_repeats else 5) and values.shape[1] <= _MOST_COLUMNS_AT_REST:
        is_low = (values[is_silence] < np.median(values, axis=0) / 2) & (values >= 0).all(axis=0)
        if is_low.mean(axis=0).max() >= 0.75:  # the plug falls silent when its machine stops
            return None
    if steps.uneven > 0.1:
        is_coarse = len(np.unique(values[:, 0])) < len(values) / 4
        is_long_tailed = len(silences) and np.mean(steps.seconds > 3 * usual_s) > 0.02
        if is_long_tailed or (never_repeats and is_coarse):
            return None
    return gap_s(float(np.quantile(steps.seconds[~is_silence], 0.9)))
