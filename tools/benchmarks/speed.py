"""The agent's kernels, replay and `pull`, each against a peer or a smaller size in the same run."""

import gc
import os
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from river.naive_bayes import GaussianNB

from benchmarks.reading import cost
from benchmarks.scoring import cpu_seconds, report
from benchmarks.training import COMMAND, WRITE
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.model.train import train
from lociq.plugins.pull import Pull, Select
from lociq.protocol.terms import Policy
from lociq.sim.replay import Replay, ReplayOptions
from lociq.traces.trace import Trace

CLASSES = 4
TICKS = 14


def run():
    for features, least in ((8, 5), (64, 5), (512, 1)):
        steps(features, least)
    against_river(1000, least=150)
    against_river(100, least=None)
    pull_ticks()
    replay_growth()


def stream(features, rows, sources=1, dwell_rows=1000, seed=0):
    """Gaussian classes that overlap a little, in spells."""
    means = np.random.default_rng(features).normal(0, 3 / features**0.5, (CLASSES, features))
    random = np.random.default_rng(seed)
    label = random.integers(CLASSES, size=rows * sources // dwell_rows + 1).repeat(dwell_rows)
    label = label[: rows * sources]
    return Trace(
        features=tuple(f"x{n}" for n in range(features)),
        values=(means[label] + random.standard_normal((len(label), features))).astype(np.float32),
        times_s=np.tile(np.arange(float(rows)), sources),
        sources=tuple(f"s{n}" for n in range(sources)),
        source=np.arange(sources).repeat(rows),
        classes=tuple("abcd"),
        label=label,
    )


def model_of(features):
    return train(stream(features, 3000, dwell_rows=50))


def steps(features, least):
    """One reading at a time, as on a device: transform, bins, posterior and regret."""
    model = model_of(features)
    rows = stream(features, 5000).values[:, None]

    def microseconds(backend):
        encoder = Encoder(model.roles[0].part.codebook, load_backend(backend))
        regret = Regret(encoder, model.curve.best_price)
        return 1e6 * cpu_seconds(lambda: [regret.scan(row) for row in rows]) / len(rows)

    compiled, plain = microseconds("numba"), microseconds("numpy")
    report(f"d = {features}: microseconds for a step on Numba", compiled)
    report("  NumPy's time over Numba's", plain / compiled, at_least=least)


def against_river(dwell_rows, least):
    """A frame costs as much as hundreds of silent rows, so the pace of the changes matters."""
    past = stream(16, 40 * dwell_rows, dwell_rows=dwell_rows)
    model, trace = train(past), stream(16, 500_000, dwell_rows=dwell_rows, seed=1)
    ours = len(trace) / cpu_seconds(lambda: Replay(model, trace, ReplayOptions()).run())
    rows, peer = [dict(enumerate(row)) for row in trace.values[::50].tolist()], GaussianNB()
    for row, label in zip(rows, trace.label[::50].tolist(), strict=True):
        peer.learn_one(row, label)
    theirs = len(rows) / cpu_seconds(lambda: [peer.predict_one(row) for row in rows])
    report(f"push replay at d = 16, spells of {dwell_rows} rows: million rows a second", ours / 1e6)
    report("  over River's GaussianNB, predicting", ours / theirs, at_least=least)


def pull_ticks():
    """The time inside the selection alone, without the devices and the network."""
    model = model_of(16)

    def seconds(sources):
        pull, options = TimedPull(), ReplayOptions(CentralSettings(policy=Policy.PULL))
        replay = Replay(model, stream(16, TICKS, sources, dwell_rows=2), options, [pull])
        gc.disable()  # or the simulated devices' garbage would be charged to the central
        replay.run()
        gc.enable()
        # Models take the first ticks to reach a large fleet.
        last = range(TICKS - 3, TICKS)
        assert all(pull.readings[tick] == sources for tick in last)
        return sum(pull.seconds[tick] for tick in last)

    growth = seconds(10_000) / fmean(seconds(1000) for _ in range(5))
    report("pull: a tick of 10,000 sources over one of 1,000", growth, at_most=15)


class TimedPull(Pull):
    def __init__(self):
        super().__init__(4, 3, Select.Q, gather_s=0.0)
        self.seconds, self.readings = Counter(), Counter()

    def tick(self, now):
        self.seconds[int(now)] += cpu_seconds(partial(super().tick, now), repeats=1)

    def on_evidence(self, device, readings, now):
        self.readings[int(now)] += readings
        work = partial(super().on_evidence, device, readings, now)
        self.seconds[int(now)] += cpu_seconds(work, repeats=1)


def replay_growth():
    with TemporaryDirectory() as folder:
        trace, model = (os.fspath(Path(folder, name)) for name in ("trace.csv", "model"))
        costs = []
        for rows in (100_000, 1_000_000):
            cost(WRITE, trace, str(rows))
            if not costs:
                cost(COMMAND, "train", trace, "-o", model)
            costs.append(cost(COMMAND, "replay", model, trace))
    for unit, small, large in zip(("CPU seconds", "peak MB"), *costs, strict=True):
        report(f"`lociq replay` of a million rows of 16 features: {unit}", large)
        report("  against a tenth of the rows", large / small, at_most=12)
