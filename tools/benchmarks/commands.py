"""Whole commands, start-up included, against the same commands of the last release."""

import io
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.reading import cost
from benchmarks.scoring import NoTracesError, report, trace_path
from benchmarks.training import COMMAND

RELEASE = "000ba95"
FOLDERS = ("edge", "central", "firmware_sim", "tools")


class Version:
    """Runs `lociq` from those folders, or else as it is installed."""

    def __init__(self, model, folders=()):
        self.model = model
        self.program = f"import sys; sys.path[:0] = {[*map(os.fspath, folders)]!r}; {COMMAND}"

    def cost(self, *words, repeats=2):
        """CPU seconds and peak MB. The better of two runs has its kernels cached."""
        return min(cost(self.program, *map(os.fspath, words)) for _ in range(repeats))

    def train(self, trace):
        return self.cost("train", trace, "-o", self.model)

    def replay(self, trace, *flags, repeats=2):
        return self.cost("replay", self.model, trace, *flags, repeats=repeats)

    def report_seconds(self, trace):
        """By the clock, since a report is played on all cores."""
        start = time.perf_counter()
        self.replay(trace, "--report", self.model.with_suffix(".html"), repeats=1)
        return time.perf_counter() - start


def release_in(folder):
    root = Path(__file__).resolve().parents[2]
    found = subprocess.run(["git", "-C", root, "archive", RELEASE, *FOLDERS], capture_output=True)
    if found.returncode:
        raise NoTracesError(f"this needs a git checkout that has {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
        archive.extractall(folder, **({"filter": "data"} if sys.version_info >= (3, 12) else {}))
    return Version(folder / "old.model", [folder / name for name in FOLDERS])


def compare(name, ours, theirs, at_most):
    report(name, ours)
    report("  over the release's", ours / theirs, at_most=at_most)


def run():
    with TemporaryDirectory() as name:
        folder = Path(name)
        versions = now, _ = Version(folder / "new.model"), release_in(folder)
        small = folder / "small.csv"
        lines = trace_path("occupancy", "train").read_text().splitlines(keepends=True)
        small.write_text("".join(lines[:121]))
        for command in ("train", "replay"):
            costs = zip(*(getattr(version, command)(small) for version in versions), strict=True)
            for unit, (ours, theirs) in zip(("CPU seconds", "peak MB"), costs, strict=True):
                compare(f"`{command}` on 120 rows: {unit}", ours, theirs, 0.5)

        fridge = trace_path("fridge", "test")
        for version in versions:
            version.train(trace_path("fridge", "train"))
        ours, push_s = (version.replay(fridge)[0] for version in versions)
        compare("`replay` of fridge: CPU seconds", ours, push_s, 0.5)
        for policy in ("raw", "pull", "q2"):
            seconds = now.replay(fridge, "--policy", policy, repeats=1)[0]
            report(
                f"  with --policy {policy}, over the release's push", seconds / push_s, at_most=2
            )
        compare("with --report: seconds", *(v.report_seconds(fridge) for v in versions), 0.25)
