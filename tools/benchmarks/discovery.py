"""States found without labels: in a machine's runs, in rhythms, in levels, and from a sample."""

import time
import warnings
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.devices import decisions, public_trace
from benchmarks.scoring import report
from lociq.model.history import changes
from lociq.model.levels import runs
from lociq.model.train import DEFAULTS, train, with_discovered_states
from lociq.traces.trace import UNLABELLED
from tests.model.signals import APPLIANCES, RHYTHMS, appliance, rhythms
from tests.plugins.plugs import SampledFleet

NAMES = ("occupancy", "room_occupancy", "hydraulic", "wall_robot", "arem", "gas_drift", "dsa")
SMOOTHED_ROWS = (1, 5)


def names_of(found, labels):
    """Each state's commonest label. The last is for "no state"."""
    table = np.zeros((256, labels.max() + 1))
    np.add.at(table, (found, labels), 1)
    return np.append(table[:-1].argmax(axis=1), UNLABELLED)


def discovered(trace, count=None):
    blind = replace(trace, classes=(), label=np.full(len(trace), UNLABELLED))
    return train(with_discovered_states(blind, count, DEFAULTS))


def accuracy(model, training, test):
    names = names_of(decisions(model, training)[0], training.label)
    return np.mean(names[decisions(model, test)[0]] == test.labels_among(training.classes))


def history(model, trace):
    """Each row's state, as the history dates it."""
    states = np.empty(len(trace), np.int64)
    for rows in filter(len, trace.rows_by_source()):
        starts, names = zip(*changes(model, trace.times_s[rows], trace.values[rows]), strict=True)
        codes = np.array([model.classes.index(name) if name else -1 for name in names])
        states[rows] = codes[np.searchsorted(starts, trace.times_s[rows], "right") - 1]
    return states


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
            scores.append(np.mean(names_of(found, training.label)[test_found] == truth))
    return max(scores)


def run():
    machines = {
        name: (public_trace(name, "train"), public_trace(name, "test"), on)
        for name, on in (("washer", 1), ("fridge", 0))
    }
    machines |= {name: (appliance(name, 0), appliance(name, 1), 1) for name in APPLIANCES}
    for name, machine in machines.items():
        _report_machine(name, *machine)
    for kind in RHYTHMS:
        _report_rhythms(kind)
    _report_levels()


def _report_machine(name, training, test, on):
    model = discovered(training)
    report(f"{name}: states", len(model.classes), at_most=5)
    names = names_of(history(model, training), training.label)
    found, truth = names[history(model, test)] == on, test.label == on
    starts = [mask[runs(mask, test.source)[0]].sum() for mask in (found, truth)]
    report("  hours, over the true ones", found.sum() / truth.sum(), at_least=0.9, at_most=1.1)
    report("  starts, likewise", starts[0] / starts[1], at_least=0.7, at_most=1.3)
    fleet = SampledFleet(training)
    report("  kB of a live sample", fleet.find().sample.bytes / 1000)
    lost = accuracy(model, training, test) - accuracy(fleet.model(), training, test)
    report("  points of accuracy that a model built from it loses", 100 * lost, at_most=2)


def _report_rhythms(kind):
    """The seeds are not those on which the constants were chosen."""
    scores = []
    for trace in (rhythms(kind, seed) for seed in range(100, 108)):
        model = discovered(trace)
        shown = decisions(model, trace)[0], history(model, trace)
        scores.append([adjusted_mutual_info_score(trace.label, states) for states in shown])
    live, dated = np.mean(scores, axis=0)
    report(f"rhythms that differ in {kind}: adjusted mutual information, live", live, at_least=0.6)
    report("  of the history", dated)


def _report_levels():
    leads = []
    for name in NAMES:
        training, test = public_trace(name, "train"), public_trace(name, "test")
        start = time.process_time()
        ours = accuracy(discovered(training, 2 * len(training.classes)), training, test)
        report(f"{name}: accuracy", ours)
        report("  CPU seconds, with training", time.process_time() - start, at_most=60)
        leads.append(100 * (ours - best_rival(training, test)))
        report("  points above the best rival", leads[-1], at_least=-2)
    report("mean points above the best rival", np.mean(leads), at_least=5)
