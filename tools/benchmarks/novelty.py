"""Unfamiliar readings: learning from the normal state alone, and states cut from training."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from sklearn.ensemble import IsolationForest

from benchmarks.devices import NO_STATE, decisions, public_trace
from benchmarks.scoring import report
from lociq.model.train import train
from lociq.traces.trace import Trace

NORMAL = {"occupancy": "empty", "room_occupancy": "0", "hydraulic": "no_leak"}
PLANTS = {
    "plant, 52 columns": (500, 52, False, False),
    "plant, 3 regimes": (3000, 16, False, True),
    "plant, regimes and weather": (3000, 24, True, True),
}
RIVALS = ("Mahalanobis distance", "PCA's T²", "PCA's Q", "PCA's T² or Q", "isolation forest")
MOST_FALSE_ALARMS = 0.03


def only(trace, names):
    """The rows of some classes, as a trace that knows no others."""
    labels = trace.labels_among(names)
    return replace(trace, classes=names, label=labels).take(labels < len(names))


def plant(seed, training_rows, columns, weather, regimes):
    """Sensors driven by slow hidden factors. The test has eight small faults, of four kinds."""
    rng, rows, factors = np.random.default_rng(seed), training_rows + 8 * 600, columns // 3

    def slow(memory):
        noise = rng.normal(size=rows + 5000)
        return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[5000:]

    loadings = rng.normal(size=(factors, columns)) * (rng.random((factors, columns)) < 0.5)
    noises = np.exp(rng.uniform(-2.5, 0.3, columns))
    values = np.transpose([slow(memory) for memory in rng.uniform(0.3, 0.97, factors)]) @ loadings
    values += rng.normal(size=values.shape) * noises
    if weather:
        values[:, :3] += np.outer(slow(0.9995), [6, 0, 3]) + np.outer(slow(0.9995), [0, 6, 0])
    if regimes:
        values += rng.normal(0, 3, (3, columns))[rng.integers(3, size=rows).repeat(40)[:rows]]
    label, spreads = np.zeros(rows, np.int64), np.hypot(np.linalg.norm(loadings, axis=0), noises)
    for fault in range(8):
        start, column = training_rows + 600 * fault + 350, rng.integers(columns)
        own = np.eye(columns)[column] * spreads[column]
        label[start : start + 250] = 1
        values[start : start + 250] += (
            own * rng.uniform(0.7, 2.5),
            loadings[rng.integers(factors)] * rng.uniform(2, 4),
            np.outer(rng.normal(0, rng.uniform(0.6, 1.5), 250), own),
            np.outer(np.linspace(0, 3, 250), own),
        )[fault % 4]
    names, times_s = tuple(f"x{j}" for j in range(columns)), np.arange(rows, dtype=float)
    whole = Trace(names, values.astype("f4"), times_s, ("",), 0 * label, ("normal", "fault"), label)
    return whole.take(slice(training_rows)), whole.take(slice(training_rows, None))


def rival_scores(known, values):
    """By rival, each row's score as a multiple of the 99th percentile of the known rows'."""
    varies = np.ptp(known, axis=0) > 0
    both = np.vstack([known, values])[:, varies].astype(float)
    both = (both - both[: len(known)].mean(axis=0)) / both[: len(known)].std(axis=0)
    variances, axes = np.linalg.eigh(np.cov(both[: len(known)].T))
    minor = np.cumsum(variances) < 0.1 * variances.sum()
    minor[0], squares = True, (both @ axes) ** 2
    whitened = squares / variances.clip(1e-6)
    forest = IsolationForest(random_state=0).fit(both[: len(known)])
    scores = np.array(
        [
            whitened.sum(axis=1),
            whitened[:, ~minor].sum(axis=1),
            squares[:, minor].sum(axis=1),
            -forest.score_samples(both),
        ]
    )
    scores /= np.quantile(scores[:, : len(known)], 0.99, axis=1, keepdims=True)
    return np.insert(scores, 3, scores[1:3].max(axis=0), axis=0)[:, len(known) :]


def compare(training, test):
    """Our false alarms and faults found. Then what each rival finds with its threshold from
    training, raised where it passes 3% false alarms, and with the best threshold in hindsight."""
    states, labels = decisions(train(training), test)
    flagged, fault = states == NO_STATE, labels == len(training.classes)
    scores = rival_scores(training.values, test.values)
    hindsight = np.quantile(scores[:, ~fault], 1 - MOST_FALSE_ALARMS, axis=1, keepdims=True)
    found = [(scores[:, fault] > at).mean(axis=1) for at in (hindsight.clip(1), hindsight)]
    return np.concatenate([[flagged[~fault].mean(), flagged[fault].mean()], *found])


def _report(results, **target):
    for name, (false_alarms, found, *_) in results.items():
        report(f"{name}: false alarms", false_alarms, **target)
        report("  found", found)
    means = np.mean(list(results.values()), axis=0)
    fair, hindsight = means[2:].reshape(2, -1)
    report(f"mean found by the best rival, {RIVALS[fair.argmax()]}", fair.max())
    report(f"  with a threshold in hindsight, {RIVALS[hindsight.argmax()]}", hindsight.max())
    report("mean found by lociq", means[1], at_least=round(fair.max(), 3) if target else None)


def run():
    public = {
        name: compare(only(public_trace(name, "train"), (normal,)), public_trace(name, "test"))
        for name, normal in NORMAL.items()
    }
    _report(public, at_most=MOST_FALSE_ALARMS)
    simulated = {}
    for name, shape in PLANTS.items():
        pairs = [plant(seed, *shape) for seed in range(100, 105)]
        simulated[name] = np.mean([compare(only(a, ("normal",)), b) for a, b in pairs], axis=0)
    _report(simulated, at_most=MOST_FALSE_ALARMS)
    cut = {}
    for name in ("dsa", "arem", "hydraulic", "gas_drift"):
        training = public_trace(name, "train")
        kept = tuple(state for index, state in enumerate(training.classes) if index % 3 != 2)
        cut[f"{name}, every third state cut"] = compare(
            only(training, kept), public_trace(name, "test")
        )
    _report(cut)
