"""The page under an operator's hands, while the fleet and other operators change it."""

import pytest
from playwright.sync_api import expect

from tests.support.processes import eventually
from tests.support.web import PHONE, TOKEN, refresh, speak, vanish


def test_save_keeps_what_was_changed_elsewhere(serve, page):
    def saved():
        found = site.get("subjects/p")
        return found["name"], found["tags"], found["note"]

    def save():
        with page.expect_response(lambda answer: answer.request.method == "PATCH"):
            page.get_by_text("Save", exact=True).click()

    site = serve()
    site.do(speak, "p", "idle")
    page.goto(f"{site.address.url}#open=p")
    name, tags = page.get_by_label("Name", exact=True), page.get_by_label("Tags")
    name.fill("Inlet")
    tags.fill("north")
    save()
    site.http.patch("api/v1/subjects/p", json={"name": "Outlet", "tags": ["north", "old"]})
    page.get_by_label("Note").fill("new seals")
    save()
    assert saved() == ("Outlet", ["north", "old"], "new seals")

    expect(tags).to_have_value("north, old")
    tags.fill("north, deep")
    site.http.patch("api/v1/subjects/p", json={"tags": ["north", "old", "theirs"]})
    refresh(page)
    save()
    assert saved()[1] == ["deep", "north", "theirs"]

    name.fill("Mine")
    site.http.patch("api/v1/subjects/p", json={"name": "Theirs"})
    refresh(page)
    save()
    expect(page.locator("#toast.failed")).to_contain_text("'Theirs'")
    assert saved()[0] == "Theirs"
    expect(name).to_have_value("Mine")
    save()
    assert saved()[0] == "Mine"


def test_a_click_reaches_the_row_on_which_it_began(serve, page):
    site = serve()
    for device in "abc":
        site.do(speak, device, "idle")
    page.goto(site.address.url)
    page.locator("#subjects .id").get_by_text("a").hover()
    page.mouse.down()
    site.do(vanish, "c")
    with page.expect_response("**/api/v1/alerts*"):
        page.evaluate("dispatchEvent(new Event('refresh'))")
    page.wait_for_timeout(500)
    page.mouse.up()
    expect(page.locator("#detail-title")).to_have_text("a")
    expect(page.locator("#subjects .id")).to_have_text(["c", "a", "b"])


def test_the_list_of_zones_keeps_its_focus_and_follows_the_address(serve, page):
    site = serve()
    site.do(speak, "p", "idle")
    page.goto(f"{site.address.url}#page=time&zone=Europe/Oslo")
    zones = page.get_by_label("Time zone")
    zones.focus()
    for zone in ("Europe/Paris", "Europe/Podgorica"):
        page.keyboard.press("ArrowDown")
        refresh(page)
        expect(zones).to_be_focused(timeout=2000)
        expect(zones).to_have_value(zone)
    page.go_back()
    expect(zones).to_have_value("Europe/Paris")


def test_a_phone_filters_sorts_and_finds_the_offline(serve, page):
    site = serve()
    for device, state in zip("abc", ("pumping", "idle", "idle"), strict=True):
        site.do(speak, device, state)
    site.do(vanish, "b")
    site.http.patch("api/v1/subjects/c", json={"tags": ["north"]})
    page.set_viewport_size(PHONE)
    page.goto(site.address.url)
    ids, toolbar = page.locator("#subjects .id"), page.locator("#list .toolbar")
    page.locator("#search").fill("Offline")
    expect(ids).to_have_text(["b"])
    page.locator("#search").fill("")
    toolbar.get_by_label("Order").select_option("-id")
    expect(ids).to_have_text(["c", "b", "a"])
    for label, choice, found in (
        ("Status", "live", ["c", "a"]),
        ("State", "idle", ["c"]),
        ("State", "", ["c", "a"]),
        ("Tag", "north", ["c"]),
    ):
        toolbar.get_by_label(label).select_option(choice)
        expect(ids).to_have_text(found)


def test_an_import_names_the_ids_that_have_not_joined(serve, page, tmp_path, lociq):
    site = serve()
    site.do(speak, "pump-1", "idle")
    eventually(lambda: site.get("registry")["items"])
    (tmp_path / "names.csv").write_text("id,name\npump-1,Inlet\npunp-2,Outlet\n")
    page.goto(site.address.url)
    page.locator("#registry-file").set_input_files(tmp_path / "names.csv")
    expect(page.locator("#toast")).to_contain_text("1 has not joined the fleet: punp-2")
    for way in (("--db", "site.db"), ("--http", site.address.port)):
        said = lociq("devices", "--import", "names.csv", *way)
        assert "1 has not joined the fleet: punp-2" in said.err
        assert "punp-3" in lociq("devices", "punp-3", "--tag", "north", *way).err


def test_a_retired_device_has_its_history_and_nothing_to_wait_for(serve, page):
    site = serve()
    site.do(lambda central, now: speak(central, now - 600, "p", "pumping"))
    page.goto(f"{site.address.url}#open=p")
    expect(page.locator("#timeline td bdi")).to_have_text("pumping")
    site.http.delete("api/v1/subjects/p").raise_for_status()
    expect(page.locator("#facts")).to_contain_text("Retired")
    expect(page.locator("#timeline td bdi")).to_have_text("pumping")
    expect(page.locator("#detail form, #detail .banner")).to_have_count(0)
    assert "was retired" in site.http.get("api/v1/subjects/p").json()["detail"]
    assert [item["status"] for item in site.get("registry")["items"]] == ["retired"]


@pytest.mark.parametrize("attempts", [[TOKEN], ["wrong", TOKEN], ["wrong"]])
def test_the_browser_asks_for_the_token_until_it_is_right(serve, browser, attempts):
    """The browser's own prompt is answered through its debugging protocol."""

    def answer(prompt):
        prompts.append(prompt["authChallenge"]["realm"])
        typed = {"response": "CancelAuth"}
        if len(prompts) <= len(attempts):
            password = attempts[len(prompts) - 1]
            typed = {"response": "ProvideCredentials", "username": "me", "password": password}
        reply = {"requestId": prompt["requestId"], "authChallengeResponse": typed}
        session.send("Fetch.continueWithAuth", reply)

    def let_through(paused):
        session.send("Fetch.continueRequest", {"requestId": paused["requestId"]})

    site, prompts = serve(token=TOKEN), []
    site.do(speak, "p", "idle")
    with browser.new_context() as context:
        page = context.new_page()
        session = context.new_cdp_session(page)
        session.on("Fetch.authRequired", answer)
        session.on("Fetch.requestPaused", let_through)
        only_the_page = [{"urlPattern": site.address.url}]
        session.send("Fetch.enable", {"handleAuthRequests": True, "patterns": only_the_page})
        page.goto(site.address.url)
        if TOKEN in attempts:
            expect(page.locator("#subjects .id")).to_have_text(["p"])
        else:
            expect(page.locator("body")).to_contain_text("the token is wrong or missing")
    assert prompts == ["lociq: the password is the token"] * (
        len(attempts) + (TOKEN not in attempts)
    )
