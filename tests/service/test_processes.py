"""Centrals as processes, with mosquitto, a database, and devices that send real frames."""

import json
import resource
import time

import pytest

from lociq.protocol.topics import share_of
from lociq.store.history import Store
from tests.support.centrals import history, join, step
from tests.support.crowd import Connection
from tests.support.fleet import States, feed, small_model
from tests.support.processes import eventually


def spent_bytes(place):
    with Store.open(place) as store:
        return sum(day.data_bytes + day.upkeep_bytes for day in store.spending(0, time.time()))


def test_history_and_spending_outlive_kill_9(centrals, crowd, lociq, place):
    first = centrals.start(place, "--budget=1GB/month")
    join(crowd, first)
    step(crowd)
    eventually(lambda: len(history(lociq, place)) == 80)
    before, spent = history(lociq, place), spent_bytes(place)
    assert spent > 80 * 120 and len(history(lociq, place, "bins")) >= 80
    first.kill()
    first.wait()

    crowd.forget()
    second = centrals.start(place, "--budget=1GB/month")
    assert not crowd.settle(60)
    step(crowd)
    eventually(lambda: len(history(lociq, place)) == 120)
    assert history(lociq, place)[:80] == before
    metrics = second.get("/metrics").text.splitlines()
    shown = next(line for line in metrics if line.startswith("lociq_period_spent_bytes"))
    assert float(shown.split()[1]) > spent


def test_two_centrals_cannot_share_a_file(centrals, lociq, mosquitto):
    first = centrals.start("fleet.db")
    eventually(lambda: first.health()["status"] == "ok")
    second = lociq("central", "m.model", "--broker", mosquitto.url, "--db", "fleet.db")
    assert "another central is using" in second.err


def test_states_go_on_while_the_disk_is_full(centrals, crowd, lociq):
    central = centrals.start("fleet.db")
    join(crowd, central)
    eventually(lambda: len(history(lociq, "fleet.db")) == 40)
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(central.pid, resource.RLIMIT_FSIZE, (0, unlimited))
    step(crowd)
    eventually(lambda: "History is not being saved" in str(central.health()))
    step(crowd)
    assert len(history(lociq, "fleet.db")) == 40
    resource.prlimit(central.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(lambda: len(history(lociq, "fleet.db")) == 120)
    eventually(lambda: central.health()["status"] == "ok")


def test_states_go_on_while_postgresql_is_away(centrals, crowd, lociq, postgres):
    place = postgres.new_database()
    central = centrals.start(place)
    join(crowd, central)
    postgres.crash()
    try:
        step(crowd)
        eventually(lambda: "History is not being saved" in str(central.health()))
        step(crowd)
    finally:
        postgres.start()
    eventually(lambda: central.health()["status"] == "ok")
    eventually(lambda: len(history(lociq, place)) == 120)


def test_centrals_share_a_fleet_and_a_standby_takes_over(centrals, crowd, lociq, postgres):
    place, budget = postgres.new_database(), "--budget=1GB/month"
    low, high = (centrals.start(place, budget, "--shares", run) for run in ("0-7", "8-15"))
    join(crowd, low, high)
    standby = centrals.start(place, budget, "--shares", "0-7")
    eventually(lambda: standby.health()["status"] == "standby")

    def served_by(central):
        return {row["id"] for row in central.get("/api/v1/subjects").json()["items"]}

    own = {puppet.name for puppet in crowd.puppets if share_of(puppet.name) < 8}
    eventually(lambda: served_by(low) == own and len(served_by(high)) == 40 - len(own))
    eventually(lambda: len(history(lociq, place)) == 40)
    low.kill()
    step(crowd)
    eventually(lambda: served_by(standby) == own)
    # The standby recalls the changes that it missed, so the devices have to go on listening.
    eventually(lambda: crowd.listen(0.2) or len(history(lociq, place)) == 80)
    with Store.open(place) as store, store.database.reading() as connection:
        portions = connection.exec_driver_sql("SELECT sum(portion) FROM shares").scalar()
    assert 0.9 < portions <= 1 + 1e-9


@pytest.mark.slow
def test_a_staged_rollout_and_its_way_back(centrals, lociq, mosquitto, spawn, tmp_path):
    old, new = small_model(), small_model(seed=1)
    new.save(tmp_path / "new.model")
    central = centrals.start("fleet.db")
    names = "d0", "d1"  # one on each side of 50%
    for name in names:
        words = "--broker", mosquitto.url, "--id", name, "--input", "-", "--backend", "numpy"
        feed(spawn("agent", *words), "idle")

    def rollout(*words):
        outcome = lociq("rollout", *words, "--db", "fleet.db")
        return outcome.out + outcome.err

    with States(mosquitto.url) as states:

        def reaches(*models):
            wanted = sorted(model.id for model in models)
            eventually(lambda: sorted(str(states.get(n, {}).get("model")) for n in names) == wanted)

        reaches(old, old)
        assert "no earlier model" in rollout("--back")
        assert f"{new.id} on 50%" in rollout("new.model", "--percent", "50")
        reaches(old, new)
        rollout("--percent", "100")
        reaches(new, new)

        central.terminate()
        assert central.wait(30) == 0
        centrals.start("fleet.db")
        assert f"{new.id} on the whole fleet" in rollout()
        rollout("--back")
        reaches(old, old)


def test_home_assistant_is_told_where_each_state_is(centrals, crowd, mosquitto):
    join(crowd, centrals.start("fleet.db", "--home-assistant"))
    entities = 1 + 2 * len(small_model().classes)
    late_comer, retained = Connection(mosquitto.port, "ha", ["#"]), {}
    eventually(
        lambda: retained.update(late_comer.read()) or len(retained) == 1 + 40 * (1 + entities)
    )
    late_comer.socket.close()
    sensors = [json.loads(text) for topic, text in retained.items() if topic.endswith("/config")]
    assert len({sensor["unique_id"] for sensor in sensors}) == 40 * entities
    for sensor in sensors:
        assert json.loads(retained[sensor["state_topic"]])["id"] == sensor["device"]["name"]
        assert retained[sensor["availability"][0]["topic"]] == b"online"
