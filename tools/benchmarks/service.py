"""One central and 10,000 connected devices, through mosquitto, with the store and a budget on."""

import gc
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from benchmarks.scoring import report
from lociq.protocol import frames
from lociq.protocol.topics import Topics
from tests.support.crowd import Connection, Crowd, allow_many_sockets, publish_packet
from tests.support.fleet import small_model
from tests.support.processes import LOCIQ, Mosquitto

DEVICES = 10_000
ROUNDS = 10
PACE_PER_S, PACED_S = 2000, 20
FLOOD_S = 30
BUDGET = "2000GB/month"
"""Ample, so that every frame is accounted for and none is held back."""

BARE_SUBSCRIBER = """
import sys
from paho.mqtt.client import CallbackAPIVersion, Client
client = Client(CallbackAPIVersion.VERSION2)
client.on_subscribe = lambda *_: print(flush=True)
client.on_message = lambda _, __, message: message.payload or print(flush=True)
client.connect("127.0.0.1", int(sys.argv[1]))
client.subscribe("bare/#")
client.loop_forever()
"""


def run():
    allow_many_sockets()
    gc.disable()  # a pause of the crowd's would be taken for the central's
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = Mosquitto(folder)
        stack.callback(broker.kill)
        model = small_model()
        model.save(folder / "m.model")
        central = Central(stack, folder / "m.model", broker, folder / "central.db")
        crowd = stack.enter_context(Crowd(broker.port, model, DEVICES))
        central.start()
        crowd.connect()
        assert not crowd.settle()
        rate = throughput(crowd, central, broker)
        latency(crowd)
        report("resident MB, with 10,000 devices", central.peak_mb(), at_most=500)
        storms(crowd, central)
        flood(crowd, central, rate)
    gc.enable()


class Central:
    def __init__(self, stack, model, broker, db):
        self._stack = stack
        self._command = [*LOCIQ, "central", model, "--broker", broker.url, "--db", db]

    def start(self):
        command = [*self._command, "--budget", BUDGET]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self._stack.callback(self._stack.enter_context(self.process).kill)
        assert any("connected to the broker" in line for line in self.process.stderr)

    def peak_mb(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def cpu_s(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def idle(crowd, seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        crowd.listen(0.05)


def throughput(crowd, central, broker):
    """The two take turns, so that both meet the same machine."""
    command = [sys.executable, "-c", BARE_SUBSCRIBER, str(broker.port)]
    frame = frames.encode(frames.Delta(frames.Stamp(1, 1), 1, False, *crowd.delta_to(0)))
    burst = b"".join(publish_packet(f"bare/{puppet.name}", frame) for puppet in crowd.puppets)
    sender = Connection(broker.port, "sender").socket
    with subprocess.Popen(command, stdout=subprocess.PIPE) as bare, sender:
        bare.stdout.readline()
        before = cpu_s(bare), cpu_s(central.process)
        for _ in range(ROUNDS):
            crowd.change(crowd.puppets)
            assert not crowd.settle()
            sender.sendall(burst + publish_packet("bare/end", b""))
            bare.stdout.readline()
        idle(crowd, 2)  # the last batch is saved
        bare_rate, rate = (
            ROUNDS * DEVICES / (cpu_s(process) - start)
            for process, start in zip((bare, central.process), before, strict=True)
        )
        bare.kill()
    report("a bare paho subscriber: frames per CPU-second", bare_rate)
    report("the central, every frame a change: frames per CPU-second", rate)
    report("the central's share of the bare subscriber's rate", rate / bare_rate, at_least=1 / 6)
    return rate


def latency(crowd):
    """From when a frame was due, so a sender that is held up does not hide the delay."""
    crowd.arrivals.clear()
    due, start = {}, time.monotonic()
    for count in range(PACE_PER_S * PACED_S):
        at, puppet = start + count / PACE_PER_S, crowd.puppets[count % DEVICES]
        while (early_s := at - time.monotonic()) > 0:
            crowd.listen(early_s)
        puppet.change()
        due.setdefault(Topics().state(puppet.name), deque()).append((at, crowd.names[puppet.state]))
        if count % 20 == 0:
            crowd.listen()
    assert not crowd.settle()
    delays_ms = [
        1000 * (arrived - due[topic].popleft()[0])
        for arrived, topic, payload in crowd.arrivals
        if due[topic] and json.loads(payload)["state"] == due[topic][0][1]
    ]
    report(
        "at 2,000 frames a second: states never published", sum(map(len, due.values())), at_most=0
    )
    report("at 2,000 frames a second: median ms from frame to state", np.median(delays_ms))
    report("at 2,000 frames a second: p99 ms", np.percentile(delays_ms, 99), at_most=100)


def storms(crowd, central):
    """Every device changes its state meanwhile, so no old state can pass for right."""
    crowd.disconnect(crowd.puppets)
    crowd.change(crowd.puppets)
    start = time.monotonic()
    crowd.connect()
    report("all reconnect at once: wrong states", crowd.settle(), at_most=0)
    report("all reconnect at once: seconds until all are right", time.monotonic() - start)
    idle(crowd, 2)
    central.process.kill()
    central.process.wait()
    crowd.change(crowd.puppets)
    start = time.monotonic()
    central.start()
    report("kill -9 and a restart: wrong states", crowd.settle(), at_most=0)
    report("kill -9 and a restart: seconds until all are right", time.monotonic() - start)


def flood(crowd, central, rate):
    """The demand never lets up. A device speaks as much less often as its price is higher."""
    rng, usual = random.Random(0), crowd.puppets[0].purse.terms.price
    crowd.arrivals.clear()
    start, probabilities, sent, highest = time.monotonic(), 0, 0, usual
    while (elapsed := time.monotonic() - start) < FLOOD_S:
        due = min(int(2 * rate * elapsed) - probabilities, 500)
        for count in range(probabilities, probabilities + due):
            puppet = crowd.puppets[count % DEVICES]
            highest = max(highest, puppet.purse.terms.price)
            if rng.random() * puppet.purse.terms.price < usual:
                puppet.change()
                sent += 1
        probabilities += due
        crowd.listen(0 if due == 500 else 0.01)
    stopped = time.monotonic()
    wrong = crowd.settle()
    report("twice its capacity: frames wanted per second", probabilities / FLOOD_S)
    report("twice its capacity: frames sent per second", sent / FLOOD_S)
    report("twice its capacity: highest price, over the usual", highest / usual, at_least=2)
    report("twice its capacity: resident MB", central.peak_mb(), at_most=500)
    report("twice its capacity: seconds behind at the end", time.monotonic() - stopped, at_most=5)
    report("twice its capacity: wrong states afterwards", wrong, at_most=0)
