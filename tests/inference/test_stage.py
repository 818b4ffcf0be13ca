"""Hold, windows and memory: the same on each back end, as documented, and however rows are cut."""

from dataclasses import replace

import numpy as np
import pytest

from lociq.inference.backend import load_backend
from lociq.inference.stage import Hold, Recall, Stage
from lociq.model.features import readings_of
from lociq.model.rules_part import carrier
from lociq.model.train import train
from lociq.protocol.limits import SensorLimits
from lociq.protocol.part import DevicePart
from lociq.protocol.timing import Habit, Memory, Summary, Timing
from tests.agent.test_time import Device, as_trace
from tests.protocol.plain import inference as plain

BACKENDS = pytest.mark.parametrize("backend", ["numba", "numpy"])
TIMING = Timing((Habit.ON_CHANGE,) * 2, (60.0, 60.0), 0.25)
SUMMARIES = (
    Summary("mean", 3),
    Summary("roughness", 1),
    Summary("peak", 4),
    Summary("octave", 5, 1),
    Summary("octave", 2, 6),
    Summary("rising", 4),
)


def irregular(seed):
    random = np.random.default_rng(seed)
    times = np.cumsum(random.choice([0, 0.125, 1, 2, 3, 19], 400))
    rows = random.normal(0, 30, (400, 2)).astype(np.float32)
    rows += random.choice([0, np.nan, np.inf], (400, 2), p=[0.7, 0.27, 0.03])
    rows[0] = rows[-1] = 1
    return times, rows


def memory(features):
    return Memory(SUMMARIES, np.float32([[-70], [70]]).repeat(features, axis=1))


@BACKENDS
def test_held_readings_are_the_documented_ones(backend):
    times, rows = irregular(0)
    (stream,) = Hold(TIMING, 2.0, load_backend(backend)).streams(times, rows)
    dates, values = zip(*plain.held_readings(times, rows.tolist(), 2.0, 0.25), strict=True)
    np.testing.assert_array_equal(stream.times, dates)
    np.testing.assert_array_equal(stream.values, values)


@BACKENDS
def test_summaries_are_the_documented_ones(backend):
    _, rows = irregular(1)
    expected = [
        list(plain.summaries(column, (-70, 70), *summary))
        for summary in memory(2).table.tolist()
        for column in rows.T.tolist()
    ]
    found = Recall(memory(2), load_backend(backend)).take(rows)
    np.testing.assert_array_equal(found, np.hstack([rows, np.float32(expected).T]))


@pytest.mark.parametrize("timing", [None, TIMING])
@pytest.mark.parametrize("window_rows", [0, 3])
def test_a_device_that_stops_anywhere_takes_the_trainers_readings(timing, window_rows):
    (times, rows), random, base = irregular(2), np.random.default_rng(0), 10 if window_rows else 2
    codebook = carrier(base * (1 + len(SUMMARIES)), [1])
    part = DevicePart(("power", "voltage"), ("",), codebook, 6.0, window_rows, memory=memory(base))
    limits = SensorLimits.missing_only(base)
    part = DevicePart.unpack(replace(part, timing=timing, sensor_limits=limits).blob)
    expected = readings_of(as_trace(times, rows, np.zeros(400, int)), part)
    stage, taken, row = Stage(part, load_backend()), [], 0
    while True:
        end = row + random.integers(1, 30)
        until = times[row:end][-1] if row < 400 else times[-1] + 0.25
        values = stage.lookahead(times[row:end], rows[row:end], until, 8).values
        if row == 400 and not len(values):
            break
        count = random.integers(len(values) + 1)
        row += stage.advance(count if count < len(values) else None)
        taken += values[:count].tolist()
    np.testing.assert_array_equal(taken, expected.values)


def test_memory_is_kept_where_states_differ_in_rhythm_and_nowhere_else():
    def signal(seed, gap):
        times, random = np.arange(4000.0), np.random.default_rng(seed)
        label = np.arange(4000) // 400 % 2
        wave = np.sin(times / np.where(label, 1, 6)) + random.normal(0, 0.1, 4000)
        return times, wave + gap * label, label

    assert train(as_trace(*signal(0, gap=5))).roles[0].part.memory is None
    model, (times, wave, label) = train(as_trace(*signal(0, gap=0))), signal(1, gap=0)
    assert model.roles[0].part.blob[4] == 2
    at, states = zip(*Device(model).feed(times, wave).history, strict=True)
    said = np.array(states)[np.searchsorted(at, times, "right") - 1]
    assert np.mean((said == "on") == label) > 0.95
