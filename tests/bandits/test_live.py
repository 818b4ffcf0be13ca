"""Two centrals and an agent as processes, with a labeller that answers requests over MQTT."""

import json
import random

import pytest

from lociq.transport.mqtt.broker import Broker
from tests.bandits import halves
from tests.support.fleet import States
from tests.support.paho_client import paho_client
from tests.support.processes import eventually

HOT_AND_ON = {"east": -1, "west": 1, "heat": 40}


def noisy_line(rng):
    """Values that never change would be taken for stuck sensors."""
    return json.dumps({name: rng.gauss(value, 0.01) for name, value in HOT_AND_ON.items()}) + "\n"


def answer_requests(client, _, message):
    for request in json.loads(message.payload)["requests"] if message.payload else ():
        label = {"subject": request["subject"], "time": request["time"], "state": "on"}
        client.publish(f"north/label/{request['subject']}", json.dumps(label))


@pytest.mark.slow
def test_a_site_borrows_an_expert_and_carries_on_when_the_lender_dies(mosquitto, spawn, tmp_path):
    halves.write_models(tmp_path)

    def start(command, prefix, flags):
        return spawn(
            *command.split(), "--broker", mosquitto.url, "--prefix", prefix, *flags.split()
        )

    south = start("central model.lq", "south", "--expert west.onnx --lend-to north")
    start("central model.lq", "north", "--policy raw --borrow-from south --label-cost 0.01")
    agent = start("agent", "north", "--id boiler --input - --backend numpy")
    rng = random.Random(0)
    labeller = paho_client(Broker.parse(mosquitto.url), "labeller")
    labeller.on_message = answer_requests
    labeller.connect("127.0.0.1", mosquitto.port)

    with States(mosquitto.url, "north") as states:

        def shows(state):
            agent.stdin.write(noisy_line(rng))
            agent.stdin.flush()
            labeller.loop(timeout=0.01)
            return states.get("boiler", {}).get("state") == state

        eventually(lambda: shows("off"))
        labeller.subscribe("north/ask/#")
        eventually(lambda: shows("on"))
        south.kill()
        eventually(lambda: shows("off"))
    labeller.disconnect()
