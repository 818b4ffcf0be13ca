"""The readings of a schedule: states that leave no doubt, and stretches of broken input."""

from functools import cache

import numpy as np

from lociq.model.train import TrainOptions, train
from lociq.traces.trace import Trace

PERIOD_S = 30
COLUMNS = ("a_heat", "a_hum", "b_flow", "b_load")
TYPICAL = {"idle": (20, 10, 15, 30), "running": (60, 40, 45, 60), "worn": (90, 75, 80, 95)}
SENSOR_FAULTS = {
    "blank": lambda values: values * np.nan,
    "times 1,000": lambda values: values * 1000,
    "-9999": lambda values: values * 0 - 9999,
}


def readings(rng, rows, dwell_rows):
    """Labels, and rows of values. A state lasts for three rows or more."""
    lengths = 2 + rng.geometric(1 / max(dwell_rows - 2, 1), rows)
    states = np.cumsum(rng.integers(1, len(TYPICAL), rows)) % len(TYPICAL)
    labels = np.repeat(states, lengths)[:rows]
    noise = rng.uniform(-2, 2, (rows, len(COLUMNS)))
    return labels, (np.array(list(TYPICAL.values()))[labels] + noise).astype(np.float32)


def sent_on_change(rng, labels):
    """The rows that a plug would send: each change of state, and a few others."""
    return (np.diff(labels, prepend=-1) != 0) | (rng.random(len(labels)) < 0.1)


@cache
def model(variant, grouped, on_change=False):
    """Variant 1 is the one that is rolled out. It makes `worn` an alarm."""
    rng = np.random.default_rng(variant)
    labels, values = readings(rng, 6000 if on_change else 600, dwell_rows=15)
    times_s = np.arange(len(labels), dtype=float) * PERIOD_S
    if on_change:
        sent = sent_on_change(rng, labels)
        labels, values, times_s = labels[sent], values[sent], times_s[sent]
    source = np.zeros(len(labels), np.int64)
    trace = Trace(COLUMNS, values, times_s, ("pump",), source, tuple(TYPICAL), labels)
    roles = (("a", "a_*"), ("b", "b_*")) if grouped else ()
    return train(trace, TrainOptions(None, roles, {"worn": 4.0} if variant else {}))
