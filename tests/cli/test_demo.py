import json
import re
import signal
import subprocess
from urllib.request import Request, urlopen

from tests.support.processes import eventually


def test_the_demo_beats_raw_and_goes_from_an_empty_central_to_named_states(spawn):
    demo, said = spawn("demo", "--http", "0", stdout=subprocess.PIPE), ""
    while "Ctrl-C" not in said and (line := demo.stdout.readline()):
        said += line
    assert "simulated" in said.splitlines()[0]
    raw, ours = (
        re.search(rf"^{name} +([\d.]+) +([\d,]+)", said, re.M)
        for name in ("every reading", "lociq")
    )
    assert float(ours[1]) > float(raw[1]) - 0.01
    assert int(ours[2].replace(",", "")) < int(raw[2].replace(",", "")) / 30

    api = re.search(r"http://\S+", said)[0] + "api/v1/"

    def ask(path, body=None):
        data = body and json.dumps(body).encode()
        with urlopen(Request(api + path, data, {"Content-Type": "application/json"})) as answer:
            return json.load(answer)

    assert not any(kind["has_model"] for kind in ask("states")["kinds"])
    while "on offer" not in said and (line := demo.stdout.readline()):
        said += line
        assert "no further" not in line
    (kind,) = ask("states")["kinds"]
    alarms = {state["name"]: state["alarm"] for state in kind["states"]}
    assert alarms == {"cavitating": True, "idle": False, "pumping": False, "worn bearing": True}
    assert ask("subjects/pump-8")["status"] == "unknown"
    eventually(lambda: ask("subjects?status=live")["total"] == 7)

    ask("labels", {"subject": "pump-1", "state": "idle"})
    eventually(lambda: ask("plugins")["labels"]["received"] == 1)
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0
