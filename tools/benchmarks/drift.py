"""Learning from every 10th label, 100 rows late, and the learners' speed against River's."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from river import naive_bayes, tree

from benchmarks.accuracy import lociq
from benchmarks.scoring import cpu_seconds, report, trace_path
from lociq.learn.learners import LEARNERS
from lociq.learn.space import FeatureSpace

LEARNING = ("--learn=auto", "--label-every=10", "--label-delay=100")
DRIFTING = {"gas_drift": (0.82, 158), "elec2": (0.76, None)}  # accuracy, and all bytes per reading
STEADY = ("occupancy", "room_occupancy", "dsa", "arem", "hydraulic", "wall_robot")
PEERS = {
    "bayes": (naive_bayes.GaussianNB, 20),
    "hoeffding": (tree.HoeffdingTreeClassifier, 1),
    "cvfdt": (tree.HoeffdingAdaptiveTreeClassifier, 20),
}
ROWS, FEATURES = 20_000, 16


def run():
    speeds()
    with TemporaryDirectory() as folder:
        model = Path(folder, "model")
        for name, (least_accuracy, most_bytes) in DRIFTING.items():
            figures = learned(name, model)
            spent = (figures["data_bytes"] + figures["upkeep_bytes"]) / figures["readings"]
            report(f"{name}: accuracy", figures["accuracy"], at_least=least_accuracy)
            report(f"{name}: data and upkeep bytes per reading", spent, at_most=most_bytes)
            report(f"{name}: the frozen model", figures["learning"]["frozen_accuracy"])
            report(f"{name}: repeating the last label", figures["learning"]["last_label_accuracy"])
        for name in STEADY:
            figures = learned(name, model)
            gain = figures["accuracy"] - figures["learning"]["frozen_accuracy"]
            report(f"{name}: accuracy gained on the frozen model", gain, at_least=-0.01)


def learned(name, model):
    lociq("train", trace_path(name, "train"), "-o", model)
    return json.loads(lociq("replay", model, trace_path(name, "test"), "--json", *LEARNING))


def speeds():
    """Test, then train, on a plane that turns. River is handed its rows as dicts already.

    The kernels of these three predict each row before they learn it, as River does here.
    """
    random = np.random.default_rng(0)
    rows = random.standard_normal((ROWS, FEATURES), np.float32)
    angle = np.linspace(0, np.pi, ROWS)
    labels = (rows[:, 0] * np.cos(angle) + rows[:, 1] * np.sin(angle) > 0).astype(np.int64)
    space = FeatureSpace.of(rows[:1000], classes=2)
    pairs = [(dict(enumerate(r)), y) for r, y in zip(rows.tolist(), labels.tolist(), strict=True)]

    def by_river(peer):
        for row, label in pairs:
            peer.predict_proba_one(row)
            peer.learn_one(row, label)

    for name, (peer, least) in PEERS.items():
        ours = cpu_seconds(lambda name=name: LEARNERS[name](space).learn(rows, labels))
        theirs = cpu_seconds(lambda peer=peer: by_river(peer()), repeats=2)
        report(f"{name}: rows per second, over River's {peer.__name__}", theirs / ours, least)
