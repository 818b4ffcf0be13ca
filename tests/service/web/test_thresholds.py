"""A plug with no model gets a threshold on the page: a real agent, a real central and a browser."""

import threading
from contextlib import ExitStack
from itertools import count

import pytest
from playwright.sync_api import expect

from lociq.agent import Device
from tests.support.processes import eventually

WATTS = [0.4] * 10 + [6] * 10 + [1900] * 20
"""Off, standby and running, at a hundred readings a second."""


@pytest.fixture
def plugs(mosquitto, tmp_path):
    """By id: the watts at which it is held, or None while it goes through `WATTS`."""
    held, stopped = dict.fromkeys(["plug-1", "plug-2"]), threading.Event()

    def feed(devices):
        for step in count():
            for name, device in devices.items():
                watts = held[name] or WATTS[step // 4 % len(WATTS)]
                device.feed({"voltage": 230 + step % 7 / 10, "power": watts * (1 + step % 5 / 500)})
            if stopped.wait(0.01):
                return

    with ExitStack() as stack:
        options = {"backend": "numpy"}
        devices = {
            name: stack.enter_context(Device(mosquitto.url, name, state_dir=name, **options))
            for name in held
        }
        (thread := threading.Thread(target=feed, args=[devices])).start()
        stack.callback(thread.join)
        stack.callback(stopped.set)
        yield held


def share_running(page):
    band = page.locator(".preview .band")
    runs = band.locator("path").filter(has_text="running")
    widths = runs.evaluate_all("all => all.map((each) => each.getBoundingClientRect().width)")
    return sum(widths) / band.bounding_box()["width"]


def drag_to(page, share):
    """`share` is of the chart's height, from the bottom."""
    page.locator(".handle").hover()
    plot = page.locator(".plot").bounding_box()
    page.mouse.down()
    page.mouse.move(plot["x"] + 50, plot["y"] + (1 - share) * plot["height"], steps=4)
    page.mouse.up()
    return float(page.locator('[name="threshold"]').input_value())


def test_a_threshold_is_dragged_previewed_rolled_out_and_changed_for_one_device(serve, plugs, page):
    def shows(**states):
        wanted = {name.replace("_", "-"): state for name, state in states.items()}
        eventually(lambda: {i["id"]: i["state"] for i in site.get("subjects")["items"]} == wanted)

    site = serve(model={})
    page.goto(site.address.url)
    expect(page.locator("#subjects .pill")).to_have_text(["waiting", "waiting"])
    expect(page).to_have_title("lociq fleet")
    assert site.get("fleet")["silent"] == 0
    page.get_by_role("link", name="States").click()
    page.wait_for_timeout(6000)  # for the device to have some cycles in its memory
    page.get_by_label("Its last").select_option(label="hour")
    page.get_by_text("Fetch its readings").click()
    expect(page.locator(".handle")).to_contain_text("power above")
    eventually(lambda: page.title() and abs(share_running(page) - 0.5) < 0.15)
    assert 6.1 < float(page.locator('[name="threshold"]').input_value()) < 1900

    assert 0.5 < drag_to(page, 0.15) < 5.9
    eventually(lambda: abs(share_running(page) - 0.75) < 0.12)
    expect(page.locator(".outcome tbody tr")).to_contain_text(["running", "off"])
    page.locator('[name="threshold"]').fill("3")
    page.get_by_role("button", name="Roll it out").click()
    plugs.update({"plug-1": 6, "plug-2": 0.4})
    shows(plug_1="running", plug_2="off")

    plugs["plug-2"] = 6
    shows(plug_1="running", plug_2="running")
    page.goto(f"{site.address.url}#open=plug-2")
    panel = page.locator("#detail")
    panel.get_by_text("Change a threshold").click()
    page.wait_for_timeout(3000)
    panel.get_by_label("Its last").select_option(label="hour")
    panel.get_by_text("Fetch its readings").click()
    expect(panel.locator('[name="threshold"]')).to_have_value("3")
    panel.locator('[name="threshold"]').fill("10")
    panel.get_by_text("Only for this device").click()
    shows(plug_1="running", plug_2="off")
    panel.get_by_text("Back to its kind's").click()
    shows(plug_1="running", plug_2="running")
    expect(panel.locator('[name="threshold"]')).to_have_value("3")


def test_a_preview_says_what_it_lacks(serve, plugs):
    def refusal(**threshold):
        wanted = {"state": "running", "column": "power", "side": "above", "value": 10} | threshold
        answer = site.post("previews/plug-1", thresholds=[wanted])
        assert answer.status_code == 422
        return answer.json()["detail"]

    site = serve(model={})
    eventually(lambda: site.http.get("api/v1/subjects/plug-1").json().get("columns"))
    assert "fetch some" in refusal()
    before = site.get("subjects/plug-1")["data_bytes"]
    most = site.post("recent/plug-1", seconds=60).json()["fetch_bytes"]
    eventually(lambda: not site.get("recent/plug-1")["waiting"])
    assert 0 < site.get("subjects/plug-1")["data_bytes"] - before <= most
    assert "'power'" in refusal(column="pwer")
    assert site.post("recent/nobody").status_code == 404
