"""What a program can see of lociq from outside: flags, JSON, topics, routes and files.

`record.py` ran these functions on the release, and the tests run them on the present code. They
use the command line, MQTT and HTTP only, so that they work on both.
"""

import contextlib
import csv
import io
import json
import re
import subprocess
import time
import urllib.request
from pathlib import Path

import paho.mqtt.client as paho

from lociq.cli.main import main
from tests.support.processes import LOCIQ, eventually, free_port, listening

RELEASE = Path(__file__).parent / "e2d9e69"
COLUMNS = ("a_heat", "a_hum", "b_flow", "b_load")
TYPICAL = {"idle": (20, 1, 5, 3), "running": (60, 6, 40, 9), "worn": (85, 14, 25, 16)}
EXPERT = "--policy raw --expert expert.onnx --context device"
REPLAYS = {
    "push": "plain.lqmd --budget 20B/reading --tls --sleep",
    "pull": "plain.lqmd --policy pull",
    "report": "plain.lqmd --report report.html",
    "rival": "plain.lqmd --policy debounce",
    "learning": "plain.lqmd --learn bayes --label-every 10",
    "experts": f"plain.lqmd {EXPERT} --label-every 10",
    "windows": "windows.lqmd",
    "group": "group.lqmd",
    "onnx on the device": "onnx-device.lqmd",
    "onnx at the central": "onnx-central.lqmd",
}
TABLES = ("changes", "statuses", "ledger", "readings", "bins")


def lociq(*words):
    """Run a command in this process, and return what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    assert not status, words
    return out.getvalue()


def flags(*command):
    """The flags in a command's help, with `=` after those that need a value."""
    rows = re.findall(r"^  (-\S.*?)(?:  |$)", lociq(*command, "--help"), re.MULTILINE)
    forms = [row.split(", ") for row in rows]
    # From Python 3.13 on, only a flag's last form shows its value.
    return sorted(
        form.split()[0] + "=" * bool(re.match(r"\S+ [^\[]", row[-1]))
        for row in forms
        for form in row
    )


def shape(value, path=""):
    """Every path into a JSON value, and the type found there unless it is null."""
    kinds = {dict: "object", list: "array", str: "text", bool: "boolean"}
    found = {path} if value is None else {path, f"{path}: {kinds.get(type(value), 'number')}"}
    if isinstance(value, dict):
        found.update(*(shape(item, f"{path}.{key}") for key, item in value.items()))
    elif isinstance(value, list):
        found.update(*(shape(item, f"{path}[]") for item in value))
    return found


def replay(name):
    """The JSON and the decisions of one of `REPLAYS`."""
    model, *more = REPLAYS[name].split()
    printed = lociq("replay", model, "test.csv", *more, "--json", "--decisions", "decisions.csv")
    return json.loads(printed), table(Path("decisions.csv").read_text())


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def exports(database):
    return {name: table(lociq("export", name, "--db", database)) for name in TABLES}


class Site(contextlib.ExitStack):
    """Processes around one broker, and a client that hears every message."""

    def __init__(self, broker):
        super().__init__()
        self.broker, self.messages, self.port = broker, [], free_port()
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda *args: self.messages.append(args[2])
        self.client.connect("127.0.0.1", broker.port)
        self.client.subscribe("#")
        self.client.loop_start()
        self.callback(self.client.disconnect)

    def start(self, *words, **options):
        command = [*LOCIQ, *map(str, words), "--broker", self.broker.url]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, **options)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def central(self, *words):
        self.messages.clear()
        process = self.start("central", *words, "--http", self.port)
        eventually(lambda: self.heard("lq/status/central")[-1:] == [b"online"])
        eventually(lambda: listening(self.port))
        return process

    def agent(self, name, *words, **options):
        fixed = ("--id", name, "--input", "-", "--backend", "numpy", "--state-dir", name)
        return self.start("agent", *fixed, *words, **options)

    def heard(self, topic):
        return [message.payload for message in list(self.messages) if message.topic == topic]

    def shown(self, subject):
        return json.loads([b"{}", *self.heard(f"lq/state/{subject}")][-1] or b"{}")

    def wait_for(self, subject, **fields):
        try:
            eventually(lambda: fields.items() <= self.shown(subject).items())
        except AssertionError:
            raise AssertionError(f"{subject} is {self.shown(subject)}, not {fields}") from None

    def http(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, headers)
        with urllib.request.urlopen(request, timeout=60) as answer:
            text = answer.read().decode()
            return json.loads(text) if "json" in answer.headers["Content-Type"] else text

    def plugin(self, name):
        return self.http("/api/v1/plugins").get(name, {})


def feed(agent, state, count=40):
    """Readings that leave no doubt of `state`, and move a little, as a sound sensor's do."""
    for row in range(count):
        values = [value + (row % 5 - 2) / 10 for value in TYPICAL[state]]
        print(json.dumps(dict(zip(COLUMNS, values, strict=True))), file=agent.stdin)
    agent.stdin.flush()


def stop(process):
    process.terminate()
    assert process.wait(60) == 0


def live_interface(site):
    """Run a central and one device, and return the names and shapes of all that they offer."""
    options = "--db live.sqlite --budget 50MB/month --learn bayes --home-assistant"
    central = site.central("plain.lqmd", *options.split())
    agent = site.agent("p1", "--decision-file", "decision.json")
    for state in ("idle", "running"):
        feed(agent, state)
        site.wait_for("p1", state=state, status="live")
    label = {"state": "running", "time": time.time(), "receipt": "r1"}
    site.client.publish("lq/label/p1", json.dumps(label))
    seen = {"receipt": json.loads(eventually(lambda: site.heard("lq/receipt/r1"))[0])}
    seen["POST labels"] = site.http("/api/v1/labels", {"subject": "p1", "state": "running"})
    eventually(lambda: site.plugin("learning")["accuracy_on_labels"])
    seen["POST readings"] = site.http("/api/v1/readings/p1", {})
    eventually(lambda: site.http("/api/v1/readings/p1"))
    eventually(lambda: len(site.http("/api/v1/history/p1")["spans"]) > 1)
    for route in ("fleet", "subjects", "subjects/p1", "history/p1", "readings/p1", "plugins"):
        seen[route] = site.http(f"/api/v1/{route}")
    seen["health"] = site.http("/health")
    seen["status"] = json.loads(lociq("status", "--http", site.port, "--json"))
    seen["state"] = site.shown("p1")
    seen["discovery"] = json.loads(site.heard("homeassistant/sensor/lociq_lq_2fp1/config")[-1])
    seen["decision"] = json.loads(Path("decision.json").read_text())
    found = {name: shape(value) for name, value in seen.items()}
    found["routes"] = _routes(site.http("/openapi.json"))
    found["metrics"] = set(re.findall(r"^lociq_\S+", site.http("/metrics"), re.MULTILINE))
    stop(agent)
    site.wait_for("p1", state=None, status="offline", last_state="running")
    stop(central)
    # The central's messages to itself are no part of its interface.
    found["topics"] = {m.topic for m in site.messages if not m.topic.startswith("lq/echo/")}
    return {name: sorted(paths) for name, paths in found.items()}


def _routes(openapi):
    return {
        f"{method} {path} {parameter['name']}".strip()
        for path, methods in openapi["paths"].items()
        for method, route in methods.items()
        for parameter in [{"name": ""}, *route.get("parameters", [])]
    }
