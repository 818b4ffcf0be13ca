"""Write the folder e2d9e69/ from seeded data, with the code of that commit.

    git worktree add ../release e2d9e69
    PYTHONPATH=../release/edge:../release/central:../release/firmware_sim:../release/tools \\
        python -m tests.release.record

What it wrote is committed and stands for files that users hold. Never write it with later code.
"""

import contextlib
import json
import lzma
import os
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.release import observe
from tests.release.observe import COLUMNS, EXPERT, RELEASE, TYPICAL, Site, feed, lociq, stop
from tests.support import onnx_models
from tests.support.processes import Mosquitto, eventually

COMMANDS = [
    *("demo", "record", "train", "replay", "central", "agent", "secure", "install agent"),
    *("install central", "doctor", "status", "export", "rollout", "label", "cascade plan"),
    *("cascade run", "cascade pack", "cascade worker"),
]
MODELS = {
    "plain": "",
    "weighted": "--weight worn=5",
    "windows": "--window 4s",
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
    return {name: text.split()[-1].strip(").") for name, text in printed.items()}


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


def conversation(site, model, options, roles):
    """What the release's agents sent, in steps, with the state that was shown after each."""
    central = site.central(model, "--db", f"{time.time()}.sqlite", *options.split())
    subject, steps, taken = "group/g" if roles else f"d-{options.split()[-1]}", [], 0
    agents = [site.agent(f"g-{role}", "--group", "g", "--role", role) for role in roles]
    agents = agents or [site.agent(subject)]
    for state in (*TYPICAL, None):
        for agent in agents:
            feed(agent, state, 12) if state else stop(agent)
        site.wait_for(subject, state=state)
        time.sleep(3)
        heard, taken = site.messages[taken:], len(site.messages)
        step = {"state": state, "status": site.shown(subject)["status"]}
        step["up"] = [f"{m.topic} {m.payload.hex()}" for m in heard if m.topic[4] == "/"]
        step["down"] = [f"{m.topic} {m.payload.hex()}" for m in heard if m.topic[3:6] == "to/"]
        steps.append(step)
    stop(central)
    return {"central": [model, *options.split()], "subject": subject, "steps": steps}


def database(site, name, options):
    """A history with labels, learners and a staged model, and a device that has more to tell."""
    words = ["plain.lqmd", "--db", f"{name}.sqlite", *options.split()]
    central, agent = site.central(*words), site.agent(name)
    for state in [*TYPICAL] * 2:
        start = time.time()
        for _ in range(4):
            feed(agent, state, 5)
            time.sleep(0.6)
        site.wait_for(name, state=state)
        site.http("/api/v1/labels", {"subject": name, "state": state, "start": start})
        time.sleep(3)
    lociq("rollout", "weighted.lqmd", "--percent", 1, "--db", f"{name}.sqlite")
    time.sleep(12)
    plugins = site.http("/api/v1/plugins")
    stop(agent)
    site.wait_for(name, status="offline")
    stop(central)
    found = {
        "central": words,
        "plugins": {
            plugin: {key: facts[key] for key in LEARNT if key in facts}
            for plugin, facts in plugins.items()
        },
        "exports": {key: rows[:12] for key, rows in observe.exports(f"{name}.sqlite").items()},
    }
    Path(f"{name}.sqlite.xz").write_bytes(lzma.compress(Path(f"{name}.sqlite").read_bytes()))
    return found


def spool(site, name):
    """Changes that the device could tell nobody."""
    site.broker.kill()
    agent = site.agent(name, "--decision-file", "-", stdout=subprocess.PIPE)
    for state in ("running", "idle", "running"):
        feed(agent, state)
        eventually(lambda: json.loads(agent.stdout.readline())["state"] == state)  # noqa: B023
        time.sleep(2)
    stop(agent)
    return ["running", "idle", "running"]


def settings():
    agent = (
        "--id p1 --input cmd:true --broker mqtt://localhost --heartbeat 2h --sleep --backend numpy"
    )
    lociq("install", "agent", *agent.split(), "--root", "root")
    shutil.copy(next(Path("root").rglob("*.toml")), "agent.toml")
    lociq("secure", "secured", "--host", "localhost", "--device", "p1", "p2", "--certificates")
    lociq("secure", "secured", "--revoke", "p2")
    shutil.copy("secured/fleet.json", "fleet.json")


@contextlib.contextmanager
def fresh_site():
    broker = Mosquitto(Path.cwd())
    try:
        with Site(broker) as site:
            yield site
    finally:
        broker.kill()


def record():
    import lociq.server  # noqa: F401  # only the release has this package

    found = {"models": models(), "cascade": cascade(), "replays": replays()}
    found["flags"] = {command: observe.flags(*command.split()) for command in COMMANDS}
    settings()
    with fresh_site() as site:
        found["live"] = observe.live_interface(site)
        found["conversations"] = {
            "push": conversation(site, "plain.lqmd", "--policy push", ""),
            "raw": conversation(site, "plain.lqmd", "--policy raw", ""),
            "group": conversation(site, "group.lqmd", "--policy push", "ab"),
        }
    with fresh_site() as site:
        found["databases"] = {
            "experts": database(site, "experts", EXPERT),
            "learning": database(site, "learning", "--learn auto --budget 50MB/month"),
        }
        found["spool"] = spool(site, "learning")
    shutil.rmtree(RELEASE, ignore_errors=True)
    shutil.copytree("learning", RELEASE / "state")
    kept = (
        "*.lqmd",
        "*.onnx",
        "*.xz",
        "*.toml",
        "plan.json",
        "fleet.json",
        "test.csv",
        "casc*.csv",
    )
    for path in (path for pattern in kept for path in Path().glob(pattern)):
        shutil.copyfile(path, RELEASE / path.name)
    (RELEASE / "seen.json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = ":".join(
        str(Path(folder).resolve()) for folder in os.environ["PYTHONPATH"].split(":")
    )
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        record()
