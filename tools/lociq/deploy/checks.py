"""The checks of `lociq doctor`. Each returns what it found, or raises LociqError with a remedy."""

import logging
import math
import random
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from lociq.agent.inputs.sample import Reopening
from lociq.agent.inputs.spec import open_input
from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.common.errors import LociqError
from lociq.inference.backend import Backend, load_backend
from lociq.inference.encoder import Encoder
from lociq.inference.gate import ATTACHMENT, Gate
from lociq.inference.onnx import OnnxClassifier, onnxruntime_fault
from lociq.protocol import frames
from lociq.protocol.part import DevicePart
from lociq.protocol.topics import Topics
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.connection import HANDSHAKE_S
from lociq.transport.mqtt.link import Link, Message, Signal

_REMEDIES = {
    "mismatch": "use a name that `lociq secure --host` was given",
    "not yet valid|has expired": "set this device's clock, or renew the broker's certificate",
    "CERTIFICATE_VERIFY_FAILED": "--ca-file must be this fleet's ca.crt",
    "Not authorized|Bad user": "check --username and --password-file, and reload mosquitto",
    "Connection refused": "start mosquitto, and check the port",
    "service not known|name resolution|No address": "check the host's name, and this device's DNS",
    "timed out|unreachable|No route": "check this device's network, and the broker's firewall",
    "subscription": "this account may not use that --id or --prefix",
    "": "check mqtt:// against mqtts://, and whether the broker wants a --cert-file",
}


def state_folder(path: Path) -> str:
    """Nothing is created: a folder that root made here would shut the service out."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    try:
        with TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(bytes(1 << 16))
    except OSError as error:
        raise LociqError(f"{path}: {error.strerror}; choose another --state-dir") from None
    return f"{path} can be written"


def input_names(spec: str, columns: Collection[str], wait_s: float) -> list[str]:
    """Read until there has been a value, and one for each of `columns`, or the time is up."""
    names: dict[str, None] = {}
    with closing(open_input(spec)) as readings, _quiet():
        timer = threading.Timer(min(wait_s, threading.TIMEOUT_MAX), readings.close)
        timer.start()
        try:
            for sample in readings:
                names |= {k: None for k, value in sample.values.items() if math.isfinite(value)}
                if names and names.keys() >= set(columns):
                    break
        finally:
            timer.cancel()
    if names:
        return list(names)
    if isinstance(readings, Reopening) and readings.fault:
        raise LociqError(f"{readings.name}: {readings.fault}")
    if readings.unreadable:
        raise LociqError(
            f"{readings.name} gave {readings.unreadable} lines, but no reading; it must give CSV or"
            " JSON (for a port, check ?baud=)"
        )
    raise LociqError(f"{readings.name} gave no value; check the sensor, or raise --wait")


def columns_are_present(part: DevicePart, names: list[str]) -> str:
    if missing := [name for name in part.columns if name not in names]:
        raise LociqError(
            f"the model needs {', '.join(missing[:8])}, but the input has {', '.join(names[:8])};"
            " train on a recording of this very input"
        )
    return f"the input has all {len(part.columns)} of the model's columns"


def model_runs(part: DevicePart, backend: Backend) -> str:
    book = part.codebook
    noise = np.random.default_rng(0).normal(size=(64, book.features))
    rows = (book.center * (1 + noise)).astype(np.float32)
    ours, plain = (Encoder(book, b).encode(rows) for b in (backend, load_backend("numpy")))
    if not np.array_equal(ours, plain):
        raise LociqError(f"{backend.name} miscomputes on this processor; pass --backend numpy")
    has_stages = ATTACHMENT in part.attachments
    if (part.onnx_codebook or has_stages) and (fault := onnxruntime_fault()):
        raise LociqError(f"{fault}, so the model's ONNX classifier is unused; install lociq[onnx]")
    if part.onnx_codebook:
        OnnxClassifier(part.attachments["onnx"], book.features, part.classes)
    if has_stages:
        Gate.from_part(part)
    return f"it runs, and knows {', '.join(part.classes[:8])}"


class Visit:
    """A short connection as the device itself, which sends no reading."""

    def __init__(self, settings: AgentSettings, broker: Broker, topics: Topics) -> None:
        self._broker, self._uplink = broker, topics.uplink(settings.id, settings.group)
        boot = random.SystemRandom().randrange(1, frames.BOOT_IDS)
        self._agent = Agent(settings, load_backend("numpy"), boot, onnx_fault=lambda: "not needed")
        heard = topics.heard_by(settings.id, settings.group)
        self._link = Link(broker, topics.client_id(settings.id), heard)

    def log_in(self) -> str:
        link = self._link
        self._serve_until(lambda: link.connected or link.fault, HANDSHAKE_S)
        if not link.connected:
            fault = link.fault or "timed out"
            remedy = next(text for sign, text in _REMEDIES.items() if re.search(sign, fault))
            raise LociqError(f"{self._broker}: {fault}; {remedy}")
        return f"logged in at {self._broker}" + ("" if self._broker.tls else ", without TLS")

    def fetch_model(self, wait_s: float) -> DevicePart:
        """An answer proves the prefix, the ACL in both directions, and that a central runs."""
        self._serve_until(lambda: self._agent.part, wait_s)
        if not self._agent.part:
            raise LociqError(
                f"no model came in answer to {self._uplink}; check that `lociq central` runs with"
                " this --prefix, that --id is the account's name, and the central's log"
            )
        return self._agent.part

    def close(self) -> None:
        self._agent.say_goodbye()
        self._flush()
        self._link.close()

    def _serve_until(self, done: Callable[[], object], wait_s: float) -> None:
        deadline = time.monotonic() + wait_s
        while not done() and (now := time.monotonic()) < deadline:
            with _quiet():
                events = self._link.poll(min(deadline - now, 1.0))
            now = time.monotonic()
            for event in events:
                if isinstance(event, Message):
                    self._agent.receive(event.payload, now)
                elif event is Signal.CONNECTED:
                    self._agent.connected(now)
            self._agent.tick(now)
            self._flush()

    def _flush(self) -> None:
        for frame in self._agent.drain():
            self._link.publish(self._uplink, frames.encode(frame))


@contextmanager
def _quiet() -> Iterator[None]:
    """A check reports a fault itself, and unlike the agent it will not keep trying."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
