"""The input checks, on limits fitted to a made-up machine."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from lociq.common.errors import MalformedError
from lociq.inference.backend import load_backend
from lociq.inference.check_tables import FROZEN_READINGS
from lociq.inference.checks import InputMonitor
from lociq.model.fit import fit_codebook
from lociq.model.folds import LabelledRows
from lociq.model.hyperparameters import Hyperparameters
from lociq.model.novelty import fit_novelty_limits
from lociq.model.sensors import fit_sensor_limits, measure_importance
from lociq.protocol.conditions import SOUND, Condition, Reason
from lociq.protocol.part import DevicePart
from tests.support.monitor import take_all

COLUMNS = ("flow", "load", "echo", "air", "lamp", "battery", "hum")
FLOW, LOAD, ECHO, AIR, LAMP, BATTERY, HUM = range(len(COLUMNS))


def machine(count, seed=0):
    """Only `flow` tells the states apart. `echo` follows `load`, `lamp` rests at 0 for 100 rows at
    a time, and `battery` comes with every 40th reading."""
    rng, row = np.random.default_rng(seed), np.arange(count)
    labels = row // 50 % 2
    values = rng.normal(50, 1, (count, len(COLUMNS)))
    values[:, FLOW] += 20 * labels
    values[:, ECHO] = values[:, LOAD] + rng.normal(0, 0.05, count)
    values[row // 100 % 2 == 0, LAMP] = 0
    values[row % 40 != 39, BATTERY] = np.nan
    return values.astype(np.float32), labels


@cache
def trained():
    values, labels = machine(4000)
    codebook = fit_codebook(values, labels, 2, Hyperparameters())
    stream, fold = 0 * labels, np.arange(len(labels)) // 1000
    importance = measure_importance(codebook, values, labels, len(COLUMNS))
    rows = LabelledRows(values, labels, stream, fold, np.ones(len(labels)), np.ones(2))
    sensors = fit_sensor_limits(values, stream, labels, 2, importance, importance < 0)
    limits = {"sensor_limits": sensors, "novelty_limits": fit_novelty_limits(rows)}
    return DevicePart.unpack(DevicePart(COLUMNS, ("a", "b"), codebook, 1.0, **limits).blob)


def untrained():
    """As the first release stored it, and as it is loaded now."""
    return DevicePart.unpack(replace(trained(), sensor_limits=None, novelty_limits=None).blob)


def changes(values, part=None, backend="numba", block=10_000):
    """Each row at which the verdict changes, with the new verdict."""
    monitor, found, row = InputMonitor(part or trained(), load_backend(backend)), [], 0
    while row < len(values):
        before, offered = monitor.verdict, values[row : row + block]
        taken = len(monitor.take(offered))
        if monitor.verdict != before:
            assert taken == 1
            found.append((row, monitor.verdict))
        row += taken
    return found


def spoiled(column, value, rows=slice(300, 600)):
    values, _ = machine(1000, seed=1)
    values[rows, column] = value
    return values


@pytest.mark.parametrize("part", [trained, untrained])
def test_sound_readings_raise_nothing(part):
    values, _ = machine(20_000, seed=2)
    if part is untrained:
        values[:, BATTERY] = 50
    assert changes(values, part()) == []


@pytest.mark.parametrize(
    ("value", "reason", "delay"),
    [(np.nan, Reason.MISSING, 7), (-9999, Reason.OUT_OF_RANGE, 2), (70.5, Reason.STUCK, 18)],
)
@pytest.mark.parametrize(
    ("column", "condition"), [(FLOW, Condition.UNSOUND), (AIR, Condition.DEGRADED)]
)
def test_a_failed_column_is_named_once_and_recovers(column, condition, value, reason, delay):
    value = 50.5 if (column, reason) == (AIR, Reason.STUCK) else value
    (began, verdict), (ended, after) = changes(spoiled(column, value))
    assert verdict == (condition, ((column, reason),), 0)
    assert 300 < began <= 300 + delay
    assert (ended, after) == (603, SOUND)


def test_a_column_may_rest_where_it_rested_in_training_and_nowhere_else():
    assert changes(spoiled(LAMP, 0.0, slice(None))) == []
    assert changes(spoiled(LAMP, 50.0))[0][0] < 320


def test_a_column_that_rests_with_another_is_soon_stuck_if_it_rests_alone():
    values, labels = machine(4000)
    values[values[:, LAMP] == 0, HUM] = 50
    importance, stream = np.full(len(COLUMNS), 100), np.zeros(len(values), np.int64)
    limits = fit_sensor_limits(values, stream, labels, 2, importance, importance < 0)
    part = replace(untrained(), sensor_limits=limits)
    assert changes(values, part) == []
    values[:, LAMP] = 0
    for backend in ("numba", "numpy"):
        ((row, verdict),) = changes(values, part, backend)
        assert (row // 20, verdict.faults) == (5, ((LAMP, Reason.STUCK),))


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_a_whole_reading_may_repeat_for_longer_than_one_column(backend):
    ((row, verdict),) = changes(machine(40)[0][-1:].repeat(300, axis=0), backend=backend)
    assert row in (FROZEN_READINGS, FROZEN_READINGS + 1)
    assert (verdict.condition, verdict.faults[0]) == (Condition.UNSOUND, (FLOW, Reason.STUCK))


def test_a_column_that_comes_and_goes_fails_only_when_it_stays_away():
    ((row, verdict),) = changes(spoiled(BATTERY, np.nan, slice(None)))
    assert (row, verdict.faults) == (3 * 39 + 8 - 1, ((BATTERY, Reason.MISSING),))


@pytest.mark.parametrize("part", [trained, untrained])
@pytest.mark.parametrize("factor", [np.nan, 0, 1000])
def test_a_stream_that_starts_faulty_never_has_a_state(part, factor):
    values = np.nan_to_num(machine(500)[0], nan=50)
    ((row, verdict),) = changes(values * np.float32(factor), part())
    assert (row, verdict.condition, verdict.faults[0].column) == (0, Condition.UNSOUND, FLOW)


def test_columns_that_matter_little_do_matter_together():
    assert changes(spoiled([AIR, HUM], np.nan))[0][1].condition == Condition.DEGRADED
    assert changes(spoiled([AIR, HUM, LAMP], np.nan))[0][1].condition == Condition.UNSOUND


def test_every_column_matters_where_another_classifier_decides():
    part = replace(trained(), second_opinion=True)
    assert changes(spoiled(AIR, np.nan), part)[0][1].condition == Condition.UNSOUND


def test_a_new_state_is_unfamiliar_even_in_a_column_that_matters_little():
    values = spoiled(AIR, 75 + np.random.default_rng(0).normal(size=300))
    (began, verdict), (_, after) = changes(values)
    assert (began, after) == (302, SOUND)
    assert verdict == (Condition.UNFAMILIAR, ((AIR, Reason.OUT_OF_RANGE),), 0)


def test_columns_that_part_company_are_unfamiliar_though_each_is_in_range():
    values, _ = machine(1000, seed=1)
    values[300:, ECHO] += 1
    ((_, verdict),) = changes(values)
    assert verdict.condition == Condition.UNFAMILIAR
    assert set(verdict.faults) == {(LOAD, Reason.INCONSISTENT), (ECHO, Reason.INCONSISTENT)}
    assert all(v.condition != Condition.UNFAMILIAR for _, v in changes(values, untrained()))


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("shift", [70, 10_000])
@pytest.mark.parametrize("blank", [FLOW, slice(None)])
def test_missing_values_do_not_end_a_fault(backend, shift, blank):
    values, _ = machine(500, seed=1)
    values[300:, FLOW] += shift
    values[320:, blank] = np.nan
    verdicts = [verdict for _, verdict in changes(values, backend=backend)]
    assert not any(verdict.condition.has_state for verdict in verdicts)
    assert verdicts[-1].condition == Condition.UNSOUND


@pytest.mark.parametrize("period", [2, 10, 30, 100])
def test_a_flapping_column_changes_the_verdict_a_few_times_only(period):
    values, _ = machine(20_000, seed=3)
    values[np.arange(len(values)) % period >= period // 2, FLOW] = -9999
    found = changes(values)
    assert len(found) <= 13
    assert found[-1][1].condition == Condition.UNSOUND


def test_what_is_usable_holds_no_failed_value():
    monitor, values = InputMonitor(trained(), load_backend()), spoiled(AIR, -9999)
    values[100, FLOW] = 1e6
    usable = monitor.take(values)
    assert len(usable) == 302
    assert np.isnan(usable[[100, 300], [FLOW, AIR]]).all()
    take_all(monitor, values[302:400])
    usable = monitor.take(values[400:600])
    assert usable[:, AIR] == pytest.approx(50, abs=0.1)
    np.testing.assert_array_equal(np.delete(usable, AIR, 1), np.delete(values[400:600], AIR, 1))


def test_after_a_gap_the_first_reading_decides():
    monitor, values = InputMonitor(trained(), load_backend()), spoiled(FLOW, np.nan)
    take_all(monitor, values[:300])
    for row, condition in (
        (300, Condition.UNSOUND),
        (301, Condition.UNSOUND),
        (0, Condition.SOUND),
    ):
        monitor.restart()
        monitor.take(values[row : row + 1])
        assert monitor.verdict.condition == condition


@pytest.mark.parametrize("seed", range(4))
def test_verdicts_and_sums_are_the_same_on_both_back_ends_and_in_any_blocks(seed):
    rng, (values, _) = np.random.default_rng(seed), machine(2500, seed)
    for start in rng.integers(0, len(values), 25):
        rows, column = slice(start, start + rng.integers(1, 40)), rng.integers(len(COLUMNS))
        values[rows, column] = rng.choice([np.nan, np.inf, 3e38, 50, 66, 0])
        values[rows] *= rng.choice([0, 1], p=[0.1, 0.9]) or np.isinf(values[rows])
    expected = changes(values)
    assert {verdict.condition for _, verdict in expected} == set(range(4))
    for backend, block in (("numpy", 10_000), ("numpy", 7), ("numba", 1)):
        assert changes(values, backend=backend, block=block) == expected
    compiled, plain = (InputMonitor(trained(), load_backend(name)) for name in ("numba", "numpy"))
    for block in np.array_split(values, 50):
        take_all(compiled, block)
        take_all(plain, block)
        for one, other in zip(compiled._state, plain._state, strict=True):
            np.testing.assert_array_equal(one, other)


def test_readings_that_were_not_taken_change_nothing():
    monitor = InputMonitor(trained(), load_backend())
    assert len(monitor.take(spoiled(FLOW, np.nan))) == 307
    take_all(monitor, machine(308)[0])
    assert monitor.verdict == SOUND


def test_limits_that_a_kernel_would_misread_are_refused():
    novelty, sensors = trained().novelty_limits, trained().sensor_limits
    for limits, change in (
        (novelty, {"related": novelty.related + 5}),
        (novelty, {"limit": novelty.limit[1:]}),
        (novelty, {"prototype_spread": 0 * novelty.prototype_spread}),
        (sensors, {"low": sensors.low * np.float32("nan")}),
        (sensors, {"still_readings": 0 * sensors.still_readings}),
    ):
        with pytest.raises(MalformedError):
            replace(limits, **change)


@pytest.mark.parametrize(("zeros_label", "are_faulty"), [(0, True), (1, False)])
def test_a_few_dropouts_in_training_do_not_make_zeros_a_state(zeros_label, are_faulty):
    values, _ = machine(4000)
    stream, labels = np.zeros((2, len(values)), np.int64)
    values[100:120], labels[100:120] = 0, zeros_label
    importance = np.full(len(COLUMNS), 100)
    limits = fit_sensor_limits(values, stream, labels, 2, importance, importance < 0)
    assert limits.zeros_are_faulty == are_faulty
