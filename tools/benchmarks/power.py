"""What a device spends in an hour of dsa, in radio wake-ups and CPU time, against `raw`.

Wake-ups come from a replay of the test split. CPU time and memory are those of a real agent process
behind mosquitto, which is given one reading at a time, a hundred times faster than recorded.
"""

import gzip
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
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
    cases = [("raw", "numpy"), *(("push", backend) for backend in RESIDENT_MB)]
    with ExitStack() as stack:
        model = Path(stack.enter_context(TemporaryDirectory()), "dsa.model")
        lociq("train", trace_path("dsa", "train"), "-o", model)
        with gzip.open(trace_path("dsa", "test")) as trace:
            lines = list(islice(trace, WARM_UP + READINGS))
        first, rest = lines[:WARM_UP], lines[WARM_UP:]
        pool = stack.enter_context(ThreadPoolExecutor(2 + len(cases)))
        raw, push = (pool.submit(wakeups_per_hour, model, policy) for policy in ("raw", "push"))
        starts = [pool.submit(start_agent, stack, model, *case, first) for case in cases]
        agents = {" on ".join(case): one.result() for case, one in zip(cases, starts, strict=True)}
        report("radio wake-ups per device-hour, raw", raw.result())
        report("radio wake-ups per device-hour, push", push.result())
        report("wake-ups, push / raw", push.result() / raw.result(), at_most=1 / 20)
        for name, agent in agents.items():
            measure_paced(agent, rest, name)
            if name == "push on numpy":
                idle = pool.submit(idle_wakes, agent)  # while the next is measured
        report(f"times that an idle agent wakes in {IDLE_S} s", idle.result(), at_most=1)
        del agents["raw on numpy"]
        # Memory does not depend on the load, so the floods run side by side.
        floods = pool.map(lambda agent: [flood(agent, rest), flood(agent, rest)], agents.values())
        for name, (half, whole) in zip(agents, floods, strict=True):
            report(f"MB after a million readings, {name}", whole / 1e6, at_most=most_mb(name))
            report("  against half a million", whole / half, at_most=1.01)


def lociq(*words):
    return subprocess.run([*LOCIQ, *words], check=True, capture_output=True).stdout


def wakeups_per_hour(model, policy):
    trace = trace_path("dsa", "test")
    summary = json.loads(lociq("replay", model, trace, "--json", "--policy", policy))
    return 3600 * summary["wakeups"] / summary["powered_s"]


def start_agent(stack, model, policy, backend, lines):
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
    agent.stdin.write(b"".join(lines))
    eventually(lambda: any(folder.rglob("spool")), timeout_s=600)  # its kernels are built
    with States(broker.url) as states:
        states.wait_for("d0", status="live")
    settle(agent)
    return agent


def measure_paced(agent, lines, name):
    before_s = cpu_s(agent)
    for line in lines:
        agent.stdin.write(line)
        time.sleep(0.01)
    settle(agent)
    hourly_s = (cpu_s(agent) - before_s) * READINGS_PER_HOUR / len(lines)
    report(f"CPU-seconds per device-hour, {name}", hourly_s)
    report(f"resident MB, {name}", agent.memory_info().rss / 1e6, at_most=most_mb(name))


def idle_wakes(agent):
    before = switches(agent)
    time.sleep(IDLE_S)
    return switches(agent) - before


def most_mb(name):
    return RESIDENT_MB[name.split()[-1]] if name.startswith("push") else None


def flood(agent, lines):
    """Feed the agent half a million readings as fast as it reads, and return its resident bytes."""
    batch = b"".join(lines)
    for _ in range(500_000 // len(lines) + 1):
        agent.stdin.write(batch)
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
