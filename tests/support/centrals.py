"""Centrals as processes, and a crowd of devices for them."""

import os
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.crowd import Connection, Crowd, publish_packet
from tests.support.fleet import small_model
from tests.support.processes import eventually, free_port, listening
from tests.support.recorder import table_of


class Centrals:
    def __init__(self, spawn, broker):
        self._spawn, self._broker = spawn, broker

    def start(self, place, *flags, models=("m.model",), **options):
        port = free_port()
        words = "--broker", self._broker.url, "--db", place, "--http", port
        process = self._spawn("central", *models, *words, *flags, **options)
        eventually(lambda: listening(port) or process.poll())
        process.get = lambda path: httpx.get(
            f"http://127.0.0.1:{port}{path}", trust_env=False, verify=False
        )
        process.health = lambda: process.get("/health").json()
        return process


@pytest.fixture
def centrals(spawn, mosquitto, tmp_path):
    small_model().save(tmp_path / "m.model")
    return Centrals(spawn, mosquitto)


@pytest.fixture
def crowd(mosquitto):
    with Crowd(mosquitto.port, small_model(), 40) as crowd:
        yield crowd


def join(crowd, *centrals):
    for central in centrals:
        eventually(lambda central=central: central.health()["status"] == "ok")
    crowd.connect()
    assert not crowd.settle(60)


def step(crowd):
    crowd.change(crowd.puppets)
    assert not crowd.settle(60)


def history(lociq, place, table="changes", *flags):
    return table_of(lociq("export", table, "--db", place, *flags))


def patched(code):
    """An environment in which a Python runs `code` first."""
    folder = Path("patches").absolute()
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(code)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


def retained(broker):
    """By topic, as a new subscriber finds them. An empty message clears its topic meanwhile."""
    subscriber, found = Connection(broker.port, "newcomer", ["#"]), {}
    with subscriber.socket:
        subscriber.socket.sendall(publish_packet("end", b""))
        while "end" not in found:
            found.update(subscriber.read())
    return {t: text for t, text in found.items() if text and ("/stat" in t or "/config" in t)}
