"""Hold and tick, as one plain loop. The NumPy back end runs it as it is, and Numba compiles it.

Each column holds its latest value. A row, or a burst of rows, makes a reading. When no row comes
within half a period of when the next reading is due, the held values make that reading: a tick.
NaN in a row is no news. An infinite value says that the sensor has failed, and is held as such.

Where a column's habit is not settled, a score weighs the evidence that it is sent regularly: an
even step adds to it, more so if the row repeats the last, and a skipped step takes from it. A plug
that sends on change has even steps too, while its machine is busy. So once a column has come back
from a long silence through which it was held, only a repeat raises its score again.
"""

import math

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.inference.gaps import GAP_PERIODS, MIN_GAP_S
from lociq.protocol.timing import Habit

# A stream's state is one array. These fields come first,
PERIOD_S, BURST_S, STALE_AFTER_S, MOST_TICKS, DUE_AT, STAMP, TICKS, ROW_AT, STEP_S, SILENT_AT = (
    range(10)
)
STREAM_FIELDS = 10
# and then these for each column.
HABIT, HOLD_S, IDLE_BELOW, VALUE, EXPIRES_AT, COUNTED_AT, USUAL_S, SCORE, LEVEL = range(9)
COLUMN_FIELDS = 9

_REGULAR, _EITHER, _UNKNOWN = map(int, (Habit.REGULAR, Habit.EITHER, Habit.UNKNOWN))
_SAME_STEP_S, _FAST_STEP_S = 0.25, 4.0
"""Rows closer than the first are one step. Steps below the second are all alike, as arrival times
jitter."""
_EVEN, _SKIPPED = 1.2, 1.5
"""A step is even within the first factor of the usual one, and skipped beyond the second."""
_EVEN_GAIN, _REPEAT_GAIN, _SKIP_LOSS, _LOWEST, _HIGHEST = 1.0, 4.0, 16.0, -64.0, 31.0
_SURELY_REGULAR, _SURELY_NOT = 16.0, -48.0
"""So 16 even steps prove a schedule, or 4 that repeat the row. One skipped step casts doubt on it,
and three overrule training. A repeat after an uneven step proves nothing: Zigbee2MQTT sends every
column whenever one of them changes."""


def hold(
    times: Floats, rows: Readings, until: float, most: int, state: Floats
) -> tuple[Readings, Floats, int]:
    """Take rows, and the time up to `until`. Stop at `most` readings, or before a silence.

    Return the readings; for each its time, the moment at which it was taken and the rows used by
    then; and the rows used in all.
    """
    width = rows.shape[1]
    columns = state[STREAM_FIELDS:].reshape(width, COLUMN_FIELDS)
    readings, marks = np.empty((most, width), np.float32), np.empty((3, most))
    count = used = 0
    while count < most:
        now, due_at = times[used] if used < len(times) else until, state[DUE_AT]
        if due_at <= now and due_at < state[SILENT_AT]:
            for j in range(width):
                is_held = due_at < columns[j, EXPIRES_AT] and math.isfinite(columns[j, VALUE])
                readings[count, j] = columns[j, VALUE] if is_held else np.nan
            marks[0, count], marks[1, count], marks[2, count] = state[STAMP], due_at, used
            count += 1
            state[TICKS] += 1
            state[STAMP] += state[PERIOD_S]
            is_idle = state[TICKS] > state[MOST_TICKS]
            state[DUE_AT] = np.inf if is_idle else state[STAMP] + state[PERIOD_S] / 2
            continue
        if used == len(times) or now >= state[SILENT_AT]:
            break
        row, used = rows[used], used + 1
        has_news, holds_any, repeats = False, False, True
        for j in range(width):
            holds_any |= now < columns[j, EXPIRES_AT]
            if not math.isnan(row[j]):
                has_news, repeats = True, repeats and row[j] == columns[j, VALUE]
        longest_s = 0.0
        for j in range(width):
            if not math.isnan(row[j]):
                take_value(columns[j], np.float64(row[j]), now, repeats, state[STALE_AFTER_S])
            expires_at = columns[j, EXPIRES_AT]
            if expires_at < np.inf and (expires_at > -np.inf or not holds_any):
                longest_s = max(longest_s, columns[j, HOLD_S])
        if has_news or not holds_any:
            if state[TICKS]:  # or else a burst is under way
                state[DUE_AT], state[STAMP], state[TICKS] = now + state[BURST_S], now, 0
            state[STEP_S], state[ROW_AT] = now - state[ROW_AT], now
            state[SILENT_AT] = now + (state[STALE_AFTER_S] or longest_s or np.inf)
    return readings[:count], marks[:, :count].copy(), used


def take_value(column: Floats, value: float, now: float, repeats: bool, stale_s: float) -> None:
    """Hold a value for as long as its column's habit allows. `repeats` is said of the whole row."""
    habit, step_s = column[HABIT], now - column[COUNTED_AT]
    is_idle, was_held = 0 <= value < column[IDLE_BELOW], column[EXPIRES_AT] == np.inf
    if habit >= _EITHER and step_s >= _SAME_STEP_S:
        step_s, usual_s, score = max(step_s, _FAST_STEP_S), column[USUAL_S], column[SCORE]
        ends_silence = was_held and usual_s > 0 and step_s > column[HOLD_S]
        began_silent = score <= _EVEN_GAIN and usual_s > max(GAP_PERIODS * step_s, MIN_GAP_S)
        if math.isinf(step_s):  # the first value
            step_s = 0.0
        elif habit == _UNKNOWN and (ends_silence or began_silent):
            score = _LOWEST
        elif step_s > _SKIPPED * usual_s > 0:
            score -= _SKIP_LOSS
        elif not usual_s or usual_s / _EVEN <= step_s <= usual_s * _EVEN:
            counts = (habit == _UNKNOWN or is_idle) and score > _LOWEST
            score += _REPEAT_GAIN if repeats else _EVEN_GAIN * counts
        score = min(max(score, _LOWEST), _HIGHEST)
        column[USUAL_S] = step_s if score < _SURELY_REGULAR else column[USUAL_S]
        column[SCORE], column[COUNTED_AT] = score, now
    # A busy machine's power changes with every step. Its plug falls silent when it stops.
    has_stopped = not repeats and 0 <= value < column[LEVEL] / 2
    column[LEVEL] += (value - column[LEVEL]) / 2 if math.isfinite(value) else 0.0
    is_regular = habit == _REGULAR
    if habit == _EITHER and is_idle and not repeats:  # the input itself must show a schedule
        is_regular = column[SCORE] >= _REPEAT_GAIN
    elif habit == _EITHER:
        is_regular = column[SCORE] > (-_SKIP_LOSS if has_stopped else _SURELY_NOT)
    elif habit == _UNKNOWN:
        is_regular = column[SCORE] >= _SURELY_REGULAR and not has_stopped
        column[HOLD_S] = max(GAP_PERIODS * column[USUAL_S], MIN_GAP_S)
    column[VALUE] = value
    column[EXPIRES_AT] = now + (stale_s or column[HOLD_S]) if is_regular else np.inf
