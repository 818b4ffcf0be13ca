"""Run hours: in the list, on the timeline, as runs, as meters, and in the metrics."""

import threading
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from lociq.fleet.events import Change, RunFigures
from lociq.store.history import Store
from tests.support.processes import eventually
from tests.support.web import metrics, speak

HOUR_S, DAY_S = 3600, 86400
NOON = datetime(datetime.now(UTC).year + 1, 3, 10, 12, tzinfo=UTC).timestamp()
MIDNIGHT = NOON - 12 * HOUR_S
WORK = {
    "a": [(MIDNIGHT - 20 * DAY_S, 9), (MIDNIGHT - 3 * DAY_S, 7), (MIDNIGHT + HOUR_S, 1)],
    "b": [(MIDNIGHT - 2 * HOUR_S, 5)],
    "c": [],
}
"""When each pump started, and for how many hours it ran."""


@pytest.fixture
def plant(serve, monkeypatch):
    def work(central, _):
        link = {"heartbeat_s": 40 * DAY_S}
        for pump, runs in WORK.items():
            speak(central, MIDNIGHT - 21 * DAY_S, pump, "idle", **link)
            for start, hours in runs:
                speak(central, start, pump, "pumping", **link)
                speak(central, start + hours * HOUR_S, pump, "idle", **link)
            speak(central, NOON, pump, "idle", **link)

    ahead_s = NOON - time.time()
    monkeypatch.setattr("lociq.service.live.LiveCentral._now", lambda _: time.time() + ahead_s)
    site = serve(device_metrics=True)
    site.do(work)
    eventually(lambda: len(site.get("runs/b")["runs"]) == 3)
    return site


def test_today_and_the_month_begin_in_the_zone_that_is_asked_for(plant):
    def hours(period, **query):
        items = plant.get("subjects", sort=f"-{period}", **query)["items"]
        return [(item["id"], round(item[period].get("pumping", 0) / HOUR_S, 2)) for item in items]

    assert hours("today") == [("b", 3), ("a", 1), ("c", 0)]
    assert hours("month") == [("a", 8), ("b", 5), ("c", 0)]
    assert hours("today", zone="Asia/Kathmandu") == [("b", 5), ("a", 1), ("c", 0)]
    assert hours("today", zone="America/Noronha")[0] == ("b", 1)
    assert [name for name, _ in hours("today", hours_in="idle")] == ["c", "a", "b"]
    assert plant.get("subjects")["hours_in"] == ["cavitating", "pumping", "worn bearing"]
    assert plant.http.get("api/v1/subjects?zone=Mars").status_code == 422


def test_the_page_sorts_by_hours_and_draws_each_machine_on_one_timeline(plant, page, lociq):
    page.goto(f"{plant.address.url}#zone=UTC")
    page.get_by_role("link", name="Today").click()
    expect(page.locator("#subjects td.today")).to_have_text(["3 h", "1 h", "0 s"])
    page.get_by_role("link", name="Month").click()
    expect(page.locator("#subjects td.month")).to_have_text(["8 h", "5 h", "0 s"])
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator(".lane small")).to_have_text(["1 h", "5 h", "0 s"])
    run = page.locator('.lane[data-key="b"] path').filter(has_text="pumping")
    band, box = page.locator('.lane[data-key="b"] .band').bounding_box(), run.bounding_box()
    assert box["width"] / band["width"] == pytest.approx(5 / 24, abs=0.005)
    assert (box["x"] - band["x"]) / band["width"] == pytest.approx(10 / 24, abs=0.005)
    page.get_by_role("link", name="month", exact=True).click()
    expect(page.locator(".lane small")).to_have_text(["17 h", "5 h", "0 s"])
    assert "3 h pumping" in lociq("status", "--http", plant.address.port).out


def test_a_run_has_its_start_end_length_and_energy(plant, page):
    def wash(central, now):
        figures = {"power": RunFigures(500, 2000, 500 * 2.0)}
        central.events.append(Change("c", now - 2, "pumping", 1, False))
        central.events.append(Change("c", now, "idle", 1, False, figures=figures))

    (run,) = (each for each in plant.get("runs/b")["runs"] if each["state"] == "pumping")
    start, hours = WORK["b"][0]
    assert (run["start"], run["seconds"]) == pytest.approx((start, hours * HOUR_S), abs=1, rel=0)
    assert plant.get("runs/b", limit=1)["runs"][0]["end"] is None
    assert plant.http.get("api/v1/runs/nobody").status_code == 404
    page.goto(f"{plant.address.url}#open=a")
    expect(page.locator("#runs td:last-child")).to_have_text(["1 h", "7 h", "9 h"])
    page.locator("#runs").get_by_role("button", name="idle").click()
    expect(page.locator("#runs tbody tr").first).to_contain_text("goes on")

    eventually(lambda: plant.get("fleet")["time"] > NOON + 3)
    plant.do(wash)
    page.goto(f"{plant.address.url}#open=c")
    expect(page.locator("#runs")).to_contain_text("power: mean 500, peak 2,000, 0.000278 kWh")


def test_a_meter_goes_on_from_the_machines_own_and_a_service_resets_its_counter(plant, page):
    page.goto(f"{plant.address.url}#open=a")
    cells = page.locator("#meters tr").filter(has_text="pumping").locator("td")
    expect(cells).to_have_text(["pumping", "17 h", "3", "17 h"])
    page.get_by_text("Set a meter").click()
    page.get_by_label("own meter for").select_option("pumping")
    page.get_by_label("Reads, in hours").fill("1234.5")
    page.get_by_text("Set the meter").click()
    expect(cells).to_have_text(["pumping", "1,234.5 h", "3", "1,234.5 h"])
    page.get_by_text("It has been serviced").click()
    expect(cells).to_have_text(["pumping", "1,234.5 h", "3", "0 s"])
    for hours in ({"pumpin": 1}, {"pumping": -1}):
        assert plant.post("meters/a", hours=hours).status_code == 422


def test_the_metrics_have_the_totals_and_never_fall(plant):
    totals, found = plant.get("totals")["totals"]["pumping"], metrics(plant)
    assert totals == {"seconds": pytest.approx(22 * HOUR_S, abs=2), "starts": 4}
    assert found["lociq_state_seconds_total", "pumping"] == totals["seconds"]
    assert found["lociq_state_starts_total", "pumping"] == 4
    own = found["lociq_subject_state_seconds_total", "pumping", "b"]
    assert own == plant.get("subjects/b")["totals"]["pumping"]["seconds"] == 5 * HOUR_S

    idle_s = found["lociq_subject_state_seconds_total", "idle", "c"]
    plant.do(lambda central, _: central.events.append(Change("c", MIDNIGHT, "pumping", 1, True)))
    eventually(lambda: plant.get("subjects/c")["totals"]["idle"]["seconds"] < idle_s)
    assert metrics(plant)["lociq_subject_state_seconds_total", "idle", "c"] == idle_s


def test_a_slow_count_is_streamed_and_the_page_goes_on_meanwhile(serve, page, monkeypatch):
    def slowly(store, *wanted):
        first, *rest = at_once(store, *wanted)
        yield first
        assert counted.wait(60)
        yield from rest

    at_once, counted, site = Store.time_in_state, threading.Event(), serve()
    monkeypatch.setattr(Store, "time_in_state", slowly)
    site.do(speak, "p", "idle")
    try:
        with site.http.stream("GET", "api/v1/time-in-state") as answer:
            assert any(b'"day"' in part for part in answer.iter_bytes())
        page.goto(f"{site.address.url}#page=time")
        expect(page.locator("#time-page .empty")).to_have_text("Counting…")
    finally:
        counted.set()
    expect(page.locator("#time-page .totals")).to_contain_text("idle", timeout=30_000)
    assert len(site.get("time-in-state")["days"]) == 7
