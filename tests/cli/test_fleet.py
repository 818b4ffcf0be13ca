"""The central and its agents as separate processes, seen by a plain MQTT client."""

import json
import signal
import subprocess

import psutil
import pytest

from lociq.agent import Device
from lociq.protocol.topics import Topics
from lociq.sim.pumps import FEATURES, TYPICAL
from lociq.transport.mqtt.broker import Broker
from tests.support.fleet import States, csv_lines_of, feed, small_model
from tests.support.paho_client import paho_client
from tests.support.processes import eventually


@pytest.fixture
def fleet(mosquitto, spawn, tmp_path):
    small_model().save(tmp_path / "m.model")

    class Fleet:
        @staticmethod
        def central(*flags):
            return spawn("central", "m.model", "--broker", mosquitto.url, *flags)

        @staticmethod
        def agent(name, *flags, **options):
            words = ("--broker", mosquitto.url, "--id", name, "--input", "-", "--backend", "numpy")
            return spawn("agent", *words, *flags, **options)

    with States(mosquitto.url) as Fleet.states:
        yield Fleet


def test_states_statuses_and_bad_frames(fleet, mosquitto):
    early = fleet.agent("early", "--backend", "numba")
    feed(early, "idle")
    fleet.central()
    table, brief = fleet.agent("table"), fleet.agent("brief", "--stale-after", "2s")
    table.stdin.write(",".join(FEATURES) + "\n" + csv_lines_of("pumping", 30))
    table.stdin.flush()
    feed(brief, "cavitating")

    assert fleet.states.wait_for("early", state="idle", status="live")["confidence"] > 0.9
    fleet.states.wait_for("table", state="pumping", status="live")
    fleet.states.wait_for("brief", state=None, status="stale", last_state="cavitating")

    vandal = paho_client(Broker.parse(mosquitto.url), "vandal")
    vandal.connect("127.0.0.1", mosquitto.port)
    vandal.loop_start()
    for junk in (b"", b"\xff" * 9, b"\x11\x01", b"\x10" * 300_000):
        for topic in (Topics().uplink("table"), Topics().downlink("early")):
            vandal.publish(topic, junk, qos=1).wait_for_publish()
    vandal.disconnect()
    feed(early, "worn bearing")
    fleet.states.wait_for("early", state="worn bearing")
    assert fleet.states["table"]["state"] == "pumping"

    early.send_signal(signal.SIGKILL)
    table.stdin.close()
    fleet.states.wait_for("early", state=None, status="offline")
    fleet.states.wait_for("table", state=None, status="offline", last_state="pumping")
    assert table.wait(30) == 0


@pytest.mark.parametrize("policy", ["pull", "raw"])
def test_the_other_policies(fleet, policy):
    fleet.central("--policy", policy, "--units", 200)
    agent = fleet.agent("a")
    for state in ("idle", "worn bearing"):
        feed(agent, state, 3)
        fleet.states.wait_for("a", state=state, status="live")


def test_a_sleeper_hangs_up_and_wakes_for_a_change(fleet):
    central = fleet.central()
    feed(fleet.agent("awake"), "idle")
    fleet.states.wait_for("awake", state="idle")
    sleeper = fleet.agent("s", "--sleep")
    feed(sleeper, "idle")
    fleet.states.wait_for("s", state="idle", status="asleep")
    process = psutil.Process(sleeper.pid)
    eventually(lambda: not process.net_connections())
    feed(sleeper, "pumping")
    fleet.states.wait_for("s", state="pumping", status="asleep")
    assert central.poll() is None


def test_a_cached_model_decides_with_no_broker(fleet, mosquitto):
    fleet.central()
    first = fleet.agent("a")
    feed(first, "idle")
    fleet.states.wait_for("a", state="idle")
    first.kill()
    mosquitto.kill()

    second = fleet.agent("a", "--decision-file", "-", stdout=subprocess.PIPE)
    feed(second, "cavitating")
    assert json.loads(second.stdout.readline())["state"] == "cavitating"
    mosquitto.start()
    fleet.states.wait_for("a", state="cavitating", status="live")


def test_the_python_api(fleet, mosquitto):
    fleet.central()
    seen = []
    with Device(mosquitto.url, "driver", on_change=seen.append) as device:
        assert device.state is None
        device.feed(dict(zip(FEATURES, TYPICAL["idle"], strict=True)) | {"spare": None})
        fleet.states.wait_for("driver", state="idle")
        assert device.state == "idle"
        assert device.confidence > 0.9
    assert seen == ["idle", None]
    with pytest.raises(RuntimeError, match="closed"):
        device.feed({})
