"""`lociq replay --report`, read in a real browser."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from lociq.budget.limit import Budget, format_bytes
from lociq.cli import replay
from lociq.fleet.plugin import Plugin
from lociq.sim.pumps import simulate_pumps
from lociq.sim.report import comparison, timeline
from tests.support.fleet import small_model, write_csv
from tests.support.groups import group_model
from tests.support.months import slow_model
from tests.support.needs import program

MARKUP = '</svg><img src="x.png">{{ 1 + 1 }}&amp;'


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(autouse=True)
def without_pull_and_raw(monkeypatch, request):
    """They take most of a report's time, so only the tests that look at them play them."""
    if "chatty" not in request.fixturenames:
        monkeypatch.setattr(comparison, "MOST_CHATTY_READINGS", 0)


@pytest.fixture
def chatty():
    pass


@pytest.fixture
def trace():
    return simulate_pumps(2, 150, seed=4, dwell_rows=40)


@pytest.fixture
def report(lociq, browser):
    """Returns the open page and the JSON. The page must load nothing else, and log nothing."""
    page, noise = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("console", lambda line: noise.append(line.text))
    page.on("request", lambda request: request.url.endswith("r.html") or noise.append(request.url))

    def make(model, trace, *flags):
        model.save(Path("m.model"))
        if trace is not None:
            write_csv(trace, Path("t.csv"))
        outcome = lociq("replay", "m.model", "t.csv", "--json", "--report", "r.html", *flags)
        assert outcome.status == 0, outcome.err
        page.goto(Path("r.html").resolve().as_uri(), timeout=120_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        return page, json.loads(outcome.out)

    yield make
    page.close()
    assert noise == []


def table(page, section):
    rows = page.locator(f"{section} tbody tr").all()
    return [[cell.strip() for cell in row.locator("th, td").all_inner_texts()] for row in rows]


def cells(page, section):
    """Of each row that names its flags: those, and its figures."""
    return {
        row.locator("code").inner_text(): row.locator("td").all_inner_texts()
        for row in page.locator(f"{section} tr:has(code):not(.ours)").all()
    }


def test_every_row_of_the_page_can_be_played_again(report, lociq, trace, chatty):
    page, found = report(small_model(), trace, "--budget", "9B/reading")
    assert page.inner_text("h1") == found["verdict"]["headline"]
    accuracy, month, *_ = page.locator("#verdict dd").all_inner_texts()
    assert accuracy == f"{found['accuracy']:.1%}"
    assert month == format_bytes(sum(found["month"].values()))
    assert {row[0].strip(): row[1].strip() for row in table(page, "#recall")} == {
        name: f"{recall:.1%}" for name, recall in found["recall"].items()
    }
    assert table(page, "#delay")[0][1] == str(found["detection"]["missed"])
    assert found["sleeping"]["headline"] in page.inner_text("#plans")
    assert page.locator("#timelines svg").count() == 2 * 3

    rivals, budgets = cells(page, "#rivals"), cells(page, "#budgets")
    assert [flags.split()[1] for flags in rivals] == [
        *(
            "pull",
            "raw",
            "threshold",
            "raw-forest",
            "batch",
            "periodic",
            "deadband",
            "on-change",
            "debounce",
        )
    ]
    assert len(budgets) >= 2
    for flags, (accuracy, *_, month) in (budgets | {f: c[:5] for f, c in rivals.items()}).items():
        words = flags.replace("no budget", "").split()
        again = json.loads(lociq("replay", "m.model", "t.csv", "--json", *words).out)
        assert accuracy == f"{again['accuracy']:.1%}", flags
        assert month == format_bytes(sum(again["month"].values())), flags


def test_each_link_has_its_chart_and_its_plan(report, lociq, trace):
    page, found = report(small_model(), trace, "--link", "coap", "--tls")
    assert page.locator("#accuracy h3").all_inner_texts() == ["Over CoAP", "Over MQTT with TLS"]
    for row, (link, plan) in zip(
        table(page, "#plans"), found["verdict"]["plans"].items(), strict=True
    ):
        again = json.loads(
            lociq("replay", "m.model", "t.csv", "--json", "--tls", "--link", link).out
        )
        assert plan["month_bytes"] == pytest.approx(sum(again["month"].values()))
        assert plan["busiest_month_bytes"] == pytest.approx(sum(again["busiest_month"].values()))
        assert row[4:8] == [*map(format_bytes, plan.values())]
        assert format_bytes(plan["plan_bytes"]) in found["verdict"]["reasons"][0]


def test_the_plan_holds_the_busiest_device(report, trace):
    calm = simulate_pumps(8, 150, seed=5, dwell_rows=1e9)
    busy = simulate_pumps(1, 150, seed=4, dwell_rows=15)
    calm.values[:150], calm.label[:150] = busy.values, busy.label
    _, found = report(small_model(), calm)
    plan = found["verdict"]["plans"]["mqtt"]
    assert plan["pooled_plan_bytes"] < plan["busiest_month_bytes"] < plan["plan_bytes"]


def test_loss_and_the_price_are_the_same_on_every_link_and_in_every_row(report, lociq, trace):
    page, found = report(small_model(), trace, "--loss", "20%")
    coap = lociq("replay", "m.model", "t.csv", "--json", "--loss", "20%", "--link", "coap")
    month_bytes = sum(json.loads(coap.out)["month"].values())
    assert found["verdict"]["plans"]["coap"]["month_bytes"] == pytest.approx(month_bytes)
    rows = [tuple(figures) for figures in cells(page, "#budgets").values()]
    assert len(set(rows)) == len(rows)


@pytest.mark.slow
def test_a_quiet_machine_is_shown_a_smaller_plan_and_a_cap_its_own_device(report, lociq):
    model, week = slow_model(), simulate_pumps(1, 2000, seed=1, dwell_rows=200, period_s=300)
    page, found = report(model, week)
    advice = next(r for r in found["verdict"]["reasons"] if "smaller plan" in r and "MQTT" in r)
    cap = advice.split("--device-cap ")[1].split()[0]
    assert Budget.parse(cap).bytes < sum(found["month"].values())
    page, capped = report(model, week, "--device-cap", cap)
    assert capped["accuracy"] > found["accuracy"] - 0.01
    assert capped["verdict"]["plans"]["mqtt"]["plan_bytes"] == Budget.parse(cap).bytes
    assert capped["connections"] > 10
    assert "and sleeps between packets" in page.inner_text("#plans")
    assert "sleeping" not in capped


def test_no_two_labels_of_a_chart_overlap(report, trace, monkeypatch):
    monkeypatch.setattr(replay, "plugins_from", lambda *_, **__: [Gossip()])
    page, _ = report(small_model(), trace, "--budget=60MB/month", "--device-cap=30MB/month")
    overlaps = """() => [...document.querySelectorAll('.chart')].flatMap(chart => {
        const boxes = [...chart.querySelectorAll('text')].map(e => [e, e.getBoundingClientRect()]);
        return boxes.flatMap(([e, a], n) => boxes.slice(0, n).filter(([, b]) =>
            a.left < b.right && b.left < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom
        ).map(([f]) => [e.textContent, f.textContent]));
    })"""
    assert page.evaluate(overlaps) == []


def test_a_dot_stands_where_the_axes_say(report, trace):
    page, found = report(small_model(), trace)

    def middle(locator, axis):
        box = locator.bounding_box()
        return box[axis] + box["width" if axis == "x" else "height"] / 2

    def tick(label, axis):
        return middle(page.locator("#accuracy .chart").first.get_by_text(label, exact=True), axis)

    dot = page.locator("#accuracy .chart").first.locator("circle").last
    decades = (middle(dot, "x") - tick("10MB", "x")) / (tick("100MB", "x") - tick("10MB", "x"))
    tenths = (middle(dot, "y") - tick("90%", "y")) / (tick("100%", "y") - tick("90%", "y"))
    assert 1e7 * 10**decades == pytest.approx(sum(found["month"].values()), rel=0.03)
    assert 0.9 + tenths / 10 == pytest.approx(found["accuracy"], abs=0.005)


def test_it_says_so_when_a_rival_wins(report, trace):
    page, found = report(small_model(), trace, "--price", "1000", "--budget", "100MB/month")
    assert found["verdict"]["winner"] == "rival"
    assert page.inner_text("h1").startswith("A rival wins")
    assert "More bytes buy more" in page.inner_text("#verdict")
    assert "too long for --policy pull" in page.inner_text("#rivals")


@pytest.mark.parametrize("cap", ["--budget=6MB/month", "--device-cap=3MB/month"])
def test_nothing_that_would_overspend_wins_or_is_said_to_fit(report, trace, cap):
    page, found = report(small_model(), trace, cap)
    assert cap.split("=")[1] in page.inner_text("main > p")
    assert cap[2:].split("=")[0].replace("-", " ") in page.inner_text("#accuracy")
    assert sum(found["month"].values()) > 3e6  # the replay itself ends within the cap's burst
    verdict = found["verdict"]
    assert verdict["winner"] != "unknown" or verdict["headline"].startswith("Nothing serves")
    assert "judged on the trace repeated" in page.inner_text("#verdict")
    for plan in verdict["plans"].values():
        assert 1e6 < plan["month_bytes"] <= plan["pooled_plan_bytes"] <= 3e6
        assert plan["busiest_month_bytes"] <= plan["plan_bytes"] <= float(cap[-9]) * 1e6
    rows = page.locator("#rivals tr:has(code)").all()
    fitting = [month_bytes(row) for row in rows if "quiet" not in row.get_attribute("class")]
    assert 0 < len(fitting) < len(rows)
    assert max(fitting) <= 3e6


def month_bytes(row):
    text = row.locator("td").nth(4).inner_text().split()[0]
    return float(text[:-2]) * {"kB": 1e3, "MB": 1e6, "GB": 1e9}[text[-2:]]


def test_barely_beating_a_guess_is_no_win_and_missed_changes_hide_no_delay(report, trace):
    labels = np.random.default_rng(0).integers(0, 4, len(trace) // 3).repeat(3)
    page, found = report(small_model(), replace(trace, label=labels))
    assert found["verdict"]["winner"] == "unknown"
    assert page.inner_text("h1").startswith("Nothing serves")
    changes, missed = found["detection"]["changes"], found["detection"]["missed"]
    assert missed > changes / 2
    assert f"{changes - missed} of {changes}" in page.inner_text("#verdict dl")
    assert "delay" not in page.inner_text("#verdict dl")


def test_every_doubt_reaches_the_verdict_and_the_json(report, trace):
    classes = tuple(name.replace("pumping", "flooded") for name in trace.classes)
    labels = np.where(np.arange(len(trace)) % 14 == 10, trace.label, -1)
    lines = write_csv(replace(trace, classes=classes, label=labels), Path("t.csv")).read_text()
    Path("t.csv").write_text("\n".join(line.partition(",")[2] for line in lines.splitlines()))
    page, found = report(small_model(), None, "--loss", "10%", "--fleet", "12")
    assert (found["verdict"]["winner"], found["labelled_rows"]) == ("unknown", 21)
    for words in ("no class 'flooded'", "has no times", "10.0% of lociq's", "Only 21 rows"):
        assert any(words in caution for caution in found["cautions"])
        assert any(words in reason for reason in found["verdict"]["reasons"])
        assert words in page.inner_text("#verdict")


def test_under_a_rivals_policy_this_replay_is_the_rivals(report, trace):
    page, found = report(small_model(), trace, "--policy", "periodic", "--setting", "40")
    this, ours = table(page, "#rivals")[:2]
    assert this[:2] == [f"this replay: {found['rival']['headline']}", f"{found['accuracy']:.1%}"]
    assert ours[0] == "lociq push"
    assert ours[1] != this[1] == page.locator("#verdict dd").first.inner_text()
    assert table(page, "#delay")[0][1] == str(found["detection"]["missed"])
    assert [row[1] for row in table(page, "#recall")] == [
        f"{r:.1%}" for r in found["recall"].values()
    ]


def test_all_is_in_view_on_a_phone_and_on_paper(report, trace):
    page, _ = report(small_model(), trace, "--policy", "periodic", "--setting", "128")
    beyond = """() => [...document.querySelectorAll('section :is(td, th, .chart, .axis)')].filter(
        e => e.getBoundingClientRect().right > e.closest('section').getBoundingClientRect().right
    ).length"""
    assert page.evaluate(beyond) == 0
    bars = page.locator("#recall td.bar").all()
    shares = [float(bar.inner_text().strip("%\n ")) for bar in bars]
    widths = [bar.locator("i").evaluate("e => e.offsetWidth") for bar in bars]
    assert min(shares) < 70
    assert np.array(widths) / max(widths) == pytest.approx(np.array(shares) / max(shares), abs=0.05)
    assert page.locator("#accuracy text").first.bounding_box()["height"] >= 8
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})  # A4 within margins of 15 mm
    assert page.evaluate(beyond) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 680


def test_a_policy_keeps_its_colour_and_a_timeline_has_times(report, trace, monkeypatch, chatty):
    def colours(page):
        keys = page.locator("#accuracy .legend").first.locator("span").all()
        return {key.inner_text(): key.locator("i").get_attribute("style") for key in keys}

    page, _ = report(small_model(), trace)
    every = colours(page)
    assert len(set(every.values())) == len(every)
    assert page.locator(".axis").first.locator("span").all_text_contents()[::4] == [
        "0 s",
        "2.5 min",
    ]
    monkeypatch.setattr(comparison, "MOST_CHATTY_READINGS", 0)
    page, _ = report(small_model(), replace(trace, times_s=trace.times_s + 1.7e9))
    assert colours(page).items() < every.items()
    assert page.locator(".axis span").first.text_content() == "22:13:20"


def test_a_group_stands_beside_the_vote_and_its_best_unit(report, lociq, trace, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_SOURCES", 1)
    page, found = report(group_model(), trace, "--dead", "node2", "--policy", "vote")
    assert {"vote", "best-unit"} < {flags.split()[1] for flags in cells(page, "#rivals")}
    assert table(page, "#group")[2][0] == "node2 (dead in this replay)"
    timelines = page.inner_text("#timelines")
    assert "Under this replay stands lociq push" in timelines
    best = page.locator("#rivals tr", has_text="--policy best-unit")
    words = best.locator("code").inner_text().split()
    alone = json.loads(lociq("replay", "m.model", "t.csv", "--json", "--dead", "node2", *words).out)
    assert month_bytes(best) == pytest.approx(sum(alone["month"].values()), rel=0.001)
    assert month_bytes(page.locator("#rivals .ours")) == pytest.approx(
        2 * sum(found["month"].values()), rel=0.001
    )
    assert "the 1 least accurate of 2" in timelines


class Gossip(Plugin):
    name = "gossip"

    def overview(self):
        series = {MARKUP: [[0, 1], [5, None], [6e9, 3e9]], "silent": []}
        chart = {"title": MARKUP, "x_label": MARKUP, "y_label": "y", "series": series}
        return {
            "headline": MARKUP,
            "tables": [{"title": "t", "columns": ["a", MARKUP], "rows": [[12345, MARKUP]]}],
            "charts": [chart, chart | {"series": {}}],
        }


def test_any_overview_is_drawn_and_all_text_stays_text(report, trace, monkeypatch):
    monkeypatch.setattr(replay, "plugins_from", lambda *_, **__: [Gossip()])
    role, classes = small_model().roles[0], tuple(name + MARKUP for name in trace.classes)
    model = replace(small_model(), roles=(replace(role, part=replace(role.part, classes=classes)),))
    page, _ = report(model, replace(trace, classes=classes, sources=(MARKUP, "pump")))
    assert page.locator("img").count() == 0
    assert table(page, ".plugin") == [["12,345", MARKUP]]
    assert page.locator(".plugin .chart").count() == 1
    assert len(page.locator(".plugin polyline").first.get_attribute("points").split()) == 2
    assert MARKUP in page.inner_text("#recall")
    assert MARKUP in page.locator("#timelines h3 bdi").all_inner_texts()


@pytest.mark.parametrize(
    ("field", "fill", "words"), [("label", -1, "no labels"), ("values", np.nan, "ever sent")]
)
def test_a_trace_that_cannot_be_judged_still_shows_its_bytes(report, trace, field, fill, words):
    emptied = replace(trace, **{field: np.full_like(getattr(trace, field), fill)})
    page, found = report(small_model(), emptied)
    assert found["verdict"]["winner"] == "unknown"
    assert words in page.inner_text("h1")
    assert page.locator("#rivals").count() == 0
    assert len(table(page, "#plans")) == 2


def test_a_site_is_one_sim_for_lociq_and_for_the_rivals(report, lociq, trace):
    page, found = report(small_model(), trace, "--site", "--fleet", "6", "--max-delay", "5s")
    words = "replay", "m.model", "t.csv", "--json", "--fleet", "6", "--max-delay", "5s"
    apart = json.loads(lociq(*words).out)
    site_bytes, apart_bytes = sum(found["month"].values()), 6 * sum(apart["month"].values())
    assert (found["links"], found["connections"], found["devices"]) == (1, 1, 6)
    assert found["states"].keys() == apart["states"].keys()
    assert found["history_accuracy"] == pytest.approx(apart["history_accuracy"], abs=0.02)
    assert found["verdict"]["plans"]["mqtt"]["month_bytes"] == site_bytes < apart_bytes
    assert f"a site saves {1 - site_bytes / apart_bytes:.0%}" in page.inner_text("#verdict")
    row = page.locator("#rivals tr", has_text="--policy on-change")
    rival = json.loads(lociq(*words, "--site", "--policy", "on-change").out)
    assert rival["links"] == 1
    assert month_bytes(row) == pytest.approx(sum(rival["month"].values()), rel=0.001)
