import pytest

from lociq.agent.inputs.base import Retries
from tests.support.readings import InputReader


@pytest.fixture
def reading(monkeypatch):
    monkeypatch.setattr(Retries, "FIRST_PAUSE_S", 0.02)
    monkeypatch.setattr(Retries, "LONGEST_PAUSE_S", 0.2)
    readers = []
    yield lambda spec: readers.append(InputReader(spec)) or readers[-1]
    for reader in readers:
        reader.close()
