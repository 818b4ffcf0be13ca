"""What a device spends in an hour of dsa, in radio wake-ups and CPU time, against `raw`.

Wake-ups come from a replay of the test split. CPU time and memory are those of a real agent process
behind mosquitto, which is given one reading at a time, a hundred times faster than recorded.
"""

import gzip
import json
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.scoring import report, trace_path
from tests.support.fleet import States
from tests.support.processes import LOCIQ, Mosquitto, eventually

READINGS, WARM_UP = 1200, 20
READINGS_PER_HOUR = 3600
IDLE_S = 10
RESIDENT_MB = {"numpy": 55, "compiled": 55, "numba": None}


def run():
    with TemporaryDirectory() as name:
        model = Path(name, "dsa.model")
        lociq("train", trace_path("dsa", "train"), "-o", model)
        wakeups = {
            "raw": wakeups_per_hour(model, "--policy", "raw"),
            "push": wakeups_per_hour(model),
        }
        for policy, count in wakeups.items():
            report(f"radio wake-ups per device-hour, {policy}", count)
        report("wake-ups, push / raw", wakeups["push"] / wakeups["raw"], at_most=1 / 20)
        for policy, backend in (("raw", "numpy"), *(("push", name) for name in RESIDENT_MB)):
            with running_agent(model, policy, backend) as (agent, lines):
                measure(agent, lines, f"{policy} on {backend}")


def lociq(*words):
    return subprocess.run([*LOCIQ, *words], check=True, capture_output=True).stdout


def wakeups_per_hour(model, *flags):
    summary = json.loads(lociq("replay", model, trace_path("dsa", "test"), "--json", *flags))
    return 3600 * summary["wakeups"] / summary["powered_s"]


@contextmanager
def running_agent(model, policy, backend):
    with gzip.open(trace_path("dsa", "test")) as trace:
        lines = list(islice(trace, WARM_UP + READINGS))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        broker = Mosquitto(folder)
        stack.callback(broker.kill)

        def start(*words):
            command = [*LOCIQ, *words, "--broker", broker.url]
            options = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
            process = psutil.Popen(command, cwd=folder, env=os.environ | home, **options)
            stack.callback(stack.enter_context(process).kill)
            return process

        home = {"XDG_STATE_HOME": str(folder), "NUMBA_CACHE_DIR": str(folder)}  # a first start
        start("central", model, "--policy", policy)
        agent = start("agent", "--id", "d0", "--input", "-", "--backend", backend)
        agent.stdin.write(b"".join(lines[:WARM_UP]))
        eventually(lambda: any(folder.rglob("spool")), timeout_s=600)  # its kernels are built
        with States(broker.url) as states:
            states.wait_for("d0", status="live")
        yield agent, lines[WARM_UP:]


def measure(agent, lines, name):
    settle(agent)
    before_s = cpu_s(agent)
    for line in lines:
        agent.stdin.write(line)
        time.sleep(0.01)
    settle(agent)
    hourly_s = (cpu_s(agent) - before_s) * READINGS_PER_HOUR / len(lines)
    report(f"CPU-seconds per device-hour, {name}", hourly_s)
    most = RESIDENT_MB[name.split()[-1]] if name.startswith("push") else None
    report(f"resident MB, {name}", agent.memory_info().rss / 1e6, at_most=most)
    if name == "push on numpy":
        before = switches(agent)
        time.sleep(IDLE_S)
        report(f"times that an idle agent wakes in {IDLE_S} s", switches(agent) - before, at_most=1)
    if name.startswith("push"):
        rounds = 500_000 // len(lines) + 1
        first, second = (flood(agent, lines, rounds) for _ in range(2))
        report("  MB after a million readings", second / 1e6, at_most=most)
        report("  against half a million", second / first, at_most=1.01)


def flood(agent, lines, rounds):
    """Feed the agent as fast as it reads, and return its resident bytes."""
    for _ in range(rounds):
        agent.stdin.writelines(lines)
    settle(agent)
    return agent.memory_info().rss


def settle(process):
    def resting():
        before_s = cpu_s(process)
        time.sleep(0.5)
        return cpu_s(process) == before_s

    eventually(resting, timeout_s=600)


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def switches(process):
    threads = (psutil.Process(thread.id) for thread in process.threads())
    return sum(thread.num_ctx_switches().voluntary for thread in threads)
