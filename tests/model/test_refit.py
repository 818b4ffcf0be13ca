"""What the central does with a trained model: explain it, give it states, calibrate a device."""

from functools import cache

import numpy as np
import pytest

from lociq.inference.backend import load_backend
from lociq.inference.calibration import Calibration
from lociq.inference.checks import InputMonitor
from lociq.model.calibrate import calibrate
from lociq.model.description import profiles
from lociq.model.explanation import explain
from lociq.model.input_checks import widened
from lociq.model.model import Model
from lociq.model.refit import refit
from lociq.model.train import TrainOptions, train
from lociq.protocol.conditions import Condition
from tests.model.problems import accuracy, blobs, trace_of
from tests.support.monitor import take_all


def with_states(model, rows, names):
    classes = tuple(dict.fromkeys([*model.classes, *names]))
    labels = np.append(model.arrays["sample.label"], [classes.index(name) for name in names])
    values = np.vstack([model.arrays["sample.values"], rows], dtype=np.float32)
    return refit(model, values, labels.astype(np.int64), classes)


def readings(seed=1, rows=600):
    """Around 100, where a small error of gain is a large one of position."""
    values, labels = blobs(rows, columns=6, noise=0.3, seed=seed)
    values[:, 3:] -= np.arange(3) == labels[:, None]  # the last three columns tell nothing
    return values + 100, labels


@cache
def trained():
    return train(trace_of(*readings(seed=0)), TrainOptions(alarms=("c2",)))


def condition(part, values):
    monitor = InputMonitor(part, load_backend())
    take_all(monitor, values)
    return monitor.verdict.condition


@pytest.mark.parametrize("state", range(3))
def test_a_state_is_explained_by_the_column_that_marks_it(state):
    values, labels = readings()
    reading = values[labels == state][0]
    profile = profiles(values, labels, trained().inputs, trained().classes)[state]
    for given in (None, reading):
        best, *_ = explain(trained(), state, given)
        assert best.feature == profile.distinctive[0] == f"x{state}"
        assert (best.usual.median, best.elsewhere.median) == pytest.approx((101, 100), abs=0.1)
        assert best.value == (None if given is None else pytest.approx(reading[state], abs=1e-3))


def test_a_new_state_is_unknown_until_it_is_learned():
    values, labels = readings()
    hot = readings(seed=2)[0][labels == 0] + np.float32([0, 0, 0, 0, 6, 0])
    assert condition(trained().roles[0].part, hot) == Condition.UNFAMILIAR
    model = Model.unpack(with_states(trained(), hot[:60], ["hot"] * 60).pack())
    part = model.roles[0].part
    assert (model.classes, model.alarms) == (("c0", "c1", "c2", "hot"), ("c2",))
    assert condition(part, hot[60:]) == condition(part, values) == Condition.SOUND
    assert accuracy(part.codebook, hot[60:], 3) > 0.98
    assert accuracy(part.codebook, values, labels) > 0.9


def test_states_can_be_merged_into_one_and_grown_again():
    sample, labels = trained().arrays["sample.values"], trained().arrays["sample.label"]
    one = refit(trained(), sample, 0 * labels, ("normal",))
    assert explain(one, 0, np.float32([100, 100, 100, 100, 109, 100]))[0].feature == "x4"
    two = with_states(one, sample[:50] + 5, ["high"] * 50)
    assert accuracy(two.roles[0].part.codebook, sample[50:] + 5, 1) > 0.98
    assert refit(trained(), sample, labels, trained().classes, alarms=["c0"]).alarms == ("c0",)


@pytest.mark.parametrize("shift", [6, 100])
def test_limits_widen_to_labelled_readings_but_not_to_one_glitch(shift):
    drifted = readings()[0] + np.float32([0, 0, 0, shift, 0, 0])
    labelled = np.vstack([drifted[::5], np.full((1, 6), -9999, np.float32)])
    part = widened(trained().roles[0].part, labelled)
    assert condition(trained().roles[0].part, drifted) != Condition.SOUND
    assert condition(part, drifted) == Condition.SOUND
    assert condition(part, drifted * 0 - 9999) == Condition.UNSOUND


@pytest.mark.parametrize("seed", range(3))
def test_thirty_labels_undo_an_error_of_gain(seed):
    (values, labels), codebook = readings(), trained().roles[0].part.codebook
    faulty = values * np.random.default_rng(seed).permutation(np.float32([0.98, 1, 1.02] * 2))
    blob = calibrate(trained(), faulty[::20], labels[::20], np.arange(30))
    corrected = Calibration.unpack(blob, 6).apply(faulty)
    assert len(blob) <= 26
    assert accuracy(codebook, faulty, labels) < 0.8
    assert accuracy(codebook, corrected, labels) > accuracy(codebook, values, labels) - 0.03


def test_a_device_that_reads_true_or_has_few_labels_is_left_alone():
    values, labels = readings()
    assert calibrate(trained(), values[::20], labels[::20], np.arange(30)) is None
    assert calibrate(trained(), values[:4] * 2, labels[:4], np.zeros(4, int)) is None
