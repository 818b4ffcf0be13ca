"""Totals, alerts and writes of a central as a process."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import sqlalchemy as sql

from lociq.cli.store_options import default_path
from lociq.fleet.events import Change
from lociq.fleet.plans import RolloutPlan
from lociq.model.model import Model
from lociq.model.rules import simple_rules
from lociq.service.totals import LiveTotals
from lociq.store.totals import TotalsCounter
from lociq.transport.mqtt.broker import Broker
from tests.support.centrals import history, join, retained, step
from tests.support.processes import eventually
from tests.support.web import webhook


def totals(mosquitto, name="d00000"):
    return json.loads(retained(mosquitto)[f"lq/state/{name}"])


def test_totals_match_the_runs_and_outlive_kill_9_with_their_hour_meter(
    centrals, crowd, lociq, mosquitto, place
):
    first, puppet = centrals.start(place), crowd.puppets[0]
    join(crowd, first)
    state = crowd.names[puppet.state]
    time.sleep(1)
    step(crowd)
    eventually(lambda: len(history(lociq, place)) == 80)
    ended, going = history(lociq, place, "runs", "--source", puppet.name)
    shown = totals(mosquitto)["totals"]
    assert shown.keys() >= set(crowd.names) and shown[going["state"]]["starts"] == 1
    assert shown[state]["seconds"] == pytest.approx(float(ended["seconds"]), abs=0.002)

    assert (
        "no state 'runing'" in lociq("hours", puppet.name, "--set", "runing=1", "--db", place).err
    )
    assert "never had a state" in lociq("hours", "nobody", "--db", place).err
    out = lociq("hours", puppet.name, "--set", f"{state}=1234.5", "--serviced", "--db", place).out
    assert "1234.50" in out
    eventually(lambda: "serviced" in totals(mosquitto))
    first.kill()
    first.wait()
    crowd.forget()
    centrals.start(place)
    assert not crowd.settle(60)
    shown = totals(mosquitto)
    assert shown["totals"][state]["seconds"] == pytest.approx(1234.5 * 3600)
    assert shown["since_service"][state] == {"seconds": 0, "starts": 0}
    assert shown["totals"][going["state"]]["starts"] == 1


def test_a_rule_s_delay_never_takes_hours_back():
    Path("w.toml").write_text(simple_rules("power", 10, delay_on_s=30, delay_off_s=600))
    counter, shown = TotalsCounter(), LiveTotals()
    shown.latest = counter.latest
    shown.follow({"": RolloutPlan(Model.load(Path("w.toml")))})
    told, seen = {0: (0, "off"), 1030: (1000, "running"), 4600: (4000, "off")}, []
    for now in range(0, 6000, 10):
        if now in told:
            counter.note_change(Change("a", *told[now], 1.0, False))
        seen.append([shown.of("a", now)[state]["seconds"] for state in ("off", "running")])
    assert all(list(series) == sorted(series) for series in zip(*seen, strict=True))
    assert seen[-1][1] == 3000


def test_a_central_without_news_writes_nothing(centrals, crowd, lociq):
    central = centrals.start("fleet.db", "--budget=1GB/month")
    join(crowd, central)
    wal = Path("fleet.db-wal")

    def stays_unwritten():
        before = wal.stat().st_mtime_ns
        for _ in range(6):
            for puppet in crowd.puppets:
                puppet.heartbeat()
            crowd.listen(0.5)
            time.sleep(0.5)
        return wal.stat().st_mtime_ns == before

    eventually(stays_unwritten)
    step(crowd)
    eventually(lambda: len(history(lociq, "fleet.db")) == 80)


def test_the_rules_are_read_again_and_a_mistake_changes_nothing(centrals, crowd):
    with webhook() as hook:

        def write(*states):
            tables = (f'[[alert]]\nstate = "{state}"\ngather = "1s"\n' for state in states)
            Path("alerts.toml").write_text(f'notify = "{hook.url}"\n' + "".join(tables))

        write(crowd.names[0])
        central = centrals.start("fleet.db", "--alerts", "alerts.toml")
        join(crowd, central)
        eventually(lambda: hook.taken)
        Path("alerts.toml").write_text("[[alert]]\nstat = 1\n")
        (warning,) = eventually(lambda: central.get("/api/v1/alerts").json()["warnings"])
        assert "write `state`" in warning
        write(*crowd.names[:2])
        eventually(lambda: any(title.endswith(crowd.names[1]) for title in hook.titles))
        assert len(hook.titles) == 2 and not central.get("/api/v1/alerts").json()["warnings"]


def test_a_failing_target_of_a_url_neither_repeats_to_the_others_nor_holds_them_up(centrals, crowd):
    attempts = []

    class Ntfy(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            attempts.append((message["topic"], message["title"].partition(":")[0]))
            self.send_response(403 if message["topic"] == "bad" else 200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Ntfy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ntfy://127.0.0.1:{server.server_port}/bad/good?mode=private"
        rule = f'status = "offline"\ngather = "1s"\nnotify = "{url}"'
        Path("alerts.toml").write_text(f"[[alert]]\n{rule}\n")
        join(crowd, centrals.start("fleet.db", "--alerts", "alerts.toml"))
        crowd.disconnect(crowd.puppets[:1])
        eventually(lambda: attempts.count(("bad", "Alert")) >= 2)
        crowd.connect(crowd.puppets[:1])
        eventually(lambda: crowd.listen(0.1) or ("good", "Resolved") in attempts)
        server.shutdown()
    assert [event for topic, event in attempts if topic == "good"] == ["Alert", "Resolved"]


def test_a_central_that_has_lost_postgresql_gives_way_to_its_standby(
    centrals, crowd, lociq, postgres
):
    place = postgres.new_database()
    admin = sql.create_engine(place.replace(":", "+psycopg:", 1), poolclass=sql.NullPool)

    def administer(*statements):
        for statement in statements:
            with admin.begin() as connection:
                connection.exec_driver_sql(statement)

    user = f"first_{place.rpartition('/')[2]}"
    administer(f"CREATE ROLE {user} LOGIN SUPERUSER")
    with webhook() as hook:
        rule = f'status = "offline"\ngather = "1s"\nnotify = "{hook.url}"'
        Path("alerts.toml").write_text(f"[[alert]]\n{rule}\n")
        first = centrals.start(place.replace("//lociq@", f"//{user}@"), "--alerts", "alerts.toml")
        join(crowd, first)
        standby = centrals.start(place, "--alerts", "alerts.toml")
        eventually(lambda: standby.health()["status"] == "standby")
        time.sleep(1.5)  # the first one learns of it with its next poll
        ending = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'"
        administer(f"ALTER ROLE {user} NOLOGIN", ending)
        eventually(lambda: crowd.listen(0.1) or standby.health()["status"] == "ok")
        step(crowd)
        crowd.disconnect(crowd.puppets[:1])
        until = time.monotonic() + 8  # longer than it waits to reconnect, or to send unsaved
        while time.monotonic() < until:
            assert "waits for the database" in str(first.health())
            assert standby.health()["status"] == "ok"
            crowd.listen(0.3)
        assert hook.titles == ["Alert: d00000: offline"]
    administer(f"ALTER ROLE {user} LOGIN")
    assert first.wait(30) == 1


def test_the_default_database_is_one_however_the_broker_is_spelt(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def path(url, prefix="lq"):
        return default_path(Broker.parse(url), prefix)

    first = path("mqtt://127.0.0.1")
    first.parent.mkdir(parents=True)
    first.touch()
    assert path("mqtt://localhost") == path("mqtt://LOCALHOST:1883") == first
    assert first not in (path("mqtt://localhost:1884"), path("mqtt://localhost", "other"))
    assert path("mqtt://192.0.2.1") != first
