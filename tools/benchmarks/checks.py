"""Input checks: wrong states shown on faulty input, and what the checks cost on sound input."""

from dataclasses import replace

import numpy as np
from sklearn.feature_selection import f_classif

from benchmarks.devices import NO_STATE, decisions, public_model, public_trace
from benchmarks.scoring import cpu_seconds, report
from lociq.inference.backend import load_backend
from lociq.inference.checks import InputMonitor, column_importance
from lociq.inference.encoder import Encoder
from lociq.model.features import readings_of
from lociq.model.levels import runs
from lociq.model.train import train
from tests.support.monitor import take_all

NAMES = ("occupancy", "room_occupancy", "hydraulic", "wall_robot", "arem", "elec2", "gas_drift")
NAMES += ("dsa", "dsa_raw", "bearing")
SPLITS = ("train", "test")


def telling_columns(model, training):
    """The most telling by the model's own measure, and by the F statistic."""
    importance = column_importance(model.roles[0].part)
    varies = np.flatnonzero(np.ptp(training.values, axis=0))
    f_statistic, _ = f_classif(training.values[:, varies], training.label)
    return {int(importance.argmax()), int(varies[f_statistic.argmax()])}


def faults(values, training, telling):
    """Each fault's name, and the values with that fault from the first row to the last."""

    def with_columns(columns, value):
        spoiled = values.copy()
        spoiled[:, columns] = value
        return spoiled

    for column in telling:
        known = training.values[:, column]
        yield "blank", with_columns(column, np.nan)
        yield "out of range", with_columns(column, -9999)
        yield "out of range", with_columns(column, values[:, column] + 3 * np.ptp(known))
        for value in (values[0, column], np.median(known), known.mean()):
            yield "stuck", with_columns(column, value)
    columns = np.random.default_rng(0).permutation(values.shape[1])
    yield "most blank", with_columns(columns[len(columns) // 3 :], np.nan)
    yield "zeros", values * 0
    yield "times 1,000", values * 1000


def measure(model, training, test, telling):
    """The points of accuracy that the checks cost, and the worst rise in wrong states by fault."""

    def shares(values, checked=True):
        states, labels = decisions(model, replace(test, values=values), checked)
        right = states == labels
        return 100 * right.mean(), 100 * (~right & (states != NO_STATE)).mean()

    right, wrong = shares(test.values)
    rises = {}
    for fault, values in faults(test.values, training, telling):
        rises[fault] = max(rises.get(fault, -100), shares(values)[1] - wrong)
    return shares(test.values, checked=False)[0] - right, rises


def run():
    for name in NAMES:
        model, training, test = public_model(name), *(public_trace(name, s) for s in SPLITS)
        telling = telling_columns(model, training)
        loss, rises = measure(model, training, test, telling)
        report(f"{name}: points of accuracy lost on sound input", loss, at_most=1)
        report("  rise in wrong states, a column stuck", rises.pop("stuck"), at_most=10)
        worst = max(rises, key=rises.get)
        report(f"  the same, the worst other fault ({worst})", rises[worst], at_most=3)
    for name in ("hydraulic", "dsa"):
        _report_speed(name)
    _report_compressors()


def _report_compressors():
    """Each fridge's first half is healthy. In its second the compressor never stops, or starts."""
    false_alarms, delays, fridges = [], [], public_trace("fridge", "test")
    for rows in fridges.rows_by_source():
        own = fridges.take(rows)
        begins, lengths = runs(own.label, 0 * own.label)
        if len(begins) == 1:
            continue
        own, truth, half = (
            replace(own, classes=("healthy",), label=0 * own.label),
            own.label,
            len(own) // 2,
        )
        model, later = train(own.take(slice(half))), own.take(slice(half, None))
        false_alarms.append(decisions(model, later)[0] == NO_STATE)
        for state in (0, 1):
            faulty = later.values.copy()
            faulty[100:] = np.resize(own.values[truth == state], faulty[100:].shape)
            flagged = decisions(model, replace(later, values=faulty))[0][100:] == NO_STATE
            first = np.append(flagged, True).argmax()
            delays.append(first / lengths[truth[begins] == state].max())
    report("fridges, health alone: false alarms", np.concatenate(false_alarms).mean(), at_most=0.02)
    report("  of the worst fridge", max(map(np.mean, false_alarms)))
    report("  a compressor's fault: delay in longest healthy stretches", max(delays), at_most=3)


def _report_speed(name):
    part, values = public_model(name).roles[0].part, public_trace(name, "train").values
    readings = readings_of(public_trace(name, "train"), part).values
    for backend in map(load_backend, ("numba", "numpy")):
        monitor, encoder = InputMonitor(part, backend), Encoder(part.codebook, backend)
        checking = cpu_seconds(lambda: take_all(monitor, values))  # noqa: B023
        classifying = cpu_seconds(lambda: encoder.posteriors(encoder.encode(readings)))  # noqa: B023
        report(f"{name}, {backend.name}: µs to check a reading", 1e6 * checking / len(values))
        report("  against classifying it", checking / classifying)
