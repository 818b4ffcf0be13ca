import json

import pytest

from tests.support.fleet import sensor_trace, small_model, write_csv
from tests.support.needs import real_trace
from tests.support.processes import free_port
from tests.support.proxy import CountingProxy


@pytest.fixture
def files(tmp_path):
    small_model().save(tmp_path / "m.model")
    trace = sensor_trace(3, 200, seed=5, dwell_rows=30)
    trace.times_s[500:] += 86400  # the last source is off for a day
    return "m.model", write_csv(trace, tmp_path / "t.csv")


@pytest.mark.parametrize(
    "flags",
    [("--budget", "8B/reading"), ("--policy", "pull"), ("--policy", "raw"), ("--sleep",)],
    ids=lambda flags: flags[-1],
)
def test_a_broker_changes_no_decision_and_a_proxy_sees_the_same_bytes(
    lociq, mosquitto, files, tmp_path, flags
):
    proxy = CountingProxy(mosquitto.port)
    real = lociq("replay", *files, *flags, "--json", "--decisions", "a.csv", "--broker", proxy.url)
    proxy.close()
    simulated = lociq("replay", *files, *flags, "--json", "--decisions", "b.csv")

    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    assert json.loads(real.out)["data_bytes"] == json.loads(simulated.out)["data_bytes"]
    assert json.loads(real.out)["mqtt_bytes"] == proxy.device_bytes


def test_an_absent_broker_is_one_line(lociq, files):
    outcome = lociq("replay", *files, "--broker", f"mqtt://127.0.0.1:{free_port()}")
    assert outcome.status == 1
    assert outcome.err.count("\n") == 1
    assert "Connection refused" in outcome.err


@pytest.mark.slow
def test_the_office_through_mosquitto(lociq, mosquitto):
    lociq("train", real_trace("occupancy", "train"), "-o", "office.model")
    replay = ("replay", "office.model", real_trace("occupancy", "test"), "--backend", "numba")
    push = json.loads(lociq(*replay, "--broker", mosquitto.url, "--json").out)
    pull = json.loads(lociq(*replay, "--policy", "pull", "--units", 4, "--json").out)

    assert push["accuracy"] >= 0.97
    assert push["data_bytes"] <= 2 * push["readings"]
    assert pull["accuracy"] >= 0.96
