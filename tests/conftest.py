import gc
import os
import subprocess
from dataclasses import dataclass

import pytest
from hypothesis import settings

from lociq.cli.main import main
from tests.support.processes import LOCIQ, Mosquitto

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or hundreds of processes each compile lociq

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all the libraries and tests that were imported


@pytest.fixture(autouse=True)
def away_from_home(tmp_path, monkeypatch):
    """Whatever a command stores by default lands in the test's own folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lociq.inference.backend._preferred", None)  # by an earlier test's replay


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(tmp_path)
    yield broker
    broker.kill()


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def lociq(capsys):
    """Run a command in this process."""

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Start a command as a process, with a pipe to its input. It is killed after the test."""
    processes = []

    def start(*words, **options):
        options.setdefault("stdin", subprocess.PIPE)
        processes.append(subprocess.Popen([*LOCIQ, *map(str, words)], text=True, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
