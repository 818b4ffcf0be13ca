"""Whatever a plug-in or a model at the centre raises, the fleet goes on."""

import math
from pathlib import Path

import pytest

from lociq.fleet.events import Job, Label, Notice, Status
from lociq.fleet.plugin import Plugin
from lociq.fleet.runner import PAUSE_S
from lociq.protocol.terms import Policy
from tests.support.direct import DirectFleet, new_agent


class FailsOnA(Plugin):
    failing = True

    def on_evidence(self, device, readings, now):
        if self.failing and device.id == "a":
            raise ValueError("no good")


class FailsEverywhere(Plugin):
    name, topics = "failing", ("side/+/#",)

    def next_wake(self):
        return 0.0

    def tick(self, *args):
        raise KeyError("no good")

    on_label = on_message = on_report = overview = save = tick


class Counts(Plugin):
    labels = 0

    def on_label(self, label, now):
        self.labels += 1


def problem_of(fleet, name):
    return fleet.central.devices[name].shown.problem


def test_an_exception_is_that_devices_problem_until_the_call_succeeds():
    plugin = FailsOnA()
    fleet = DirectFleet(new_agent("a"), new_agent("b"), plugins=[plugin])
    fleet.show("idle")
    assert fleet.shown("a") == fleet.shown("b") == (Status.LIVE, "idle")
    assert "FailsOnA.on_evidence failed: ValueError('no good')" in problem_of(fleet, "a")
    assert problem_of(fleet, "b") == ""
    plugin.failing = False
    fleet.show("pumping")
    assert problem_of(fleet, "a") == ""


def test_other_exceptions_become_one_notice_and_later_plugins_still_run():
    counts = Counts()
    central = DirectFleet(plugins=[FailsEverywhere(), counts]).central
    for now in (1.0, 2.0):
        central.tick(now)
        central.label(Label("a", 0, 0, "idle"), now)
        assert central.overviews(now) == {"failing": {}}
        assert central.save_plugins(now) == {}
    assert counts.labels == 2
    assert central.next_wake() == 1.0 + PAUSE_S
    assert [type(event) for event in central.drain()] == [Notice]


@pytest.mark.parametrize(
    ("path", "wanted"), [("side", 0), ("side/a", 1), ("side/a/b/c", 1), ("other/a", 0)]
)
def test_a_plugin_gets_the_messages_that_its_filters_match(path, wanted):
    central = DirectFleet(plugins=[FailsEverywhere()]).central
    central.receive_side(path, b"", 0.0)
    assert central.counts["refused"] == wanted


def test_a_model_that_raises_on_a_reading_leaves_that_device_without_a_state(monkeypatch):
    fleet = DirectFleet(new_agent(), policy=Policy.RAW)
    fleet.show("idle")

    class Raises:
        def posteriors(self, rows):
            raise RuntimeError("NaN in the input")

    with monkeypatch.context() as patch:
        patch.setattr(fleet.central.devices["a"].loaded_model, "opinion", Raises())
        fleet.show("idle")
    assert fleet.shown() == (Status.STALE, None)
    assert "NaN in the input" in problem_of(fleet, "a")
    fleet.show("pumping")
    assert (fleet.shown(), problem_of(fleet, "a")) == ((Status.LIVE, "pumping"), "")


def test_the_example_in_the_docs_works():
    page, names = (Path(__file__).parents[2] / "docs/architecture.md").read_text(), {}
    exec(page.split("```python")[1].split("```")[0], names)
    fleet = DirectFleet(new_agent(), plugins=[names["IdleReadings"]()])
    for state in ("idle", "pumping", "idle"):
        fleet.show(state)
    assert fleet.central.overviews(fleet.now) == {"idle readings": {"headline": "2 readings"}}


def test_slow_work_is_left_to_the_driver_and_its_exception_comes_back():
    plugin, outcomes = Plugin(), []
    central = DirectFleet(plugins=[plugin], background_jobs=True).central
    plugin.host.submit(lambda: math.sqrt(-1), lambda *done: outcomes.append(done), 0.0)
    (job,) = central.drain()
    assert isinstance(job, Job) and not outcomes
    job.run()
    central.finish(job, 5.0)
    assert [(type(outcome), at) for outcome, at in outcomes] == [(ValueError, 5.0)]
