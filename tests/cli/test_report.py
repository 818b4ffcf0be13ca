"""`lociq replay --report`, read in a real browser."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from lociq.cli import replay
from lociq.fleet.plugin import Plugin
from lociq.sim.pumps import simulate_pumps
from lociq.sim.report import survey, timeline
from tests.support.fleet import small_model, write_csv
from tests.support.groups import group_model
from tests.support.needs import program

MARKUP = '</svg><img src="x.png">{{ 1 + 1 }}&amp;'


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def trace():
    return simulate_pumps(2, 150, seed=4, dwell_rows=40)


@pytest.fixture
def report(lociq, browser):
    """Returns the open page and the JSON. The page must load nothing else, and log nothing."""
    page, noise = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("console", lambda line: noise.append(line.text))
    page.on("request", lambda request: request.url.endswith("r.html") or noise.append(request.url))

    def make(model, trace, *flags):
        model.save(Path("m.model"))
        write_csv(trace, Path("t.csv"))
        outcome = lociq("replay", "m.model", "t.csv", "--json", "--report", "r.html", *flags)
        assert outcome.status == 0, outcome.err
        page.goto(Path("r.html").resolve().as_uri(), timeout=120_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        return page, json.loads(outcome.out)

    yield make
    page.close()
    assert noise == []


def table(page, section):
    return [row.split("\t") for row in page.locator(f"{section} tbody tr").all_inner_texts()]


def cells(page, section):
    """Of each row that names its flags: those, and its figures."""
    return {
        row.locator("code").inner_text(): row.locator("td").all_inner_texts()
        for row in page.locator(f"{section} tr:has(code):not(.ours)").all()
    }


def test_every_row_of_the_page_can_be_played_again(report, lociq, trace):
    page, found = report(small_model(), trace, "--budget", "6B/reading")
    assert page.inner_text("h1") == found["verdict"]["headline"]
    accuracy, _, month, _ = page.locator("#verdict dd").all_inner_texts()
    assert accuracy == f"{found['accuracy']:.1%}"
    assert month == f"{sum(found['month'].values()) / 1e6:.2f}MB"
    assert {row[0].strip(): row[1].strip() for row in table(page, "#recall")} == {
        name: f"{recall:.1%}" for name, recall in found["recall"].items()
    }
    assert table(page, "#delay")[0][3] == str(found["detection"]["missed"])
    assert found["sleeping"]["headline"] in page.inner_text("#month")
    assert page.locator("#timelines svg").count() == 2 * 3

    rivals, budgets = cells(page, "#rivals"), cells(page, "#budgets")
    assert [flags.split()[1] for flags in rivals] == [
        *("pull", "raw", "raw-forest", "batch", "periodic", "deadband", "on-change", "debounce")
    ]
    assert len(budgets) >= 5
    for flags, (accuracy, *_, spent, _) in (
        budgets | {f: c[:4] for f, c in rivals.items()}
    ).items():
        words = flags.replace("no budget", "").split()
        again = json.loads(lociq("replay", "m.model", "t.csv", "--json", *words).out)
        assert accuracy == f"{again['accuracy']:.1%}", flags
        assert float(spent.split()[0]) == pytest.approx(again["data_bytes"] / 300, rel=0.01), flags


def test_a_dot_stands_where_the_axes_say(report, trace):
    page, found = report(small_model(), trace)

    def middle(locator, axis):
        box = locator.bounding_box()
        return box[axis] + box["width" if axis == "x" else "height"] / 2

    def tick(label, axis):
        return middle(page.locator("#accuracy svg").get_by_text(label, exact=True), axis)

    dot = page.locator("#accuracy circle").last
    decades = (middle(dot, "x") - tick("10B", "x")) / (tick("100B", "x") - tick("10B", "x"))
    tenths = (middle(dot, "y") - tick("90%", "y")) / (tick("100%", "y") - tick("90%", "y"))
    assert 10 * 10**decades == pytest.approx(found["data_bytes_per_reading"], rel=0.02)
    assert 0.9 + tenths / 10 == pytest.approx(found["accuracy"], abs=0.005)


def test_it_says_so_when_a_rival_wins(report, trace, monkeypatch):
    monkeypatch.setattr(survey, "MOST_CHATTY_READINGS", 0)
    page, found = report(small_model(), trace, "--price", "1000", "--budget", "100MB/month")
    assert found["verdict"]["winner"] == "rival"
    assert page.inner_text("h1").startswith("A rival wins")
    assert "More bytes buy more" in page.inner_text("#verdict")
    assert "too long for --policy pull" in page.inner_text("#rivals")
    assert table(page, "#rivals")[0][3].endswith("MB/month")


def test_a_group_stands_beside_the_vote_and_its_best_unit(report, trace, monkeypatch):
    monkeypatch.setattr(survey, "MOST_CHATTY_READINGS", 0)
    monkeypatch.setattr(timeline, "MOST_SOURCES", 1)
    page, found = report(group_model(), trace, "--dead", "node2", "--policy", "vote")
    assert {"vote", "best-unit"} < {flags.split()[1] for flags in cells(page, "#rivals")}
    assert table(page, "#group")[2][0] == "node2 (dead in this replay)"
    timelines = page.inner_text("#timelines")
    assert f"The rival is {found['rival']['headline']}" in timelines
    assert "the 1 least accurate of 2" in timelines


class Gossip(Plugin):
    name = "gossip"

    def overview(self):
        series = {MARKUP: [[0, 1], [5, None], [10, 3]], "silent": []}
        chart = {"title": MARKUP, "x_label": MARKUP, "y_label": "y", "series": series}
        return {
            "headline": MARKUP,
            "tables": [{"title": "t", "columns": ["a", MARKUP], "rows": [[12345, MARKUP]]}],
            "charts": [chart, chart | {"series": {}}],
        }


def test_any_overview_is_drawn_and_all_text_stays_text(report, trace, monkeypatch):
    monkeypatch.setattr(survey, "MOST_CHATTY_READINGS", 0)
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
    assert "upkeep" in page.inner_text("#month")
