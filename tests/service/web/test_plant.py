"""Running a plant from the page: names, values, time in state, reasons, and rarer situations."""

import calendar
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
from playwright.sync_api import expect

from lociq.budget.limit import Budget
from lociq.plugins.learning.plugin import Learning
from lociq.protocol.conditions import ColumnFault, Condition, InputVerdict, Reason
from lociq.protocol.frames import Fetched, Reading
from lociq.sim.pumps import TYPICAL
from lociq.store.database import StoreError
from lociq.store.shard import ShardConnection
from tests.support.fleet import small_model
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from tests.support.web import follow_up, renamed_model, speak, webhook

DAY_S = 86400


def test_a_device_is_named_found_muted_and_retired(serve, page, tmp_path):
    site = serve(rules='[[alert]]\nstate = "cavitating"', device_metrics=True)
    for device in ("p1", "p2"):
        site.do(speak, device, "cavitating" if device == "p1" else "idle")
    page.goto(f"{site.address.url}#open=p1")
    page.get_by_label("Name", exact=True).fill("=Brunnen Süd")
    page.get_by_label("Tags").fill("south, deep")
    page.get_by_text("Save").click()
    expect(page.locator("#attention .severe")).to_contain_text("=Brunnen Süd")
    expect(page.locator("#health")).to_have_text("needs attention")
    page.locator("#facts").get_by_text("Acknowledge").click()
    expect(page.locator("#health")).to_have_text("running")
    page.get_by_role("button", name="Mute").click()
    expect(page.locator("#facts .big")).to_contain_text("muted")
    assert 'lociq_subject_state{state="cavitating",subject="p1"} 1' in site.http.get("metrics").text

    exported = site.http.get("api/v1/registry.csv").content
    assert "p1,'=Brunnen Süd" in exported.decode()
    assert site.http.post("api/v1/registry.csv", content=exported).status_code == 415
    (tmp_path / "names.csv").write_bytes(exported.replace(b"p2,", b"p2,Booster"))
    page.keyboard.press("Escape")
    page.locator("#registry-file").set_input_files(tmp_path / "names.csv")
    expect(page.locator("#subjects .id")).to_have_text(["=Brunnen Süd", "Booster"])
    page.locator("#search").fill("süd deep")
    expect(page.locator("#subjects .id")).to_have_count(1)

    page.locator("#subjects .id").click()
    page.get_by_text("Retire it…").click()
    page.get_by_text("Retire p1").click()
    expect(page.locator("#subjects")).to_contain_text("Nothing matches")
    assert site.http.get("api/v1/subjects/p1").status_code == 404
    assert site.http.delete("api/v1/subjects/nobody").status_code == 404
    assert eventually(lambda: site.get("history/p1")["spans"])[0]["state"] == "cavitating"


def test_values_time_in_state_and_the_reasons_for_a_state_are_shown(serve, page):
    def an_hour(central, now):
        for minute, state in ((0, "idle"), (20, "pumping"), (30, "idle"), (50, "worn bearing")):
            speak(central, now - 3500 + 60 * minute, "tank", state, values=[minute / 100])

    site = serve(values=(("level", 0.05),), rules='[[alert]]\nvalue = "level"\nabove = 0.4')
    site.do(an_hour)
    site.http.patch("api/v1/subjects/tank", json={"tags": ["north"]})
    eventually(lambda: site.get("values/tank")["series"])
    page.goto(f"{site.address.url}#open=tank")
    expect(page.locator("#subjects td.values")).to_have_text("level 0.5")
    expect(page.locator("#timeline .value")).to_contain_text("0 to 0.5")
    expect(page.locator("#attention")).to_contain_text("level is 0.5")
    expect(page.locator("#days tr").filter(has_text="idle")).to_contain_text("40 min")
    expect(page.locator("#why")).to_contain_text("in general")
    reading = np.array(TYPICAL["worn bearing"], "<f4")
    site.do(follow_up, "tank", Fetched(1, (0,), reading.tobytes()))
    expect(page.locator("#why")).to_contain_text("vibration_mm_s 6")
    (vibration,) = (c for c in site.get("explanations/tank")["columns"] if c["value"] == 6)
    assert vibration["otherwise"]["median"] < vibration["usual"]["low"] < 6

    page.goto(f"{site.address.url}#page=time&tag=north&days=31")
    cells = page.locator("#time-page .totals tr").filter(has_text="pumping").locator("td")
    expect(cells.nth(1)).to_have_text("10 min")
    expect(cells.nth(3)).to_have_text("1")
    for query in ("zone=Mars", "tag=south", "first=2020-01-02&last=2020-01-01", "last=9999-12-31"):
        assert site.http.get(f"api/v1/time-in-state?{query}").status_code == 422


def test_a_value_explains_a_state_and_one_that_no_device_has_is_pointed_out(serve, page):
    site = serve(values=(("vibration_mm_s", 1.0), ("levle", 1.0)))
    site.do(speak, "p", "worn bearing", values=[6.5])
    page.goto(f"{site.address.url}#open=p")
    expect(page.locator("#why")).to_contain_text("vibration_mm_s 6.5")
    expect(page.locator("#alerts .banner")).to_contain_text(["a value of 'levle'"])


def test_throttled_unknown_and_faulty_devices_of_two_kinds_and_a_lost_store(
    serve, page, monkeypatch
):
    def fail(*_):
        raise StoreError("the disk is full")

    fans = renamed_model(["surging", "off", "blowing", "rattling"])
    site = serve(model={"pump": small_model(), "fan": fans})
    stuck = InputVerdict(Condition.UNSOUND, (ColumnFault(1, Reason.STUCK),))
    site.do(speak, "short", "pumping", throttled=True, kind="pump")
    site.do(speak, "odd", InputVerdict(Condition.UNFAMILIAR), kind="pump")
    site.do(speak, "broken", stuck, kind="pump")
    site.do(speak, "fan", "pumping", model=fans, kind="fan")
    page.goto(site.address.url)
    items = page.locator("#attention .item")
    expect(items).to_contain_text(
        ["No sound readingbroken", "State unknownodd", "Short of bytesshort"]
    )
    expect(items.first).to_contain_text("flow_l_min")
    expect(page.locator("#subjects .id")).to_have_text(["broken", "odd", "short", "fan"])
    page.locator("#statuses").get_by_text("fan: 1").click()
    expect(page.locator("#subjects .state-now bdi")).to_have_text(["blowing"])

    with monkeypatch.context() as patch:
        patch.setattr(ShardConnection, "write", fail)
        site.do(speak, "fan", "idle", model=fans, kind="fan")
        expect(page.locator("#alerts")).to_contain_text("the disk is full")
        expect(page.locator("#subjects .state-now bdi")).to_have_text(["off"])
    expect(page.locator("#alerts")).to_be_empty()


def test_labels_that_disagree_bring_a_banner_for_drift(serve, page):
    site = serve(plugins=lambda labels: [Learning(labels, ["bayes"])])
    start = time.time() - 600
    site.do(lambda central, _: speak(central, start, "p", "pumping"))
    reading = Reading(np.array(TYPICAL["pumping"], "<f4").tobytes())
    for at in (start + 10 * step for step in range(1, 21)):
        site.do(lambda central, _, at=at: follow_up(central, at, "p", reading))
        site.post("labels", subject="p", state="idle", time=at).raise_for_status()
    page.goto(site.address.url)
    expect(page.locator("#alerts")).to_contain_text("labels of p were decided rightly")
    expect(page.locator("#health")).to_have_text("needs attention")


def test_a_trained_models_states_are_marked_merged_and_renamed(serve, page, lociq):
    site = serve(rules="[[alert]]\nalarm = true")
    http = "--http", site.address.port
    site.do(speak, "p", "worn bearing")
    assert "is an alarm" in lociq("states", "alarm", "worn bearing", *http).out
    page.goto(f"{site.address.url}#page=states")
    expect(page.locator("#health .severe")).to_be_visible()
    card = page.locator('article[data-key="state cavitating"]')
    card.get_by_role("combobox").select_option("worn bearing")
    card.get_by_role("button", name="Merge into").click()
    expect(page.locator("article")).to_have_count(3)
    assert lociq("states", "rename", "worn bearing", "faulty", *http).status == 0
    assert site.get("subjects/p")["state"] == "faulty"
    assert "faulty (alarm)" in lociq("states", "list", *http).out
    for words in (("split", "nothing"), ("find",), ("calibrate", "p"), ("list", "--kind", "fan")):
        refused = lociq("states", *words, *http)
        assert (refused.status, len(refused.err.splitlines())) == (1, 1)


def test_a_standby_on_postgresql_says_so_and_takes_over_the_alerts(serve, page):
    postgres = Postgres()
    try:
        with webhook() as hook:
            rules = f'[[alert]]\nstate = "cavitating"\nnotify = "{hook.url}"'
            first = serve(db=(url := postgres.new_database()), rules=rules)
            standby = serve(db=url, rules=rules)
            page.goto(standby.address.url)
            expect(page.locator("#health")).to_have_text("on standby")
            first.http.patch("api/v1/subjects/q", json={"name": "Quarry"})
            edited = standby.http.patch("api/v1/subjects/q", json={"note": "new seals"}).json()
            assert (edited["name"], edited["note"]) == ("Quarry", "new seals")
            first.do(speak, "p", "cavitating")
            eventually(lambda: hook.taken)
            first.stop()
            expect(page.locator("#attention .severe")).to_contain_text("cavitating")
            standby.do(speak, "p", "cavitating")
            standby.do(speak, "p", "idle")
            eventually(lambda: len(hook.taken) > 1)
            assert hook.titles == ["Alert: p: cavitating", "Resolved: p: cavitating"]
            standby.stop()
    finally:
        postgres.close()


def test_a_forecast_over_days_and_the_turn_of_the_month(serve, page, monkeypatch):
    """The central's clock runs ahead, as if the days had passed."""
    today, ahead_s = datetime.now(UTC), [0.0]
    days = calendar.monthrange(today.year + 1, 3)[1]
    march = datetime(today.year + 1, 3, 1, tzinfo=UTC).timestamp()
    monkeypatch.setattr("lociq.service.live.LiveCentral._now", lambda _: time.time() + ahead_s[0])

    def go_to(day):
        ahead_s[0] = march + day * DAY_S - time.time()

    def spend_a_day(central, now):
        for state in ("idle", "pumping") * 50:
            speak(central, now, "p", state, heartbeat_s=2 * DAY_S, keepalive_bytes_per_day=0)

    def spending():
        return SimpleNamespace(**site.get("fleet")["spending"])

    go_to(days - 6.5)
    site = serve(budget=Budget.parse("10MB/month"))
    for day in range(4):
        go_to(days - 6.5 + day)
        before = spending().spent_bytes
        site.do(spend_a_day)
        eventually(lambda day=day: len(spending().curve) > day + 1)
    go_to(days - 2.5)
    now = eventually(
        lambda: (found := spending()).curve[-1][0] > march + (days - 3) * DAY_S and found
    )
    each_day = now.spent_bytes - before
    assert 2.2 * each_day < now.forecast_bytes - now.spent_bytes < 2.8 * each_day
    page.goto(site.address.url)
    expect(page.locator("#spending .pill")).to_have_text("holds")
    expect(page.locator("#spending .dashed")).to_have_count(1)

    go_to(days + 0.01)
    expect(page.locator("#spending .big")).to_contain_text("0Bof 10MB")
    expect(page.locator("#spending svg")).to_contain_text("Apr 1")
    assert spending().forecast_bytes > 10 * each_day, "the pace carries over"
