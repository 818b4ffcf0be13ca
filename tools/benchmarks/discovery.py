"""States found without labels, each named by its commonest label, against k-means and a mixture."""

import time
import warnings
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.devices import decisions, public_trace
from benchmarks.scoring import report
from lociq.model.discovery import discover
from lociq.model.train import train
from lociq.traces.trace import UNLABELLED

NAMES = ("occupancy", "room_occupancy", "hydraulic", "wall_robot", "arem", "gas_drift", "dsa")
SMOOTHED_ROWS = (1, 5)


def named_accuracy(found, labels, test_found, test_labels):
    table = np.zeros((max(found.max(), test_found.max()) + 2, labels.max() + 1))
    np.add.at(table, (found, labels), 1)
    names = np.append(table[:-1].argmax(axis=1), UNLABELLED)  # the last is for "no state"
    return np.mean(names[test_found] == test_labels)


def ours(training, test):
    blind = replace(training, classes=(), label=np.full(len(training), UNLABELLED))
    found = discover(blind, 2 * len(training.classes))
    states, _ = decisions(train(found), test)
    return named_accuracy(found.label, training.label, states, test.labels_among(training.classes))


def smoothed(trace, rows):
    """The mean of the last rows, which a device could take."""
    values = np.empty(trace.values.shape)
    for own in filter(len, trace.rows_by_source()):
        first = trace.values[own[:1]].astype(float)
        values[own] = first + lfilter(np.ones(rows) / rows, 1, trace.values[own] - first, axis=0)
    return values


def best_rival(training, test):
    """The best on `test` of both methods, with and without smoothing."""
    count, axes, scores = 2 * len(training.classes), min(20, len(training.features)), []
    for rows in SMOOTHED_ROWS:
        for method in (KMeans(count, n_init=4), GaussianMixture(count, max_iter=30)):
            method.random_state = 0
            rival = make_pipeline(StandardScaler(), PCA(axes, random_state=0), method)
            with warnings.catch_warnings(action="ignore"):
                found = rival.fit_predict(smoothed(training, rows))
            test_found = rival.predict(smoothed(test, rows))
            truth = test.labels_among(training.classes)
            scores.append(named_accuracy(found, training.label, test_found, truth))
    return max(scores)


def run():
    leads = []
    for name in NAMES:
        training, test = public_trace(name, "train"), public_trace(name, "test")
        start = time.process_time()
        accuracy = ours(training, test)
        report(f"{name}: accuracy", accuracy)
        report("  CPU seconds, with training", time.process_time() - start, at_most=60)
        leads.append(100 * (accuracy - best_rival(training, test)))
        report("  points above the best rival", leads[-1], at_least=-2)
    report("mean points above the best rival", np.mean(leads), at_least=5)
