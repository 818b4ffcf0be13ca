"""Finding when a machine runs, from a column that lies at a floor in between, as its power does.

Clustering would part a heater from everything else. Here all that is clearly above standby is on,
and a break that is short beside both the runs and the rests is a pause within a run. Each constant
is a ratio that holds for household and workshop machines, whatever the unit.
"""

from collections import Counter
from itertools import groupby

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask
from lociq.model.features import carried_over, spans, usual_period_s
from lociq.model.folds import episodes
from lociq.model.levels import above_blips, otsu, runs, two_levels, usual_length
from lociq.traces.trace import Trace

MOST_COLUMNS = 8
_STANDBY_SHARE = 0.007
"""Of the greatest load: 15 W beside a heater of 2 kW, which is above a display and below a pump."""
_NOISE_SPREADS, _MOST_NOISE, _HIGHEST_FLOOR = 5, 0.15, 0.3
"""The last two are shares of the greatest load. Beyond them the column is no load."""
LEAST_REST_S, _LEAST_REST_READINGS = 300.0, 500
"""A column whose rests are shorter than both has a rhythm, and no runs."""
_PAUSE_SHARE, _LONGEST_PAUSE_S, _LONGEST_BLIP_S = 0.1, 600.0, 120.0
_MOST_LEVELS, _LEVEL_RATIO, _LEVEL_EXPLAINED, _LEVEL_READINGS = 4, 1.4, 0.85, 10
_LONGEST_SOAK_S, _LEAST_PHASE_S, _LEAST_PHASES, _LEAST_REPEATS = 3600.0, 60.0, 4, 3
"""Of a programme. Three phases may be no more than idling before and after the work."""


def load_states(trace: Trace) -> Ints | None:
    """0 where the machine is off, for rows that stand stream by stream. None if there is no load.

    A programme is one state: its runs have pauses, or go through the same phases each time. Any
    other machine has a state for each level that lasts.
    """
    if len(trace.features) > MOST_COLUMNS:
        return None
    values, period_s = carried_over(trace), usual_period_s(trace)
    # A run goes on through a short gap in the recording, as it does through a pause.
    silent_s = np.diff(trace.times_s) - spans(trace)[:-1] * period_s
    stream = np.append(0, np.cumsum((np.diff(trace.source) != 0) | (silent_s > _LONGEST_PAUSE_S)))
    column = max(values.T, key=lambda column: two_levels(column).explained).astype(np.float64)
    high = column > _threshold(column[np.isfinite(column)])
    rest = usual_length(~high, stream)
    if not high.any() or rest < min(LEAST_REST_S / period_s, _LEAST_REST_READINGS):
        return None
    # The longest pause that is still short beside the runs that bridging it gives.
    pause = min(_PAUSE_SHARE * rest, _LONGEST_PAUSE_S / period_s)
    while (shorter := _PAUSE_SHARE * usual_length(_bridged(high, stream, pause), stream)) < pause:
        pause = shorter
    on = ~_bridged(~_bridged(high, stream, pause), stream, min(pause, _LONGEST_BLIP_S / period_s))
    if on.all() or not on.any():
        return None
    pauses = high[:-1] & (on & ~high)[1:] & (column[1:] < column[:-1] / 2)
    if pauses.sum() >= on[runs(on, stream)[0]].sum():
        return on.astype(np.int64)
    level = _levels(np.where(on & high, column - np.nanmin(column), np.nan), stream) * on
    for whole in (on, _bridged(on, stream, min(_PAUSE_SHARE * rest, _LONGEST_SOAK_S / period_s))):
        if _is_programme(whole, level, stream, _LEAST_PHASE_S / period_s):
            return whole.astype(np.int64)
    return level if values.shape[1] == 1 else None  # other columns may tell more


def _is_programme(on: Mask, level: Ints, stream: Ints, least_readings: float) -> bool:
    """Whether most runs go through the same levels in the same order, of those that last."""
    begins, lengths = runs(level, stream)
    phases = begins[on[begins] & (lengths >= least_readings)]
    run = episodes(on, stream)[phases]
    orders = Counter(
        tuple(each for each, _ in groupby(own))
        for own in np.split(level[phases], np.flatnonzero(np.diff(run)) + 1)
    )
    ((order, count),) = orders.most_common(1)
    return len(order) >= _LEAST_PHASES and count >= max(_LEAST_REPEATS, orders.total() * 2 / 3)


def _threshold(values: Floats) -> float:
    """Above the floor's noise and above standby, or infinite."""
    at, explained = two_levels(values)
    if not explained:
        return np.inf
    low, top = values[values <= at], np.quantile(values[values > at], 0.9)
    floor, upper = np.quantile(low, [0.5, 0.84])
    resolution = np.diff(np.unique(values)).min()
    # Where there is standby, the spread above the floor is not noise.
    noise = _NOISE_SPREADS * min(upper - floor, 2 * (floor - np.quantile(low, 0.16)))
    if noise > _MOST_NOISE * top or abs(floor) > _HIGHEST_FLOOR * top:
        return np.inf
    least = floor + max(noise, min(1.5 * resolution, top / 10), _STANDBY_SHARE * top)
    return above_blips(values, least) if least < top else np.inf


def _bridged(mask: Mask, stream: Ints, readings: float) -> Mask:
    """With the breaks filled that are no longer than this, and lie inside a stream."""
    begins, lengths = runs(mask, stream)
    inside = (np.diff(stream[begins], prepend=-1) == 0) & (np.diff(stream[begins], append=-1) == 0)
    return np.asarray(mask | (inside & (lengths <= readings)).repeat(lengths))


def _levels(load: Floats, stream: Ints) -> Ints:
    """From 1, by splitting at Otsu's threshold for as long as both sides are distinct and last."""
    logs, level = np.log(np.where(load > 0, load, np.nan)), np.ones(len(load), np.int64)
    tried = 1
    while tried <= level.max() < _MOST_LEVELS:
        own = (level == tried) & np.isfinite(logs)
        at, explained = otsu(logs[own])
        sides = own & (logs <= at), own & (logs > at)
        if (
            explained >= _LEVEL_EXPLAINED
            and logs[sides[1]].mean() - logs[sides[0]].mean() >= np.log(_LEVEL_RATIO)
            and min(usual_length(side, stream) for side in sides) >= _LEVEL_READINGS
        ):
            level[sides[1]] = level.max() + 1
        else:
            tried += 1
    return level
