"""Calibrating one device from 30 labelled readings: errors of gain, and other people's bodies."""

from dataclasses import replace

import numpy as np

from benchmarks.devices import decisions, public_model, public_trace
from benchmarks.scoring import report
from lociq.inference.calibration import Calibration
from lociq.model.calibrate import calibrate

LABELS, DRAWS = 30, 8


def accuracy(model, trace, rows=slice(None)):
    states, labels = decisions(model, trace)
    return np.mean((states == labels)[rows])


def calibrated(model, trace, rng, labels=LABELS, length=1):
    """The accuracy on the other rows before and after, and the calibration's bytes."""
    truth = trace.labels_among(model.classes)
    starts = rng.choice(np.flatnonzero(truth[: len(trace) - length] >= 0), labels, replace=False)
    rows = starts[:, None] + np.arange(length)
    covered = truth[rows] == truth[starts, None]
    labelled, others = rows[covered], np.delete(np.arange(len(trace)), rows[covered])
    blob = calibrate(model, trace.values[labelled], truth[labelled], np.nonzero(covered)[0])
    values = Calibration.unpack(blob, len(trace.features)).apply(trace.values) if blob else None
    after = replace(trace, values=values) if blob else trace
    return accuracy(model, trace, others), accuracy(model, after, others), len(blob or b"")


def with_gain_errors(model, test, shared):
    """Means over draws. Each column's gain is 2% too high or too low, or all of them alike."""
    rng, results = np.random.default_rng(0), []
    for _ in range(DRAWS):
        gain = 1 + 0.02 * rng.choice([-1, 1], 1 if shared else len(test.features))
        results.append(
            calibrated(model, replace(test, values=test.values * gain.astype("f4")), rng)
        )
    return np.mean(results, axis=0)


def by_subject(model, test):
    rng = np.random.default_rng(0)
    subjects = [test.take(rows) for rows in test.rows_by_source() if len(rows)]
    return np.mean([calibrated(model, own, rng) for own in subjects for _ in range(3)], axis=0)


def worst_losses(model, test):
    """Of 24 trials on sound devices, with a few short labels that may cover few of the states."""
    rng, sources = np.random.default_rng(0), [rows for rows in test.rows_by_source() if len(rows)]
    for trial in range(24):
        own = test.take(sources[trial % len(sources)])
        before, after, _ = calibrated(model, own, rng, (2, 4, 8)[trial % 3], length=16)
        yield before - after


def run():
    for name in ("fridge", "hydraulic", "occupancy", "room_occupancy", "dsa"):
        worst = max(worst_losses(public_model(name), public_trace(name, "test")))
        report(f"{name}: the most accuracy that calibration lost", worst, at_most=0.01)
    model, test = public_model("hydraulic"), public_trace("hydraulic", "test")
    sound = accuracy(model, test)
    report("hydraulic: accuracy", sound)
    for shared, name in ((False, "each column's own"), (True, "one for all columns")):
        before, after, size = with_gain_errors(model, test, shared)
        report(f"  with gain errors of 2%, {name}", before)
        report("    calibrated", after)
        report("    share of the loss won back", (after - before) / (sound - before), at_least=0.5)
        report("    bytes", size)
    before, after, size = by_subject(public_model("dsa"), public_trace("dsa", "test"))
    report("dsa, subjects that training did not see: accuracy", before)
    report("  calibrated", after)
    report("  bytes", size)
