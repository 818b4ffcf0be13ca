"""Write the folder 000ba95/ from seeded data, with the code of that commit.

    git worktree add ../release 000ba95
    PYTHONPATH=../release/edge:../release/central:../release/firmware_sim:../release/tools \\
        python -m tests.release.record

What it wrote is committed and stands for files that users hold. Never write it with later code.
"""

import contextlib
import json
import lzma
import os
import shutil
import sqlite3
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lociq.agent import storage
from lociq.agent.models import PartialModel
from lociq.model.model import Model
from lociq.transport.coap import keys
from tests.release import observe
from tests.release.observe import (
    COLUMNS,
    EXPERT,
    FIRST_RELEASE,
    LAST_RELEASE,
    TYPICAL,
    Site,
    feed,
    lociq,
    stop,
)
from tests.support import onnx_models
from tests.support.processes import Mosquitto, eventually

COMMANDS = [
    *("demo", "record", "train", "replay", "central", "agent", "secure", "install agent"),
    *("install central", "doctor", "status", "export", "rollout", "label", "cascade plan"),
    *("cascade run", "cascade pack", "cascade worker", "gateway", "install gateway", "devices"),
    *(f"alerts {action}" for action in ("test", "list", "ack", "mute", "unmute")),
    *(f"states {action}" for action in ("list", "find", "rename", "merge", "split", "alarm")),
    *(f"states {action}" for action in ("rollout", "accept", "dismiss", "calibrate")),
]
MODELS = {
    "plain": "",
    "weighted": "--weight worn=5",
    "windows": "--window 4s",
    "health": "--where label=running",
    "group": "--device a=a_* --device b=b_*",
    "onnx-device": "--onnx expert.onnx --onnx-at device",
    "onnx-central": "--onnx expert.onnx --onnx-at central",
}
LEARNT = ("received", "labels", "refits", "accuracy_on_labels")
QUERY = """miss_cost = 10
false_alarm_cost = 1
delay_cost = 0.1
""" + "".join(
    f'\n[[stage]]\nname = "{name}"\nmodel = "{name}.onnx"\nlabel = "is_{name}"\ncost_ms = 0.4\n'
    for name in "xy"
)


def write_trace(path, seed, rows):
    rng = np.random.default_rng(seed)
    labels = np.array(list(TYPICAL))[np.arange(rows) // 40 % len(TYPICAL)]
    values = np.array([TYPICAL[label] for label in labels]) + rng.normal(0, 1.5, (rows, 4))
    lines = [",".join(["time", *COLUMNS, "label"])]
    for second, (row, label) in enumerate(zip(values, labels, strict=True)):
        lines.append(",".join([str(second), *(f"{value:.2f}" for value in row), label]))
    Path(path).write_text("\n".join(lines) + "\n")
    return values, labels


def models():
    write_trace("test.csv", seed=1, rows=240)
    forest = onnx_models.forest(*write_trace("train.csv", seed=0, rows=360), trees=3)
    Path("expert.onnx").write_bytes(forest)
    printed = {
        name: lociq("train", "train.csv", "-o", f"{name}.lqmd", *options.split())
        for name, options in MODELS.items()
    }
    assert all(printed.values())
    return {name: Model.load(Path(f"{name}.lqmd")).id for name in MODELS}


def cascade():
    rng = np.random.default_rng(2)
    hidden = rng.standard_normal((200, 2)) + 0.4
    rows = np.c_[np.arange(200), hidden + rng.normal(0, 0.3, hidden.shape), hidden > 0]
    np.savetxt("cascade.csv", rows, "%.4g", ",", header="time,x,y,is_x,is_y", comments="")
    for name, weights in zip("xy", 4 * np.eye(2), strict=True):
        Path(f"{name}.onnx").write_bytes(onnx_models.linear(weights[:, None], then="Sigmoid"))
    Path("query.toml").write_text(QUERY)
    lociq("cascade", "plan", "query.toml", "cascade.csv", "-o", "plan.json")
    lociq("cascade", "pack", "plan.json", "-o", "cascade.lqmd")
    ran = lociq("cascade", "run", "plan.json", "cascade.csv", "--json", "--decisions", "out.csv")
    states = [row["state"] for row in observe.table(Path("out.csv").read_text())]
    return {"json": sorted(observe.shape(json.loads(ran))), "states": " ".join(states)}


def replays():
    found = {name: observe.replay(name) for name in observe.REPLAYS}
    return {
        name: {
            "json": sorted(observe.shape(figures)),
            "columns": list(rows[0]),
            "states": " ".join(row["state"] for row in rows),
        }
        for name, (figures, rows) in found.items()
    }


def workers(site):
    """A dispatcher's first job for a worker, and the answer."""
    query = QUERY.replace("cost_ms = 0.4", 'cost_ms = 0.4\nnode = "rack"')
    Path("rack.toml").write_text(f'{query}\n[[node]]\nname = "rack"\n')
    lociq("cascade", "plan", "rack.toml", "cascade.csv", "-o", "rack.json")
    started = [site.start("cascade", "worker", "rack.json", "--stage", name) for name in "xy"]
    lociq("cascade", "run", "rack.json", "cascade.csv", "--broker", site.broker.url)
    for worker in started:
        worker.kill()
    jobs = [m for m in site.messages if "/work/" in m.topic and _kind(m.payload) == "Job"]
    job = jobs[0]
    answer = next(m for m in jobs if m.topic != job.topic)
    return {"job": [job.topic, job.payload.hex()], "answer": [answer.topic, answer.payload.hex()]}


def _kind(payload):
    return observe.bundle_meta(payload)["kind"]


def peers(site):
    """A borrower's query, and the lender's answer."""
    lender = site.start("central", *observe.LENDER.split())
    options = "--db borrower.sqlite --policy raw --borrow-from south"
    borrower, agent = site.central("plain.lqmd", *options.split()), site.agent("borrower")
    site.show(agent, "borrower", "idle")
    answers = eventually(lambda: feed(agent, "idle", 1) or site.heard("lq/peer/answer/south"))
    number = observe.bundle_meta(answers[0])["n"]
    query = next(
        q for q in site.heard("south/peer/query/lq") if observe.bundle_meta(q)["n"] == number
    )
    for process in (agent, borrower, lender):
        stop(process)
    return {"query": query.hex(), "answer": answers[0].hex()}


def stored(name, words, **more):
    """Pack a database, and say what it holds."""
    exports = {key: rows[:12] for key, rows in observe.exports(f"{name}.sqlite").items()}
    with contextlib.closing(sqlite3.connect(f"{name}.sqlite")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        saved = [blob[:4].decode() for (blob,) in connection.execute("SELECT saved FROM plugins")]
    Path(f"{name}.sqlite.xz").write_bytes(lzma.compress(Path(f"{name}.sqlite").read_bytes()))
    return {"central": words, "formats": sorted(saved), "exports": exports, **more}


def feed_evenly(agent, state, count):
    for _ in range(count):
        feed(agent, state, 1)
        time.sleep(0.01)


def label_each_state(site, agent, name, rounds):
    for state in [*TYPICAL] * rounds:
        site.show(agent, name, state)
        start = time.time()
        feed_evenly(agent, state, 200)
        site.http("/api/v1/labels", {"subject": name, "state": state, "start": start})
        time.sleep(2)


def database(site, name, options):
    """A history with labels, learners, a staged model, a name, an open alert and a mute."""
    words = ["plain.lqmd", "--db", f"{name}.sqlite", "--alerts", "alerts.toml", *options.split()]
    central, agent = site.central(*words), site.agent(name)
    label_each_state(site, agent, name, rounds=2)
    lociq("rollout", "weighted.lqmd", "--percent", 1, "--db", f"{name}.sqlite")
    lociq("devices", name, "--name", "Inlet", "--tag", "north", "--note", "é", "--db", words[2])
    eventually(lambda: feed(agent, "worn", 1) or site.http("/api/v1/alerts")["open"])
    time.sleep(4)
    plugins = site.http("/api/v1/plugins")
    stop(agent)
    site.wait_for(name, status="offline")
    if name == "experts":
        site.http("/api/v1/mutes", {"subject": name, "for": "7d", "reason": "new seals"})
    alerts = site.http("/api/v1/alerts")["open"]
    stop(central)
    learnt = {
        plugin: {key: facts[key] for key in LEARNT if key in facts}
        for plugin, facts in plugins.items()
    }
    return stored(name, words, plugins=learnt, alerts=alerts)


def day_one(site):
    """A sample, states that were found, named and rolled out, and a calibration."""
    words = ["--db", "states.sqlite"]
    central, agent = site.central(*words), site.agent("states")

    def kind():
        return next(iter(site.http("/api/v1/states")["kinds"]), {})

    while (kind().get("sample") or {}).get("readings", 0) < 512:
        for state in TYPICAL:
            feed_evenly(agent, state, 40)
    lociq("states", "find", 3, "--http", site.port)
    by_heat = sorted(kind()["states"], key=lambda state: state["typical"]["a_heat"][1])
    for found, name in zip(by_heat, TYPICAL, strict=True):
        lociq("states", "rename", found["name"], name, "--http", site.port)
    lociq("states", "alarm", "worn", "--http", site.port)
    lociq("states", "rollout", "--http", site.port)
    label_each_state(site, agent, "states", rounds=1)
    lociq("states", "calibrate", "states", "--http", site.port)
    eventually(lambda: site.http("/api/v1/subjects/states")["calibration"])
    lociq("states", "rename", "idle", "resting", "--http", site.port)
    time.sleep(3)
    stop(agent)
    site.wait_for("states", status="offline")
    found = {
        "kind": kind()["kind"],
        "sample": kind()["sample"]["readings"],
        "states": {state["name"]: state["alarm"] for state in kind()["states"]},
        "calibration": site.http("/api/v1/subjects/states")["calibration"],
        "labels": site.http("/api/v1/labels/states"),
    }
    stop(central)
    return stored("states", words, **found)


def calibrated(site):
    """A device that reads like `worn` while it is running, and is calibrated for that."""
    words = ["plain.lqmd", "--db", "calibrated.sqlite"]
    central, agent = site.central(*words), site.agent("calibrated")
    site.show(agent, "calibrated", "idle")
    for state, looks in (("idle", "idle"), ("running", "worn")):
        site.show(agent, "calibrated", looks)
        start = time.time()
        for _ in range(15):
            feed(agent, looks, 1)
            time.sleep(1)
        site.http("/api/v1/labels", {"subject": "calibrated", "state": state, "start": start})
        time.sleep(2)
    site.show(agent, "calibrated", "worn", shown_as="running")
    stop(agent)
    site.wait_for("calibrated", status="offline")
    stop(central)
    return stored("calibrated", words)


def upgraded(site):
    """What e2d9e69 stored, once this release has run on it. Frames of version 1 remain in both."""
    packed = (FIRST_RELEASE / "learning.sqlite.xz").read_bytes()
    Path("upgraded.sqlite").write_bytes(lzma.decompress(packed))
    words = ["--db", "upgraded.sqlite", "--budget", "50MB/month"]
    central = site.central(*words, "--retention", "36500d")
    first = observe.seen(FIRST_RELEASE)["frames"]
    for step in first["steps"]:
        for topic, frame in map(str.split, step["up"]):
            site.client.publish(topic, bytes.fromhex(frame))
        site.wait_for(first["subject"], state=step["state"])
    stop(central)
    return stored("upgraded", words)


def spool(site, name, states):
    """Changes that the device could tell nobody."""
    agent = site.agent(name, "--decision-file", "-", stdout=subprocess.PIPE)
    for state in states:
        feed(agent, state)
        eventually(lambda: json.loads(agent.stdout.readline())["state"] == state)  # noqa: B023
        time.sleep(2)
    stop(agent)
    return states


def partial_download():
    part = Model.load(Path("windows.lqmd")).roles[0].part
    half = PartialModel(part.id, len(part.blob), bytearray(part.blob[: len(part.blob) // 2]))
    Path("halfway").mkdir()
    Path("halfway/partial-model").write_bytes(storage._pack_partial(half))
    return {"has": part.blob[100:132].hex(), "lacks": part.blob[-32:].hex()}


def settings():
    commands = {
        "agent": "--id p1 --input cmd:true --heartbeat 2h --sleep --backend numpy --kind pump",
        "central": "--budget 1GB/month --device-cap 5MB/month --value a_heat:5 --http 8080",
    }
    for role, words in commands.items():
        lociq("install", role, *words.split(), "--broker", "mqtt://localhost", *observe.image(role))
        shutil.copy(next(Path(role).rglob("settings.toml")), f"{role}.toml")
    lociq("secure", "secured", "--host", "localhost", "--device", "p1", "p2", "--certificates")
    lociq("secure", "secured", "--revoke", "p2")
    lociq("secure", "secured", "--device", "c1", "--link", "coap")
    shutil.copy("secured/fleet.json", "fleet.json")
    # The secrets are the numbers 1 and 2, so that no real key is committed.
    gateway, device = keys.KeyPair.from_hex("01"), keys.KeyPair.from_hex("02")
    Path("gateway-key.json").write_bytes(gateway.dump())
    Path("coap-key.json").write_bytes(keys.DeviceKeys("c1", device, gateway.public).dump())
    Path("coap-devices.json").write_bytes(keys.dump_device_list({"c1": device.public}))


@contextlib.contextmanager
def fresh_site():
    broker = Mosquitto(Path.cwd())
    try:
        with Site(broker) as site:
            yield site
    finally:
        broker.kill()


def on_site(record, *arguments):
    with fresh_site() as site:
        return record(site, *arguments)


def offline(site, name, states):
    site.broker.kill()
    return spool(site, name, states)


def record():
    import lociq.fleet.v1_adapter  # noqa: F401  # only the release has this module

    Path("alerts.toml").write_text(observe.ALERTS)
    found = {"models": models(), "cascade": cascade(), "replays": replays()}
    found["flags"] = {command: observe.flags(*command.split()) for command in COMMANDS}
    found["partial"] = partial_download()
    settings()
    found["live"] = on_site(observe.live_interface)
    found["workers"], found["peers"] = on_site(workers), on_site(peers)
    learning = "--learn auto --budget 50MB/month --device-cap 20MB/month --value a_heat:5"
    found["databases"] = {
        "experts": on_site(database, "experts", EXPERT),
        "learning": on_site(database, "learning", learning),
        "states": on_site(day_one),
        "calibrated": on_site(calibrated),
        "upgraded": on_site(upgraded),
    }
    shutil.copytree(FIRST_RELEASE / "state", "upgraded-state")
    found["spool"] = on_site(offline, "learning", ["running", "idle", "running"])
    found["upgraded spool"] = on_site(offline, "upgraded-state", ["idle", "running"])
    shutil.rmtree(LAST_RELEASE, ignore_errors=True)
    shutil.copytree("learning", LAST_RELEASE / "state")
    for folder in ("upgraded-state", "halfway"):
        shutil.copytree(folder, LAST_RELEASE / folder)
    kept = "*.lqmd *.onnx *.xz *.toml plan.json rack.json fleet.json *-key.json coap-devices.json"
    for pattern in (*kept.split(), "test.csv", "cascade.csv"):
        for path in Path().glob(pattern):
            shutil.copyfile(path, LAST_RELEASE / path.name)
    (LAST_RELEASE / "seen.json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = ":".join(
        str(Path(folder).resolve()) for folder in os.environ["PYTHONPATH"].split(":")
    )
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        record()
