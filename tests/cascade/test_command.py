"""`lociq cascade plan`, `run` and `pack`, as a user meets them."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.cascades import NAMES, expected_states, states_in, write_query, write_trace
from tests.support.onnx_models import forest, linear


def assert_refused(done, words):
    assert done.status != 0
    assert done.err.count("\n") == 1
    assert words in done.err


def test_a_plan_and_its_run_agree_with_arithmetic_by_hand(lociq, tmp_path):
    write_trace("train.csv")
    said = lociq("cascade", "plan", write_query(tmp_path), "train.csv", "-o", "plan.json").out
    plan = json.loads(Path("plan.json").read_text())
    assert plan["order"] == ["c", "b", "a"]
    assert "predicted" in said
    assert "held-out" in said

    rows, truth = write_trace("test.csv", seed=1)
    run = lociq("cascade", "run", "plan.json", "test.csv", "--decisions", "out.csv", "--json")
    assert states_in("out.csv") == expected_states("plan.json", rows)

    def cost(thresholds):
        passes = 1 / (1 + np.exp(-4 * rows)) >= thresholds
        passed, wanted = passes.all(axis=1), truth.all(axis=1)
        looks = 1 + passes[:, 2].mean() + passes[:, 1:].all(axis=1).mean()
        return 10 * np.mean(wanted & ~passed) + np.mean(passed & ~wanted) + 0.1 * 0.4 * looks

    assert json.loads(run.out)["cost"] == pytest.approx(cost([*plan["thresholds"].values()]))
    assert json.loads(run.out)["cost"] < 0.8 * cost(0.5)


def test_a_forest_with_words_for_labels_is_a_stage_and_is_timed(lociq, tmp_path):
    rows, truth = write_trace("train.csv", count=400)
    query = write_query(tmp_path)
    query.write_text(query.read_text().replace("cost_ms = 0.4", ""))
    Path("a.onnx").write_bytes(forest(rows, np.where(truth[:, 0], "yes", "no"), trees=50))
    done = lociq("cascade", "plan", query, "train.csv", "-o", "plan.json", "--json")
    plan = json.loads(done.out)
    slow, quick, _ = (stage["cost_ms"] for stage in plan["query"]["stage"])
    assert slow > quick > 0
    assert plan["figures"]["stages"]["a"]["detection_rate"] > 0.9


def test_the_drawing_has_each_stage_and_its_curves_and_names_stay_text(lociq, tmp_path):
    write_trace("train.csv", count=400)
    query = write_query(tmp_path)
    query.write_text(query.read_text().replace('name = "a"', 'name = "<script>&"'))
    lociq("cascade", "plan", query, "train.csv", "-o", "plan.json", "--method", "greedy")
    drawing = ElementTree.parse("plan.svg")
    assert {"<script>&", "b", "c"} <= {text.text for text in drawing.iterfind(".//{*}text")}
    assert len(drawing.findall(".//{*}polyline")) == 6


def test_a_run_needs_no_labels_and_never_passes_a_reading_with_a_gap(lociq, planned):
    Path("new.csv").write_text("c,b,a\n2,2,2\n2,,2\n-2,2,2\n")
    assert lociq("cascade", "run", planned(), "new.csv", "--decisions", "out.csv").status == 0
    assert states_in("out.csv") == ["1", "unchecked", "0"]


def test_a_plan_in_another_folder_finds_its_models_even_when_both_are_moved(lociq, tmp_path):
    for folder in ("here/models", "here/plans"):
        Path(folder).mkdir(parents=True)
    write_trace("train.csv", count=400)
    query = write_query(tmp_path / "here/models")
    lociq("cascade", "plan", query, "train.csv", "-o", "here/plans/p.json", "--method", "greedy")
    shutil.move("here", "there")
    assert lociq("cascade", "run", "there/plans/p.json", "train.csv").status == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("miss_cost = 10", "", "'miss_cost': it is missing"),
        ("miss_cost = 10", "miss_cost = 1,5", "not a TOML file"),
        ("miss_cost = 10", "miss_cost = -1", "greater than or equal to 0"),
        ("miss_cost = 10", "miss_cost = nan", "'miss_cost': input should be"),
        ("miss_cost = 10", "miss_cost = true", "a valid number"),
        ("miss_cost = 10", "miss_cost = 0", "above 0"),
        ("miss_cost = 10", "miss_cost = " + "[" * 5000, "not a TOML file"),
        ("miss_cost = 10", "#" * (1 << 20), "over the limit"),
        ("cost_ms", "cost", "'stage 1 cost': there is no such key"),
        ("[[stage]]", "[[stages]]", "'stages': there is no such key"),
        ('name = "b"', 'name = "a"', "two stages are named 'a'"),
        ('name = "b"', 'name = "b"\nnode = "rack"', "add a [[node]]"),
        ("delay_cost = 0.1", 'delay_cost = 0\n[[node]]\nname = "Device"', "name it 'device'"),
        ("b.onnx", "absent.onnx", "absent.onnx"),
        ("b.onnx", "train.csv", "not an ONNX model"),
        ("b.onnx", "wide.onnx", "stage 'b': the ONNX model takes 5 features"),
        ("b.onnx", "three.onnx", "train it on labels 0 and 1"),
        ('"is_b"', '"is_d"', "is_d"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_query_is_refused_in_one_line(lociq, tmp_path, old, new, words):
    write_trace("train.csv", count=50)
    Path("wide.onnx").write_bytes(linear(np.ones((5, 2))))
    Path("three.onnx").write_bytes(linear(np.eye(3)))
    query = write_query(tmp_path)
    query.write_text(query.read_text().replace(old, new))
    assert_refused(lociq("cascade", "plan", query, "train.csv", "-o", "plan.json"), words)
    assert not Path("plan.json").exists()


def test_a_label_that_is_not_yes_or_no_is_refused(lociq, tmp_path):
    Path("train.csv").write_text("a,b,c,is_a,is_b,is_c\n0.5,0.2,0.1,1,2,0\n0.1,0.3,0.7,1,1,0\n")
    done = lociq("cascade", "plan", write_query(tmp_path), "train.csv", "-o", "plan.json")
    assert_refused(done, "column 'is_b' holds '2")


def test_a_damaged_plan_is_refused_in_one_line(lociq, planned):
    sound = json.loads(planned().read_text())
    texts = {json.dumps(sound)[:-9]: "not a sound plan", "[" * 9999: "not a sound", "[]": "not a s"}
    for change, words in [
        ({"version": 2}, "upgrade lociq"),
        ({"order": ["a", "a", "b"]}, "each stage once"),
        ({"order": ["a", "b", "z"]}, "'z'"),
        ({"thresholds": {"a": 0.5}}, "lacks 'b'"),
        ({"thresholds": dict.fromkeys(NAMES, 1.5)}, "outside 0 to 1"),
        ({"thresholds": dict.fromkeys(NAMES, float("nan"))}, "outside 0 to 1"),
        ({"columns": 7}, "not a sound plan"),
        ({"columns": sound["columns"] | {"time": 7}}, "not a sound plan"),
        ({"figures": {"stages": 7}}, "not a sound plan"),
        ({"figures": {"predicted": {}}}, "not a sound plan"),
        ({"features": ["a", "b", "z"]}, "no column 'z'"),
    ]:
        texts[json.dumps(sound | change)] = words
    for text, words in texts.items():
        Path("bad.json").write_text(text)
        assert_refused(lociq("cascade", "run", "bad.json", "train.csv"), words)


def test_a_changed_or_missing_model_is_noticed_and_no_input_is_overwritten(lociq, planned):
    plan = planned()
    assert_refused(
        lociq("cascade", "run", plan, "train.csv", "--decisions", "train.csv"), "an input"
    )
    assert_refused(lociq("cascade", "pack", plan, "-o", "a.onnx"), "an input")
    assert_refused(
        lociq("cascade", "plan", "query.toml", "train.csv", "-o", "query.toml"), "an input"
    )
    worker = lociq("cascade", "worker", plan, "--stage", "z", "--broker", "mqtt://127.0.0.1:1")
    assert_refused(worker, "name one of a, b, c")
    shutil.copy("a.onnx", "b.onnx")
    assert_refused(lociq("cascade", "run", plan, "train.csv"), "b.onnx has changed")
    Path("b.onnx").unlink()
    assert_refused(lociq("cascade", "run", plan, "train.csv"), "b.onnx is missing")


@pytest.mark.parametrize(
    "nodes", [("device", "central", "rack"), ("device",) * 3, ("central",) * 3]
)
def test_a_replay_through_agent_and_central_gives_the_verdicts_of_a_run(lociq, planned, nodes):
    lociq("cascade", "pack", planned(*nodes), "-o", "packed.model")
    rows, _ = write_trace("test.csv", seed=1, count=200)
    lociq("replay", "packed.model", "test.csv", "--policy", "cascade", "--decisions", "out.csv")
    assert states_in("out.csv") == expected_states("plan.json", rows)


def test_forwarded_readings_are_charged_to_the_budget(lociq, planned):
    lociq("cascade", "pack", planned("device", "central", "central"), "-o", "packed.model")
    replay = ("replay", "packed.model", "train.csv", "--policy", "cascade", "--json")
    free, capped = (json.loads(lociq(*replay, *b).out) for b in ([], ["--budget", "40B/reading"]))
    forwarded = free["cascade"]["passed"] + free["cascade"]["rejected"]
    assert 250 < forwarded < 400
    assert free["data_bytes"] > forwarded * (104 + 3 * 4)
    assert 20 * 400 < capped["data_bytes"] <= 40 * 400
