"""The plug-in inside a real central, on the simulator's clock."""

import json
from dataclasses import replace

import numpy as np
import pytest

from lociq.bandits.messages import PeerQuery
from lociq.bandits.site import SiteSettings
from lociq.fleet.events import Label, Publish
from lociq.fleet.settings import CentralSettings
from lociq.model.model import Model
from lociq.model.train import TrainOptions, train
from lociq.plugins.experts import cases
from lociq.plugins.experts.contexts import ContextSources
from lociq.plugins.experts.plugin import Experts
from lociq.plugins.experts.pool import ExpertFile, ExpertPool
from lociq.plugins.labels import finder
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.labels.search import READINGS_PER_LABEL
from lociq.protocol.terms import Policy
from lociq.sim.replay import Replay, ReplayOptions
from lociq.traces.read import read_traces
from tests.bandits import halves
from tests.support.fleet import listened, small_model
from tests.support.onnx_models import linear


@pytest.fixture
def begin(tmp_path):
    halves.write_models(tmp_path)
    halves.write_trace(tmp_path / "trace.csv", 200)
    model = Model.load(tmp_path / "model.lq")
    trace = read_traces([tmp_path / "trace.csv"], features=model.inputs)

    def start(context="heat", **settings):
        settings = SiteSettings(model.inputs, model.classes, (context,), **settings)
        pool = ExpertPool(model, [ExpertFile(tmp_path / "west.onnx")])
        labels = Labels()
        experts = Experts(labels, pool, ContextSources([context], model), settings, hedged=False)
        options = ReplayOptions(CentralSettings(Policy.RAW))
        return experts, Replay(model, trace, options, [labels, experts])

    return start


def feedback_of(experts):
    return experts.site.learners[0].bandit.window


def test_labels_for_intervals_can_be_repeated_corrected_and_withdrawn(begin):
    experts, replay = begin()
    replay.world.run(until=6000)

    def label(start, end, state):
        replay.world.central.label(Label("d0", start, end, state), 6000)
        return [feedback.results[1] for feedback in feedback_of(experts)]

    first = label(600, 900, "on")
    assert len(first) == 6
    assert label(600, 900, "on") == label(600, 900, "unheard of") == first
    assert label(600, 900, "off") == [not right for right in first]
    assert len(label(725, 725, None)) == 5
    assert label(0, 6000, None) == []
    assert len(label(0, 6000, "on")) <= READINGS_PER_LABEL


def test_a_label_older_than_the_central_s_memory_fetches_its_reading(begin, monkeypatch):
    monkeypatch.setattr(cases, "CACHE_BYTES", 10_000)
    monkeypatch.setattr(finder, "CACHE_BYTES", 1000)
    experts, replay = begin()
    _, west, heat = halves.readings(200, 2)[0][10]
    for at, state in ((3000, "on"), (4000, "on"), (5000, "off")):
        replay.deliver_label(Label("d0", 600, 600, state), at)
        replay.world.run(until=at + 500)
        entries = [(feedback.point, feedback.results[1]) for feedback in feedback_of(experts)]
        assert entries == [((heat,), (west > 0) == (state == "on"))]


def test_requests_are_published_and_can_be_answered_after_a_restart(begin):
    experts, replay = begin(label_cost=1)
    published = listened(replay, Publish)
    replay.world.run(until=1800)
    requests = experts.overview()["label_requests"]
    assert published[-1] == Publish("lq/ask/d0", json.dumps({"requests": requests}).encode(), True)
    saved = experts.save()
    assert experts.save() is None

    again, replay = begin(label_cost=1)
    again.load(saved, 0)
    central = replay.world.central
    for request in requests:
        central.label(Label("d0", request["time"], request["time"], "on"), 1900)
    assert again.overview()["labels_answered"] == len(feedback_of(again)) == len(requests) > 1
    assert central.drain()[-1] == Publish("lq/ask/d0", b"", True)


def test_outside_contexts_come_by_message(begin):
    experts, replay = begin("weather")
    central, reading = replay.world.central, np.zeros(3, np.float32)
    central.receive_side("context", b'{"weather": "rain", "other": []}', 0)
    central.receive_side("context/d1", b'{"weather": 7}', 0)
    for bad in (b"rain", b"[1]", b'{"weather": {}}', b"[" * 50_000, b" " * 70_000):
        central.receive_side("context/d0", bad, 0)
    assert central.counts["refused"] == 5
    assert [experts.sources.values(d, reading, 0) for d in ("d0", "d1")] == [["rain"], [7]]


def test_a_stranger_s_query_gets_no_answer(begin):
    _, replay = begin(lend_to=("north",))
    replay.world.central.receive_side("peer/query/stranger", b"anything", 0)
    assert replay.world.central.drain() == []


def test_the_bytes_that_peers_cost_are_booked_in_the_budget(begin):
    experts, replay = begin(lend_to=("north",))
    central = replay.world.central
    central.receive_side("peer/query/north", PeerQuery(0, "another problem").pack(), 0)
    assert central.controller.summary(0).other_bytes == experts.overview()["peer_bytes"] > 200


def test_experts_stand_aside_for_a_model_with_other_columns(begin):
    experts, replay = begin()
    replay.world.run(until=600)
    replay.world.central.deploy(small_model(), replay.world.now)
    replay.world.central.label(Label("d0", 60, 60, "on"), 600)
    assert "not in use" in experts.overview()["headline"]
    assert not feedback_of(experts)


@pytest.mark.slow
def test_hedge_fuses_a_group_s_members_each_with_its_own_experts(lociq, tmp_path):
    halves.write_trace(tmp_path / "trace.csv", 400)
    trace = read_traces([tmp_path / "trace.csv"], features=halves.FEATURES)
    # Trained on the wrong labels, so that only the expert of `east` can be right.
    roles = TrainOptions(devices=(("e", "east"), ("w", "west"), ("h", "heat")))
    train(replace(trace, label=1 - trace.label), roles).save(tmp_path / "model.lq")
    (tmp_path / "sign.onnx").write_bytes(linear([[-2, 2]]))

    def replay(flags=""):
        words = f"replay model.lq trace.csv --policy raw --label-every 1 --json {flags}"
        return json.loads(lociq(*words.split()).out)

    hedged = replay("--hedge --expert e=sign.onnx --context heat")
    assert replay()["accuracy"] < 0.5
    assert hedged["accuracy"] > 0.62
    assert [a["name"] for a in hedged["experts"]["hedge"]] == ["choice", "e", "w", "h", "vote"]
