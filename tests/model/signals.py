"""Seeded signals with known states: series that differ only in rhythm, and appliances on a plug."""

import numpy as np
from scipy.signal import lfilter, sawtooth, square

from lociq.traces.trace import Trace

_SHAPES = (
    np.sin,
    square,
    sawtooth,
    lambda angle: -sawtooth(angle),
    lambda angle: square(angle, 0.15),
    lambda angle: np.sin(angle) + 0.8 * np.sin(3 * angle + 1),
)
RHYTHMS = ("period", "shape", "roughness", "motif", "mixed")


def trace_of(values, label, period_s=1.0, name="x"):
    times_s = 1_700_006_400 + period_s * np.arange(len(label))
    classes = tuple(f"true {n}" for n in range(label.max() + 1))
    return Trace((name,), values.astype("f4")[:, None], times_s, ("a",), 0 * label, classes, label)


def rhythms(kind, seed):
    """2,000 to 40,000 rows in 2 to 6 segments, each with a mean of 0 and a spread of 1."""
    rng = np.random.default_rng([RHYTHMS.index(kind), seed])
    rows, segments = int(2000 * 20 ** rng.random()), rng.integers(2, 7)
    states = np.arange(segments) % rng.choice([segments, rng.integers(2, segments + 1)])
    shares = rng.uniform(1, 2.5, segments)
    lengths = (rows * shares / shares.sum()).astype(int)
    period, noise = rng.uniform(8, min(lengths.min() / 8, 120)), rng.uniform(0.05, 0.5)
    ranks, motifs = rng.permutation(6), rng.normal(size=(7, 2, 6)) / np.arange(1, 7)
    kinds = [rng.choice(RHYTHMS[:-1]) if kind == "mixed" else kind for _ in range(segments)]

    def segment(state, length):
        pace = 1 + 0.05 * np.sin(np.cumsum(rng.normal(0, 0.02, length)))
        angle, rank = 2 * np.pi * np.cumsum(pace) / period, ranks[state]
        if kinds[state] == "period":
            wave = np.sin(angle * 1.5 ** (rank - 3))
        elif kinds[state] == "shape":
            wave = _SHAPES[rank](angle)
        elif kinds[state] == "roughness":
            memory = (-0.6, 0, 0.5, 0.8, 0.93, 0.98)[rank]
            wave = lfilter([1], [1, -memory], rng.normal(size=length))
        else:
            sizes, phases = motifs[6] + motifs[rank]
            wave = np.sin(angle[:, None] * np.arange(1, 7) + 3 * phases) @ sizes
        return (wave - wave.mean()) / wave.std() + rng.normal(0, noise, length)

    return trace_of(np.concatenate(list(map(segment, states, lengths))), states.repeat(lengths))


APPLIANCES = {  # each phase's watts and minutes; and the hours between two runs
    "dishwasher": (
        [(45, 6), (2000, 14), (50, 25), (3, 4), (45, 8), (2, 2), (1950, 12)],
        14,
    ),
    "dishwasher with no pause": ([(60, 8), (2000, 15), (60, 30), (2000, 12), (40, 6)], 14),
    "dishwasher that soaks": ([(60, 8), (2000, 15), (60, 20), (2, 22), (60, 15), (2000, 12)], 7),
    "dryer": ([(2300, 20), *[(180, 3), (1, 0.3), (2300, 4)] * 6, (170, 8)], 20),
    "kettle": ([(1900, 3)], 4),
    "iron": ([(1200, 2), *[(0, 0.8), (1200, 0.3)] * 25], 20),
    "freezer": ([(240, 0.2), (95, 18)], 0.6),
    "television": ([(110, 140)], 9),
}


def appliance(name, seed, days=10, period_s=10.0):
    """Its plug reports whole watts. After a run it may stay on standby for a while."""
    rng, (phases, rest_h) = np.random.default_rng(seed), APPLIANCES[name]
    watts, label, standby = [], [], rng.choice([0, 1, 4])
    while len(watts) < days * 86_400 / period_s:
        rest = int(rest_h * 3600 / period_s * rng.uniform(0.4, 1.6))
        watts += [standby] * (rest // 3) + [0] * (rest - rest // 3)
        label += [0] * rest
        for level, minutes in phases:
            watts += [level] * max(round(60 * minutes / period_s * rng.uniform(0.7, 1.3)), 1)
        label += [1] * (len(watts) - len(label))
    noisy = np.rint(np.array(watts) * rng.normal(1, 0.03, len(watts)))
    return trace_of(noisy, np.array(label), period_s, "power")
