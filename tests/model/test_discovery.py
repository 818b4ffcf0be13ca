"""Finding, describing and naming states without labels."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from lociq.common.errors import LociqError
from lociq.model.description import describe
from lociq.model.discovery import discover, renamed, split_state
from lociq.model.model import Model
from lociq.sim.pumps import simulate_pumps
from lociq.traces.trace import UNLABELLED
from tests.model.problems import blobs, trace_of
from tests.support.fleet import write_csv


def unlabelled(trace):
    return replace(trace, classes=(), label=np.full(len(trace), UNLABELLED))


def agreement(found, truth):
    return adjusted_rand_score(truth.label, found.label)


@pytest.mark.parametrize("seed", range(4))
def test_the_number_of_states_is_chosen(seed):
    truth = simulate_pumps(5, 1000, seed, dwell_rows=80)
    found = discover(unlabelled(truth))
    assert found.classes == ("state 1", "state 2", "state 3", "state 4")
    assert agreement(found, truth) > 0.98
    assert (np.diff(np.bincount(found.label)) <= 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_short_runs_from_many_devices_are_enough(seed):
    truth = simulate_pumps(20, 16, seed)
    assert agreement(discover(unlabelled(truth)), truth) > 0.9


@pytest.mark.parametrize("columns", [1, 6, 100])
@pytest.mark.parametrize("drift", [0, 20])
def test_noise_or_an_even_drift_is_one_state(columns, drift):
    values = np.random.default_rng(0).normal(size=(600, columns))
    values[:, 0] += np.linspace(0, drift, len(values))
    assert discover(unlabelled(trace_of(values, [0] * 600))).classes == ("state 1",)


def test_time_tells_apart_states_whose_readings_overlap():
    truth = trace_of(*blobs(rows=3000, noise=0.8, dwell=100))
    assert agreement(discover(unlabelled(truth), 3), truth) > 0.9


def test_rows_in_no_order_are_clustered_by_position():
    values, labels = blobs(noise=0.1)
    order = np.random.default_rng(0).permutation(len(labels))
    truth = trace_of(values[order], labels[order])
    assert agreement(discover(unlabelled(truth)), truth) == 1


@pytest.mark.parametrize("count", [None, 4])
def test_a_few_labels_keep_their_names_and_spread(count):
    truth = simulate_pumps(5, 1000, 0, dwell_rows=80)
    label = np.full(len(truth), UNLABELLED)
    for state in (0, 1):
        label[np.flatnonzero(truth.label == state)[10:15]] = state
    found = discover(replace(truth, classes=truth.classes[:2], label=label), count)
    assert found.classes == (*truth.classes[:2], "state 1", "state 2")
    assert (found.label == label)[label != UNLABELLED].all()
    assert (found.label == truth.label)[truth.label < 2].mean() > 0.98


def test_labels_may_tell_apart_more_than_clusters_do():
    truth = trace_of(*blobs())
    partly = replace(truth, label=np.where(np.arange(600) % 5, UNLABELLED, truth.label))
    assert discover(partly, 3).classes == truth.classes
    with pytest.raises(LociqError, match="from 3 to 255"):
        discover(partly, 2)


def test_merged_states_can_be_split_again():
    truth = trace_of(*blobs(noise=0.2))
    merged = renamed(truth, {"C2": "c1"})
    assert (merged.classes, merged.label.max()) == (("c0", "c1"), 1)
    split = split_state(merged, "c1", "pump", taken=["Pump 1"])
    assert split.classes == ("c0", "pump 2", "pump 3")
    assert agreement(split, truth) == 1


def test_a_description_tells_what_sets_a_state_apart_and_when():
    times_s = 1_700_006_400 + 600 * np.arange(1440)  # ten days from midnight
    working = (times_s % 86_400 >= 8 * 3600) & (times_s % 86_400 < 17 * 3600)
    values = np.random.default_rng(0).normal([20, 0, np.nan], 1, (1440, 3))
    values[:, 1] += 400 * working
    trace = trace_of(values, working, times_s=times_s, features=("heat", "light", "dead"))
    off, on = describe(trace)
    assert (on.share, on.dwell_s, on.distinctive) == (0.375, 9 * 3600, ["light"])
    assert on.typical["light"] == pytest.approx((398.7, 400, 401.3), abs=0.2)
    assert on.sentence.startswith("light is high (399.9, elsewhere -1")
    assert on.sentence.endswith("for about 9 h at a time; mostly from 08:00 to 17:00 UTC")
    assert off.sentence.startswith("light is low")
    assert json.dumps(asdict(on), allow_nan=False, default=list)
    assert not any(describe(replace(trace, times_s=times_s - times_s[0]))[0].hours)


def test_the_command_finds_describes_and_names_states(lociq):
    write_csv(trace_of(*blobs(noise=0.2)), Path("t.csv"))
    train = ("train", "t.csv", "--ignore", "label", "-o", "m.model", "--discover")
    assert "Found 3 states" in lociq(*train).out
    outcome = lociq(*train, "--name=state 1=on", "--name=state 3=on", "--alarm=on")
    model = Model.load(Path("m.model"))
    assert (model.classes, model.alarms) == (("on", "state 2"), ("on",))
    assert "  on: x" in outcome.out
    assert "no state 'state 9'" in lociq(*train, "--name", "state 9=off").err
    assert "before --discover" in lociq("train", "--discover", "t.csv", "-o", "m.model").err


def test_states_are_found_among_windows():
    label = np.arange(20_000) // 2500 % 2
    hum = np.sin(np.arange(20_000) * (0.3 + label)) + np.random.default_rng(0).normal(0, 1, 20_000)
    truth = trace_of(hum[:, None], label)
    assert agreement(discover(unlabelled(truth), None, window_rows=250, bands=8), truth) == 1
