import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lociq.budget.limit import Budget
from lociq.fleet.events import Label
from lociq.protocol.conditions import Condition, InputVerdict
from lociq.protocol.frames import Flags
from lociq.service.cache import TimedCache
from lociq.service.calls import BusyError
from lociq.service.web import readings
from lociq.sim.pumps import FEATURES, TYPICAL
from lociq.store.database import StoreError
from lociq.store.history import Store
from tests.support.fleet import feed, small_model
from tests.support.groups import group_model
from tests.support.processes import eventually
from tests.support.web import HOSTILE, Recorder, metrics, renamed_model, speak, vanish


def mixed_fleet(central, now):
    speak(central, now, "pump-10", "idle")
    speak(central, now, "pump-2", "pumping", flags=Flags.SLEEPS)
    speak(central, now, "pump-1", "pumping")
    speak(central, now, "well", "idle")
    speak(central, now, "well", InputVerdict(Condition.SILENT))
    speak(central, now, "pump-11", "cavitating")
    vanish(central, now, "pump-11")


def test_a_silent_device_has_no_state_and_counts_for_none(serve):
    site = serve()
    site.do(mixed_fleet)
    fleet, gone = site.get("fleet"), site.get("subjects/pump-11")
    assert fleet["statuses"] == {"live": 2, "asleep": 1, "stale": 1, "offline": 1} | dict.fromkeys(
        ("throttled", "unknown", "waiting"), 0
    )
    assert (fleet["devices"], fleet["silent"]) == (5, 2)
    counts = {each["state"]: each["count"] for each in fleet["states"]}
    assert counts == {"cavitating": 0, "idle": 1, "pumping": 2, "worn bearing": 0}
    assert (gone["state"], gone["confidence"], gone["last_state"]) == (None, None, "cavitating")


def test_search_filters_order_and_pages(serve):
    site = serve()
    site.do(mixed_fleet)

    def ids(**query):
        return [item["id"].removeprefix("pump-") for item in site.get("subjects", **query)["items"]]

    assert ids() == ["11", "well", "1", "2", "10"]
    assert ids(sort="-id") == ["well", "11", "10", "2", "1"]
    assert ids(sort="id", offset=1, limit=2) == ["2", "10"]
    assert ids(sort="-bytes", limit=1) == ["well"]
    assert ids(status="silent") == ["11", "well"]
    assert ids(state="idle") == ids(search="IDLE pump") == ["10"]
    assert ids(search="pump-1") == ["1", "11", "10"]
    assert ids(search=".*") == ids(model="none") == ids(problem=True) == ids(kind="group") == []
    assert site.get("subjects", limit=0)["total"] == 5


def test_a_group_counts_once_and_lists_its_members(serve):
    site = serve(model=group_model())
    for role in ("node0", "node2"):
        site.do(speak, f"pi-{role}", "idle", group="hall", role=role)
    fleet, group = site.get("fleet"), site.get("subjects/group/hall")
    assert (fleet["devices"], fleet["groups"]) == (2, 1)
    assert {"state": "idle", "count": 1, "alarm": False, "at_rest": True} in fleet["states"]
    assert [member["role"] for member in group["members"]] == ["node0", "node2"]
    assert group["data_bytes"] == sum(member["data_bytes"] for member in group["members"])
    assert group["problem"] == "nothing current from node1"
    assert eventually(lambda: site.get("history/group/hall")["spans"])[-1]["state"] == "idle"


def test_history_shows_a_silence_as_a_gap(serve):
    site = serve()
    site.do(speak, "p", "idle")
    site.do(speak, "p", "pumping")
    site.do(vanish, "p")
    wanted = ["idle", "pumping", None]
    eventually(lambda: [span["state"] for span in site.get("history/p")["spans"]] == wanted)
    latest = site.get("history/p", limit=1)
    assert (latest["complete"], latest["spans"][0]["status"]) == (False, "offline")


def test_a_real_agents_raw_reading_is_fetched_charged_and_kept(serve, mosquitto, spawn):
    site = serve(budget=Budget.parse("50MB/month"))
    words = "--broker", mosquitto.url, "--id", "p", "--input", "-", "--backend", "numpy"
    agent = spawn("agent", *words)

    def answered():
        feed(agent, "pumping", 1)  # a reading soon counts as too old to be "now"
        before = site.http.get("api/v1/subjects/p").json()
        answer = site.post("readings/p")
        return answer.status_code == 200 and "data_bytes" in before and (before, answer.json())

    before, reading = eventually(answered)
    values = {each["feature"]: each["value"] for each in reading["values"]}
    typical = dict(zip(FEATURES, TYPICAL["pumping"], strict=True))
    assert values == pytest.approx(typical, rel=0.01)  # `feed` adds a little noise
    charged = site.get("subjects/p")["data_bytes"] - before["data_bytes"]
    assert charged > 2 * 104 + 4 * len(FEATURES)
    assert eventually(lambda: site.get("readings/p"))[0]["values"] == reading["values"]


def test_a_fetch_says_why_it_brings_nothing(serve, monkeypatch):
    site = serve()
    site.do(mixed_fleet)
    monkeypatch.setattr(readings, "TIMEOUT_S", 0.05)
    for device, status, reason in [
        ("pump-2", 202, "when it next wakes"),
        ("pump-11", 409, "is offline"),
        ("pump-1", 504, "gave no answer"),
        ("pump-1", 504, "gave no answer"),
        ("nobody", 404, "heard nothing"),
    ]:
        answer = site.post(f"readings/{device}")
        assert (answer.status_code, reason in answer.json()["detail"]) == (status, True)


def test_fetches_stop_at_the_budget(serve, monkeypatch):
    site = serve(budget=Budget.parse("1B/reading"))
    site.do(speak, "p", "idle")
    monkeypatch.setattr(readings, "TIMEOUT_S", 0)
    refusal = eventually(lambda: (a := site.post("readings/p")).status_code == 409 and a.json())
    assert "the budget cannot spare" in refusal["detail"]
    spent = site.get("subjects/p")["data_bytes"]
    assert (site.post("readings/p").status_code, site.get("subjects/p")["data_bytes"]) == (
        409,
        spent,
    )


def test_a_device_is_asked_once_at_a_time(serve, monkeypatch):
    site = serve()
    site.do(speak, "p", "idle")
    monkeypatch.setattr(readings, "TIMEOUT_S", 1)
    with ThreadPoolExecutor(4) as pool:
        statuses = set(pool.map(lambda _: site.post("readings/p").status_code, range(4)))
    assert statuses == {429, 504}


def test_labels_are_given_and_withdrawn(serve):
    site = serve(plugins=[recorder := Recorder()])
    site.do(speak, "p", "idle")
    site.post("labels", subject="p", state="idle", start="2026-01-01T00:00:00Z", end=1767225660)
    site.post("labels", subject="p", state=None, time=1767225630)
    now = site.post("labels", subject="p", state="pumping").json()["end"]
    assert recorder.labels == [
        Label("p", 1767225600, 1767225660, "idle"),
        Label("p", 1767225630, 1767225630, None),
        Label("p", now, now, "pumping"),
    ]
    assert now == pytest.approx(site.get("fleet")["time"], abs=60)


def test_bad_requests_get_one_line_and_change_nothing(serve):
    site = serve(plugins=[recorder := Recorder()])
    site.do(speak, "p", "idle")
    bodies = [
        '{"subject": "p", "state": ""}',
        '{"subject": "p", "state": null}',
        '{"subject": "p", "state": "\\ud800"}',
        '{"subject": "q", "state": "idle"}',
        '{"subject": "p"}',
        '{"subject": "p", "state": "idle", "\\ud800": 1}',
        '{"subject": "p", "state": "idle", "time": NaN}',
        '{"subject": "p", "state": "idle", "time": true}',
        '{"subject": "p", "state": "idle", "start": 9, "end": 8}',
        "[" * 4000,
        b"\xff",
    ]
    json = {"content-type": "application/json"}
    answers = [site.http.post("api/v1/labels", content=body, headers=json) for body in bodies]
    paths = ["subjects?sort=up", "subjects?limit=9999", "subjects?stat=idle", "subjects/%00"]
    paths += ["history/p?since=nan", "history/group/p", "readings/%ff", "nothing"]
    answers += [site.http.get(f"api/v1/{path}") for path in paths]
    for answer in answers:
        assert answer.status_code in (400, 404, 422), answer.request
        assert len(answer.json()["detail"].splitlines()) == 1
    assert recorder.labels == []


def test_overviews_notices_and_a_rollout_are_passed_on(serve):
    site = serve(plugins=[Recorder(headline="fine", score=math.nan)])
    site.do(speak, "p", "idle")
    site.do(lambda central, now: central.notify("drift", now))
    site.do(lambda central, now, model: central.deploy(model, now), small_model(1))
    fleet = site.get("fleet")
    assert site.get("plugins")["recorder"] == {"headline": "fine", "score": None}
    assert fleet["notices"][0]["text"] == "drift"
    assert (fleet["rollout"]["current"], fleet["rollout"]["waiting"]) == (small_model(1).id, 1)


def test_metrics_agree_with_the_api_and_keep_class_names_whole(serve):
    site = serve(model=renamed_model(HOSTILE), budget=Budget.parse("1GB/month"))
    site.do(mixed_fleet)
    site.do(lambda central, now: central.receive("pump-1", b"?", now))
    found, items = metrics(site), site.get("subjects")["items"]
    assert [found["lociq_in_state", name] for name in HOSTILE] == [0, 1, 2, 0]
    assert found["lociq_devices", "offline"] == found["lociq_frames_total", "malformed"] == 1
    assert found["lociq_link_bytes_total", "data"] == sum(item["data_bytes"] for item in items)
    assert found["lociq_period_limit_bytes",] == 1e9


def test_without_the_broker_the_central_is_unwell_and_soon_shows_no_state(
    serve, mosquitto, monkeypatch
):
    monkeypatch.setattr("lociq.fleet.central.ROLL_CALL_S", 0.5)
    site = serve()
    site.do(speak, "p", "idle")
    assert site.http.get("health").json() == {"status": "ok", "problems": []}
    mosquitto.kill()
    eventually(lambda: site.http.get("health").status_code == 503)
    assert "broker" in site.get("fleet")["health"]["problems"][0]
    assert metrics(site)["lociq_broker_connected",] == 0
    eventually(lambda: site.get("subjects/p")["status"] == "offline")


def test_the_fleet_is_still_shown_without_the_store(serve, monkeypatch):
    def fail(*_):
        raise StoreError("the database is away")

    site = serve(budget=Budget.parse("1GB/month"))
    site.do(speak, "p", "idle")
    monkeypatch.setattr(Store, "spending", fail)
    monkeypatch.setattr(Store, "timeline", fail)
    assert site.get("fleet")["spending"]["spent_bytes"] > 0
    assert site.http.get("api/v1/history/p").status_code == 503


def test_a_stopped_central_still_gives_its_health(serve):
    site = serve()
    site.live.stop()
    eventually(lambda: site.http.get("api/v1/fleet").status_code == 503)
    assert ("lociq_healthy",) in metrics(site)


def test_callers_share_one_wait_for_a_stalled_central():
    calls, release = [], threading.Event()

    def stall():
        calls.append(release.wait(60))
        raise BusyError("busy")

    recent = TimedCache(stall)
    with ThreadPoolExecutor(8) as pool:
        waiting = [pool.submit(recent.get) for _ in range(8)]
        release.set()
    assert all(isinstance(each.exception(), BusyError) for each in waiting)
    assert len(calls) < 8


def test_the_description_covers_every_route_and_field(serve):
    site = serve()
    site.do(speak, "p", "idle")
    described = site.http.get("openapi.json").json()
    gets = {path: item["get"] for path, item in described["paths"].items() if "get" in item}
    assert {"/health", "/metrics", "/api/v1/fleet", "/api/v1/history/{subject}"} <= gets.keys()
    for path, operation in gets.items():
        answer = site.http.get(path.format(subject="p", device="p")).raise_for_status()
        ((kind, content),) = operation["responses"]["200"]["content"].items()
        assert answer.headers["content-type"].startswith(kind)
        if name := content["schema"].get("$ref", "").rpartition("/")[2]:
            assert set(answer.json()) == set(described["components"]["schemas"][name]["required"])
