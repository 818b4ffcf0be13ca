"""The choice among experts: on seeded streams whose true accuracies are known, and on dsa."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks.scoring import report, trace_path
from lociq.bandits.overview import overview
from lociq.cli.main import main
from lociq.model.train import TrainOptions, train
from lociq.traces.read import read_traces
from tests.bandits import halves, streams
from tests.bandits.streams import exponent, play, site_for
from tests.support.onnx_models import export

SEEDS = (20, 21, 22)
UNITS = ("T", "RA", "LA", "RL", "LL")


def run():
    _growth()
    _relevance()
    _drift()
    _networks()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _halves()
        _dsa()


def _growth():
    for world in (streams.step, streams.waves):
        runs = []
        for stream in (world(100_000, seed) for seed in SEEDS):
            runs.append(play(site_for(stream, label_cost=1), stream))
        for name in ("regret", "asked"):
            totals = np.mean([getattr(played, name) for played in runs], axis=0)
            report(f"{world.__name__}: exponent of {name}", exponent(totals), at_most=0.9)
            report(f"{world.__name__}: {name} after 100,000 readings", totals[-1])


def _relevance():
    found, ours, rivals = [], [], []
    for stream in (streams.step(10_000, seed, contexts=10) for seed in SEEDS):
        site = site_for(stream)
        ours.append(play(site, stream, label_every=5).regret[-1])
        found.append(overview(site)["learners"][0]["relevant"] == ["x9"])
        sizes = (16, 64, 256, 1024)
        rivals.append(
            [streams.partitioning_all(stream, n, label_every=5).regret[-1] for n in sizes]
        )
    rival = np.mean(rivals, axis=0).min()
    report("1 context in 10: share of runs that name it and no other", np.mean(found), at_least=1)
    report("1 context in 10: regret of partitioning all, at its best cell size", rival)
    report("1 context in 10: regret with the relevance test", np.mean(ours), at_most=rival)


def _drift():
    for title, window in (("a window of 200", {"window": 200}), ("the default window", {})):
        runs = []
        for stream in (streams.swap(9000, seed) for seed in SEEDS):
            runs.append(play(site_for(stream, **window), stream, label_every=3))
        last = np.mean([played.right[-1000:] for played in runs])
        report(f"swap, {title}: last 1,000 readings (best 0.9, stuck 0.6)", last, at_least=0.85)
        lost = np.mean([played.regret[-1] - played.regret[5999] for played in runs])
        report(f"swap, {title}: regret since the swap", lost)


def _networks():
    alone, together = np.mean([streams.cooperation(8000, seed) for seed in SEEDS], axis=(0, 1))
    report("two sites, each alone", alone)
    report("two sites that cooperate", together, at_least=alone)
    mistakes, best, bound = np.mean([streams.hedged(5000, seed) for seed in SEEDS], axis=0)
    report("Hedge: mistakes of the best local learner", best)
    report("Hedge: its own mistakes", mistakes, at_most=best + bound)


def _replay(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        main(["replay", *map(str, words), "--policy", "raw", "--json"])
    return json.loads(out.getvalue())


def _halves():
    halves.write_models(Path())
    best = halves.write_trace(Path("trace.csv"), 20_000)
    flags = "--expert east.onnx --expert west.onnx --context heat --label-every 1"
    summary = _replay("model.lq", "trace.csv", *flags.split())
    report("halves: the best choice per context", best)
    report("halves: replay", summary["accuracy"], at_least=best - 0.03)
    report("halves: expert runs per reading", summary["experts"]["expert_runs"] / 20_000)


def _dsa():
    """Each training subject gives one forest. The lociq model, too, sees only one subject."""
    known, path = read_traces([trace_path("dsa", "train")]), trace_path("dsa", "test")
    test = read_traces([path], features=known.features)
    truth, flags, probabilities = test.labels_among(known.classes), [], []
    for subject, rows in zip(known.sources, known.rows_by_source(), strict=True):
        forest = RandomForestClassifier(50, min_samples_leaf=2, random_state=0)
        forest.fit(known.values[rows], known.label[rows])
        probabilities.append(forest.predict_proba(test.values))
        names = np.array(known.classes)
        forest.classes_ = names[forest.classes_]
        Path(f"{subject}.onnx").write_bytes(export(forest, known.values))
        flags += ["--expert", f"{subject}.onnx"]
    states = np.argmax(probabilities, axis=2)
    right = states == truth
    votes = np.eye(len(known.classes))[states].sum(0)
    per_device = sum(right[:, rows].sum(1).max() for rows in test.rows_by_source())
    report("dsa: the best single expert, in hindsight", right.mean(1).max())
    report("dsa: the best expert for each device, in hindsight", per_device / len(test))
    report("dsa: a vote of the five", np.mean(votes.argmax(1) == truth))
    report(
        "dsa: the mean of their probabilities",
        np.mean(np.mean(probabilities, 0).argmax(1) == truth),
    )

    train(known.take(known.source == 0)).save(Path("one.lq"))
    report("dsa: the lociq model of one subject", _replay("one.lq", path)["accuracy"])
    for labels in ("--label-every 1", "--label-every 10 --label-delay 100", "--label-cost 1"):
        for hedge in ([], ["--hedge"]):
            summary = _replay(
                "one.lq", path, *flags, "--context", "device", *labels.split(), *hedge
            )
            title = " ".join(["dsa: --context device", labels, *hedge])
            report(title, summary["accuracy"])
            if asked := summary["experts"]["labels_asked"]:
                report("dsa:   labels asked", asked)

    train(known, TrainOptions(devices=tuple((u, f"{u}_*") for u in UNITS))).save(Path("five.lq"))
    report("dsa as five devices: evidence summed", _replay("five.lq", path)["accuracy"])
    summary = _replay("five.lq", path, "--hedge", "--label-every", 10)
    report("dsa as five devices: --hedge --label-every 10", summary["accuracy"])
