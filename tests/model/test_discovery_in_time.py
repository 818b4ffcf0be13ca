"""States that show in a machine's runs or in a rhythm, and not in single readings."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter, square
from sklearn.metrics import adjusted_mutual_info_score

from lociq.model.description import describe
from lociq.model.discovery import discover, split_state
from lociq.traces.trace import UNLABELLED
from tests.model.signals import APPLIANCES, RHYTHMS, appliance, rhythms, trace_of
from tests.model.test_discovery import unlabelled
from tests.support.fleet import write_csv


def starts(mask):
    return np.count_nonzero(np.diff(mask.astype(int)) > 0)


@pytest.mark.parametrize("name", APPLIANCES)
@pytest.mark.parametrize("unit", [1, 0.001])
def test_a_machines_runs_are_one_state_with_their_pauses(name, unit):
    truth = appliance(name, 0, days=5)
    found = discover(unlabelled(replace(truth, values=truth.values * np.float32(unit))))
    on = found.label == np.bincount(found.label[truth.label == 1]).argmax()
    assert len(found.classes) <= 3
    assert on.sum() == pytest.approx(truth.label.sum(), rel=0.02)
    assert starts(on) == starts(truth.label)


def test_a_machine_that_idles_before_and_after_its_work_is_no_programme(monkeypatch):
    monkeypatch.setitem(APPLIANCES, "lathe", ([(200, 20), (1500, 60), (200, 10)], 3))
    assert len(discover(unlabelled(appliance("lathe", 0, days=3))).classes) == 3


@pytest.mark.parametrize("seed", range(3))
def test_columns_that_only_drift_beside_a_load_make_no_states(seed):
    truth = appliance("television", seed, days=3)
    power, noise = truth.values[:, 0], np.random.default_rng(0).normal(size=(2, len(truth)))
    volts = 230 + lfilter([0.08], [1, -0.9995], noise[0]) + 0.3 * noise[1]
    warmth = 25 + lfilter([0.005], [1, -0.995], power / 15) + 2 * np.sin(truth.times_s / 13_750)
    values = np.column_stack([power, volts.round(), power / volts, warmth.round(1)]).astype("f4")
    found = discover(unlabelled(replace(truth, features=tuple("PUIT"), values=values))).label
    assert found.max() < 3
    assert np.mean((found == found[power.argmax()]) == truth.label) > 0.999


def test_a_wash_can_be_split_into_phases_and_named_by_one_label():
    truth = appliance("dishwasher", 0, days=5)
    label = np.full(len(truth), UNLABELLED)
    label[truth.label.argmax() + 10] = 0
    found = discover(replace(truth, classes=("washing",), label=label))
    assert np.mean((found.label == 0) == truth.label) > 0.999
    heating = truth.values[:, 0] > 1000
    for phases in (split_state(found, "washing", "phase"), discover(unlabelled(truth), 3)):
        assert len(phases.classes) == 3
        assert np.mean((phases.label == phases.label[heating][50]) == heating) > 0.99


@pytest.mark.parametrize("kind", RHYTHMS)
def test_rhythms_are_found_and_described_apart(kind):
    truths = [rhythms(kind, seed) for seed in (200, 201, 202)]
    found = [discover(unlabelled(truth)) for truth in truths]
    scores = [
        adjusted_mutual_info_score(*(t.label for t in pair))
        for pair in zip(truths, found, strict=True)
    ]
    assert np.mean(scores) > 0.8
    rhythm_clauses = [state.sentence.split("% of the time")[0][:-2] for state in describe(found[0])]
    assert len(set(rhythm_clauses)) == len(rhythm_clauses)


def test_the_halves_of_a_square_wave_are_no_states():
    label = np.arange(9000) // 3000 % 2
    wave = square(2 * np.pi * np.cumsum(1 / np.array([40, 100])[label])) > 0
    truth = trace_of(wave + np.random.default_rng(0).normal(0, 0.02, len(label)), label)
    found = discover(unlabelled(truth))
    assert np.mean(found.label == label) > 0.97
    assert "repeats every 40 s" in describe(found)[0].sentence


@pytest.mark.parametrize("memory", [0, 0.95, 0.995])
def test_noise_that_wanders_is_one_state_and_the_command_says_what_to_try(memory, lociq):
    values = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=5000))
    write_csv(trace_of(values, np.zeros(5000, np.int64)), Path("t.csv"))
    outcome = lociq("train", "t.csv", "--ignore", "label", "-o", "m.model", "--discover")
    out = outcome.out + outcome.err
    assert "Found only one state" in out
    assert "--discover 2" in out
