"""Centrals as processes, and a crowd of devices for them."""

import httpx
import pytest

from tests.support.crowd import Crowd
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
