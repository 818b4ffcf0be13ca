"""A real fleet through a broker that shares no code with mosquitto, and over WebSockets."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.fleet import States, feed, small_model
from tests.support.needs import program
from tests.support.processes import eventually, free_port, listening

NATS = """
server_name: test
listen: "127.0.0.1:{own}"
jetstream {{ store_dir: nats }}
mqtt {{ listen: "127.0.0.1:{mqtt}" }}
websocket {{
    listen: "127.0.0.1:{wss}"
    tls {{ cert_file: fleet/broker/server.crt, key_file: fleet/broker/server.key }}
}}
"""


@pytest.fixture
def nats(lociq):
    """The flags that reach it, by scheme."""
    lociq("secure", "fleet", "--host", "127.0.0.1")
    ports = {name: free_port() for name in ("own", "mqtt", "wss")}
    Path("nats.conf").write_text(NATS.format(**ports))
    command = [program("nats-server"), "-c", "nats.conf"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server, ExitStack() as stack:
        stack.callback(server.kill)
        eventually(lambda: all(map(listening, ports.values())))
        yield {
            "mqtt": ("--broker", f"mqtt://127.0.0.1:{ports['mqtt']}"),
            "wss": (
                "--broker",
                f"wss://127.0.0.1:{ports['wss']}/mqtt",
                "--ca-file",
                "fleet/ca.crt",
            ),
        }


def test_a_fleet_runs_through_nats_and_survives_kill_9(nats, spawn):
    small_model().save(Path("m.model"))
    central = spawn("central", "m.model", *nats["mqtt"])
    with States(nats["mqtt"][1]) as states:
        agents = {
            scheme: spawn("agent", *flags, "--id", scheme, "--input", "-", "--backend", "numpy")
            for scheme, flags in nats.items()
        }

        def all_become(state):
            for name, agent in agents.items():
                feed(agent, state)
                states.wait_for(name, state=state, status="live")

        all_become("idle")
        central.kill()
        central.wait()
        spawn("central", "m.model", *nats["mqtt"])
        all_become("pumping")
        for name, agent in agents.items():
            agent.kill()
            states.wait_for(name, state=None, status="offline")
