"""Choosing runs of readings from the ring, for a central that is gathering a sample."""

import numpy as np

from lociq.agent.ring import Ring
from lociq.common.arrays import Floats
from lociq.protocol.frames import SampleRequest, SampleRun
from lociq.protocol.packets import MAX_PIECE_BYTES
from lociq.protocol.runs import MAX_RUN_READINGS, MAX_RUNS, pack_run, run_bytes


def sample_runs(ring: Ring, asked: SampleRequest, now: float) -> list[SampleRun]:
    """Some runs evenly spread in time, ending with the newest, and then those least like them."""
    times, rows = ring.between(now - (asked.oldest_s or np.inf), now - asked.newest_s)
    length = min(max(asked.run_readings, 1), MAX_RUN_READINGS, len(rows))
    if not length or not rows.shape[1]:
        return []
    count = len(rows) // length
    times = times[-count * length :].reshape(count, length)
    runs = rows[-count * length :].reshape(count, length, -1)
    room = min(MAX_RUNS, count, MAX_PIECE_BYTES // run_bytes(length, rows.shape[1]))
    even = np.linspace(count - 1, 0, min(asked.even_runs, room)).round().astype(int).tolist()
    unusual = _farthest(_centres(runs), even, min(asked.unusual_runs, room - len(even)))
    return [
        SampleRun(
            asked.request,
            n in unusual,
            max(round(1000 * (now - times[n, -1])), 0),
            round(1000 * (times[n, -1] - times[n, 0])),
            pack_run(runs[n]),
        )
        for n in sorted(even + unusual)
    ]


def _centres(runs: np.ndarray) -> Floats:
    """Each run's mean, in units of the spread of all readings. A missing value counts as usual."""
    values = np.ma.masked_invalid(runs.astype(np.float64))
    scaled = (values.mean(axis=1) - values.mean(axis=(0, 1))) / values.std(axis=(0, 1))
    return np.asarray(np.ma.filled(scaled, 0.0))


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
