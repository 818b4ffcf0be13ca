"""Real workers, a real central and a real agent, over mosquitto."""

import json
import subprocess
from contextlib import closing

import numpy as np
import pytest

from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message
from tests.support.cascades import NAMES, expected_states, readings, states_in
from tests.support.fleet import States
from tests.support.processes import eventually


def start_worker(spawn, plan, name, broker):
    words = ("cascade", "worker", plan, "--stage", name, "--broker", broker.url)
    worker = spawn(*words, stdout=subprocess.PIPE)
    assert worker.stdout.readline().startswith("Running")
    return worker


@pytest.mark.slow
def test_three_workers_reorder_after_a_shift_and_judge_each_reading_once(
    lociq, planned, spawn, mosquitto, caplog
):
    plan = planned("rack", "rack", "rack")
    assert json.loads(plan.read_text())["order"] == ["c", "b", "a"]
    # First `c` rejects most readings, as planned. Then it rejects none, and `a` nearly all.
    rows = np.vstack([readings(1, 2000, (2, 1, -1.5))[0], readings(2, 60_000, (-2, 3, 3))[0]])
    np.savetxt("shift.csv", rows, "%.9g", ",", header=",".join(NAMES), comments="")
    workers = {name: start_worker(spawn, plan, name, mosquitto) for name in NAMES}

    words = ("--broker", mosquitto.url, "--decisions", "out.csv", "--json")
    found = json.loads(lociq("cascade", "run", plan, "shift.csv", *words).out)
    orders = [text.split(": ")[1] for text in caplog.messages if "reordered" in text]
    assert orders[-1].startswith("a, ")
    assert states_in("out.csv") == expected_states(plan, rows)
    for name, worker in workers.items():
        worker.terminate()
        reached = round(found["reach"][name] * len(rows))
        assert worker.stdout.read() == f"Judged {reached} readings.\n"


def test_a_reading_goes_from_the_agent_to_the_central_to_a_worker_that_may_die(
    lociq, planned, spawn, mosquitto
):
    plan, broker = planned("device", "central", "rack"), ("--broker", mosquitto.url)
    lociq("cascade", "pack", plan, "-o", "packed.model")
    worker = start_worker(spawn, plan, "c", mosquitto)
    central = spawn(
        "central", "packed.model", "--policy", "cascade", *broker, stderr=subprocess.PIPE
    )
    agent = spawn("agent", "--id", "d1", "--input", "-", "--backend", "numpy", *broker)
    listener, verdicts = Link(Broker.parse(mosquitto.url), "alarm", ["lq/verdict/d1"]), []

    def feed(*values):
        print(json.dumps(dict(zip(NAMES, values, strict=True))), file=agent.stdin, flush=True)

    def heard():
        events = listener.poll(0.05)
        verdicts.extend(json.loads(e.payload)["state"] for e in events if isinstance(e, Message))
        return verdicts

    with States(mosquitto.url) as states, closing(listener):
        eventually(lambda: heard() or listener.connected)
        eventually(lambda: feed(-2, 2, 2) or heard() or states.get("d1", {}).get("state") == "0")
        for values, state in [((2, 2, 2), "1"), ((2, -2, 2), "0"), ((2, 2, 3), "1")]:
            feed(*values)
            states.wait_for("d1", state=state)

        worker.kill()
        assert any("'c'" in line and "has no worker" in line for line in central.stderr)
        feed(2, 2, -2)
        states.wait_for("d1", state="unchecked")
        start_worker(spawn, plan, "c", mosquitto)
        states.wait_for("d1", state="0")
        eventually(lambda: len(heard()) == 4)
    assert verdicts == ["1", "0", "1", "0"]
