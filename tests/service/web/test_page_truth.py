"""The page tells the truth and stays usable, while things change or fail under it."""

import re
import threading

from playwright.sync_api import expect

from lociq.budget.limit import Budget
from lociq.protocol.conditions import Condition, InputVerdict
from tests.support.fleet import small_model
from tests.support.processes import eventually
from tests.support.web import PHONE, Recorder, refresh, renamed_model, speak, vanish

DAY_S = 86400


def test_a_stretch_keeps_its_true_start_over_refreshes_and_a_restart(serve, page):
    def long_past(central, now):
        began = now - 2 * DAY_S - 23.5 * 3600
        for step in range(-10, 1):
            speak(central, began + 60 * step, "p", "idle" if step % 2 else "pumping")
        speak(central, now, "p", "pumping")

    site = serve()
    site.do(long_past)
    page.goto(f"{site.address.url}#open=p")
    rows = page.locator("#timeline tbody tr")
    expect(rows).to_have_text([re.compile("pumping2 d 23 h$")])
    began = rows.locator("td").first.text_content()
    refresh(page)
    expect(rows.locator("td").first).to_have_text(began)
    page.locator("#timeline").get_by_text("week").click()
    page.get_by_text("Show earlier stretches (5 more)").click()
    expect(rows).to_have_count(11)

    site.stop()
    site = serve()
    page.goto(f"{site.address.url}#open=p")
    expect(rows.first).to_contain_text("central was down")
    site.do(speak, "p", "pumping")
    expect(rows).to_have_text([f"{began}pumping2 d 23 h"])


def test_a_staged_rollout_counts_those_that_wait_and_names_the_model(serve, page):
    site, staged = serve(), small_model(1)
    for device in ("gone", "other"):
        site.do(speak, device, "idle")
    site.do(vanish, "gone")
    site.do(lambda central, now: central.deploy(staged, now, percent=0, first=["gone"]))
    page.goto(site.address.url)
    rollout = page.locator("#rollout")
    expect(rollout).to_contain_text(f"staged model {staged.id} to 1 device; 1 waiting")
    assert rollout.locator(".track i").bounding_box()["width"] == 0
    rollout.get_by_text("list those that wait").click()
    expect(page.locator("#subjects .id")).to_have_text(["gone"])
    site.do(speak, "gone", "idle", model=staged)
    expect(rollout).to_contain_text("all have theirs")
    expect(rollout).to_contain_text(f"{staged.id} (staged): 1")


def test_labels_are_given_once_drawn_and_withdrawn_only_where_there_are_some(serve, page):
    site = serve(plugins=[recorder := Recorder()])
    site.do(speak, "p", "idle")
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    page.goto(f"{site.address.url}#open=p")
    # The first stretch moves the form down, and a click that was under way would miss its button.
    expect(page.locator("#timeline tbody tr")).to_have_count(1)
    page.get_by_text("Withdraw labels").click()
    expect(page.locator("#toast.failed")).to_contain_text("no label at those times")
    page.get_by_text("Give label").dblclick(delay=100)
    expect(page.locator(".labels button")).to_have_count(1)
    assert (len(posts), len(recorder.labels)) == (2, 1)
    page.get_by_text("Withdraw labels").click()
    expect(page.locator(".labels button")).to_have_count(0)
    page.locator("#label select").select_option(label="a new state…")
    page.get_by_label("The new state's name").fill("dry run")
    page.get_by_text("Give label").click()
    page.get_by_text("Make it a new state").click()
    expect(page.locator(".labels button")).to_have_attribute("title", re.compile("dry run"))
    page.get_by_label("The new state's name").fill("pumpign")
    page.get_by_text("Give label").click()
    page.get_by_text("I meant pumping").click()
    expect(page.locator("#toast")).to_contain_text("Labelled p as pumping")
    assert "pumpign" not in [label.state for label in recorder.labels]


def test_a_hung_or_stopped_central_is_seen_on_a_phone_and_the_panel_still_closes(serve, page):
    site, release = serve(), threading.Event()
    site.do(speak, "p", "idle")
    page.set_viewport_size(PHONE)
    page.goto(f"{site.address.url}#open=p")
    expect(page.locator("#facts")).to_contain_text("idle")
    hang = threading.Thread(target=site.live.call, args=(lambda *_: release.wait(60),))
    hang.start()
    # This cause is shown only until a request fails, which takes ten seconds.
    expect(page.locator("#outage")).to_contain_text("does not answer")
    release.set()
    hang.join()
    expect(page.locator("#health")).to_have_text("running")
    site.stop()
    expect(page.locator("#outage")).to_contain_text("cannot be reached")
    page.locator("#outage").click()  # fails if anything covers it
    page.get_by_label("Close").click()
    expect(page.locator("#detail")).to_be_hidden()
    expect(page.locator("#health")).to_have_text("not updating")


def test_a_list_that_shrinks_and_a_bad_bookmark_leave_a_way_on(serve, page):
    def each(central, now, count, action, *arguments, **options):
        for number in range(count):
            action(central, now, f"p{number}", *arguments, **options)

    site = serve()
    site.do(each, 60, speak, "idle")
    site.do(each, 60, vanish)
    page.goto(f"{site.address.url}#status=silent&offset=50")
    expect(page.locator("#pager")).to_contain_text("51–60 of 60")
    site.do(each, 26, speak, "idle")
    expect(page.locator("#pager")).to_have_text("1–34 of 34")
    page.goto(f"{site.address.url}#sort=up&offset=-1&status=gone&problem=x&range=9&search=p5")
    expect(page.locator("#pager")).to_have_text("1–11 of 11")
    expect(page.locator("#toast")).to_contain_text("sort=up")
    expect(page.locator("#outage")).to_be_hidden()
    assert "^" not in site.http.get("api/v1/subjects?sort=up").text


def test_the_keyboard_keeps_its_device_enters_the_panel_and_chooses_a_stretch(serve, page):
    requests = [{"subject": name, "time": 1000, "state": "idle"} for name in "abc"]
    site = serve(plugins=[recorder := Recorder(headline="", label_requests=requests)])
    for device in "abc":
        site.do(lambda central, now, device=device: speak(central, now - 600, device, "idle"))
        site.do(speak, device, "pumping")
    page.goto(site.address.url)
    page.locator("#requests tr").nth(1).get_by_text("idle").focus()
    del requests[0]
    expect(page.locator("#requests tr")).to_have_count(2)
    page.keyboard.press("Enter")
    assert eventually(lambda: page.title() and recorder.labels)[0].subject == "b"

    links = page.locator("#subjects .id")
    links.get_by_text("b").focus()
    site.do(vanish, "c")
    expect(links).to_have_text(["c", "a", "b"])
    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_be_focused()
    expect(page.locator("#detail-title")).to_have_text("b")
    stretch = page.locator("#timeline tbody button").nth(1)
    expect(stretch).to_be_visible()
    for _ in range(8):  # the panel's close button, five ranges and two stretches
        page.keyboard.press("Tab")
    expect(stretch).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#label select")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Labelled b")
    assert 595 < recorder.labels[1].end - recorder.labels[1].start < 660
    page.keyboard.press("Escape")
    expect(links.get_by_text("b")).to_be_focused()


def test_messages_end_with_their_causes(serve, page):
    site = serve()
    site.do(speak, "p", "idle")
    site.do(vanish, "p")
    page.goto(f"{site.address.url}#open=p")
    page.get_by_text("Fetch it now").click()
    expect(page.locator("#fetching")).to_contain_text("is offline")
    site.do(speak, "p", "idle")
    expect(page.locator("#fetching")).to_be_empty()

    site.do(lambda central, now, model: central.deploy(model, now), small_model(1))
    site.do(speak, "p", InputVerdict(Condition.UNSOUND), model=small_model())
    messages = page.get_by_text(re.compile("waits for|1 waiting|is faulty")).locator("visible=true")
    expect(messages).to_have_count(5)  # the last in the panel, the list and what needs attention
    site.do(lambda central, now: central.follow(central.catalog.plans[""].rolled_back(), now))
    site.do(speak, "p", "idle")
    expect(messages).to_have_count(0)


def test_a_budget_that_is_over_says_so_in_the_header_and_the_cap_is_shown(serve, page):
    site = serve(budget=Budget.parse("3B/reading"), device_cap=Budget.parse("5MB/month"))
    site.do(speak, "p", "idle")
    site.do(speak, "p", "pumping")
    page.goto(site.address.url)
    expect(page.locator("#spending .pill")).to_have_text("over")
    expect(page.locator("#spending h2")).to_contain_text("3B/reading, each device 5MB/month")
    expect(page.locator("#health .severe")).to_have_text("needs attention")
    expect(page.locator("#attention")).to_contain_text("Budget over")


def test_long_names_push_nothing_out_of_view(serve, page):
    device = "station-" * 8
    site = serve(model=renamed_model([f"{'very-long-' * 20}{number}" for number in range(4)]))
    site.do(speak, device, "idle")
    site.do(speak, "gone", "idle")
    site.do(vanish, "gone")
    overflow = """() => [...document.querySelectorAll("html, main, aside, .card, #subjects")]
        .filter((each) => each.scrollWidth > each.clientWidth + 1)
        .map((each) => each.id || each.tagName)"""
    for size in ({"width": 1280, "height": 800}, PHONE):
        page.set_viewport_size(size)
        for view, last in [
            (f"open={device}", "#manage"),
            ("page=states", "article"),
            ("page=time", "#time-page select"),
            ("", "#subjects .pill"),
        ]:
            page.goto(f"{site.address.url}#{view}")
            expect(page.locator(last).first).to_be_visible()
            assert page.evaluate(overflow) == [], view
        for pill in page.locator("#subjects .pill").all():
            box = pill.bounding_box()
            assert box["x"] + box["width"] <= size["width"]
