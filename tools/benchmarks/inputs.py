"""A live agent's rate from its standard input: CSV against a bare loop, and binary against CSV."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.scoring import report
from benchmarks.speed import stream
from lociq.model.train import TrainOptions, train
from tests.support.processes import LOCIQ, Mosquitto, eventually

BARE_LOOP = """
import sys
next(sys.stdin)
for line in sys.stdin:
    list(map(float, line.split(",")))
"""
SITE_INPUT = """
import sys
from lociq.agent.inputs.spec import InputOptions, open_input
for block in open_input(sys.argv[1], InputOptions(source_columns=(sys.argv[2],))).blocks():
    block.columns, block.rows
"""


def run():
    with TemporaryDirectory() as folder:
        wide_lines(Path(folder) / "clear", noise=0.4, target=0.75)
        wide_lines(Path(folder) / "noisy", noise=1.0, target=None)
        for channels in (1, 3):
            fast_samples(Path(folder), channels)
        many_machines(Path(folder))


def many_machines(folder, count=1000, seconds=8):
    """The input alone, as a share of a core. Each machine sends once a second, at its own time."""
    broker, publisher = Mosquitto(folder), Client(CallbackAPIVersion.VERSION2)
    reading = '{{{}"power":{}.5,"current":1.25,"voltage":230.1,"state":"ON"}}\n'
    with ExitStack() as stack:
        stack.callback(broker.kill)
        publisher.connect("127.0.0.1", broker.port)
        for name, spec, column in (
            ("JSON lines", "-", "id"),
            ("MQTT", broker.url + "/z/+", "topic"),
        ):
            process = start(stack, sys.executable, "-c", SITE_INPUT, spec, column)
            for second in range(-2, seconds):  # the first two meet every machine for the first time
                if second <= 0:
                    before_s = idle_cpu_s(process)
                start_s = time.monotonic()
                for n in range(count):
                    time.sleep(max(start_s + n / count - time.monotonic(), 0))
                    if spec == "-":
                        process.stdin.write(reading.format(f'"id":"m{n}",', n + second).encode())
                    else:
                        publisher.publish(f"z/m{n}", reading.format("", n + second))
            share = (idle_cpu_s(process) - before_s) / seconds
            report(f"share of a core to read {count:,} machines, as {name}", share, at_most=0.1)


def wide_lines(folder, noise, target):
    """States last 1,000 lines on average. More `noise` makes the agent announce more changes."""
    model = train(with_noise(stream(50, 3000, dwell_rows=50), noise))
    rows = with_noise(stream(50, 10_000, seed=1), noise).values
    header, lines = csv(model.inputs, rows, "{:.3f}")
    with ExitStack() as stack:
        agent = start_agent(stack, folder, model, "-", header, lines)
        bare = start(stack, sys.executable, "-c", BARE_LOOP)
        bare.stdin.write(header + lines)
        # In turns, so that both meet the same load on the machine.
        costs = [[cost_s(process, lines, 5) for process in (agent, bare)] for _ in range(3)]
    agent_us, bare_us = 1e6 * np.min(costs, axis=0) / len(rows)
    changes = (folder / "decision").read_text().count("\n") / (16 * len(rows))
    report(f"{folder.name} states: changes in 1,000 lines", 1000 * changes)
    report("µs for a line of 50 columns, in the agent", agent_us)
    report("µs for the same in a bare loop", bare_us)
    report("the agent's rate against the loop's", bare_us / agent_us, at_least=target)


def with_noise(trace, factor):
    for label in np.unique(trace.label):
        own = trace.values[trace.label == label]
        trace.values[trace.label == label] = own.mean(0) + factor * (own - own.mean(0))
    return trace


def vibration(channels, dwell_rows):
    trace = stream(channels, 240_000, dwell_rows=dwell_rows)
    trace.values[:], trace.times_s[:] = np.rint(trace.values * 1000), trace.times_s / 12_000
    return trace


def fast_samples(folder, channels):
    """12 kHz, in windows of 0.1 s with 16 spectral bands. A state lasts 10 s."""
    model = train(vibration(channels, 12_000), TrainOptions(window_s=0.1, bands=16))
    trace = vibration(channels, 120_000)
    header, lines = csv(model.inputs, trace.values, "{:.0f}")
    samples = trace.values.astype("<i2").tobytes()
    binary = f"pcm:-?format=s16le&names={','.join(model.inputs)}"
    costs_us = []
    for name, spec, first, data, repeats in (
        ("lines", "-", header, lines, 4),
        ("binary", binary, b"", samples, 32),
    ):
        with ExitStack() as stack:
            agent = start_agent(stack, folder / f"{name}{channels}", model, spec, first, data)
            costs_us.append(1e6 * min(cost_s(agent, data, repeats) for _ in range(3)) / len(trace))
        report(f"µs for a sample of width {channels}, as {name}", costs_us[-1])
    report("the rate of binary samples against lines", costs_us[0] / costs_us[1], at_least=10)


def csv(names, rows, number):
    lines = (",".join(map(number.format, row)) + "\n" for row in rows.tolist())
    return f"{','.join(names)}\n".encode(), "".join(lines).encode()


def start(stack, *command, stdout=None):
    process = subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.DEVNULL
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def start_agent(stack, folder, model, spec, header, data):
    """An agent that has its model from a real central, and has decided on `data`."""
    folder.mkdir()
    broker, decisions = Mosquitto(folder), folder / "decision"
    stack.callback(broker.kill)
    model.save(folder / "model")
    database = folder / "central.db"
    start(stack, *LOCIQ, "central", folder / "model", "--broker", broker.url, "--db", database)
    agent = start(
        stack,
        *(*LOCIQ, "agent", "--id", "d", "--broker", broker.url, "--input", spec),
        *("--backend", "compiled"),
        *("--state-dir", folder / "state", "--decision-file", "-", "--stale-after", "1h"),
        stdout=stack.enter_context(decisions.open("w")),
    )
    eventually(lambda: any((folder / "state").glob("model*")), timeout_s=300)
    agent.stdin.write(header + data)
    eventually(lambda: '"state": "' in decisions.read_text(), timeout_s=300)
    return agent


def cost_s(process, data, repeats):
    """The CPU time that all the threads of `process` spend on one copy of `data`."""
    before_s = idle_cpu_s(process)
    for _ in range(repeats):
        process.stdin.write(data)
    return (idle_cpu_s(process) - before_s) / repeats


def idle_cpu_s(process):
    """Its CPU time so far, once it has nothing left to do."""
    last_s = None
    while True:
        threads = list(Path(f"/proc/{process.pid}/task").iterdir())
        states = {(thread / "stat").read_text().rpartition(") ")[2][0] for thread in threads}
        used_s = sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9
        if states == {"S"} and last_s is not None and used_s - last_s < 0.001:
            return used_s
        last_s = used_s
        time.sleep(0.2)
