"""A site as a user runs it: one agent, mosquitto and a central."""

import json

import numpy as np

from lociq.sim.pumps import FEATURES, TYPICAL
from tests.support.fleet import States, small_model
from tests.support.processes import eventually


def test_one_agent_serves_several_machines_and_goes_offline_with_them(
    spawn, mosquitto, lociq, tmp_path
):
    small_model().save(tmp_path / "m.model")
    spawn("central", "m.model", "--broker", mosquitto.url, "--db", "fleet.db")
    words = "--id", "hall", "--source", "unit", "--input", "-", "--decision-file", "decisions"
    agent, noise = spawn("agent", "--broker", mosquitto.url, *words), np.random.default_rng(0)

    def shows(machines):
        for unit, state in machines.items():
            row = TYPICAL[state] * noise.normal(1, 1e-3, len(FEATURES))
            print(
                json.dumps({"unit": unit, **dict(zip(FEATURES, row, strict=True))}),
                file=agent.stdin,
            )
        agent.stdin.flush()
        return all(states.get(f"hall.{u}", {}).get("state") == s for u, s in machines.items())

    with States(mosquitto.url) as states:
        eventually(lambda: shows({"a": "idle", "b": "pumping"}))
        eventually(lambda: shows({"a": "pumping", "b": "pumping", "c": "idle"}))
        lines = map(json.loads, (tmp_path / "decisions").read_text().splitlines())
        assert {line["source"]: line["state"] for line in lines}.items() >= {"a": "pumping"}.items()
        agent.kill()
        for unit in "abc":
            states.wait_for(f"hall.{unit}", status="offline")
    eventually(lambda: '"hall.c","idle"' in lociq("export", "changes", "--db", "fleet.db").out)
