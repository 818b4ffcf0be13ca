"""Checks that know the state, and a model of health that knows how long things last."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from lociq.agent.decider import Decider
from lociq.inference.backend import load_backend
from lociq.inference.checks import describe
from lociq.model.train import TrainOptions, train
from lociq.protocol.conditions import SOUND, Condition, Reason
from lociq.protocol.terms import Terms, price_code
from lociq.protocol.timing import Summary
from tests.model.problems import trace_of
from tests.model.signals import appliance

BACKENDS = pytest.mark.parametrize(("backend", "block"), [("numba", 5000), ("numpy", 77)])


def shown(model, values, backend="numba", block=5000):
    """Each row at which the state or the verdict changes, with both."""
    part, decider = model.roles[0].part, Decider(load_backend(backend), lambda: None, None)
    decider.start(part, Terms(price_code=price_code(model.curve.best_price)), b"")
    values, found, row = np.asarray(values, np.float32), [], 0
    times = part.period_s * np.arange(len(values))
    while row < len(values):
        rows = slice(row, row + block)
        row += decider.scan(times[rows], values[rows], part.columns).rows
        now = decider.decision and decider.decision.state, decider.verdict
        if decider.verdict.condition != Condition.SILENT and (not found or found[-1][1:] != now):
            found.append((row, *now))
    return found


def plant(states, seed=0):
    """Flow, pressure and heat. With the feed lost (2) the flow meter holds its last value."""
    rng, states = np.random.default_rng(seed), np.asarray(states)
    values = rng.normal(np.array([[20, 3, 40], [40, 5, 50], [5, 1, 70]])[states], [1, 0.1, 1])
    stay = np.cumsum(np.diff(states, prepend=0) != 0)
    values[:, 0] = np.where(states == 2, rng.normal(5, 1, stay[-1] + 1)[stay], values[:, 0])
    return values


@cache
def plant_model(memory=()):
    states = np.tile(np.repeat([0, 1, 2], [100, 100, 20]), 10)
    return train(trace_of(plant(states), states), TrainOptions(memory=memory))


@BACKENDS
def test_a_state_that_outlasts_training_is_still_that_state(backend, block):
    found = shown(plant_model(), plant(np.repeat([1, 2, 0], [100, 5000, 100]), 1), backend, block)
    assert [each[1:] for each in found] == [("c1", SOUND), ("c2", SOUND), ("c0", SOUND)]


@BACKENDS
def test_a_column_that_rests_in_one_state_is_stuck_in_another(backend, block):
    values = plant(np.repeat([2, 1], [1000, 1000]), 1)
    values[1100:, 0] = 40.5
    row, _, verdict = shown(plant_model(), values, backend, block)[-1]
    assert verdict.faults == ((0, Reason.STUCK),)
    assert 1100 < row < 1250


@pytest.mark.parametrize("memory", [(), (Summary("mean", 5), Summary("roughness", 5))])
@pytest.mark.parametrize("block", [1, 5000])
def test_no_alarm_state_is_shown_on_the_way_to_unknown_and_back(memory, block):
    values = plant([0] * 400, 1)
    values[100:200] += [-15, -2, 90]  # beyond the lost feed, as seen from here
    found = shown(plant_model(memory), values, block=block)
    assert [state for _, state, _ in found] == ["c0", None, "c0"]


def room(days, seed):
    """Each minute: light, which is 0 in the empty room, and CO2, which rises in the full one."""
    rng, minute = np.random.default_rng(seed), np.arange(days * 1440) % 1440
    full, co2 = (minute >= 480) & (minute < 1020), [420.0]
    for is_full in full[1:]:
        co2.append(co2[-1] + ((1200 if is_full else 420) - co2[-1]) / 60)
    noise = rng.normal(0, [20, 5], (len(full), 2))
    return np.column_stack([full * (450 + noise[:, 0]), co2 + noise[:, 1]]), full


@BACKENDS
def test_a_column_at_its_resting_value_is_stuck_once_another_shows_the_room_fill(backend, block):
    model = train(trace_of(*room(4, 0)), TrainOptions(memory=()))
    values, _ = room(2, 1)
    assert all(verdict == SOUND for *_, verdict in shown(model, values, backend, block))
    values[:, 0] = 0
    row, _, verdict = shown(model, values, backend, block)[-1]
    assert verdict.faults == ((0, Reason.STUCK),)
    assert 480 < row < 540


def test_a_set_point_may_hold_any_value_with_no_flag():
    states = np.arange(3000) // 100 % 2
    values = plant(states)
    values[:, 1] = np.random.default_rng(0).choice([3, 4, 5], 150).repeat(20)
    model, later = train(trace_of(values, states), TrainOptions(memory=())), plant(states, 1)
    later[:, 1] = 4.5
    assert all(verdict == SOUND for *_, verdict in shown(model, later))


def fridge(cycles, seed):
    """Whole watts each minute: cooling for 20 to 40, and idle for 30 to 50."""
    rng = np.random.default_rng(seed)
    minutes = rng.integers([20, 30], [41, 51], (cycles, 2))
    minutes[cycles // 2] = 40, 50
    cooling = np.tile([1, 0], cycles).repeat(minutes.ravel())
    return np.rint(cooling * rng.normal(80, 2, len(cooling)))[:, None]


@cache
def fridge_model():
    values = fridge(60, 0)
    trace = trace_of(values, [0] * len(values), times_s=60.0 * np.arange(len(values)))
    return train(replace(trace, features=("power",)))


@BACKENDS
@pytest.mark.parametrize(
    ("watts", "minutes", "words"),
    [
        (80, 80, "high for 80 min or more; the longest in training was 40 min"),
        (0, 100, "low for 100 min or more; the longest in training was 50 min"),
    ],
)
def test_a_compressor_that_never_stops_or_starts_is_unknown(watts, minutes, words, backend, block):
    before = np.vstack([fridge(30, 1), [[80 - watts]]])
    values = np.vstack([before, np.full((3000, 1), watts), [[80 - watts]], fridge(3, 2)])
    first, (row, _, verdict), last = shown(fridge_model(), values, backend, block)
    assert first[1:] == last[1:] == ("c0", SOUND)
    assert row == pytest.approx(len(before) + minutes, abs=3)
    assert verdict.condition == Condition.UNFAMILIAR
    assert describe(verdict, fridge_model().roles[0].part).endswith(f"power has been {words}")


@pytest.mark.parametrize("name", ["kettle", "television"])
def test_the_next_unit_is_sound_at_another_power_and_on_any_standby(name):
    model = train(appliance(name, 1, days=3))
    other = np.rint(0.7 * appliance(name, 2, days=2).values + 3)
    values = np.vstack([other, np.full((60_480, 1), 3)])
    assert all(verdict == SOUND for *_, verdict in shown(model, values))
