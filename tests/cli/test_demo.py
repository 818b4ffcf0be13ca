import json
import re
import signal
import subprocess
from urllib.request import Request, urlopen

import pytest

from lociq.budget.limit import Budget
from tests.support.processes import eventually


def test_the_demo_beats_raw_and_goes_from_an_empty_central_to_named_states(spawn):
    demo, said = spawn("demo", "--http", "0", stdout=subprocess.PIPE, stderr=subprocess.PIPE), ""
    while "Ctrl-C" not in said and (line := demo.stdout.readline()):
        said += line
    assert "simulated" in said.splitlines()[0]
    raw, ours = (
        re.search(rf"^{name} +([\d.]+) +([\d,]+)", said, re.M)
        for name in ("every reading", "lociq")
    )
    assert float(ours[1]) > float(raw[1]) - 0.01
    assert int(ours[2].replace(",", "")) < int(raw[2].replace(",", "")) / 30
    alone, shared, truly = (
        re.search(rf"^{name} +([\d.]+) +(\d+) *(\S*)$", said, re.M)
        for name in ("a SIM for each", "one site", "truly")
    )
    assert float(shared[1]) == pytest.approx(float(truly[1]), rel=0.01)
    assert shared[2] == truly[2]
    months = [Budget.parse(f"{row[3]}/month").bytes for row in (alone, shared)]
    assert months[1] < months[0] / 2

    api = re.search(r"http://\S+", said)[0] + "api/v1/"

    def ask(path, body=None):
        data = body and json.dumps(body).encode()
        with urlopen(Request(api + path, data, {"Content-Type": "application/json"})) as answer:
            return json.load(answer)

    assert [kind["kind"] for kind in ask("states")["kinds"] if kind["has_model"]] == ["washer"]
    while "on offer" not in said and (line := demo.stdout.readline()):
        said += line
        assert "no further" not in line
    (kind,) = (each for each in ask("states")["kinds"] if each["kind"] != "washer")
    alarms = {state["name"]: state["alarm"] for state in kind["states"]}
    assert alarms == {"cavitating": True, "idle": False, "pumping": False, "worn bearing": True}
    assert ask("subjects/pump-8")["status"] == "unknown"
    eventually(lambda: ask("subjects?status=live&site=")["total"] == 7)
    (site,) = ask("sites")["items"]
    assert (site["id"], site["devices"], sum(site["states"].values())) == ("laundry", 8, 8)
    busiest = ask("subjects?site=laundry&sort=-month")["items"][0]
    assert busiest["name"].startswith("Washer ") and busiest["month"]["running"] > 0

    ask("labels", {"subject": "pump-1", "state": "idle"})
    eventually(lambda: ask("plugins")["labels"]["received"] == 1)
    demo.send_signal(signal.SIGINT)
    assert (demo.wait(60), demo.stderr.read().count("Traceback")) == (0, 0)
