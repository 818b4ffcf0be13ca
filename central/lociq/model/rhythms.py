"""Finding states that differ in rhythm: in period, shape or roughness, and perhaps not in level.

For each window of 16 to 1,024 readings:

1. Each column gives its mean, how often it rises, and the logarithm of its energy in each octave.
   A device can keep all of these in its memory.
2. They are whitened by how much they vary between windows that are near each other.
3. Optimal partitioning (Jackson and others, 2005) cuts the streams where they change.
4. Ward's method joins the segments that are alike into states.

The window wins that explains most with the fewest segments. The constants were chosen on seeded
series and on recordings of worn sensors, bearings and outlines, joined end to end.
"""

import math

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from lociq.common.arrays import Floats, Ints, Readings
from lociq.inference.jit import lazy_kernel
from lociq.model.levels import runs, usual_length

MOST_COLUMNS, MOST_OCTAVES = 12, 7
_WINDOWS = 2 ** np.arange(4, 11)
_LAG, _LEAST_SEGMENT, _LEAST_STATE = 4, 6, 10
"""In points, which are half a window apart. Those that are `_LAG` apart share no reading."""
_MOST_POINTS, _MOST_SEGMENTS, _LONGEST_SEGMENT = 4000, 300, 512
_LEAST_NOISE = 0.01
"""A change of 1% in energy is never worth more than one spread."""
_PENALTY = 6.0
"""On the BIC, for a cut and for a state. Overlapping windows count each reading three times."""


def rhythm_states(values: Readings, stream: Ints, count: int | None) -> Ints | None:
    """At most `count` states, or as many as differ clearly. None if that is one."""
    if values.shape[1] > MOST_COLUMNS:
        return None
    longest = min(usual_length(stream >= 0, stream) / 6, len(stream) / 12)
    windows = [int(window) for window in _WINDOWS if window <= longest]
    windows = [w for w in windows if 2 * len(stream) / w <= _MOST_POINTS] or windows[-1:]
    if not windows:
        return None
    centred = np.nan_to_num(values - np.ma.masked_invalid(values).mean(axis=0).filled(0))
    standard = centred / centred.std(axis=0, dtype=np.float64).clip(1e-30)
    signals = [_signals(piece) for piece in np.split(standard, runs(stream, stream)[0][1:])]
    best: tuple[float, Ints | None] = 0.0, None
    for window in windows:
        pieces = [_points(piece, window) for piece in signals]
        own_stream = np.arange(len(pieces)).repeat(list(map(len, pieces)))
        points = np.vstack(pieces)
        # A level that wanders more than it swings would make each stretch a state of its own.
        wander = np.median(np.abs(points[_LAG:, 0] - points[:-_LAG, 0]), axis=0)
        points[:, 0] *= wander < np.median(points[:, 3:].max(axis=1), axis=0)
        points[:, 2:] = np.log(points[:, 2:] + 0.05 * points[:, 2:].mean(axis=0) + 1e-12)
        states, explained = _states(points.reshape(len(points), -1), own_stream, count)
        segments = 1 + np.count_nonzero(np.diff(states))
        # A device is about a window late at each change, and a short window is the cheaper.
        score = explained / segments**0.5 / window**0.2 * (1 - 3 * segments * window / len(stream))
        if score > best[0] and states.any():
            rows = [np.diff(np.arange(0, len(p), window // 2), append=len(p)) for p in signals]
            best = score, states.repeat(np.concatenate(rows))
    return best[1]


def _signals(piece: Floats) -> Readings:
    """(rows, signals, columns): what each reading adds to the moving means."""
    steps, start = np.diff(piece, axis=0, prepend=piece[:1]), piece[: _WINDOWS[0]].mean(axis=0)
    rates = 0.5 ** np.arange(MOST_OCTAVES + 1)
    means = [lfilter([rate], [1, rate - 1], piece - start, axis=0) for rate in rates]
    octaves = np.abs(np.diff(means, axis=0))
    return np.stack([piece, np.sign(steps), np.abs(steps), *octaves], axis=1, dtype=np.float32)


def _points(signals: Readings, window: int) -> Floats:
    """Averaged twice, which leaves less ripple of a periodic signal than once."""
    smooth = signals[:, : 2 + window.bit_length() - 1]
    for _ in range(2):
        smooth = uniform_filter1d(smooth, window, axis=0, origin=-(window // 8))
    points = smooth[:: window // 2].astype(np.float64)
    if len(points) > _LAG:  # the octaves take a while to settle, and the ends are mirrored
        points[:2], points[-1] = points[2], points[-2]
    return points


def _states(points: Floats, stream: Ints, count: int | None) -> tuple[Ints, float]:
    """Each point's state, and the nats by which knowing it narrows the points' spread."""
    steps = (points[_LAG:] - points[:-_LAG])[stream[_LAG:] == stream[:-_LAG]] / 2**0.5
    sizes = np.linalg.norm(steps @ _whitener(steps), axis=1, keepdims=True) + 1e-9
    steps *= np.minimum(np.quantile(sizes, 0.85) / sizes, 1)  # the largest are changes of state
    white = (points - points.mean(axis=0)) @ _whitener(steps)
    penalty = _PENALTY * (points.shape[1] + 2 * math.log(len(points)))
    segment = _without_drifts(white, stream, _partition(white, stream, penalty))
    if segment.max() >= _MOST_SEGMENTS:
        return 0 * segment, 0.0
    states = _joined(white, segment, penalty, count)[segment]
    means = _means(points, states)[states]
    between = (means - points.mean(axis=0)) @ _whitener(points - means)
    spread = between.T @ between / len(points) + np.eye(points.shape[1])
    return states, float(np.linalg.slogdet(spread)[1])


def _whitener(noise: Floats) -> Floats:
    """The fewer the rows, the less their correlations are trusted."""
    covariance = noise.T @ noise / len(noise)
    crowding = noise.shape[1] / len(noise)
    doubt = np.clip((2 * crowding) ** 3, 0.15 * crowding, 1)
    covariance = (1 - doubt) * covariance + np.diag(doubt * np.diag(covariance) + _LEAST_NOISE**2)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def _means(points: Floats, groups: Ints) -> Floats:
    return np.transpose([np.bincount(groups, axis) / np.bincount(groups) for axis in points.T])


def _without_drifts(points: Floats, stream: Ints, segment: Ints) -> Ints:
    """Keep a cut only if half of the change between its segments happens right there."""
    cuts, change = runs(segment, stream)[0][1:], np.diff(_means(points, segment), axis=0)
    jump = points.take(cuts + 2, axis=0, mode="clip") - points.take(cuts - 3, axis=0, mode="clip")
    sudden = (jump * change).sum(axis=1) >= (change**2).sum(axis=1) / 2
    return np.append(0, np.cumsum(sudden | (stream[cuts] != stream[cuts - 1])))[segment]


def _joined(points: Floats, segment: Ints, penalty: float, count: int | None) -> Ints:
    """Each segment's state. One that never lasts longer than a transition joins another."""
    means, sizes = _means(points, segment), np.bincount(segment).astype(np.float64)
    state = np.arange(len(sizes))
    longest = sizes.copy()
    while len(sizes) > 1:
        costs = cdist(means, means, "sqeuclidean") / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        gone, kept = np.unravel_index(costs.argmin(), costs.shape)
        if len(sizes) <= count if count else costs[gone, kept] > penalty:
            if longest[gone := longest.argmin()] >= _LEAST_STATE:
                break
            kept = costs[gone].argmin()
        means[kept] = np.average(means[[kept, gone]], axis=0, weights=sizes[[kept, gone]])
        sizes[kept] += sizes[gone]
        longest[kept] = longest[[kept, gone]].max()
        means, sizes, longest = (np.delete(each, gone, axis=0) for each in (means, sizes, longest))
        state[state == gone] = kept
        state -= state > gone
    return state


@lazy_kernel
def _partition(points: Floats, stream: Ints, penalty: float) -> Ints:
    """Each point's segment, for the least squares about the means plus a penalty for each."""
    count = len(points)
    best, start = np.full(count + 1, -np.inf), np.zeros(count + 1, np.int64)
    best[0] = 0.0
    for end in range(1, count + 1):
        total = np.zeros(points.shape[1])
        ends_stream = end == count or stream[end] != stream[end - 1]
        for first in range(end - 1, max(end - _LONGEST_SEGMENT, 0) - 1, -1):
            total += points[first]
            begins_stream = first == 0 or stream[first - 1] != stream[first]
            gain = best[first] + total @ total / (end - first) - penalty
            if gain > best[end] and (
                end - first >= _LEAST_SEGMENT or (begins_stream and ends_stream)
            ):
                best[end], start[end] = gain, first
            if begins_stream:
                break
    begins, end = np.zeros(count, np.int64), count
    while end:
        end = start[end]
        begins[end] = 1
    return np.cumsum(begins) - 1
