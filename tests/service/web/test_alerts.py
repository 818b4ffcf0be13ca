"""Alerts from a live central to a real HTTP receiver through Apprise, and to mosquitto."""

import io
import json
import logging
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from lociq.budget.limit import Budget
from lociq.fleet.history import LATE_S
from lociq.transport.mqtt.broker import Broker
from tests.support.fleet import feed, small_model
from tests.support.paho_client import paho_client
from tests.support.processes import eventually, free_port
from tests.support.web import SECRET, speak, vanish, webhook


@pytest.fixture
def hook():
    with webhook() as hook:
        yield hook


@pytest.fixture
def published(mosquitto):
    """The JSON of each message on the alerts' topic."""
    broker, messages, subscribed = Broker.parse(mosquitto.url), [], []
    client = paho_client(broker, "listener")
    client.on_connect = lambda *_: client.subscribe("lq/alerts")
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.on_message = lambda _, __, message: messages.append(json.loads(message.payload))
    client.connect(broker.host, broker.port)
    client.loop_start()
    eventually(lambda: subscribed)
    yield messages
    client.disconnect()


@pytest.fixture
def log(caplog):
    """All that reaches the root logger, as the command's log does. caplog alone would see more."""
    caplog.set_level(logging.DEBUG)
    logging.getLogger().addHandler(handler := logging.StreamHandler(io.StringIO()))
    yield handler.stream
    logging.getLogger().removeHandler(handler)


def rules(hook, *conditions):
    tables = "".join(f'[[alert]]\ngather = "1s"\n{each}\n' for each in conditions)
    return f'version = 1\nnotify = ["{hook.url}"]\n{tables}'


def test_an_alert_goes_out_is_acknowledged_and_ends(serve, hook, published, lociq):
    site = serve(rules=rules(hook, 'state = "cavitating"\nfor = "1s"\ntags = "north"'))
    http = "--http", site.address.port
    site.http.patch("api/v1/subjects/p", json={"name": "Well <b>1</b>", "tags": ["north"]})
    for device in ("p", "untagged"):
        site.do(speak, device, "cavitating")
    eventually(lambda: hook.taken and published)
    assert hook.titles == ["Alert: Well <b>1</b> (p): cavitating for 1s"]
    assert "cavitating (confidence 100%)" in hook.taken[0]["message"]
    assert (published[0]["event"], published[0]["alerts"][0]["subject"]) == ("raised", "p")
    assert "alert     cavitating for 1s: p\n" in lociq("status", *http).out
    assert "say which" in lociq("alerts", "ack", *http).err
    assert lociq("alerts", "ack", "p", *http).out == "acknowledged 1\n"
    assert "acknowledged  cavitating for 1s  p" in lociq("alerts", "list", *http).out
    assert 'lociq_alerts_open{rule="cavitating for 1s"} 1.0' in site.http.get("metrics").text
    site.do(speak, "p", "pumping")
    eventually(lambda: len(hook.taken) == len(published) == 2)
    assert (hook.taken[1]["type"], published[1]["event"]) == ("success", "resolved")
    assert site.get("alerts")["ended"][0]["name"] == "Well <b>1</b>"


def test_an_outage_of_a_thousand_is_one_message_without_the_muted_one(
    serve, hook, published, lociq
):
    def each(central, now, action, *arguments):
        for number in range(1001):
            action(central, now, f"p{number}", *arguments)

    site = serve(rules=rules(hook, 'status = "offline"'))
    http = "--http", site.address.port
    site.do(each, speak, "idle")
    assert "muted until" in lociq("alerts", "mute", "p7", "--for", "2h", *http).out
    assert "heard nothing" in lociq("alerts", "mute", "q", "--for", "2h", *http).err
    site.do(each, vanish)
    eventually(lambda: hook.taken)
    assert "no longer muted" in lociq("alerts", "unmute", "p7", *http).out
    eventually(lambda: len(hook.taken) == len(published) == 2)
    assert hook.titles == ["Alert: 1,000 devices: offline", "Alert: p7: offline"]


def test_a_failing_receiver_is_retried_holds_up_nothing_and_keeps_its_secrets(serve, hook, log):
    with webhook() as hung, webhook() as failing:
        hung.awake.clear()
        failing.status = 500
        urls = json.dumps([hung.url, failing.url, hook.url])
        site = serve(rules=rules(hook, f'state = "cavitating"\nnotify = {urls}'))
        for count, state in enumerate(("cavitating", "idle"), 1):
            site.do(speak, "p", state)
            eventually(lambda count=count: len(hook.taken) == count)
        assert (hung.attempts, site.get("subjects/p")["state"]) == (1, "idle")
        (warning,) = eventually(lambda: site.get("alerts")["warnings"])
        assert "receiver 2 (json): it answered with the HTTP status 500" in warning
        shown = [site.http.get(path).text for path in ("api/v1/alerts", "api/v1/fleet", "metrics")]
        failing.status = 200
        hung.awake.set()
        eventually(lambda: hung.titles == failing.titles == hook.titles)
        eventually(lambda: not site.get("alerts")["warnings"])
        site.stop()
    assert "alerts wait for receiver 2" in log.getvalue()
    assert SECRET not in "".join([log.getvalue(), *shown])


def test_the_budget_alerts_and_a_misspelt_rule_is_pointed_out(serve, hook, monkeypatch):
    monkeypatch.setattr("lociq.service.alerts.service.BUDGET_POLL_S", 0.2)
    conditions = 'budget = "over"', 'state = "cavitation"', 'value = "level"\nabove = 1'
    site = serve(rules=rules(hook, *conditions), budget=Budget.parse("3B/reading"))
    site.do(speak, "p", "idle")
    site.do(speak, "p", "pumping")
    assert eventually(lambda: hook.titles) == ["Alert: the budget: budget over"]
    state, value = site.get("alerts")["warnings"]
    assert "no model has the state 'cavitation', but cavitating" in state
    assert "--value level" in value


def test_a_killed_central_neither_loses_nor_repeats_and_a_spooled_alarm_comes_late(
    mosquitto, spawn, hook, lociq, tmp_path
):
    def start():
        words = "m.model", "--broker", mosquitto.url, "--alerts", "alerts.toml", "--http", port
        return spawn("central", *words, "--db", "fleet.db", stderr=subprocess.DEVNULL)

    def alerts():
        return json.loads(lociq("alerts", "list", "--json", "--http", port).out or "null")

    def drive(state):
        def is_decided():
            feed(agent, state, 5)
            return decision.exists() and json.loads(decision.read_text())["state"] == state

        eventually(is_decided)

    port, decision = free_port(), tmp_path / "decision.json"
    small_model().save(tmp_path / "m.model")
    (tmp_path / "alerts.toml").write_text(
        rules(hook, 'state = "cavitating"', 'state = "worn bearing"')
    )
    hook.status = 503
    central = start()
    words = "--broker", mosquitto.url, "--id", "p", "--input", "-", "--backend", "numpy"
    agent = spawn("agent", *words, "--decision-file", decision)
    drive("cavitating")
    eventually(lambda: hook.attempts)
    central.kill()
    central.wait()

    hook.status = 200
    central = start()
    assert eventually(lambda: hook.titles) == ["Alert: p: cavitating"]
    eventually(lambda: (found := alerts()) and not found["receivers"][0]["waiting"])
    eventually(lambda: not saved_messages(tmp_path / "fleet.db"))
    central.kill()
    central.wait()

    drive("worn bearing")
    drive("idle")
    time.sleep(LATE_S)
    start()
    eventually(lambda: feed(agent, "idle", 1) or len(hook.taken) >= 3)
    assert sorted(hook.titles[1:]) == ["Late alert: p: worn bearing", "Resolved: p: cavitating"]


def saved_messages(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT key FROM alerts WHERE key LIKE 'message %'").fetchall()


def test_the_test_command_tries_each_receiver_and_names_no_secret(lociq, hook, tmp_path):
    file = tmp_path / "alerts.toml"
    with webhook() as failing:
        failing.status = 401
        text = rules(hook, 'state = "a"', f'status = "offline"\nnotify = "{failing.url}"')
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
        tried = lociq("alerts", "test", file)
    assert (tried.status, hook.titles) == (1, ["Test from lociq"])
    assert tried.out.splitlines()[1:] == [
        "receiver 1 (json): sent",
        "receiver 2 (json): failed, as it answered with the HTTP status 401",
    ]
    file.write_text(f'[[alert]]\nstate = "a"\nnotify = "nosuch://{SECRET}@127.0.0.1"')
    refused = lociq("alerts", "test", file)
    assert "rule 1, URL 1 of `notify`: Apprise does not take it" in refused.err
    assert SECRET not in tried.out + tried.err + refused.err
