"""`lociq replay` as a user runs it."""

import csv
import json
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from lociq.cli import replay
from lociq.sim.pumps import simulate_pumps
from tests.model.problems import trace_of
from tests.support.fleet import small_model, write_csv
from tests.support.groups import group_model

FIGURES = ("messages", "data_bytes", "upkeep_bytes", "mqtt_bytes", "payload_bits")


@pytest.fixture
def trace():
    made = simulate_pumps(2, 200, seed=4, dwell_rows=40)
    write_csv(made, Path("t.csv"))
    small_model().save(Path("m.model"))
    group_model().save(Path("group.model"))
    return made


def figures(lociq, *words):
    outcome = lociq("replay", *words, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out, parse_constant=pytest.fail)


def rows_of(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def write_rows(name, rows):
    with Path(name).open("w", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)


def test_a_pace_that_fits_a_monthly_cap_only_as_a_burst_is_a_caution(lociq, trace):
    def cautions(cap):
        return " ".join(figures(lociq, "m.model", "t.csv", "--device-cap", cap)["cautions"])

    assert "fits 2MB/month and its pace does not" in cautions("2MB/month")
    assert "its pace does not" not in cautions("2GB/month")


@pytest.mark.parametrize(
    "policy",
    ["push", "raw", "raw-forest", "batch", "periodic", "deadband", "on-change", "debounce"],
)
def test_the_figures_are_those_of_the_decisions(lociq, trace, policy):
    found = figures(lociq, "m.model", "t.csv", "--policy", policy, "--decisions", "d.csv")
    right = [
        a["state"] == b["label"] for a, b in zip(*map(rows_of, ("d.csv", "t.csv")), strict=True)
    ]
    recalls = [np.mean(right, where=trace.label == label) for label in np.unique(trace.label)]
    assert found["accuracy"] == np.mean(right) > 0.8
    assert found["balanced_accuracy"] == pytest.approx(np.mean(recalls))
    assert (found["readings"], found["devices"]) == (400, 2)
    assert all(isinstance(found[name], int) and found[name] > 0 for name in FIGURES)
    assert found["data_bytes"] >= found["payload_bits"] / 8 + 115 * found["messages"]


def test_the_summary_shows_upkeep_beside_data(lociq, trace):
    lines = dict(
        line.partition("  ")[::2] for line in lociq("replay", "m.model", "t.csv").out.splitlines()
    )
    found = figures(lociq, "m.model", "t.csv")
    assert f"{found['data_bytes'] / 400:.2f} B/reading" in lines["data"]
    assert f"{found['upkeep_bytes'] / 400:.2f} B/reading" in lines["upkeep"]
    assert f"{sum(found['month'].values()) / 1e6:.4g}MB per device" in lines["a month"]
    assert "does not pay" in lines["sleeping"]


@pytest.mark.parametrize("policy", ["push", "debounce"])
def test_decisions_keep_the_files_order_and_its_times(lociq, trace, policy):
    figures(lociq, "m.model", "t.csv", "--policy", policy, "--decisions", "plain.csv")
    rows, order = rows_of("t.csv"), np.random.default_rng(0).permutation(400)
    for row in rows:
        start = datetime(2024, 2, 29 if row["source"] == "pump-1" else 3, 23, 59)
        row["time"] = f"{start + timedelta(seconds=float(row['time']))}+01:00"
    write_rows("mixed.csv", [rows[index] for index in order])
    figures(lociq, "m.model", "mixed.csv", "--policy", policy, "--decisions", "d.csv")
    plain = rows_of("plain.csv")
    assert list(plain[0]) == ["time", "source", "state", "confidence"]
    assert rows_of("d.csv") == [plain[index] | {"time": rows[index]["time"]} for index in order]


@pytest.mark.parametrize("flags", ["", "--policy debounce --setting 3", "--policy pull"])
def test_no_decision_sees_a_later_row(lociq, trace, flags):
    early = trace.times_s < 70
    write_csv(trace.take(early), Path("early.csv"))
    for name in ("t", "early"):
        figures(lociq, "m.model", f"{name}.csv", *flags.split(), "--decisions", f"{name}.out")
    assert rows_of("early.out") == [rows_of("t.out")[row] for row in np.flatnonzero(early)]


def test_a_name_cannot_become_a_formula(lociq, trace):
    write_csv(replace(trace, sources=("=1+1", "pump")), Path("t.csv"))
    figures(lociq, "m.model", "t.csv", "--decisions", "d.csv")
    assert {row["source"] for row in rows_of("d.csv")} == {"'=1+1", "pump"}


def test_a_fleet_is_made_of_shifted_copies(lociq, trace):
    found = figures(lociq, "m.model", "t.csv", "--fleet", "5", "--decisions", "d.csv")
    assert (found["devices"], found["readings"]) == (5, 1000)
    assert found["accuracy"] > 0.85
    states = {}
    for row in rows_of("d.csv"):
        states.setdefault(row["source"], []).append(row["state"])
    assert list(states) == ["pump-1#1", "pump-2#1", "pump-1#2", "pump-2#2", "pump-1#3"]
    assert states["pump-1#1"] != states["pump-1#2"]


@pytest.mark.parametrize("policy", ["push", "vote", "best-unit", "deadband"])
def test_a_group_counts_every_devices_readings_and_decides_once(lociq, trace, policy):
    words = "group.model", "t.csv", "--policy", policy
    found = figures(lociq, *words, "--decisions", "d.csv")
    assert found["readings"] == 3 * len(rows_of("d.csv")) == 1200
    assert found["accuracy"] > 0.75
    assert figures(lociq, *words, "--dead", "node1")["readings"] == 800


def test_a_window_is_decided_at_its_last_row(lociq):
    labels = np.arange(2010) // 200 % 2
    values = np.random.default_rng(0).normal(0, 1 + 3 * labels)[:, None]
    write_csv(trace_of(values, labels, times_s=np.arange(2010) / 20), Path("fast.csv"))
    assert lociq("train", "fast.csv", "-o", "w.model", "--window", "1s").status == 0
    ends = rows_of("fast.csv")[19::20]
    for policy in ("push", "on-change"):
        found = figures(lociq, "w.model", "fast.csv", "--policy", policy, "--decisions", "d.csv")
        assert [row["time"] for row in rows_of("d.csv")] == [row["time"] for row in ends]
        assert found["readings"] == 100
        assert found["accuracy"] > 0.9
    write_rows("short.csv", rows_of("fast.csv")[:19])
    assert "shorter than one of the model's windows" in lociq("replay", "w.model", "short.csv").err


@pytest.mark.parametrize("policy", ["push", "periodic"])
def test_without_labels_there_are_still_bytes_and_decisions(lociq, trace, policy):
    write_rows("bare.csv", [{k: v for k, v in r.items() if k != "label"} for r in rows_of("t.csv")])
    words = "--policy", policy, "--budget", "9B/reading", "--decisions", "d.csv"
    found = figures(lociq, "m.model", "bare.csv", *words)
    assert (found["accuracy"], found["balanced_accuracy"]) == (None, None)
    assert 0 < found["data_bytes"] <= 9 * 400
    assert all(row["state"] for row in rows_of("d.csv"))


def test_a_rival_takes_its_best_setting_within_the_budget(lociq, trace, caplog):
    words = "m.model", "t.csv", "--policy", "periodic"
    found = figures(lociq, *words, "--budget", "15B/reading")
    assert 10 * 400 < found["data_bytes"] <= 15 * 400
    assert figures(lociq, *words, "--setting", found["rival"]["setting"]) == found
    assert not caplog.text
    figures(lociq, *words, "--budget", "0.01B/reading")
    assert "cannot keep within 0.01B/reading" in caplog.text


def test_a_trace_unlike_the_models_is_warned_of(lociq, trace, caplog):
    classes = tuple(name.replace("pumping", "flooded") for name in trace.classes)
    write_csv(replace(trace, times_s=trace.times_s * 5, classes=classes), Path("odd.csv"))
    assert figures(lociq, "m.model", "odd.csv")["recall"]["flooded"] == 0
    assert "rows are 5 s apart, and the model's were 1 s" in caplog.text
    assert "no class 'flooded'" in caplog.text


@pytest.mark.parametrize("flags", ["", "--policy raw", "--policy pull", "--policy debounce"])
def test_coap_gives_the_same_decisions_for_fewer_bytes(lociq, trace, flags):
    words = "m.model", "t.csv", *flags.split(), "--decisions"
    mqtt, coap = (
        figures(lociq, *words, f"{link}.csv", "--link", link) for link in ("mqtt", "coap")
    )
    if "pull" not in flags:  # a device on CoAP can be asked only in answer to a packet
        assert rows_of("coap.csv") == rows_of("mqtt.csv")
    assert coap["accuracy"] > 0.8
    assert (coap["link"], coap["mqtt_bytes"]) == ("coap", 0)
    assert sum(coap["month"].values()) < sum(mqtt["month"].values())


def test_a_watched_column_need_not_be_a_feature(lociq, trace):
    write_rows("v.csv", [row | {"level": n // 20} for n, row in enumerate(rows_of("t.csv"))])
    plain = figures(lociq, "m.model", "v.csv")
    watching = figures(lociq, "m.model", "v.csv", "--value", "level:1")
    assert watching["accuracy"] == plain["accuracy"]
    assert plain["messages"] + 10 < watching["messages"] <= plain["messages"] + 20


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("none.model t.csv", "none.model: No such file"),
        ("t.csv m.model", "`lociq train` writes models"),
        ("m.model none.csv", "none.csv"),
        ("m.model narrow.csv", "flow_l_min"),
        ("m.model t.csv --policy psychic", "invalid choice"),
        ("m.model t.csv --budget 3", "no budget"),
        ("m.model t.csv --link lora", "invalid choice"),
        ("m.model t.csv --idle-limit 1s", "30s or more"),
        ("m.model t.csv --link coap --broker mqtt://localhost", "leave out --broker"),
        ("m.model t.csv --fleet 0", "no whole number"),
        ("m.model t.csv --dead node0", "trained with --device"),
        ("group.model t.csv --dead node7", "node0, node1, node2"),
        ("m.model t.csv --policy vote", "is for groups"),
        ("group.model t.csv --policy debounce", "vote, best-unit"),
        ("m.model t.csv --setting 3", "is a rival's"),
        ("m.model t.csv --policy on-change --setting 3", "nothing to set"),
        ("m.model t.csv --policy batch --setting 0.5", "whole number"),
        ("m.model t.csv --policy batch --loss 5%", "without --loss"),
        ("m.model t.csv --policy batch --poll 5%", "--poll needs"),
        ("m.model t.csv --label-delay 5", "add --label-every"),
        ("m.model t.csv --report nowhere/r.html", "no folder nowhere"),
        ("m.model t.csv --report .", "is a folder"),
        (f"m.model t.csv --report {'r' * 300}", "too long"),
        ("m.model t.csv --decisions t.csv", "also an input"),
        ("m.model t.csv --report m.model", "also an input"),
        ("m.model t.csv --report out --decisions ./out", "both name out"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_played(lociq, trace, monkeypatch, words, cause):
    Path("narrow.csv").write_text("time,current_a,label\n0,1,idle\n1,1,idle\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for player in ("Replay", "RivalInputs"):
        monkeypatch.setattr(replay, player, lambda *_: pytest.fail("it played"))
    outcome = lociq("replay", *words.split())
    assert outcome.status
    assert cause in outcome.err
    assert (outcome.out, outcome.err.count("\n")) == ("", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
