import json

import pytest

from tests.bandits import halves
from tests.support.onnx_models import linear

BOTH = ("--expert", "east.onnx", "--expert", "west.onnx")


@pytest.fixture
def replay(lociq, tmp_path):
    halves.write_models(tmp_path)

    def run(*flags):
        outcome = lociq("replay", "model.lq", "trace.csv", "--policy", "raw", "--json", *flags)
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return run


@pytest.mark.slow
def test_labels_alone_bring_it_within_three_points_of_the_best_choice(replay, tmp_path):
    best = halves.write_trace(tmp_path / "trace.csv", 20_000)
    summary = replay(*BOTH, "--context", "heat", "--label-every", 1)
    assert summary["accuracy"] > best - 0.03
    experts = summary["experts"]
    assert (experts["labels"], experts["labels_asked"]) == (20_000, 0)
    assert experts["expert_runs"] < 1.5 * 20_000
    assert experts["learners"][0]["relevant"] == ["heat"]
    assert experts["tables"][0]["rows"][-1][1] == "west"
    assert experts["charts"][0]["series"]["choices"][-1][1] < 600


def test_without_labels_the_model_decides_as_it_does_without_experts(replay, tmp_path):
    halves.write_trace(tmp_path / "trace.csv", 300)
    replay("--decisions", "plain.csv")
    summary = replay(*BOTH, "--label-every", 1000, "--decisions", "experts.csv")
    plain, experts = (
        [line.split(",")[:3] for line in (tmp_path / name).read_text().splitlines()]
        for name in ("plain.csv", "experts.csv")
    )
    assert experts == plain
    assert summary["experts"]["expert_runs"] == 300


@pytest.mark.parametrize(
    ("context", "place", "where"),
    [
        ("season", lambda row, cold: ("a", 60 * row), "season is "),
        ("device", lambda row, cold: ("north" if cold else "south", 60 * row), "device is "),
        ("hour", lambda row, cold: ("a", 86400 * row + 3600 * (3 if cold else 15)), "hour ≤ 9"),
    ],
)
def test_it_asks_for_labels_and_names_the_context(replay, tmp_path, context, place, where):
    best = halves.write_trace(tmp_path / "trace.csv", 1000, place)
    delay = 0 if context == "hour" else 5  # there, five rows outlast a request
    summary = replay(*BOTH, "--context", context, "--context", "east", "--label-delay", delay)
    experts = summary["experts"]
    assert summary["accuracy"] > best - 0.05
    assert 20 < experts["labels"] == experts["labels_answered"] < 300
    assert experts["learners"][0]["relevant"][0] == context
    assert experts["learners"][0]["regions"][0]["where"].startswith(where)


@pytest.mark.slow
def test_our_own_learner_is_a_candidate_beside_the_files(replay, tmp_path):
    halves.write_trace(tmp_path / "trace.csv", 400)
    flags = "--expert", "west.onnx", "--label-every", 1, "--context", "heat"
    alone, both = replay(*flags), replay(*flags, "--learn", "hoeffding")
    assert "learning" not in alone
    assert list(both["experts"]["learners"][0]["uses"]) == ["model", "learner", "west"]
    assert both["experts"]["labels"] == 400
    assert both["accuracy"] > alone["accuracy"] - 0.03


def test_borrowing_pays_and_is_charged_within_the_budget(replay, tmp_path):
    best = halves.write_trace(tmp_path / "trace.csv", 800)
    flags = "--borrow-from", "far=west.onnx", "--context", "heat", "--label-every", 2
    alone, together = replay(), replay(*flags)
    assert alone["accuracy"] + 0.15 < together["accuracy"] > best - 0.04
    assert together["data_bytes"] - alone["data_bytes"] == together["experts"]["peer_bytes"] > 0
    assert replay(*flags, "--budget", "200B/reading")["data_bytes_per_reading"] <= 200


def test_hedge_follows_the_choice_where_that_is_best(replay, tmp_path):
    best = halves.write_trace(tmp_path / "trace.csv", 800)
    summary = replay(*BOTH, "--context", "heat", "--label-every", 1, "--hedge")
    assert summary["accuracy"] > best - 0.06
    assert "to choice" in summary["experts"]["headline"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--expert east.onnx", "add --policy raw"),
        ("--policy raw --context heat", "add --expert"),
        ("--policy raw --expert east.onnx --context damp", "damp"),
        ("--policy raw --expert east.onnx --context label", "is the label"),
        ("--policy raw --expert wide.onnx", "wide.onnx: the ONNX model takes 4 features"),
        ("--policy raw --expert absent.onnx", "absent.onnx: No such file"),
        ("--policy raw --expert T=east.onnx", "no role 'T'"),
        ("--policy raw --borrow-from far", "SITE=FILE.onnx"),
        ("--policy raw --borrow-from a/b=west.onnx", "cannot be a peer's prefix"),
    ],
)
def test_mistakes_name_their_cause(lociq, tmp_path, flags, cause):
    halves.write_models(tmp_path)
    halves.write_trace(tmp_path / "trace.csv", 20)
    (tmp_path / "wide.onnx").write_bytes(linear([[1, 0]] * 4))
    outcome = lociq("replay", "model.lq", "trace.csv", *flags.split())
    assert outcome.status == 1
    assert cause in outcome.err
