"""Learning from the normal state alone."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from lociq.inference.backend import load_backend
from lociq.inference.checks import InputMonitor
from lociq.model.train import TrainOptions, train
from lociq.protocol.conditions import Condition, Reason
from tests.model.problems import blobs, trace_of
from tests.support.fleet import write_csv


def healthy(rows, seed):
    """Four columns of spread 1. The first two share a load."""
    noise = np.random.default_rng(seed).normal(size=(rows, 4))
    noise[:, 1] = 0.95 * noise[:, 0] + 0.31 * noise[:, 1]
    return (20 + noise).astype(np.float32)


def normal(values):
    return replace(trace_of(values, [0] * len(values)), classes=("normal",))


def verdicts(model, values):
    monitor, found = InputMonitor(model.roles[0].part, load_backend()), []
    while len(found) < len(values):
        block = monitor.take(values[len(found) :][:500])
        found += [monitor.verdict] * len(block)
    return found


def flagged(model, values):
    return np.mean([not verdict.condition.has_state for verdict in verdicts(model, values)])


@pytest.fixture(scope="module")
def model():
    return train(normal(healthy(4000, 0)))


def test_false_alarms_stay_below_the_rate_that_is_set_and_a_higher_one_finds_more(model):
    eager = train(normal(healthy(4000, 0)), TrainOptions(false_alarms=0.25))
    later = healthy(20_000, 1)
    assert flagged(model, later) <= 0.01
    assert flagged(eager, later) <= 0.25
    later[:, 2] += 0.4
    assert flagged(eager, later) > 2 * flagged(model, later)


@pytest.mark.parametrize(
    ("column", "shift", "gain", "reason"),
    [
        (2, 1.5, 1, Reason.OUT_OF_RANGE),
        (3, 0, 4, Reason.UNUSUAL),
        (1, 0.45, 1, Reason.INCONSISTENT),
    ],
)
def test_small_steady_changes_add_up_and_name_their_column(model, column, shift, gain, reason):
    values = healthy(1000, 2)
    values[:, column] = 20 + shift + gain * (values[:, column] - 20)
    first = next(verdict for verdict in verdicts(model, values) if verdict.condition)
    assert first.condition == Condition.UNFAMILIAR
    assert (column, reason) in first.faults
    assert flagged(model, values) > 0.8


def test_a_lone_glitch_is_no_alarm(model):
    values = healthy(100, 3)
    values[50] = -9999
    assert flagged(model, values) == 0


def test_a_column_that_may_rest_is_never_stuck(model):
    values = healthy(1000, 4)
    values[:, 3] = 20
    assert verdicts(model, values)[-1].faults == ((3, Reason.STUCK),)
    assert flagged(train(normal(healthy(4000, 0)), TrainOptions(may_rest=("x3",))), values) == 0


def test_a_replay_shows_the_state_until_the_machine_changes(lociq):
    write_csv(normal(healthy(1000, 0)), Path("normal.csv"))
    outcome = lociq("train", "normal.csv", "-o", "m.model", "--false-alarms", "0.5%")
    assert "at most 0.5% false alarms" in outcome.out
    later = healthy(400, 1)
    later[200:, 2] += 5
    write_csv(normal(later), Path("later.csv"))
    outcome = lociq("replay", "m.model", "later.csv", "--json")
    assert json.loads(outcome.out)["accuracy"] == pytest.approx(0.51, abs=0.01)


@pytest.mark.slow
def test_the_number_of_blas_threads_does_not_change_the_model():
    trace, models = trace_of(*blobs(rows=1200, columns=150, noise=3)), set()
    for threads in (1, 2):
        with threadpool_limits(threads):
            models.add(train(trace).pack())
    assert len(models) == 1
