"""What the live sample shows of plugs and pumps, and the model that is built from it."""

import numpy as np
import pytest

from lociq.model.history import changes
from lociq.plugins.states import work
from lociq.plugins.states.dead import dead_columns
from lociq.plugins.states.runs import Run
from lociq.sim.pumps import FEATURES, simulate_pumps
from tests.inference.test_checks_by_state import shown
from tests.model.signals import appliance
from tests.plugins.plugs import SampledFleet


@pytest.mark.parametrize("past_s", [0, 3.9 * 86_400])
@pytest.mark.parametrize("on_change", [False, True])
def test_a_model_that_is_built_live_counts_a_dishwashers_runs(past_s, on_change):
    trace = appliance("dishwasher", 1, days=4).take(slice(4 * 8640))
    if on_change:
        trace = trace.take(np.diff(trace.values[:, 0], prepend=-1) != 0)
    fleet = SampledFleet(trace, past_s - on_change * min(past_s, 86_400))
    view = fleet.find()
    off, on = view.states
    assert view.sample.bytes < 20_000
    assert on.duration_s == pytest.approx(71 * 60, rel=0.2)
    assert max(on.stretch["power"]) > 1900 and max(off.stretch["power"]) < 10

    model, later = fleet.model(), appliance("dishwasher", 2)
    history = changes(model, later.times_s, later.values)
    lengths_s = np.diff([change.at for change in history], append=later.times_s[-1])
    runs_s = lengths_s[[change.state == on.name for change in history]]
    assert runs_s.sum() == pytest.approx(10 * later.label.sum(), rel=0.03)
    assert len(runs_s) == np.count_nonzero(np.diff(later.label) > 0)
    assert [state for _, state, _ in shown(model, np.zeros((60_480, 1)))] == [off.name]


def pump_runs():
    trace = simulate_pumps(6, 640, 0, dwell_rows=80)
    return [
        Run(trace.sources[trace.source[rows[0]]], trace.times_s[rows], trace.values[rows])
        for own in trace.rows_by_source()
        for rows in own.reshape(-1, 32)
    ]


@pytest.mark.parametrize("value", [0, 33.3, np.nan])
@pytest.mark.parametrize("columns", [1, slice(None)])
def test_a_dead_sensor_is_left_out_and_named(value, columns):
    runs = pump_runs()
    assert not dead_columns(runs).any()
    for run in runs[5:20]:
        run.rows[:, columns] = value
    trace = work.find_states(FEATURES, runs, [], None, ())
    assert len(trace) == 32 * (len(runs) - 15)
    assert f"seems dead: {FEATURES[1] if columns == 1 else FEATURES[0]} on " in work.findings(
        trace
    ).replace("'", "")


def test_a_column_that_rests_on_several_devices_is_not_dead():
    runs = pump_runs()
    for run in runs[::10]:
        run.rows[:, 1] = 0
    assert not dead_columns(runs).any()


def test_one_state_is_said_to_be_one():
    noise = np.random.default_rng(0).normal(size=(20, 32, 6)).astype(np.float32)
    runs = [run._replace(rows=rows) for run, rows in zip(pump_runs(), noise, strict=False)]
    assert "only one state" in work.findings(work.find_states(FEATURES, runs, [], None, ()))
