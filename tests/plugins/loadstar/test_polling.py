import json

import pytest

from lociq.fleet.settings import CentralSettings
from lociq.plugins.loadstar.need import Measure
from lociq.plugins.loadstar.polling import Polling
from lociq.protocol.terms import Policy
from lociq.sim.replay import Replay, ReplayOptions
from tests.support.fleet import States, feed, small_model, write_csv
from tests.support.groups import group_model, mixed_pumps


def polled(model, trace, measure, share=0.2):
    options = ReplayOptions(CentralSettings(policy=Policy.POLLED))
    return Replay(model, trace, options, [Polling(measure, share)]).run()


@pytest.fixture
def replay(lociq, tmp_path):
    small_model().save(tmp_path / "m.model")

    def run(pumps, *flags):
        write_csv(mixed_pumps(pumps, 400, seed=3), tmp_path / "t.csv")
        return lociq("replay", "m.model", "t.csv", "--json", *flags)

    return run


@pytest.mark.parametrize(
    ("model", "measures"),
    [(small_model, [Measure.Q1, Measure.Q2]), (group_model, [Measure.Q_OBS])],
    ids=["lone", "groups"],
)
@pytest.mark.slow
def test_the_measures_beat_both_rivals_with_as_many_polls(model, measures):
    model, trace = model(), mixed_pumps(8, 500, seed=2)
    rivals = [polled(model, trace, rival) for rival in (Measure.RANDOM, Measure.ROUND_ROBIN)]
    for measure in measures:
        outcome = polled(model, trace, measure)
        polling = outcome.extras["polling"]
        assert outcome.accuracy > max(rival.accuracy for rival in rivals)
        assert {rival.extras["polling"]["polls"] for rival in rivals} == {polling["polls"]}
        assert polling["polled_share"] == pytest.approx(0.2, abs=0.001)
        polls, devices = dict(polling["tables"][0]["rows"]), outcome.devices
        volatile = [f"d{n}" for n in range(devices) if n // len(model.roles) % 4 == 3]
        assert min(polls[name] for name in volatile) > polling["polls"] / devices


def test_a_poll_sees_the_reading_of_its_own_tick():
    model, trace = small_model(), mixed_pumps(4, 150, seed=4)
    options = ReplayOptions(CentralSettings(policy=Policy.RAW))
    everything = Replay(model, trace, options).run()
    assert (polled(model, trace, Measure.ROUND_ROBIN, 1.0).states == everything.states).all()


@pytest.mark.parametrize(("pumps", "flags"), [(1, []), (8, []), (2, ["--poll", "20%"])])
def test_a_budget_is_kept_and_mostly_used(replay, pumps, flags):
    result = replay(pumps, "--policy", "q1", "--budget", "30B/reading", *flags)
    assert 22 < json.loads(result.out)["data_bytes_per_reading"] <= 30


def test_a_device_cap_holds(replay):
    result = replay(4, "--policy", "q1", "--poll", "1", "--device-cap", "20B/reading")
    figures = json.loads(result.out)
    assert 14 < figures["data_bytes_per_reading"] <= 20
    assert figures["accuracy"] > 0.8


def test_lost_polls_and_answers_are_made_up_for(replay):
    assert json.loads(replay(4, "--policy", "q2", "--loss", "10%").out)["accuracy"] > 0.8


def test_poll_needs_a_policy_that_polls(replay):
    result = replay(1, "--poll", "20%")
    assert result.status == 1
    assert "--poll needs a --policy that polls: q1" in result.err


def test_live(mosquitto, spawn, tmp_path):
    small_model().save(tmp_path / "m.model")
    spawn("central", "m.model", "--broker", mosquitto.url, "--policy", "q2", "--poll", "100%")
    words = "--id", "p", "--input", "-", "--backend", "numpy"
    agent = spawn("agent", "--broker", mosquitto.url, *words)
    with States(mosquitto.url) as states:
        for state in ("idle", "pumping"):
            feed(agent, state)
            states.wait_for("p", state=state)
