"""One central and 10,000 connected devices, through mosquitto, with the store and a budget on.

It runs twice: plain, and with ten alert rules and two values on every packet.
"""

import gc
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from benchmarks.scoring import report
from lociq.protocol import frames, packets
from lociq.protocol.topics import Topics
from lociq.service.persistence import BUSY_BATCH_S, QUIET_BATCH_S
from tests.support.crowd import Connection, Crowd, allow_many_sockets, publish_packet
from tests.support.fleet import small_model
from tests.support.processes import Mosquitto

DEVICES = 10_000
ROUNDS = 10
BURST = 2000
"""So many change at once. More would be an overload on a slow machine."""
PACE_PER_S, PACED_S = 2000, 20
FLOOD_S = 30
BUDGET = "2000GB/month"
"""Ample, so that every frame is accounted for and none is held back."""

RULES = (
    'state = "cavitating"\nfor = "2min"',
    'state = "worn bearing"\nfor = "10min"',
    'state = "idle"\nfor = "1d"',
    'state = "pumping"\nfor = "1d"\ndevices = "d0*"',
    'status = "offline"\nfor = "5min"',
    'status = "stale"\nfor = "5min"',
    'value = "level"\nabove = 1e6',
    'value = "level"\nbelow = -1',
    'value = "heat"\nabove = 12\nfor = "1h"',
    'budget = "over"',
)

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
    with running() as (crowd, central, broker):
        rate = throughput(crowd, central, broker, at_least=0.35)
        latency(crowd)
        report("resident MB, with 10,000 devices", central.peak_mb(), at_most=500)
        storms(crowd, central)
        flood(crowd, central, rate)
    print("  With ten rules and two values:")
    with running(rules_and_values=True) as (crowd, central, broker):
        throughput(crowd, central, broker, at_least=0.3)
        latency(crowd)
        report("resident MB, with 10,000 devices", central.peak_mb(), at_most=500)
    quiet_day()
    gc.enable()


@contextmanager
def running(rules_and_values=False, devices=None, first_code=""):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = Mosquitto(folder)
        stack.callback(broker.kill)
        model = small_model()
        model.save(folder / "m.model")
        words = [folder / "m.model", "--broker", broker.url, "--db", folder / "central.db"]
        if rules_and_values:
            rules = folder / "alerts.toml"
            rules.write_text("".join(f"[[alert]]\n{rule}\nnotify = []\n" for rule in RULES))
            words += ["--alerts", rules, "--value", "level:0.05", "--value", "heat"]
        central = CentralProcess(stack, words, first_code)
        crowd = stack.enter_context(Crowd(broker.port, model, devices or DEVICES))
        central.start()
        crowd.connect()
        assert not crowd.settle()
        yield crowd, central, broker


class CentralProcess:
    def __init__(self, stack, words, first_code=""):
        """The process runs `first_code` before the command."""
        self._stack, self._words = stack, words
        self._lociq = sys.executable, "-c", f"{first_code}\nimport lociq.cli.__main__"

    def start(self):
        command = [*self._lociq, "central", *self._words, "--budget", BUDGET]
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


def throughput(crowd, central, broker, at_least=None):
    """The two take turns, so that both meet the same machine."""
    command = [sys.executable, "-c", BARE_SUBSCRIBER, str(broker.port)]
    change = frames.Changes(frames.Stamp(1, 1), (frames.Past(frames.FIRST_CLASS, 99, 0),))
    frame = packets.encode_uplink(packets.UplinkPacket(1, [crowd.delta_to(0), change], 1))
    burst = b"".join(publish_packet(f"bare/{puppet.name}", frame) for puppet in crowd.puppets)
    sender = Connection(broker.port, "sender").socket
    with subprocess.Popen(command, stdout=subprocess.PIPE) as bare, sender:
        bare.stdout.readline()
        idle(crowd, BUSY_BATCH_S + 2)  # their joining is saved
        before = cpu_s(bare), cpu_s(central.process)
        for _ in range(ROUNDS):
            for start in range(0, DEVICES, BURST):
                crowd.change(crowd.puppets[start : start + BURST])
                assert not crowd.settle(among=crowd.puppets[start : start + BURST])
            sender.sendall(burst + publish_packet("bare/end", b""))
            bare.stdout.readline()
        idle(crowd, BUSY_BATCH_S + 2)  # the last batch is saved
        bare_rate, rate = (
            ROUNDS * DEVICES / (cpu_s(process) - start)
            for process, start in zip((bare, central.process), before, strict=True)
        )
        bare.kill()
    report("a bare paho subscriber: frames per CPU-second", bare_rate)
    report("the central, every frame a change: frames per CPU-second", rate)
    report("the central's share of the bare subscriber's rate", rate / bare_rate, at_least)
    return rate


def quiet_day(devices=100, batches=24):
    """Each device sends a heartbeat an hour. A second stands for the time between two batches."""
    hurried = "from lociq.service import persistence; persistence.QUIET_BATCH_S = 1"
    with running(devices=devices, first_code=hurried) as (crowd, central, _):
        idle(crowd, 15)
        written, per_hour = psutil.Process(central.process.pid).io_counters, 3600 // QUIET_BATCH_S
        before = written().write_chars
        for batch in range(batches):
            for puppet in crowd.puppets[batch % int(per_hour) :: int(per_hour)]:
                puppet.heartbeat()
            idle(crowd, 1)
        per_batch = (written().write_chars - before) / batches
    report("MB written on a quiet day of 100 devices", per_batch * 24 * per_hour / 1e6, at_most=20)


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
    idle(crowd, BUSY_BATCH_S + 2)
    central.process.kill()
    central.process.wait()
    crowd.change(crowd.puppets)
    start = time.monotonic()
    central.start()
    report("kill -9 and a restart: wrong states", crowd.settle(), at_most=0)
    report("kill -9 and a restart: seconds until all are right", time.monotonic() - start)


def flood(crowd, central, rate):
    """The demand never lets up. Told to wait, a device lets changes ride on later packets."""
    rng, price = random.Random(0), max(crowd.puppets[0].terms.price, 1)
    crowd.arrivals.clear()
    start, wanted, sent, longest_wait = time.monotonic(), 0, 0, 0
    while (elapsed := time.monotonic() - start) < FLOOD_S:
        due = min(int(2 * rate * elapsed) - wanted, 500)
        for count in range(wanted, wanted + due):
            puppet = crowd.puppets[count % DEVICES]
            longest_wait = max(longest_wait, wait := puppet.terms.least_wait_readings)
            puppet.change(tell := rng.random() * (price + wait) < price)
            sent += tell
        wanted += due
        crowd.listen(0 if due == 500 else 0.01)
    stopped = time.monotonic()
    for puppet in crowd.puppets:
        puppet.tell()
    wrong = crowd.settle()
    report("twice its capacity: frames wanted per second", wanted / FLOOD_S)
    report("twice its capacity: frames sent per second", sent / FLOOD_S)
    report("twice its capacity: longest wait asked for, in readings", longest_wait, at_least=1)
    report("twice its capacity: resident MB", central.peak_mb(), at_most=500)
    report("twice its capacity: seconds behind at the end", time.monotonic() - stopped, at_most=5)
    report("twice its capacity: wrong states afterwards", wrong, at_most=0)
