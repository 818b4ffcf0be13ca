"""`Device.feed` from a Python program, against publishing each reading as JSON with paho."""

import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from paho.mqtt.client import CallbackAPIVersion, Client

from benchmarks.inputs import with_noise
from benchmarks.scoring import cpu_seconds, report
from benchmarks.speed import stream
from lociq.agent import Device
from lociq.model.train import train
from tests.support.processes import LOCIQ, Mosquitto, eventually

READINGS, BATCH = 20_000, 100
"""The program sleeps for a few milliseconds after each batch, as one that reads a sensor does."""


def run():
    for columns, sources in ((1, [""]), (50, [""]), (1, [f"m{n}" for n in range(BATCH)])):
        with ExitStack() as stack:
            compare(stack, columns, sources)


def compare(stack, columns, sources):
    folder = Path(stack.enter_context(TemporaryDirectory()))
    broker, model = Mosquitto(folder), train(with_noise(stream(columns, 3000, dwell_rows=50), 0.1))
    stack.callback(broker.kill)
    model.save(folder / "model")
    command = [*LOCIQ, "central", folder / "model", "--broker", broker.url, "--db", folder / "db"]
    stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
    rows = with_noise(
        stream(columns, READINGS, dwell_rows=1000 * len(sources), seed=1), 0.1
    ).values.tolist()
    readings = [dict(zip(model.inputs, row, strict=True)) for row in rows]

    def give(to, count=READINGS):
        for index in range(count):
            to(readings[index], sources[index % len(sources)])
            if index % BATCH == BATCH - 1:
                time.sleep(0.003)

    is_site = len(sources) > 1
    device = Device(broker.url, "d", state_dir=folder / "agent", site=is_site, backend="compiled")
    stack.callback(device.close)
    eventually(lambda: give(device.feed, BATCH) or any(device.states.values()))
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", broker.port)
    ours = cpu_seconds(lambda: give(device.feed))
    theirs = cpu_seconds(lambda: give(lambda row, to: client.publish(f"x/{to}", json.dumps(row))))
    report(f"{columns} columns, {len(sources)} sources: µs for a reading", 1e6 * ours / READINGS)
    report("  publishing it takes so many times as long", theirs / ours)
