"""The loop from labels to rollouts, on pumps whose sensors have drifted."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from lociq.cli.plugins.learning import NAMES
from lociq.fleet.events import Label
from lociq.learn.learners import LEARNERS
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.learning.plugin import Learning
from lociq.sim.pumps import FEATURES, TYPICAL
from lociq.sim.replay import Replay, ReplayOptions
from tests.support.direct import DirectFleet, new_agent
from tests.support.fleet import States, feed, sensor_trace, small_model, write_csv
from tests.support.needs import slow
from tests.support.processes import eventually


def drifted(rows=1500):
    """Every sensor has moved most of the way from one state's values to another's."""
    trace = sensor_trace(1, rows, seed=5, dwell_rows=25)
    shift = 0.8 * np.subtract(TYPICAL["cavitating"], TYPICAL["pumping"])
    return replace(trace, values=(trace.values + shift).astype(np.float32))


@pytest.fixture
def replay(lociq, tmp_path, caplog):
    small_model().save(tmp_path / "m.model")

    def run(trace, *flags, learner="auto"):
        write_csv(trace, tmp_path / "t.csv")
        labels = "--learn", learner, "--label-every=5", "--label-delay=50"
        outcome = lociq("replay", "m.model", "t.csv", "--json", *labels, *flags)
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out) | {"warnings": caplog.text}

    return run


def test_the_flag_names_every_learner():
    assert tuple(LEARNERS) == NAMES


@pytest.mark.parametrize("learner", ["auto", *slow(*NAMES)])
def test_labels_win_back_what_drift_took(replay, learner):
    told = replay(drifted(), learner=learner)
    assert told["accuracy"] > told["learning"]["frozen_accuracy"] + 0.03
    assert told["learning"]["rollouts"] and "drift:" in told["warnings"]
    assert told["data_bytes"] > told["labels"]["fetched_bytes"] > 0


def test_without_drift_nothing_is_downloaded_and_nothing_lost(replay):
    told = replay(sensor_trace(1, 3000, seed=5, dwell_rows=25))
    assert told["learning"]["rollouts"] == 0 and "drift:" not in told["warnings"]
    assert told["accuracy"] > told["learning"]["frozen_accuracy"] - 0.005


def test_drift_is_noticed_without_a_label(lociq, tmp_path):
    small_model().save(tmp_path / "m.model")
    write_csv(drifted(6000), tmp_path / "t.csv")
    told = json.loads(lociq("replay", "m.model", "t.csv", "--learn=auto", "--json").out)
    assert "readings of d0 are unlike the training's" in told["learning"]["warnings"][0]


def test_a_warning_names_the_one_device_of_many_that_drifts():
    trace = sensor_trace(20, 5000, seed=5, dwell_rows=500)
    trace.values[trace.source == 7, FEATURES.index("casing_c")] += 60
    labels = Labels()
    learning = Learning(labels, ["bayes"])
    replay = Replay(small_model(), trace, ReplayOptions(), [labels, learning])
    replay.run()
    (warning,) = learning.overview()["warnings"]
    assert f"readings of {replay.subjects[7]} are unlike" in warning
    assert "'casing_c'" in warning and warning in [notice.text for notice in replay.notices]


def test_a_warning_names_the_one_device_whose_labels_disagree():
    fleet = LearningFleet()
    for number in range(1, 12):
        fleet.connect(new_agent(f"b{number}"))
    for _ in range(12):
        fleet.show("pumping")
        for name in fleet.agents:
            really = "idle" if name == "b3" else "pumping"
            fleet.central.label(Label(name, fleet.now, fleet.now, really), fleet.now)
            fleet.settle()
    (warning,) = fleet.learning.overview()["warnings"]
    assert "0% of the last 12 labels of b3 were" in warning


@pytest.mark.parametrize("policy", ["push", *slow("raw")])
def test_no_row_is_decided_by_a_label_that_had_not_arrived(replay, tmp_path, policy):
    def decisions(trace):
        replay(trace, "--decisions=d.csv", "--policy", policy)
        return list(csv.reader((tmp_path / "d.csv").read_text().splitlines()))[1:]

    honest = drifted(1000)
    lying = replace(honest, label=np.append(honest.label[:600], (honest.label[600:] + 1) % 4))
    first, second = decisions(honest), decisions(lying)
    assert first[:655] == second[:655] and first != second


def test_learning_keeps_within_a_budget(replay):
    told = replay(drifted(), "--budget=12B/reading")
    assert told["data_bytes_per_reading"] <= 12 and told["labels"]["found"]


class LearningFleet(DirectFleet):
    def __init__(self, **settings):
        self.labels = Labels()
        self.learning = Learning(self.labels, ["bayes"])
        self.learning.is_expert = True
        super().__init__(new_agent(), plugins=[self.labels, self.learning], **settings)

    def teach(self, looks_like, really):
        self.show(looks_like)
        self.central.label(Label("a", self.now - 9, self.now, really), self.now)
        for _ in range(2):
            self.settle()
            self.wait(0)

    def swap_two_states(self):
        for _ in range(30):
            self.teach("pumping", "cavitating")
            self.teach("cavitating", "pumping")
        self.show("pumping")
        assert self.shown()[1] == "cavitating"


def test_withdrawn_labels_are_unlearned():
    fleet = LearningFleet()
    fleet.swap_two_states()
    fleet.central.label(Label("a", 0.0, fleet.now, None), fleet.now)
    fleet.wait(0)
    fleet.show("pumping")
    assert fleet.shown()[1] == "pumping"
    assert fleet.central.catalog.plans[""].current.id == small_model().id


def test_what_was_learned_outlives_a_restart():
    before, after = LearningFleet(), LearningFleet()
    before.swap_two_states()
    after.central.follow(before.central.catalog.plans[""], after.now)
    after.labels.load(before.labels.save(), after.now)
    after.learning.load(before.learning.save(), after.now)
    rows = np.array(list(TYPICAL.values()), np.float32)
    assert after.learning.overview() == before.learning.overview()
    assert np.array_equal(after.learning.posteriors(rows), before.learning.posteriors(rows))


def test_a_live_central_trains_in_jobs_and_goes_on_meanwhile():
    fleet = LearningFleet(background_jobs=True)
    fleet.runs_jobs = False
    for _ in range(3):
        fleet.teach("pumping", "cavitating")
    assert len(fleet.jobs) == 1 and fleet.learning.overview()["accuracy_on_labels"] == {}
    fleet.show("idle")
    assert fleet.shown()[1] == "idle"

    # What the job has learned is withdrawn before the job comes back.
    fleet.central.label(Label("a", 0.0, fleet.now, None), fleet.now)
    fleet.runs_jobs = True
    fleet.settle()
    assert fleet.learning.overview()["accuracy_on_labels"] == {}
    fleet.swap_two_states()


def test_learners_that_were_saved_before_the_last_labels_catch_up():
    before, after = LearningFleet(), LearningFleet()
    before.teach("pumping", "cavitating")
    learners = before.learning.save()
    before.swap_two_states()
    after.labels.load(before.labels.save(), before.now)
    after.learning.load(learners, before.now)
    for _ in range(4):
        after.wait(before.now)
    accuracies = (fleet.learning.overview()["accuracy_on_labels"] for fleet in (before, after))
    assert next(accuracies) == pytest.approx(next(accuracies))


def test_a_label_from_the_command_line_fetches_its_readings(lociq, mosquitto, spawn, tmp_path):
    small_model().save(tmp_path / "m.model")
    broker = "--broker", mosquitto.url
    spawn("central", "m.model", *broker, "--learn=bayes", "--db=fleet.db")
    feed(spawn("agent", *broker, "--id=a", "--input=-", "--backend=numpy"), "idle")
    with States(mosquitto.url) as states:
        states.wait_for("a", state="idle")

    assert lociq("label", "a", "idle", "--last=30s", *broker).out == "accepted\n"
    eventually(lambda: '"a"' in lociq("export", "readings", "--db=fleet.db").out)
    assert lociq("label", "a", "--withdraw", "--last=1min", *broker).out == "withdrawn\n"
    for words, cause in (
        (("a", "x" * 65), "cannot name a state"),
        (("a", "--withdraw", "--last=1min"), "no label at those times"),
        (("b", "idle"), "no device or group 'b'"),
        (("a", "idle", "--time=2999-01-01"), "in the future"),
        (("a", "idle", "--time=noon"), "no time"),
        (("a",), "STATE or --withdraw"),
        (("a/#", "idle"), "cannot be a device's id"),
    ):
        outcome = lociq("label", *words, *broker)
        assert outcome.status and cause in outcome.err and outcome.err.count("\n") == 1
