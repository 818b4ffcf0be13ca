"""What a budget buys on the public traces: trained on `train`, replayed on `test`."""

import contextlib
import csv
import io
import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.scoring import report, trace_path
from lociq.cli.main import main
from lociq.model.features import streams, windowed
from lociq.model.forest import rival_forest
from lociq.model.model import Model
from lociq.traces.read import read_traces
from tests.support import onnx_models

TARGETS = {  # data bytes per reading, and the accuracy that they must buy
    "occupancy": (1.0, 0.97),
    "room_occupancy": (1.0, 0.88),
    "dsa": (3.3, 0.86),
    "arem": (2.0, 0.78),
    "hydraulic": (5.1, 0.87),
    "wall_robot": (3.8, 0.82),
    "gas_drift": (6.8, 0.70),
}
LABEL_MESSAGE_BYTES = 121
OPENING_BYTES = 400  # a keyframe, and one correction of it
CONDITIONS = ("cooler_pct", "valve_pct", "pump_leak", "accumulator_bar", "unstable")
_MODELS = TemporaryDirectory()


def lociq(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main([str(word) for word in words]) == 0
    return out.getvalue()


def figures_of(*words):
    with contextlib.redirect_stderr(io.StringIO()):
        return json.loads(lociq("replay", *words, "--json"))


@cache
def trained(name):
    """The model of a public trace, with no flags. The sections of one run share it."""
    lociq("train", trace_path(name, "train"), "-o", model := Path(_MODELS.name, name))
    return model


def replayed(name, model, test, budget, at_least=None):
    """Report the accuracy that a budget buys, and what was really spent."""
    figures = figures_of(model, test, f"--budget={budget:.2f}B/reading")
    report(f"{name}: accuracy", figures["accuracy"], at_least)
    spent = figures["data_bytes"] / figures["readings"]
    report(f"{name}: data bytes per reading", spent, at_most=round(1.05 * budget, 2))


def rivals(model, test, budget):
    for rival, *flags in (
        ["raw-forest"],
        ["on-change"],
        ["debounce", f"--budget={budget}B/reading"],
    ):
        figures = figures_of(model, test, "--policy", rival, *flags)
        report(f"  {rival}: accuracy", figures["accuracy"])
        report(f"  {rival}: data bytes per reading", figures["data_bytes_per_reading"])


def forest_scores(path, test):
    """The forest's accuracy on every reading, the bytes per reading of its label on change, and
    the least budget worth trying."""
    model = Model.load(path)
    trace = read_traces([test], remembered=model.columns, features=model.inputs)
    part = model.roles[0].part
    trace = windowed(trace, part.window_rows, part.window_bands)
    states = rival_forest(model).posteriors(trace.values).argmax(axis=1)
    pieces = streams(trace, model.period_s)
    messages = sum(np.count_nonzero(np.diff(states[rows], prepend=-1)) for rows in pieces)
    accuracy = np.mean(states == trace.labels_among(model.classes))
    least = max(OPENING_BYTES * len(pieces) / len(trace), 1.0)
    return accuracy, LABEL_MESSAGE_BYTES * messages / len(trace), least


def split(path, folder, is_test):
    """Two traces from one table, by each row's `is_test(share of the way through, source)`."""
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    halves = {False: [header], True: [header]}
    for index, row in enumerate(rows):
        halves[is_test(index / len(rows), row[header.index("source")])].append(row)
    for name, half in zip(("train", "test"), halves.values(), strict=True):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(half)
    return folder / "train.csv", folder / "test.csv"


def further_problems(folder):
    """Each has a name, a train and a test trace, and the flags for `train`."""
    yield "elec2", trace_path("elec2", "train"), trace_path("elec2", "test"), []
    rig = split(
        trace_path("hydraulic", "five_labels"),
        folder,
        lambda _, source: source in ("block1", "block3", "block7", "block10"),
    )
    # The accumulator's pressure is constant within a block, and no model finds it in a new one.
    for label in ("cooler_pct", "valve_pct", "unstable"):
        others = [f"--ignore={other}" for other in CONDITIONS if other != label]
        yield f"hydraulic {label}", *rig, [f"--label={label}", *others]
    for name in ("occupancy", "room_occupancy", "wall_robot"):
        halves = split(trace_path(name, "train"), folder, lambda share, _: 0.3 <= share < 0.6)
        yield f"{name}, a stretch of train", *halves, []


def own_forest(folder):
    """wall_robot with the rival's forest brought in as an ONNX model."""
    train, model = trace_path("wall_robot", "train"), folder / "model"
    trace = read_traces([train])
    names = np.array(trace.classes)[trace.label]
    (folder / "forest.onnx").write_bytes(onnx_models.forest(trace.values, names, trees=50))
    for place, budget, accuracy in (("device", 8.5, 0.975), ("central", 60, 0.93)):
        lociq("train", train, "-o", model, "--onnx", folder / "forest.onnx", "--onnx-at", place)
        name = f"wall_robot, ONNX forest at the {place}"
        replayed(name, model, trace_path("wall_robot", "test"), budget, accuracy)


def vibration(model):
    for name, flags, least in (("five statistics", ["--bands=0"], None), ("with bands", [], 0.97)):
        lociq("train", trace_path("bearing", "train"), "-o", model, "--window=0.1s", *flags)
        figures = figures_of(model, trace_path("bearing", "test"))
        report(f"bearing in windows of 0.1 s, {name}: accuracy", figures["accuracy"], least)


def headline():
    for name, (budget, accuracy) in TARGETS.items():
        replayed(name, trained(name), trace_path(name, "test"), budget, accuracy)
        rivals(trained(name), trace_path(name, "test"), budget)


def run():
    headline()
    with TemporaryDirectory() as name:
        folder = Path(name)
        model = folder / "model"
        test = trace_path("dsa_raw", "test")
        lociq("train", trace_path("dsa_raw", "train"), "-o", model, "--window=1s")
        ours = figures_of(model, test)["accuracy"]
        report(
            "dsa_raw in windows of 1 s: accuracy",
            ours,
            round(forest_scores(model, test)[0] - 0.03, 3),
        )

        vibration(model)
        own_forest(folder)

        print("  The rule of thumb: the forest's accuracy less 0.02, at half its bytes on change")
        for name, train, test, flags in further_problems(folder):
            lociq("train", train, "-o", model, *flags)
            accuracy, spent, least = forest_scores(model, test)
            replayed(name, model, test, max(spent / 2, least), round(accuracy - 0.02, 3))
