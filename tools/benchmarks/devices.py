"""A trace through a device's own decision, with its input checks and no link."""

from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.scoring import trace_path
from lociq.agent.decider import Decider
from lociq.inference.backend import load_backend
from lociq.model.features import window_indices
from lociq.model.train import TrainOptions, train
from lociq.protocol.terms import Terms, price_code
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
    part, states = model.roles[0].part, np.empty(len(trace), np.int64)
    if not checked:
        part = replace(part, sensor_limits=None, novelty_limits=None)
    for rows in trace.rows_by_source():
        decider = Decider(load_backend(), lambda: None, None)
        decider.start(part, Terms(price_code=price_code(model.curve.best_price)), b"")
        times, values, shown = trace.times_s[rows], trace.values[rows], []
        while (done := len(shown)) < len(rows):
            before = _state(decider)
            used = decider.scan(times[done:][:1024], values[done:][:1024], trace.features).rows
            shown += [before] * (used - 1) + [_state(decider)] * (used > 0)
        states[rows] = shown
    read = window_indices(trace, part.window_rows)[:, -1] if part.window_rows else slice(None)
    return states[read], trace.labels_among(model.classes)[read]


def _state(decider):
    decision = decider.decision
    return decider.pipeline.part.classes.index(decision.state) if decision else NO_STATE
