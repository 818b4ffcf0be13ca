"""`lociq replay` on rows that are sent on change or in bursts, and the history that it writes."""

import csv
import json
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

START, HOUR, YEAR = 1_773_468_000, 3600, 365 * 86400
RULES = """version = 1
[[state]]
name = "on"
when.power.above = 10
delay_off = "2min"
[[state]]
name = "off"
"""


def write_plug(name, starts_s, run_s=1800, labels=True):
    """It reports each 15 s or so while the machine runs, and once when that stops."""
    rng, rows = np.random.default_rng(0), [(0, 0.0, "off")]
    for start in starts_s:
        times = start + np.append(0, rng.integers(10, 21, run_s // 10).cumsum())
        rows += [(at, round(rng.normal(630, 15), 1), "on") for at in times[times < start + run_s]]
        rows.append((start + run_s, 0.0, "off"))
    table = [("time", "power", "label"), *((START + at, *rest) for at, *rest in rows)]
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(row[: 2 + labels] for row in table)


def replayed(lociq, *words):
    outcome = lociq("replay", *words, "--json", "--changes", "c.csv", "--decisions", "d.csv")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out, parse_constant=pytest.fail)


def rows_of(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def runs_of(state):
    rows = rows_of("c.csv")
    times = [datetime.fromisoformat(row["time"]).timestamp() - START for row in rows]
    return [(times[n], times[n + 1]) for n, row in enumerate(rows) if row["state"] == state]


@pytest.fixture(params=["plug.model", "plug.toml"])
def model(request, lociq):
    Path("plug.toml").write_text(RULES)
    if request.param.endswith("model"):
        write_plug("past.csv", np.arange(1, 9) * 11 * HOUR)
        assert lociq("train", "past.csv", "-o", "plug.model").status == 0
    return request.param


def test_a_silent_plug_is_off_and_its_device_is_not(lociq, model):
    starts_s = [5 * HOUR, 30 * HOUR, 70 * HOUR]
    write_plug("t.csv", starts_s)
    found = replayed(lociq, model, "t.csv")
    assert found["accuracy"] > 0.995
    assert found["connections"] == 1
    assert 420e3 < found["month"]["upkeep_bytes"] < 470e3
    assert np.allclose(runs_of("on"), [(at, at + 1800) for at in starts_s], atol=20)
    assert found["states"]["on"] == pytest.approx(
        {"hours": 1.5, "starts": 3, "true_hours": 1.5, "true_starts": 3}, abs=0.02
    )
    assert found["states"]["off"]["hours"] == pytest.approx(69, abs=0.02)
    assert [row["time"] for row in rows_of("d.csv")] == [row["time"] for row in rows_of("t.csv")]


def test_years_of_silence_are_dated_and_billed_but_not_played(lociq, model):
    starts_s = [HOUR, YEAR, 30 * YEAR]
    write_plug("t.csv", starts_s)
    found = replayed(lociq, model, "t.csv", "--link", "coap")
    assert np.allclose(runs_of("on"), [(at, at + 1800) for at in starts_s], atol=20)
    assert found["accuracy"] > 0.9999
    assert found["wakeups"] < 1000
    assert found["upkeep_bytes"] == pytest.approx(
        found["month"]["upkeep_bytes"] * 30 * 365 / 31, rel=0.01
    )
    assert 65e3 < found["month"]["upkeep_bytes"] < 85e3


def test_rules_need_no_labels_for_hours_or_for_a_report(lociq):
    Path("plug.toml").write_text(RULES)
    write_plug("t.csv", [HOUR, 9 * HOUR], labels=False)
    found = replayed(lociq, "plug.toml", "t.csv", "--report", "r.html")
    assert found["accuracy"] is found["states"]["on"]["true_hours"] is None
    assert found["states"]["on"]["starts"] == 2
    assert "Hours and starts" in Path("r.html").read_text()
    assert "in 2 starts" in lociq("replay", "plug.toml", "t.csv").out


def test_bursts_cost_what_one_row_for_each_would(lociq):
    rng, months = np.random.default_rng(0), []
    for name, offsets_s in (("bursts", (0, 0.012, 0.025)), ("plain", (0,))):
        lines = [
            f"{START + 300 * n + offset_s},{rng.normal(*power):.1f},{label}"
            for n in range(144)
            for *power, label in [(600, 9, "on") if n // 11 % 2 else (2, 0.2, "off")]
            for offset_s in offsets_s
        ]
        Path(f"{name}.csv").write_text("\n".join(["time,power,label", *lines]))
        assert lociq("train", f"{name}.csv", "-o", "m.model").status == 0
        found = replayed(lociq, "m.model", f"{name}.csv")
        assert (found["readings"], len(rows_of("d.csv"))) == (144, len(lines))
        assert found["accuracy"] > 0.99
        months.append(sum(found["month"].values()))
    assert months[0] == pytest.approx(months[1], rel=0.01)


def test_time_in_which_a_regular_sensor_was_silent_is_in_no_state(lociq):
    Path("plug.toml").write_text(RULES)
    times = np.append(np.arange(0, HOUR, 10), np.arange(5 * HOUR, 6 * HOUR, 10))
    Path("t.csv").write_text("\n".join(["time,power", *(f"{START + at},600" for at in times)]))
    assert replayed(lociq, "plug.toml", "t.csv")["states"]["on"]["hours"] == pytest.approx(2, 0.01)
    assert np.allclose(runs_of("on"), [(0, HOUR), (5 * HOUR, 6 * HOUR)], atol=10)


def test_a_model_of_health_is_scored_by_its_faults(lociq):
    rng = np.random.default_rng(0)

    def write(name, power, labels):
        lines = (f"{START + 60 * n},{p:.1f},{labels[n]}" for n, p in enumerate(power))
        Path(name).write_text("\n".join(["time,power,label", *lines]))

    cycles = np.tile(np.repeat([90, 2], [15, 30]), 60)
    write("past.csv", rng.normal(cycles, 0.5), ["ok"] * len(cycles))
    assert lociq("train", "past.csv", "-o", "m.model").status == 0
    power = np.append(cycles, np.full(300, 90))
    write("t.csv", rng.normal(power, 0.5), ["ok"] * len(cycles) + ["never stops"] * 300)
    found = replayed(lociq, "m.model", "t.csv", "--report", "r.html")
    assert (found["health"]["faults"], found["health"]["found"]) == (1, 1)
    assert 15 * 60 <= found["health"]["median_delay_s"] <= 90 * 60
    assert found["health"]["false_alarm_share"] < 0.02
    assert "1 of 1 found" in found["verdict"]["headline"]
