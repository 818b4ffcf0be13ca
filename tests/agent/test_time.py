"""A decider on rows that come regularly, on change or in bursts."""

import math

import numpy as np
import pytest

from lociq.agent.decider import Decider
from lociq.inference.backend import load_backend
from lociq.inference.stage import stream_starts
from lociq.model.rules import parse_rules, simple_rules
from lociq.model.train import train
from lociq.protocol.terms import Terms, price_code
from lociq.protocol.timing import Habit
from lociq.traces.trace import Trace

HOUR = 3600.0


class Device:
    """Drives a decider as an agent does, and keeps its history."""

    def __init__(self, model, backend="numba", stale_after_s=None, calibration=b""):
        self.decider = Decider(load_backend(backend), lambda: None, stale_after_s)
        self.columns = model.inputs
        self.terms = Terms(price_code=price_code(model.curve.best_price))
        self.decider.start(model.roles[0].part, self.terms, calibration)
        self.history, self.known_at, self.readings = [], [], 0

    @property
    def state(self):
        return self.decider.decision and self.decider.decision.state

    def _note(self, scanned):
        self.readings += scanned.readings
        if self.state != (self.history[-1][1] if self.history else None):
            self.history.append((self.decider.since, self.state))
            self.known_at.append(scanned.at)

    def wait(self, now):
        while self.decider.wake_at <= now:
            self._note(self.decider.tick(self.decider.wake_at))
        return self

    def feed(self, times, rows, block=1 << 30):
        times = np.asarray(times, float)
        rows = np.asarray(rows, np.float32).reshape(len(times), -1)
        while len(times):
            self.wait(times[0])
            scanned = self.decider.scan(times[:block], rows[:block], self.columns)
            self._note(scanned)
            times, rows = times[scanned.rows :], rows[scanned.rows :]
        return self


def plug(seed, standby=0.0, runs=6):
    """Each 10 s: a machine that runs for an hour or two, and rests for several."""
    random = np.random.default_rng(seed)
    lengths = np.column_stack([random.integers(500, 2000, runs), random.integers(300, 700, runs)])
    label = np.repeat([0, 1] * runs + [0], [*lengths.ravel(), 100])
    power = np.where(label, random.normal(600, 15, len(label)).round(), standby)
    return np.arange(len(label)) * 10.0, power, label


def on_change(times, power, label):
    kept = np.diff(power, prepend=-1) != 0
    return times[kept], power[kept], label[kept]


def in_bursts(times, power, label):
    return (times[:, None] + [0, 0.012, 0.025]).ravel(), power.repeat(3), label.repeat(3)


def as_trace(times, power, label):
    values, source = np.float32(power).reshape(len(times), -1), np.zeros(len(times), int)
    features = ("power", "voltage")[: values.shape[1]]
    return Trace(features, values, times, ("",), source, ("off", "on"), label)


def true_history(times, _, label):
    return [(times[i], ("off", "on")[label[i]]) for i in np.flatnonzero(np.diff(label, prepend=-1))]


@pytest.fixture(scope="module")
def models():
    forms = {"even": lambda *same: same, "on change": on_change, "bursts": in_bursts}
    return {name: (form, train(as_trace(*form(*plug(1))))) for name, form in forms.items()}


@pytest.mark.parametrize("name", ["even", "on change", "bursts"])
@pytest.mark.parametrize(("backend", "block"), [("numba", 1 << 30), ("numba", 7), ("numpy", 500)])
def test_each_form_of_a_signal_gives_its_true_history(models, name, backend, block):
    form, model = models[name]
    signal = plug(2, runs=2)
    device = Device(model, backend).feed(*form(*signal)[:2], block).wait(signal[0][-1] + 1)
    assert device.history == true_history(*signal)
    assert device.readings == pytest.approx(len(signal[0]), rel=0.02)


def test_a_clean_signal_that_is_sent_on_change_is_decided_by_one_row(models):
    assert Device(models["on change"][1]).feed([0, 900], [0, 600]).known_at == [0, 900]


def test_training_tells_the_habits_apart_and_weighs_by_time(models):
    timings = {name: model.roles[0].part.timing for name, (_, model) in models.items()}
    assert timings["even"].habits == (Habit.EITHER,)
    assert timings["on change"].habits == (Habit.ON_CHANGE,)
    assert (timings["bursts"].habits, timings["bursts"].burst_s) == ((Habit.REGULAR,), 0.1)
    for _, model in models.values():
        assert model.period_s == pytest.approx(10)
        assert model.notes["rows"] == pytest.approx(np.bincount(plug(1)[2]), rel=0.02)


def test_only_a_part_that_needs_the_stage_is_of_the_new_format(models):
    versions = {name: model.roles[0].part.blob[4] for name, (_, model) in models.items()}
    assert versions == {"even": 1, "on change": 2, "bursts": 2}


@pytest.mark.parametrize("name", ["even", "bursts"])
def test_a_regular_sensor_that_stops_loses_its_state_from_its_last_row(models, name):
    form, model = models[name]
    times, power, _ = form(*(each[:100] for each in plug(2)))
    device = Device(model).feed(times, power).wait(HOUR)
    assert device.history[-1] == (pytest.approx(995, abs=5), None)
    assert device.known_at[-1] == pytest.approx(1090, abs=0.1)


def test_a_year_of_silence_is_held_at_the_cost_of_a_day(models):
    year = 365 * 24 * HOUR
    device = Device(models["on change"][1]).feed([0], [0]).wait(year)
    assert (device.state, device.decider.wake_at) == ("off", math.inf)
    device.feed([year], [600]).wait(year + HOUR)
    assert device.history == [(0, "off"), (year, "on")]
    assert device.readings < 5000


def test_a_held_value_ends_when_its_source_or_the_user_says_so(models):
    model = models["on change"][1]
    assert Device(model, stale_after_s=600).feed([0], [0]).wait(HOUR).history[-1] == (600, None)
    failed = Device(model).feed([0, 500], [0, math.inf]).wait(HOUR)
    assert (failed.state, failed.decider.verdict.describe(["power"])[-7:]) == (None, "missing")
    device = Device(model).feed([0], [0]).wait(700)
    device.decider.set_available(False, 700)
    assert device.wait(HOUR).history == [(0, "off"), (700, None)]
    device.decider.set_available(True, HOUR)
    assert device.feed([HOUR], [600]).wait(9 * HOUR).history[-1] == (HOUR, "on")


@pytest.mark.parametrize("standby", [0, 3])
def test_a_model_of_a_regular_plug_serves_one_that_sends_on_change(models, standby):
    signal = plug(2, standby)
    device = Device(models["even"][1]).feed(*on_change(*signal)[:2])
    assert device.wait(signal[0][-1]).history == true_history(*signal)


@pytest.mark.parametrize("watts", [[600], [0, 0], [3, 3], [1, 2, 1, 3, 2]])
def test_a_regular_plug_that_dies_after_its_first_rows_loses_its_state(models, watts):
    assert (
        Device(models["even"][1]).feed(10 * np.arange(len(watts)), watts).wait(HOUR).state is None
    )


def test_a_regular_column_beside_one_sent_on_change():
    times, power, label = plug(1)
    sent = np.where(np.diff(power, prepend=-1) != 0, power, np.nan)
    voltage = np.where(times % 60 == 0, 230 + np.sin(times), np.nan)
    rows = np.column_stack([sent, voltage])
    kept = np.isfinite(rows).any(axis=1)
    model = train(as_trace(times[kept], rows[kept], label[kept]))
    assert model.roles[0].part.timing.habits == (Habit.ON_CHANGE, Habit.REGULAR)
    device = Device(model).feed(times[kept], rows[kept]).wait(times[-1])
    assert device.history == true_history(times, power, label)
    assert device.wait(times[-1] + HOUR).state is None


def test_rules_find_out_how_their_input_is_sent():
    model, signal = parse_rules(simple_rules("power", 10)), plug(2)
    part, end = model.roles[0].part, signal[0][-1]
    times, power, _ = on_change(*signal)
    assert not len(stream_starts(part, times, power[:, None]))
    assert Device(model).feed(times, power).wait(end + 99 * HOUR).state == "off"
    for rows in (20, 2000, np.flatnonzero(signal[2])[50]):
        device = Device(model).feed(signal[0][:rows], signal[1][:rows]).wait(end)
        assert device.history[-1] == (rows * 10, None)
    gapped = np.delete(np.arange(400), np.s_[100:200])
    assert stream_starts(part, signal[0][gapped], signal[1][gapped, None]).tolist() == [100]


@pytest.mark.parametrize("seed", range(5))
def test_repeats_at_uneven_times_are_no_schedule(seed):
    """An idle Zigbee plug says `power: 0` again whenever its voltage changes."""
    random = np.random.default_rng(seed)
    steps = np.where(random.random(1000) < 0.2, 3000, random.uniform(5, 30, 1000))
    model = parse_rules(simple_rules("power", 10))
    assert Device(model).feed(steps.cumsum(), np.zeros(1000)).history == [(steps[0], "off")]


@pytest.mark.parametrize("idle", [[0], [0, 10], [0, 10, 20, 30]])
def test_a_plug_that_was_silent_while_idle_may_be_silent_while_busy(idle):
    """It reports at most every 10 s, and not at all while its heater draws a steady load."""
    busy = 10.0 * np.delete(np.arange(300), np.s_[100:140])
    times = np.concatenate([idle, 9 * HOUR + busy, [10 * HOUR]])
    power = np.concatenate([np.arange(len(idle)), 500 + np.arange(len(busy)) % 7, [0]])
    device = Device(parse_rules(simple_rules("power", 10))).feed(times, power).wait(20 * HOUR)
    assert device.history == [(0, "off"), (9 * HOUR, "running"), (10 * HOUR, "off")]
