"""Made-up sensors on made-up pumps and washing machines, for the demo."""

import numpy as np

from lociq.common.arrays import Ints
from lociq.traces.trace import Trace

FEATURES = ("current_a", "flow_l_min", "pressure_bar", "vibration_mm_s", "noise_db", "casing_c")
TYPICAL = {
    "cavitating": (9.5, 70.0, 2.6, 5.5, 78.0, 49.0),
    "idle": (0.5, 2.0, 0.9, 0.4, 41.0, 30.0),
    "pumping": (11.0, 110.0, 3.6, 2.6, 69.0, 47.0),
    "worn bearing": (12.2, 104.0, 3.4, 6.0, 73.0, 58.0),
}
_SHARES = (0.12, 0.3, 0.46, 0.12)
NOISE = np.array([0.8, 14.0, 0.45, 1.2, 4.0, 6.0])
_WASHER_MINUTES = (50, 120), (60, 400), (0, 500)
"""The ranges of a wash, of the rest after it, and of how far into these a washer starts."""


def simulate_pumps(
    pumps: int, rows: int, seed: int, dwell_rows: float = 250, period_s: float = 1.0
) -> Trace:
    """`rows` readings of each pump. A pump draws a new state after about `dwell_rows`."""
    rng = np.random.default_rng(seed)
    label = np.concatenate([_states(rng, rows, dwell_rows) for _ in range(pumps)])
    source = np.repeat(np.arange(pumps), rows)
    own_bias = rng.normal(0, 0.25, (pumps, len(FEATURES)))[source]
    shared_load = rng.normal(0, 0.6, (len(label), 1))
    noise = rng.normal(0, 0.8, own_bias.shape) + own_bias + shared_load
    values = np.array(list(TYPICAL.values()))[label] + noise * NOISE
    return Trace(
        features=FEATURES,
        values=values.astype(np.float32),
        times_s=np.tile(np.arange(rows) * period_s, pumps),
        sources=tuple(f"pump-{number + 1}" for number in range(pumps)),
        source=source,
        classes=tuple(TYPICAL),
        label=label,
    )


def _states(rng: np.random.Generator, rows: int, dwell_rows: float) -> Ints:
    spell = np.cumsum(rng.random(rows) < 1 / dwell_rows)
    return np.asarray(rng.choice(len(TYPICAL), spell[-1] + 1, p=_SHARES)[spell])


def simulate_washers(washers: int, minutes: int, seed: int) -> Trace:
    """Each one's power, by the minute. A wash heats first, and pauses now and then."""
    rng, minute = np.random.default_rng(seed), np.tile(np.arange(minutes), washers)
    source = np.repeat(np.arange(washers), minutes)
    wash, rest, lead = (rng.integers(*range_, washers)[source] for range_ in _WASHER_MINUTES)
    into_wash = (minute + lead) % (wash + rest)
    is_running = into_wash < wash
    is_turning = is_running & ((into_wash % 20 < 17) | (into_wash == wash - 1))
    watts = np.where(is_turning, np.where(into_wash < 12, 2000, 150), 2)
    return Trace(
        features=("power",),
        values=(watts * rng.lognormal(0, 0.15, len(watts))).astype(np.float32)[:, None],
        times_s=60 * minute.astype(np.float64),
        sources=tuple(f"Washer {number + 1}" for number in range(washers)),
        source=source,
        classes=("off", "running"),
        label=is_running.astype(np.int64),
    )
