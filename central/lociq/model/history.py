"""The changes of state that a model gives for recorded rows, without a device or its checks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.inference.rules import RuleMachine
from lociq.model.features import readings_of, streams
from lociq.model.model import Model
from lociq.traces.trace import UNLABELLED, Trace

_Decided = tuple[float, float, int]
"""When it was known, when it began, and the class."""


class DatedState(NamedTuple):
    at: float
    """When it began."""
    state: str | None
    """None while the input is silent."""


def changes(model: Model, times: Floats, rows: Readings) -> list[DatedState]:
    """`rows` are one source's, in time order, with the columns `model.inputs`."""
    history: list[DatedState] = []
    for _, change in decisions(model, times, rows):
        if history and history[-1].at >= change.at:  # that state lasted no time
            change = change._replace(at=history.pop().at)
        if not history or history[-1].state != change.state:
            history.append(change)
    return history


def decisions(model: Model, times: Floats, rows: Readings) -> list[tuple[float, DatedState]]:
    """Each change that a device would decide on, after the moment at which it would know."""
    part, source = model.roles[0].part, np.zeros(len(rows), np.int64)
    if not len(rows):
        return []
    trace = Trace(model.inputs, rows, times, ("",), source, (), source + UNLABELLED)
    readings, decide = readings_of(trace, part), _by_rules if part.rules else _by_regret
    found: list[tuple[float, DatedState]] = []
    for stream in streams(readings, part.period_s):
        stamps = readings.times_s[stream]
        for known_at, at, state in decide(model, stamps, readings.values[stream]):
            found.append((known_at, DatedState(at, part.classes[state])))
        found.append((ended_at := stamps.item(-1) + part.period_s, DatedState(ended_at, None)))
    return found[:-1]


def _by_rules(model: Model, times: Floats, readings: Readings) -> Iterator[_Decided]:
    part = model.roles[0].part
    assert part.rules
    machine, row = RuleMachine(part, part.rules, load_backend()), 0
    while row < len(readings):
        used, known_at = machine.scan(times[row:], readings[row:])
        row += used
        if known_at is not None and machine.state is not None:
            yield known_at, machine.since, machine.state


def _by_regret(model: Model, times: Floats, readings: Readings) -> Iterator[_Decided]:
    part = model.roles[0].part
    regret = Regret(Encoder(part.codebook, load_backend()), model.curve.best_price, part.patience)
    row, held = 0, None
    while row < len(readings):
        row += regret.scan(readings[row:])[0]
        if regret.held is not None and regret.held != held:
            held = regret.held
            yield times.item(row - 1), times.item(row - regret.age), held
