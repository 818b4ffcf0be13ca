"""A real `lociq gateway` with 10,000 devices, each with its own key, behind a real mosquitto.

This process plays the devices, from one UDP socket, and a central that echoes each packet.
"""

import socket
import subprocess
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from aiocoap import Type

from benchmarks.scoring import report
from lociq.service.gateway.server import KEY_EXCHANGES_PER_S
from lociq.transport.coap import dialogue, keys
from lociq.transport.coap.security import decode
from lociq.transport.mqtt.broker import Broker
from tests.support.coap import enrolled, public_keys
from tests.support.links import echoing_central
from tests.support.processes import LOCIQ, Mosquitto, free_port

DEVICES = 10_000
AT_ONCE = 100
PACKET = bytes(10)
_MESSAGE_IDS = count()


def run():
    key = keys.KeyPair.generate()
    devices = enrolled([f"pump-{number}" for number in range(DEVICES)], key)
    with ExitStack() as stack:
        gateway, radio = _start(stack, key, devices)
        contexts, before_s = [], _cpu_s(gateway)
        for batch in _batches(list(devices.values())):
            allowed_at = time.monotonic() + AT_ONCE / KEY_EXCHANGES_PER_S
            contexts += _converse(radio, [dialogue.agree_keys(own, 0) for own in batch])
            time.sleep(max(allowed_at - time.monotonic(), 0))
        report("key exchanges per CPU-second", DEVICES / (_cpu_s(gateway) - before_s))
        few_s = _exchanges_cpu_s(gateway, radio, contexts[:AT_ONCE] * (DEVICES // AT_ONCE))
        all_s = _exchanges_cpu_s(gateway, radio, contexts)
        report(f"packets and answers per CPU-second, among {DEVICES} devices", DEVICES / all_s)
        report(f"their cost against that among {AT_ONCE}", all_s / few_s, at_most=1.5)
        report("resident MB", gateway.memory_info().rss / 1e6)


def _start(stack, key, devices):
    """Return the gateway's process, and a socket that reaches it."""
    folder, port = Path(stack.enter_context(TemporaryDirectory())), free_port()
    broker = Mosquitto(folder)
    stack.callback(broker.kill)
    stack.enter_context(echoing_central(Broker.parse(broker.url)))
    (folder / "key").write_bytes(key.dump())
    (folder / "list").write_bytes(keys.dump_device_list(public_keys(devices)))
    command = [*LOCIQ, "gateway", "--listen", f"127.0.0.1:{port}", "--broker", broker.url]
    command += ["--gateway-key", "key", "--device-list", "list"]
    gateway = stack.enter_context(psutil.Popen(command, cwd=folder, stderr=subprocess.PIPE))
    stack.callback(gateway.kill)
    assert b"serving" in gateway.stderr.readline()
    radio = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    radio.connect(("127.0.0.1", port))
    radio.settimeout(30)
    return gateway, radio


def _exchanges_cpu_s(gateway, radio, contexts):
    before_s = _cpu_s(gateway)
    for batch in _batches(contexts):
        answers = _converse(radio, [dialogue.deliver(context, PACKET) for context in batch])
        assert answers == [PACKET] * len(batch)
    return _cpu_s(gateway) - before_s


def _converse(radio, dialogues):
    """Run them side by side, and return their outcomes."""
    waiting, outcomes = {}, []

    def go_on(steps, response):
        try:
            request = steps.send(response)
        except StopIteration as end:
            outcomes.append(end.value)
        else:
            request.mtype, request.mid = Type.CON, next(_MESSAGE_IDS) & 0xFFFF
            waiting[request.mid] = steps
            radio.send(request.encode())

    for steps in dialogues:
        go_on(steps, None)
    while waiting:
        response = decode(radio.recv(2048))
        go_on(waiting.pop(response.mid), response)
    return outcomes


def _batches(items):
    return (items[start : start + AT_ONCE] for start in range(0, len(items), AT_ONCE))


def _cpu_s(process):
    return sum(process.cpu_times()[:2])
