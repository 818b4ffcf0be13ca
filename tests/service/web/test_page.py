"""The fleet page in headless Chromium."""

import json
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from lociq.budget.limit import Budget
from lociq.fleet.events import Label
from lociq.protocol.frames import Fetched
from lociq.sim.pumps import TYPICAL
from tests.support.groups import group_model
from tests.support.processes import eventually
from tests.support.web import (
    HOSTILE,
    TOKEN,
    Recorder,
    another_site,
    follow_up,
    renamed_model,
    speak,
    vanish,
)


def test_ten_thousand_devices_are_searched_filtered_and_paged(serve, page):
    def fill(central, now):
        for number in range(10_000):
            speak(central, now, f"pump-{number}", list(TYPICAL)[number % 4])
        for number in range(0, 10_000, 100):
            vanish(central, now, f"pump-{number}")

    site, asked = serve(), []
    site.do(fill)
    page.on("request", lambda request: asked.append(request.url))
    page.goto(site.address.url)
    pager, ids = page.locator("#pager"), page.locator("#subjects .id")
    expect(pager).to_contain_text("1–50 of 10,000")
    expect(page).to_have_title("(100 silent) lociq fleet")
    assert page.locator("*").count() < 2000
    page.locator("#statuses").get_by_text("100 silent").click()
    expect(pager).to_contain_text("of 100")
    pager.get_by_text("Next").click()
    expect(ids.first).to_have_text("pump-5000")
    page.get_by_label("Status").select_option("")
    page.locator("#search").fill("pump-987")
    expect(ids).to_have_count(11)
    page.locator("#states").get_by_text("idle").click()
    expect(ids).to_have_text(["pump-9873", "pump-9877"])
    assert all(url.startswith(site.address.url) for url in asked)


def test_hostile_names_stay_text_and_come_back_whole_as_labels(serve, page):
    table = {"title": HOSTILE[0], "columns": HOSTILE, "rows": [HOSTILE]}
    series = {name: [[0, 0], [1, 2]] for name in HOSTILE}
    chart = {"title": HOSTILE[0], "x_label": HOSTILE[1], "y_label": "", "series": series}
    recorder = Recorder(
        headline=HOSTILE[0],
        warnings=[HOSTILE[0]],
        tables=[table],
        charts=[chart],
        label_requests=[{"subject": "p1", "time": 1000.25, "state": HOSTILE[0]}],
    )
    site = serve(model=renamed_model(HOSTILE), plugins=[recorder])
    for number, state in enumerate(TYPICAL):
        site.do(speak, f"p{number}", state)
    site.do(lambda central, now: central.notify(HOSTILE[0], now))
    page.goto(site.address.url)
    expect(page.locator("#plugins polyline")).to_have_count(4)
    for place in ("#states bdi", "#subjects bdi", "#plugins td", "#requests button"):
        assert page.locator(place).all_text_contents() == list(HOSTILE)
    for place in ("#alerts", "#notices", "#plugins"):
        expect(page.locator(place)).to_contain_text(HOSTILE[0])
    page.locator("#requests button").nth(1).click()
    expect(page.locator("#requests")).to_contain_text("answered")
    assert recorder.labels == [Label("p1", 1000.25, 1000.25, HOSTILE[1])]
    page.locator("#states a").nth(1).click()
    expect(page.locator("#subjects .id")).to_have_text(["p1"])
    page.locator("#subjects .id").click()
    expect(page.locator("#timeline td bdi")).to_have_text(HOSTILE[1])
    assert page.locator("main img, aside img, body script").count() == 0
    assert page.title() == "lociq fleet"


def test_a_device_is_followed_fetched_and_labelled_behind_a_token(serve, page):
    site = serve(plugins=[recorder := Recorder()], token=TOKEN, budget=Budget.parse("1GB/month"))
    site.do(speak, "p", "idle")
    page.goto(f"{site.address.url}#open=p")
    expect(page.locator("#spending")).to_contain_text("of 1GB")
    site.do(speak, "p", "pumping")
    expect(page.locator("#timeline td bdi")).to_have_text(["pumping", "idle"])

    def data_bytes():
        return site.do(lambda central, now: central.devices["p"].account.data_bytes)

    before = data_bytes()
    page.get_by_text("Fetch it now").click()
    eventually(lambda: data_bytes() > before)
    answer = Fetched(1, (0,), np.array([1.5, 2, 3, 4, 5, np.nan], "<f4").tobytes())
    site.do(follow_up, "p", answer)
    expect(page.locator("#reading dd")).to_have_text(["1.5", "2", "3", "4", "5", "missing"])

    page.locator("#label select").select_option("worn bearing")
    page.get_by_text("Give label").click()
    expect(page.locator("#toast")).to_contain_text("Labelled p")
    page.get_by_text("Withdraw labels").click()
    expect(page.locator("#toast")).to_contain_text("Withdrew")
    given, withdrawn = recorder.labels
    assert (given.state, withdrawn) == ("worn bearing", given._replace(state=None))
    assert given.start == pytest.approx(time.time(), abs=600), "whatever the browser's time zone"

    site.live.stop()
    expect(page.locator("#outage")).to_contain_text("out of date")


def test_a_group_leads_to_its_members(serve, page):
    site = serve(model=group_model())
    for role in ("node0", "node1", "node2"):
        site.do(speak, f"pi-{role}", "idle", group="hall", role=role)
    site.do(vanish, "pi-node1")
    page.goto(site.address.url)
    page.locator("#states").get_by_text("idle").click()
    expect(page.locator("#subjects .id")).to_have_text(["group/hall"])
    page.locator("#subjects .id").click()
    expect(page.locator("#facts .banner")).to_have_text("nothing current from node1")
    expect(page.locator("#raw")).to_be_hidden()
    page.locator("#facts").get_by_text("pi-node1").click()
    expect(page.locator("#facts .big")).to_contain_text("unknown (was idle)")
    expect(page.locator("#label")).to_be_hidden()


def test_another_site_in_the_same_browser_is_refused(serve, page):
    site = serve(plugins=[recorder := Recorder()])
    site.do(speak, "p", "idle")
    url, body = f"{site.address.url}api/v1/labels", json.dumps({"subject": "p", "state": "idle"})
    send = """([url, body]) => fetch(url, {method: "POST", body,
        headers: {"content-type": "application/json"}}).then((r) => r.status, () => "refused")"""
    form = f'<form method="post" action="{url}"><button>Send</button></form>'
    with another_site(form) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        assert page.evaluate(send, [url, body]) == "refused"
        page.get_by_text("Send").click()
        expect(page.locator("body")).to_contain_text("comes from another site")
    assert recorder.labels == []
    page.goto(site.address.url)
    assert page.evaluate(send, [url, body]) == 200
    page.errors[:] = [text for text in page.errors if "CORS" not in text]
