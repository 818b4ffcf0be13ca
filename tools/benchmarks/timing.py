"""Hours and starts of machines on plugs, however their rows come, and what memory gains."""

import csv
import gzip
import json
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.accuracy import lociq
from benchmarks.devices import public_trace
from benchmarks.scoring import report, trace_path
from lociq.model.rules import simple_rules
from lociq.model.train import TrainOptions, train

MACHINES = {"washer": "running", "fridge": "cooling"}
TRACES = [
    "occupancy",
    "room_occupancy",
    "hydraulic",
    "wall_robot",
    "gas_drift",
    "dsa",
    "arem",
    "dsa_raw",
    "elec2",
]


def on_change(path, output):
    """Only the rows whose source or power differs from the one before."""
    with gzip.open(path, "rt") as file:
        header, *rows = csv.reader(file)
    kept = [row for before, row in pairwise([header, *rows]) if row[1:3] != before[1:3]]
    with output.open("w") as file:
        csv.writer(file).writerows([header, *kept])
    return output


def totals(model, trace, state):
    return json.loads(lociq("replay", model, trace, "--json"))["states"][state]


def machines(folder):
    model, rules = folder / "model", folder / "rules.toml"
    for name, state in MACHINES.items():
        every = [trace_path(name, split) for split in ("train", "test")]
        changed = [on_change(path, folder / path.stem) for path in every]
        truth = None
        for rows, (training, test), hours, starts in (
            ("every row", every, 3, 20),
            ("rows on change", changed, 5, 25),
        ):
            lociq("train", training, "-o", model)
            found = totals(model, test, state)
            truth = truth or found
            for figure, most in (("hours", hours), ("starts", starts)):
                true = truth[f"true_{figure}"]
                print(f"  {name}, {rows}: {found[figure]:.1f} {figure} for {true:.1f}")
                report("  off by, %", 100 * abs(found[figure] / true - 1), at_most=most)
    rules.write_text(simple_rules("power", 10, delay_on_s=30, delay_off_s=600))
    found = totals(rules, trace_path("washer", "test"), "running")
    off_by = 100 * abs(found["hours"] / found["true_hours"] - 1)
    report(f"washer, the manual's rule: {found['hours']:.1f} hours, off by %", off_by, at_most=1)


def memory(model):
    for name in TRACES:
        figures = []
        for summaries in ((), None):
            train(public_trace(name, "train"), TrainOptions(memory=summaries)).save(model)
            figures.append(json.loads(lociq("replay", model, trace_path(name, "test"), "--json")))
        print(f"  {name}:", *(f"{f['accuracy']:.3f} in {f['messages']} messages;" for f in figures))
        gain = 100 * (figures[1]["accuracy"] - figures[0]["accuracy"])
        report("  points gained by the choice of memory", gain, at_least=-1)


def run():
    with TemporaryDirectory() as name:
        machines(Path(name))
        memory(Path(name, "model"))
