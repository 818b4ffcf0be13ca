"""`pull` on the public traces: the lowest Q against random and round-robin, at equal units."""

import json
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.accuracy import TARGETS, lociq
from benchmarks.scoring import report, trace_path
from lociq.plugins.pull import Select
from lociq.traces.read import read_traces

LEAST_SOURCES = 4
"""With one source there would be nothing to choose."""


def run():
    scores = {select: [] for select in Select}
    with TemporaryDirectory() as folder:
        model = Path(folder, "model")
        for name in TARGETS:
            lociq("train", trace_path(name, "train"), "-o", model)
            fleet = max(len(read_traces([trace_path(name, "test")]).sources), LEAST_SOURCES)
            for select, found in scores.items():
                told = pulled(name, model, f"--fleet={fleet}", f"--select={select}")
                found.append(told["accuracy"])
                report(f"{name}: accuracy, {select}", found[-1])
            if name == "occupancy":
                alone = pulled(name, model)
                report(f"{name} as recorded: accuracy", alone["accuracy"], at_least=0.96)
                report("  data bytes per reading", alone["data_bytes_per_reading"])
    ours = fmean(scores.pop(Select.Q))
    report("mean accuracy, q", ours)
    for select, found in scores.items():
        report(f"  ahead of {select}", ours - fmean(found), at_least=0)


def pulled(name, model, *flags):
    words = "replay", model, trace_path(name, "test"), "--json", "--policy=pull", "--units=4"
    return json.loads(lociq(*words, *flags))
