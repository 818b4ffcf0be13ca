"""What the trainer chooses, and what it promises of the result."""

import numpy as np
import pytest

from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.model.fit import fit_codebook
from lociq.model.forest import rival_forest
from lociq.model.fusion import fuse, group_prior
from lociq.model.hyperparameters import recipe_of
from lociq.model.imported import probability_codebook
from lociq.model.levels import runs
from lociq.model.model import Model
from lociq.model.prices import HeldOutDevice
from lociq.model.rules_file import RulesFile
from lociq.model.scoring import leads, simulate_regret
from lociq.model.train import TrainOptions, train
from tests.agent.test_time import Device
from tests.model.problems import accuracy, blobs, posteriors, trace_of
from tests.model.signals import appliance

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def echoing(seed):
    """Noisy readings in long episodes, with each column three times over."""
    values, labels = blobs(2400, columns=3, noise=0.8, dwell=100, seed=seed)
    return np.tile(values, 3), labels


@pytest.fixture(scope="module")
def model():
    return Model.unpack(train(trace_of(*echoing(0)), TrainOptions(memory=())).pack())


def pushed(codebook, values, price):
    encoder, rows = Encoder(codebook, load_backend()), np.arange(len(values))
    scores, lasting = HeldOutDevice(values, {}).frames(encoder, rows, price)
    return (scores + np.log(codebook.class_weight)).argmax(axis=1).repeat(lasting), len(scores)


def test_confidence_and_validated_accuracy_hold_on_fresh_rows(model):
    values, labels = echoing(1)
    posterior = posteriors(model.roles[0].part.codebook, values)
    right = np.mean(posterior.argmax(axis=1) == labels)
    assert posterior.max(axis=1).mean() == pytest.approx(right, abs=0.04)
    assert model.notes["validation"]["accuracy"] == pytest.approx(right, abs=0.03)


def test_the_price_curve_holds_on_fresh_rows(model):
    values, labels = echoing(1)
    curve = model.curve
    for index in (0, 3, 6, 8):
        states, frames = pushed(model.roles[0].part.codebook, values, curve.prices[index])
        assert frames / len(labels) == pytest.approx(curve.frames_per_reading[index], rel=0.3)
        assert np.mean(states == labels) == pytest.approx(curve.accuracy[index], abs=0.04)
    assert np.interp(curve.best_price, curve.prices, curve.accuracy) > curve.accuracy[0] + 0.15


def test_the_searchs_quick_rule_is_the_devices():
    probabilities = np.random.default_rng(0).dirichlet([0.5] * 3, 2000).astype(np.float32)
    codebook = probability_codebook(probabilities, np.full(3, 1 / 3), np.array([1.0, 2.0, 1.0]))
    states, frames = pushed(codebook, probabilities, 0.5)
    lead = leads(np.log(posteriors(codebook, probabilities)), codebook.class_weight)
    quick, changes = simulate_regret(lead, 0 * states, 0.5 / codebook.class_weight)
    assert np.mean(quick == states) > 0.97
    assert changes == pytest.approx(frames, rel=0.03)


def test_the_stored_recipe_and_sample_give_the_codebook_again(model):
    sample = model.arrays["sample.values"], model.arrays["sample.label"]
    again = fit_codebook(*sample, 3, recipe_of(model)).to_arrays()
    np.testing.assert_equal(again, model.roles[0].part.codebook.to_arrays())


def test_training_twice_gives_the_same_file():
    assert train(trace_of(*blobs(200))).pack() == train(trace_of(*blobs(200))).pack()


def test_a_curved_boundary_is_learned_about_as_well_as_by_the_forest():
    values = np.random.default_rng(0).uniform(-1, 1, (3000, 4)).astype(np.float32)
    labels = (values[:, 0] * values[:, 1] > 0).astype(np.int64)
    model = train(trace_of(values[:1500], labels[:1500]))
    forest = np.mean(rival_forest(model).posteriors(values[1500:]).argmax(axis=1) == labels[1500:])
    ours = accuracy(model.roles[0].part.codebook, values[1500:], labels[1500:])
    assert ours > max(forest - 0.02, 0.93)


def test_an_offset_common_to_a_sources_columns_is_seen_through():
    def offset(offsets, seed):
        values, labels = blobs(150 * len(offsets), columns=6, noise=0.3, seed=seed)
        source = np.arange(len(labels)) // 150
        return trace_of(values + np.array(offsets)[source, None], labels, source)

    model, later = train(offset([-3, -1, 0, 2, 3], 0)), offset([7], 1)
    assert accuracy(model.roles[0].part.codebook, later.values, later.label) > 0.9
    assert np.mean(rival_forest(model).posteriors(later.values).argmax(axis=1) == later.label) < 0.7


@pytest.mark.parametrize("period_s", [2, 10, 60])
def test_a_runs_end_is_told_little_later_than_its_longest_pause(period_s):
    trace = appliance("dishwasher that soaks", 0, days=2, period_s=period_s)
    begins, lengths = runs(is_pause := (trace.label == 1) & (trace.values[:, 0] < 10), trace.source)
    longest_s = lengths[is_pause[begins]].max() * period_s
    running, _ = RulesFile(train(trace).rules_text).states()
    assert longest_s < running.delay_off_s < 1.3 * longest_s


@pytest.mark.parametrize("columns", [2, 6])
@pytest.mark.parametrize("watts", [100, 2000])
def test_a_machine_that_only_stood_by_in_training_may_be_switched_off(columns, watts):
    random, label = np.random.default_rng(0), np.arange(3000) // 50 % 9 // 8
    power = random.normal(np.where(label, watts, 2), np.where(label, 3, 0.4))
    factor, volts, warmth = random.normal([0.3, 230, 25], [0.03, 1, 1], (3000, 3)).T
    factor += 0.6 * label
    values = np.float32([power, power / factor / volts, volts, factor, power / factor, warmth]).T
    model = train(trace_of(values[:, :columns], label))
    off = (values * [0, 0, 1, 0, 0, 1])[:, :columns]
    assert Device(model).feed(np.arange(3000.0), off).history == [(0, model.classes[0])]


def test_a_weighted_alarm_is_not_smoothed_away():
    def alarms(seed):
        labels = (np.arange(3000) % 150 >= 148).astype(np.int64)
        values = np.random.default_rng(seed).normal(2.0 * labels[:, None], size=(3000, 2))
        return values.astype(np.float32), labels

    (values, labels), recalls = alarms(1), []
    for weight in (1, 50):
        model = train(trace_of(*alarms(0)), TrainOptions(class_weights={"c1": weight}))
        states, _ = pushed(model.roles[0].part.codebook, values, price=2)
        recalls.append(states[labels == 1].mean())
    assert recalls[0] < 0.3
    assert recalls[1] > 0.75
    assert np.mean(states == labels) > 0.7


@pytest.mark.slow
def test_devices_that_say_the_same_are_not_counted_twice():
    def group(seed):
        values, labels = blobs(2000, columns=4, classes=2, noise=1.0, seed=seed)
        return np.hstack([values[:, :2]] * 3 + [values[:, 2:]]), labels

    devices = tuple((name, f"x[{2 * i}{2 * i + 1}]") for i, name in enumerate("abcd"))
    model = train(trace_of(*group(0)), TrainOptions(devices=devices))
    *echoes, own = (role.weight for role in model.roles)
    assert max(echoes) < own
    assert all(role.part.member for role in model.roles)

    values, labels = group(1)
    members = [
        (role.weight, np.log(posteriors(role.part.codebook, values[:, 2 * i : 2 * i + 2])))
        for i, role in enumerate(model.roles)
    ]
    odds = np.exp(fuse(group_prior(model), members))
    right = np.mean(odds.argmax(axis=1) == labels)
    assert right > max(model.notes["validation"]["alone"]) + 0.04
    assert np.mean(odds.max(axis=1) / odds.sum(axis=1)) == pytest.approx(right, abs=0.03)
    assert rival_forest(model, "d").posteriors(values[:, 6:]).shape == (2000, 2)


@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 1], [0, 1, 2, 3, 4], [0] * 50 + [1]])
def test_the_smallest_traces_train(labels):
    model = train(trace_of(np.array(labels)[:, None], labels))
    assert model.notes["rows"] == np.bincount(labels).tolist()
    assert accuracy(model.roles[0].part.codebook, [[0]], 0) == 1


@pytest.mark.parametrize("classes", [2, 19, 255])
def test_the_probability_codebook_gives_probabilities_back(classes):
    probabilities = np.random.default_rng(0).dirichlet([1 / classes] * classes, 300)
    codebook = probability_codebook(probabilities, probabilities.mean(axis=0), np.ones(classes))
    assert np.abs(posteriors(codebook, probabilities) - probabilities).max() < 0.05
