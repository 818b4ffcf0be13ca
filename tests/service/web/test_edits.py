"""Edits of a deployed model's states, on real centrals and agents, by API and in a browser."""

import csv
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from lociq.model.rules import simple_rules
from tests.service.web.test_day_one import SLOW_MS, pumping
from tests.support.centrals import Centrals
from tests.support.fleet import small_model
from tests.support.postgres import Postgres
from tests.support.processes import eventually

PUMPS = ("pump-0", "pump-1")


class Api:
    def __init__(self, process):
        self.process = process
        eventually(lambda: process.health()["status"] == "ok")
        self.port = process.get("/health").url.port
        self.url = f"http://127.0.0.1:{self.port}/"

    def get(self, path):
        return self.process.get(f"/api/v1/{path}").json()

    def post(self, path, **body):
        return httpx.post(f"{self.url}api/v1/{path}", json=body, trust_env=False, verify=False)

    def edit(self, action, **body):
        return self.post(f"states/{action}", **body).raise_for_status().json()["detail"]

    def kind(self):
        return self.get("states")["kinds"][0]

    def shows(self, pump, state):
        eventually(lambda: self.get(f"subjects/{pump}").get("state", "") == state, 60)


@pytest.fixture
def hall(spawn, mosquitto, tmp_path):
    """Two pumps, which `held` keeps in a state, and a way to start their central."""
    small_model().save(tmp_path / "m.model")
    options = "--broker", mosquitto.url, "--input", "-", "--backend", "numpy"
    agents = {pump: spawn("agent", *options, "--id", pump) for pump in PUMPS}
    with pumping(agents) as held:
        held.update(dict.fromkeys(PUMPS, "idle"))
        start = Centrals(spawn, mosquitto).start
        yield SimpleNamespace(held=held, start=lambda *words, **more: Api(start(*words, **more)))


def test_a_confirmed_merge_outlives_a_kill_and_its_undo_restores_the_history(hall, lociq):
    def history():
        runs = csv.DictReader(lociq("export", "runs", "--db", "f.db").out.splitlines())
        return [run["state"] for run in runs if run["source"] == "pump-0"]

    def go_through(*states):
        for state in states:
            hall.held["pump-0"] = state
            api.shows("pump-0", state)

    api, seen = hall.start("f.db"), ["idle", "pumping", "cavitating", "pumping", "idle"]
    go_through(*seen)
    api.edit("alarm", state="cavitating")
    api.edit("merge", states=["pumping", "cavitating"], name="on")
    eventually(lambda: history() == ["idle", "on", "idle"])
    eventually(lambda: api.get("subjects/pump-0")["totals"]["on"]["starts"] == 1)
    api.edit("split", state="idle")
    eventually(lambda: len(api.kind()["states"]) == 4, 60)
    api.process.kill()

    api = hall.start("f.db")
    for undone in ("splitting idle", "merging pumping and cavitating"):
        assert undone in lociq("states", "undo", "--http", api.port).out
    assert [s["name"] for s in api.kind()["states"] if s["alarm"]] == ["cavitating"]
    assert history()[:5] == seen
    eventually(lambda: api.get("subjects/pump-0")["totals"]["pumping"]["starts"] == 2)
    go_through("pumping")

    label = "label", "pump-0", "--http", api.port
    assert "did you mean 'pumping'" in lociq(*label[:2], "pumpign", *label[2:]).err
    refusal = api.post("labels", subject="pump-0", state="Pumpin")
    assert (refusal.status_code, refusal.json()["nearest"]) == (409, "pumping")
    assert lociq(*label[:2], "pumping", *label[2:]).out == "accepted\n"
    api.process.kill()
    assert [each["state"] for each in hall.start("f.db").get("labels/pump-0")] == ["pumping"]


@pytest.mark.timeout(600)
def test_an_operator_edits_stages_withdraws_and_undoes_on_the_page(hall, page):
    def card(name):
        return page.locator(f'article[data-key="state {name}"]')

    def press(name):
        page.get_by_role("button", name=name).click()

    def stage_on(pump):
        page.get_by_label("Only to these ids").fill(pump)
        press("Roll out")
        expect(page.locator(".stage")).to_contain_text(f"on {pump}. It runs on 1", timeout=SLOW_MS)

    api, asked = hall.start("f.db"), []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    page.goto(f"{api.url}#page=states")
    card("idle").get_by_label("Name").fill("resting")
    card("cavitating").get_by_role("combobox").select_option("pumping")
    card("cavitating").get_by_role("button", name="Merge into").click()
    expect(card("pumping")).to_contain_text("Split into its parts")
    press("Undo merging")
    expect(card("cavitating")).to_be_visible()
    page.get_by_role("link", name="Fleet").click()
    page.go_back()
    expect(card("idle")).to_contain_text("not saved yet")
    expect(card("idle").get_by_label("Name")).to_have_value("resting")

    hall.held.update(dict.fromkeys(PUMPS, "dry run"))
    page.locator(".offer").first.get_by_label("Name").fill("dry run", timeout=SLOW_MS)
    page.keyboard.press("Enter")
    expect(card("dry run")).to_be_visible()
    stage_on("pump-0")
    assert "resting" in asked.pop()
    api.shows("pump-0", "dry run")
    card("idle").get_by_role("button", name="Rename").click()
    card("dry run").get_by_role("button", name="Alarm").click()
    assert api.post("states/rollout", first=["pump-1"]).status_code == 422
    stage_on("pump-1")
    assert ["Replace it?" in question for question in asked] == [True]
    press("Withdraw it")
    api.shows("pump-1", None)
    stage_on("pump-1")
    press("Send it to all")
    api.shows("pump-0", "dry run")
    expect(page.locator(".offer, .publish")).to_have_count(0)

    hall.held["pump-1"] = "idle"
    press("Undo rolling out")
    api.shows("pump-0", None)
    api.shows("pump-1", "resting")

    page.goto(f"{api.url}#open=pump-1")
    page.locator("#label").get_by_label("State", exact=True).select_option(label="a new state…")
    page.get_by_label("The new state's name").fill("restign")
    press("Give label")
    press("I meant resting")
    eventually(lambda: [each["state"] for each in api.get("labels/pump-1")] == ["resting"])


@pytest.mark.slow
def test_an_edit_reaches_every_central_that_shares_the_fleet(hall):
    with ExitStack() as stack:
        stack.callback((postgres := Postgres()).close)
        url = postgres.new_database()
        first, second = (hall.start(url, "--shares", shares) for shares in ("0-7", "8-15"))
        first.shows("pump-0", "idle")
        second.edit("alarm", state="idle")
        second.edit("rename", state="idle", name="off")
        first.shows("pump-0", "off")
        eventually(lambda: first.get("subjects/pump-0")["alarm"])
        first.edit("rename", state="pumping", name="on")
        eventually(lambda: "on" in [state["name"] for state in second.kind()["states"]])
        second.edit("undo")
        first.shows("pump-0", "idle")
        assert {"idle", "on"} <= {state["name"] for state in first.kind()["states"]}


def test_rules_are_staged_from_a_file_and_one_device_gets_its_own_threshold(hall, lociq):
    def rollout(name, column, threshold, *flags):
        Path(name).write_text(simple_rules(column, threshold))
        return lociq("rollout", name, *flags, "--db", "f.db")

    def threshold(*words):
        return lociq("states", "threshold", *words, "--http", api.port)

    api = hall.start("f.db")
    hall.held.update(dict.fromkeys(PUMPS, "pumping"))
    eventually(lambda: lociq("devices", "--db", "f.db").out.count("pump-") == 2)
    assert "the nearest is 'current_a'" in rollout("a.toml", "curent_a", 5).err
    assert "on pump-0" in rollout("a.toml", "current_a", 5, "--first", "pump-0").out
    api.edit("rename", state="idle", name="resting")  # at once, and it must not undo the rollout
    api.shows("pump-0", "running")
    api.shows("pump-1", "pumping")
    assert "add --replace" in rollout("b.toml", "current_a", 4, "--first", "pump-1").err
    api.edit("rules", rules=Path("b.toml").read_text(), replace=True)
    api.shows("pump-1", "running")

    assert "no number" in threshold("pump-1", "50 A").err
    assert "heard nothing of 'pump-7'" in threshold("pump-7").err
    assert threshold("pump-1", 50).out.split()[-3:] == ["running.current_a.above", "4", "50"]
    api.process.kill()
    api = hall.start("f.db")
    assert api.get("thresholds/pump-1")["thresholds"] == {"running.current_a.above": 50}
    api.shows("pump-1", "off")
    api.shows("pump-0", "running")
    threshold("pump-1", "--remove")
    api.shows("pump-1", "running")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_new_database_leads_to_new_states_for_one_kind_alone(hall, spawn, mosquitto, page):
    api = hall.start("old.db")
    for pump in PUMPS:
        api.shows(pump, "idle")
    api.process.kill()
    hall.held.clear()
    options = "--broker", mosquitto.url, "--input", "-", "--backend", "numpy", "--kind", "spare"
    with pumping({"spare": spawn("agent", *options, "--id", "spare")}):
        api = hall.start("new.db", models=())
        eventually(lambda: len(api.get("states")["kinds"]) == 2, 60)
        eventually(lambda: api.get("states")["kinds"][1]["sample"]["readings"] >= 256, 180)
        page.goto(f"{api.url}#page=states")
        spare, pumps = (page.locator(f'section[data-key="{kind}"]') for kind in ("spare", "kind-1"))
        for kind, device in ((spare, "spare"), (pumps, "pump-0")):
            assert api.get("subjects/pump-0")["status"] == "waiting"
            kind.get_by_role("button", name="Find the states").click()
            kind.locator(".publish").get_by_role("button", name="Roll out").click(timeout=SLOW_MS)
            eventually(lambda device=device: api.get(f"subjects/{device}")["state"], 180)
        assert [kind["devices"] for kind in api.get("states")["kinds"]] == [2, 1]
