"""A trace, a model and ONNX experts, each of which is right in one half of a context.

The columns `east` and `west` each give the state away in their own half of `heat`, and in the
other half they mislead. So no one linear model does well.
"""

import csv
from functools import cache

import numpy as np

from lociq.model.train import train
from lociq.traces.trace import Trace
from tests.support.onnx_models import linear

FEATURES = ("east", "west", "heat")
CLASSES = ("off", "on")
BORDER = 21.5


def readings(count, seed):
    """The values, the labels, and whether `east` is the better column."""
    rng = np.random.default_rng(seed)
    label, heat = rng.integers(0, 2, count), rng.uniform(-10, 53, count)
    cold = heat < BORDER
    honest = rng.random((count, 2)) < np.where(np.c_[cold, ~cold], 0.95, 0.45)
    signs = np.where(honest == label[:, None], 1, -1) * rng.uniform(0.5, 1.5, (count, 2))
    return np.c_[signs, heat].astype(np.float32), label, cold


@cache
def _model():
    """It has seen only the cold half."""
    values, label, cold = readings(600, seed=1)
    count = cold.sum()
    times, source = np.arange(count) * 60.0, np.zeros(count, np.int64)
    return train(Trace(FEATURES, values[cold], times, ("a",), source, CLASSES, label[cold]))


def write_models(folder):
    """model.lq, east.onnx and west.onnx."""
    _model().save(folder / "model.lq")
    for index, name in enumerate(FEATURES[:2]):
        (folder / f"{name}.onnx").write_bytes(linear(np.outer(np.eye(3)[index], [-2, 2])))


def write_trace(path, count, place=lambda row, cold: ("a", row * 60)):
    """Return the accuracy of the best choice per context. `place` gives a source and a time."""
    values, label, cold = readings(count, seed=2)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["source", "time", *FEATURES, "season", "label"])
        table.writerows(
            [
                *place(row, cold[row]),
                *values[row],
                ("summer", "winter")[int(cold[row])],
                CLASSES[state],
            ]
            for row, state in enumerate(label)
        )
    return np.mean((np.where(cold, values[:, 0], values[:, 1]) > 0) == label)
