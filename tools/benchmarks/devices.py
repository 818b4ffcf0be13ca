"""A trace through a device's own decision: calibration, input checks and regret, with no link."""

from functools import cache

import numpy as np

from benchmarks.scoring import trace_path
from lociq.inference.backend import load_backend
from lociq.inference.checks import InputMonitor
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.model.features import streams, windowed
from lociq.model.train import TrainOptions, train
from lociq.traces.read import read_traces

NO_STATE = -1
WINDOWS_S = {"dsa_raw": 1.0, "bearing": 0.1}


@cache
def public_trace(name, split):
    return read_traces([trace_path(name, split)])


@cache
def public_model(name):
    return train(public_trace(name, "train"), TrainOptions(WINDOWS_S.get(name)))


def decisions(model, trace, checked=True):
    """For each reading, the state that a device would show, and its true label."""
    part = model.roles[0].part
    trace = windowed(trace, part.window_rows, part.window_bands)
    states = np.empty(len(trace), np.int64)
    for rows in streams(trace, part.period_s):
        states[rows] = _decide(part, model.curve.best_price, trace.values[rows], checked)
    return states, trace.labels_among(model.classes)


def _decide(part, price, readings, checked):
    monitor = InputMonitor(part, load_backend())
    regret = Regret(Encoder(part.codebook, load_backend()), price, part.patience)
    states = []
    while len(states) < len(readings):
        block = readings[len(states) :][:256]
        if checked:
            block = block[: monitor.lookahead(block) or 1]
            monitor.advance(block)
            block = monitor.usable(block)
        if not monitor.verdict.condition.has_state:
            states += [NO_STATE] * len(block)
            continue
        while len(block):
            before, (used, _) = regret.held, regret.scan(block)
            states += [before] * (used - 1) + [regret.held]
            block = block[used:]
    return states
