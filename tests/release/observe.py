"""What a program can see of lociq from outside: flags, JSON, topics, routes and files.

`record.py` ran these functions on the release, and the tests run them on the present code. They
use the command line, MQTT and HTTP only, so that they work on both.
"""

import contextlib
import csv
import io
import json
import lzma
import random
import re
import shutil
import subprocess
import time
import urllib.request
import zlib
from pathlib import Path

import paho.mqtt.client as paho

from lociq.cli.main import main
from tests.support.processes import LOCIQ, eventually, free_port, listening

FIRST_RELEASE, LAST_RELEASE = (Path(__file__).parent / name for name in ("e2d9e69", "000ba95"))
COLUMNS = ("a_heat", "a_hum", "b_flow", "b_load")
TYPICAL = {"idle": (20, 1, 5, 3), "running": (60, 6, 40, 9), "worn": (85, 14, 25, 16)}
EXPERT = "--policy raw --expert expert.onnx --context device"
LENDER = "plain.lqmd --db lender.sqlite --prefix south --expert expert.onnx --lend-to lq"
REPLAYS = {
    "push": "plain.lqmd --budget 20B/reading --tls --sleep",
    "pull": "plain.lqmd --policy pull",
    "report": "plain.lqmd --report report.html",
    "rival": "plain.lqmd --policy debounce",
    "learning": "plain.lqmd --learn bayes --label-every 10",
    "experts": f"plain.lqmd {EXPERT} --label-every 10",
    "windows": "windows.lqmd",
    "group": "group.lqmd",
    "health": "health.lqmd",
    "coap": "plain.lqmd --link coap --device-cap 1MB/month",
    "onnx on the device": "onnx-device.lqmd",
    "onnx at the central": "onnx-central.lqmd",
}
TABLES = ("changes", "statuses", "values", "time-in-state", "ledger", "readings", "bins", "devices")
ALERTS = """version = 1

[[alert]]
state = "worn"

[[alert]]
name = "hot"
value = "a_heat"
above = 200
hysteresis = 1
for = "1min"
tags = ["north"]
repeat = "1h"
"""
_NOISE = random.Random(0)


def seen(release):
    return json.loads((release / "seen.json").read_text())


def unpack(release):
    """Copy a release's files into the working folder."""
    shutil.copytree(release, ".", dirs_exist_ok=True)
    for path in Path().glob("*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))


def missing(then, now):
    return sorted(set(then) - set(now))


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
    text = lociq(*command, "--help")
    if "--help-all" in text:
        text = lociq(*command, "--help-all")
    rows = re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE)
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


def assert_decides_as_well(states_then, rows):
    """A budget or a protocol may move each of the trace's five changes by a row."""
    labels = {float(row["time"]): row["label"] for row in table(Path("test.csv").read_text())}
    truth = [labels[float(row["time"])] for row in rows]
    right_then, right_now = (
        sum(state == label for state, label in zip(states, truth, strict=True))
        for states in (states_then.split(" "), [row["state"] for row in rows])
    )
    assert right_now >= right_then - 5 > 0


def bundle_meta(blob):
    """As docs/protocol.md describes the container."""
    body = zlib.decompress(blob[5:])
    return json.loads(body[4 : 4 + int.from_bytes(body[:4])])["meta"]


def image(folder):
    """The flags with which `lociq install` writes into a folder, and touches nothing else."""
    return "--root", folder, "--python", "/opt/lociq/bin/python"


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
        broker = [] if "--broker" in words else ["--broker", self.broker.url]
        command = [*LOCIQ, *map(str, words), *broker]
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

    def ask(self, topic, hex_payload, answer_topic):
        """Publish once, and return the answers so far."""
        self.client.publish(topic, bytes.fromhex(hex_payload))
        time.sleep(0.2)
        return self.heard(answer_topic)

    def shown(self, subject):
        return json.loads([b"{}", *self.heard(f"lq/state/{subject}")][-1] or b"{}")

    def wait_for(self, subject, **fields):
        try:
            eventually(lambda: fields.items() <= self.shown(subject).items())
        except AssertionError:
            raise AssertionError(f"{subject} is {self.shown(subject)}, not {fields}") from None

    def show(self, agent, subject, state, shown_as=None):
        """Feed the agent until the central has its state."""

        def is_shown():
            feed(agent, state, 5)
            time.sleep(0.2)
            shown = self.shown(subject)
            return (shown.get("state"), shown.get("status")) == (shown_as or state, "live")

        try:
            eventually(is_shown)
        except AssertionError:
            raise AssertionError(f"{subject} is {self.shown(subject)}, not {state}") from None

    def http(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        url = f"http://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(url, data, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as answer:
            text = answer.read().decode()
            return json.loads(text) if "json" in answer.headers["Content-Type"] else text

    def plugin(self, name):
        return self.http("/api/v1/plugins").get(name, {})


def reading(state):
    """It leaves no doubt of `state`, and moves a little, as a sound sensor's does."""
    typical = zip(COLUMNS, TYPICAL[state], strict=True)
    return {column: round(_NOISE.gauss(value, 0.3), 2) for column, value in typical}


def feed(agent, state, count=40):
    for _ in range(count):
        print(json.dumps(reading(state)), file=agent.stdin)
    agent.stdin.flush()


def stop(process):
    process.terminate()
    assert process.wait(60) == 0


def live_interface(site):
    """Run a central and one device, and return the names and shapes of all that they offer."""
    options = "--db live.sqlite --budget 50MB/month --learn bayes --home-assistant --value a_heat:5"
    central = site.central(
        "plain.lqmd", *options.split(), "--alerts", "alerts.toml", "--device-metrics"
    )
    agent = site.agent("p1", "--decision-file", "decision.json")
    for state in ("idle", "running", "worn"):
        site.show(agent, "p1", state)
    seen = {"alert": json.loads(eventually(lambda: site.heard("lq/alerts"))[0])}
    feed(agent, "worn")
    label = {"state": "worn", "time": time.time(), "receipt": "r1"}
    site.client.publish("lq/label/p1", json.dumps(label))
    seen["receipt"] = json.loads(eventually(lambda: site.heard("lq/receipt/r1"))[0])
    seen["POST labels"] = site.http("/api/v1/labels", {"subject": "p1", "state": "worn"})
    eventually(lambda: feed(agent, "worn", 1) or site.plugin("learning")["accuracy_on_labels"])
    seen["POST readings"] = site.http("/api/v1/readings/p1", {})
    seen["PATCH"] = site.http("/api/v1/subjects/p1", {"name": "P", "tags": ["north"]}, "PATCH")
    eventually(lambda: site.http("/api/v1/readings/p1"))
    eventually(lambda: len(site.http("/api/v1/history/p1")["spans"]) > 2)
    eventually(lambda: site.http("/api/v1/subjects?tag=north")["items"])
    of_device = ("subjects", "history", "readings", "values", "labels", "explanations")
    for route in ("fleet", "subjects", "plugins", "alerts", "states", "time-in-state"):
        seen[route] = site.http(f"/api/v1/{route}")
    seen |= {f"{route}/p1": site.http(f"/api/v1/{route}/p1") for route in of_device}
    seen["health"] = site.http("/health")
    for command in ("status", "alerts list", "states list"):
        printed = lociq(*command.split(), "--http", site.port, "--json")
        seen[f"lociq {command}"] = json.loads(printed)
    seen["state"] = site.shown("p1")
    seen["discovery"] = json.loads(site.heard("homeassistant/sensor/lociq_lq_2fp1/config")[-1])
    seen["decision"] = json.loads(Path("decision.json").read_text())
    found = {name: shape(value) for name, value in seen.items()}
    found["routes"] = _routes(site.http("/openapi.json"))
    found["metrics"] = _metrics(site.http("/metrics"))
    stop(agent)
    site.wait_for("p1", state=None, status="offline", last_state="worn")
    stop(central)
    # The central's messages to itself are no part of its interface.
    found["topics"] = {m.topic for m in site.messages if not m.topic.startswith("lq/echo/")}
    return {name: sorted(paths) for name, paths in found.items()}


def _routes(openapi):
    """Each route, with each parameter of its query and each field of its body."""

    def names(route):
        body = re.search(r"schemas/(\w+)", json.dumps(route.get("requestBody")))
        fields = openapi["components"]["schemas"][body[1]]["properties"] if body else ()
        return ["", *(parameter["name"] for parameter in route.get("parameters", ())), *fields]

    return {
        f"{method} {path} {name}".strip()
        for path, methods in openapi["paths"].items()
        for method, route in methods.items()
        for name in names(route)
    }


def _metrics(text):
    """Each metric, and each of its labels."""
    series = re.findall(r"^(lociq_\w+)(.*)", text, re.MULTILINE)
    return {
        f"{name} {label}".strip()
        for name, rest in series
        for label in ["", *re.findall(r'(\w+)="', rest)]
    }
