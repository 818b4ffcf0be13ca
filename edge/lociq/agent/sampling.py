"""Choosing runs of readings from the ring, for a central that is gathering a sample.

A run tells only its first and last time. So where rows come unevenly, as from a plug that reports
on change, it holds the value that stood at each of its even steps.
"""

import numpy as np

from lociq.agent.ring import Ring
from lociq.common.arrays import Floats, Readings
from lociq.protocol.frames import SampleRequest, SampleRun
from lociq.protocol.packets import MAX_PIECE_BYTES
from lociq.protocol.runs import MAX_RUN_READINGS, MAX_RUNS, pack_run, run_bytes

_UNEVEN_PERIODS = 3


def sample_runs(ring: Ring, asked: SampleRequest, now: float) -> list[SampleRun]:
    """Some runs evenly spread in time, ending with the newest, and then those least like them.
    With `step_readings`, an overview: runs that follow one another, and cover the whole time."""
    start, end = now - (asked.oldest_s or np.inf), now - asked.newest_s
    times, rows = ring.between(-np.inf, end)
    if not rows.size:
        return []
    period_s = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
    length = min(max(asked.run_readings, 1), MAX_RUN_READINGS)
    room = min(MAX_RUNS, MAX_PIECE_BYTES // run_bytes(length, rows.shape[1]))

    def run(at: Floats, values: Readings, unusual: bool = False) -> SampleRun:
        age_ms, span_ms = max(round(1000 * (now - at[-1])), 0), round(1000 * (at[-1] - at[0]))
        return SampleRun(asked.request, unusual, age_ms, span_ms, pack_run(values))

    def held(at: Floats) -> Readings:
        return rows.take(np.searchsorted(times, at, "right") - 1, axis=0, mode="clip")

    if asked.step_readings:
        is_held = times[-1] - times[0] > _UNEVEN_PERIODS * period_s * len(times)
        start, end = max(start, times[0]), end if is_held else times[-1]
        readings = int((end - start) / period_s) if period_s else 0
        points = min(min(asked.even_runs, room) * length, readings // asked.step_readings)
        if points < 2:
            return []
        pieces = np.array_split(np.linspace(start, end, points), -(-points // length))
        return [run(at, held(at)) for at in pieces]
    recent = int(np.count_nonzero(times >= start))
    if not (length := min(length, recent)):
        return []
    count = recent // length
    moments = times[-count * length :].reshape(count, length)
    runs = rows[-count * length :].reshape(count, length, -1)
    room = min(room, count)
    even = np.linspace(count - 1, 0, min(asked.even_runs, room)).round().astype(int).tolist()
    unusual = _farthest(_centres(runs), even, min(asked.unusual_runs, room - len(even)))
    chosen = []
    for n in sorted(even + unusual):
        at, values = moments[n], runs[n]
        if np.diff(at).max(initial=0) > max(_UNEVEN_PERIODS * period_s, 1.0):
            at = at[-1] - period_s * np.arange(length)[::-1]
            values = held(at)
        chosen.append(run(at, values, n in unusual))
    return chosen


def _centres(runs: np.ndarray) -> Floats:
    """Each run's mean, and its mean step over one reading and over several, in units of the spread
    of all readings. A missing value counts as usual."""
    values = np.ma.masked_invalid(runs.astype(np.float64))
    values = (values - values.mean(axis=(0, 1))) / values.std(axis=(0, 1))
    steps = [abs(values - np.roll(values, lag, axis=1)) for lag in (1, 4, 16)]
    return np.hstack([np.ma.filled(each.mean(axis=1), 0.0) for each in (values, *steps)])


def _farthest(points: Floats, chosen: list[int], count: int) -> list[int]:
    """Farthest-point sampling: each pick is the point that is farthest from all before it."""
    anchors = points[chosen] if chosen else np.zeros_like(points[:1])
    distances = np.min([np.square(points - anchor).sum(axis=1) for anchor in anchors], axis=0)
    distances[chosen] = -1
    picks = []
    for _ in range(count):
        picks.append(int(distances.argmax()))
        distances = np.minimum(distances, np.square(points - points[picks[-1]]).sum(axis=1))
        distances[picks[-1]] = -1
    return picks
