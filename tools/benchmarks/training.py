"""Training: dsa within a minute, and ten times the rows at most twelve times the cost."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.reading import cost
from benchmarks.scoring import report, trace_path

COMMAND = "import lociq.cli.__main__"
WRITE = """
import duckdb, sys
features = ", ".join(f"round(random() * 4 + (i // 100 + {j}) % 4 / 2, 3) x{j}" for j in range(16))
duckdb.sql("set enable_progress_bar = false; select setseed(0)")
duckdb.sql(
    f"select i as time, 'd' || i * 8 // {sys.argv[2]} as source, {features}, i // 100 % 4 as label "
    f"from range({sys.argv[2]}) t(i)"
).write_csv(sys.argv[1])
"""


def run():
    with TemporaryDirectory() as name:
        folder = Path(name)

        def train(trace):
            return cost(COMMAND, "train", str(trace), "-o", str(folder / "model"))

        costs = {}
        for rows in (10_000, 100_000, 1_000_000):
            cost(WRITE, str(folder / "trace.csv"), str(rows))
            costs[rows] = train(folder / "trace.csv")
        for rows in (100_000, 1_000_000):
            units = ("CPU seconds", "peak MB")
            for unit, small, large in zip(units, costs[rows // 10], costs[rows], strict=True):
                report(f"{unit} for {rows:,} rows of 16 features", large)
                report("  against a tenth of the rows", large / small, at_most=12)

        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "cold")):
            seconds, megabytes = train(trace_path("dsa", "train"))
        report("CPU seconds for dsa, compilation included", seconds, at_most=60)
        report("peak MB for dsa", megabytes)
