"""A real agent and central, from the bytes of the input to the published state."""

import json
import subprocess
from pathlib import Path

from paho.mqtt import publish

from tests.support.fleet import States
from tests.support.processes import eventually

RULES = """
version = 1
[[state]]
name = "running"
when."pulses/s".above = 5
[[state]]
name = "off"
"""


def test_a_sites_counters_garbage_and_availability(spawn, mosquitto):
    Path("rules.toml").write_text(RULES)
    spawn("central", "rules.toml", "--broker", mosquitto.url, "--db", "c.db")
    spawn(
        *("agent", "--id", "hall", "--broker", mosquitto.url, "--state-dir", "state"),
        *("--input", f"{mosquitto.url}/z/+", "--source", "topic", "--backend", "numpy"),
    )
    sent = iter(range(10**6))

    def state(name):
        command = ["mosquitto_sub", "-p", str(mosquitto.port), "-t", f"lq/state/hall.{name}"]
        shown = subprocess.run([*command, "-C", "1", "-W", "1"], capture_output=True).stdout
        return json.loads(shown or "{}")

    def send(*messages):
        publish.multiple(list(messages), hostname="127.0.0.1", port=mosquitto.port)

    def both_are_known():
        busy = json.dumps({"pulses": 10**9 + 1000 * next(sent)})
        send(("z/press", busy), ("z/fan", '{"pulses": 7}'), ("z/junk", '{"\\ud83d": 1}'))
        return [state(name).get("state") for name in ("press", "fan")] == ["running", "off"]

    eventually(both_are_known)
    send(("z/fan/availability", "offline"))
    eventually(lambda: "offline" in (state("fan").get("problem") or ""))
    assert (state("fan")["state"], state("press")["state"]) == (None, "running")


def test_an_input_that_gives_no_wav_costs_only_its_own_machine(spawn, mosquitto):
    Path("rules.toml").write_text(RULES.replace('"pulses/s"', "power"))
    spawn("central", "rules.toml", "--broker", mosquitto.url, "--db", "c.db")
    spawn(
        *("agent", "--id", "hall", "--broker", mosquitto.url, "--state-dir", "state"),
        *("--input", "mill=wav:cmd:echo this is no sound", "--backend", "numpy"),
        *("--input", "press=cmd:sh -c 'while sleep 0.2; do echo power:9; done'"),
    )
    with States(mosquitto.url) as states:
        states.wait_for("hall.press", state="running", status="live")
        eventually(lambda: "no WAV" in (states.get("hall.mill", {}).get("problem") or ""))
