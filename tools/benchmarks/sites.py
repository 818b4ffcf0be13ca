"""What a site costs its agent, in real processes: memory and CPU time."""

import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from benchmarks.scoring import report
from lociq.model.train import train
from lociq.traces.trace import Trace
from tests.support.fleet import States
from tests.support.processes import LOCIQ, Mosquitto

COLUMNS = ("power", "heat", "hum")
TYPICAL = np.array([[2.0, 20.0, 0.1], [300.0, 45.0, 1.5]])
RUN_S, WARM_UP_S, TIMED_S, STEPS_PER_S = 300, 15, 20, 20


def readings(rng, states):
    return TYPICAL[states] * rng.normal(1, 0.03, (len(states), len(COLUMNS)))


def machine_model(path):
    states = np.arange(6000) // RUN_S % 2
    values = readings(np.random.default_rng(0), states).astype(np.float32)
    times_s, source = np.arange(6000.0), np.zeros(6000, np.int64)
    train(Trace(COLUMNS, values, times_s, ("m",), source, ("off", "on"), states)).save(path)


def feed(agent, machines, start_s, seconds, rng):
    """A reading a second from each machine, spread over the second."""
    began = time.monotonic()
    for step in range(seconds * STEPS_PER_S):
        numbers = np.arange(step % STEPS_PER_S, machines, STEPS_PER_S)
        states = (start_s + step // STEPS_PER_S + 7 * numbers) // RUN_S % 2
        for number, row in zip(numbers, readings(rng, states).round(2).tolist(), strict=True):
            line = {"machine": f"m{number}", **dict(zip(COLUMNS, row, strict=True))}
            agent.stdin.write(f"{json.dumps(line)}\n")
        agent.stdin.flush()
        time.sleep(max(began + (step + 1) / STEPS_PER_S - time.monotonic(), 0))


def measure(folder, broker, machines):
    """The share of a core, and the megabytes of memory."""
    words = ["agent", "--broker", broker.url, "--id", f"s{machines}", "--source", "machine"]
    words += ["--input", "-", "--backend", "compiled", "--state-dir", folder / f"s{machines}"]
    agent = subprocess.Popen([*LOCIQ, *words], stdin=subprocess.PIPE, text=True)
    try:
        process, rng = psutil.Process(agent.pid), np.random.default_rng(1)
        feed(agent, machines, 0, WARM_UP_S, rng)
        cpu_s = sum(process.cpu_times()[:2])
        feed(agent, machines, WARM_UP_S, TIMED_S, rng)
        with States(broker.url) as states:
            states.wait_for(f"s{machines}.m{machines - 1}", status="live")
        return (
            (sum(process.cpu_times()[:2]) - cpu_s) / TIMED_S,
            process.memory_info().rss / 1e6,
        )
    finally:
        agent.kill()


def run():
    subprocess.run([LOCIQ[0], "-m", "lociq.inference.compiled"], check=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        machine_model(folder / "m.model")
        stack.callback((broker := Mosquitto(folder)).kill)
        words = ["central", folder / "m.model", "--broker", broker.url, "--db", folder / "fleet.db"]
        stack.callback(subprocess.Popen([*LOCIQ, *words]).kill)
        time.sleep(WARM_UP_S)
        small, large = measure(folder, broker, 200), measure(folder, broker, 1000)
    report("200 machines: MB of memory, before their rings have filled", small[1], at_most=70)
    report("1,000 machines at a reading a second: share of a core", large[0], at_most=0.2)
    report("1,000 machines over 200: CPU time", large[0] / small[0], at_most=5)
    report("1,000 machines over 200: memory", large[1] / small[1], at_most=5)
