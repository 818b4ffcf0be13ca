"""Reading traces: a small one at once, and ten times the rows for twelve times the cost."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.scoring import report

WRITE = """
import duckdb, sys
features = ", ".join(f"round(random() * 100, 3) x{i}" for i in range(8))
rows = duckdb.sql(
    "select strftime(timestamp '2026-01-01' + to_seconds(i), '%Y-%m-%dT%H:%M:%SZ') as time, "
    f"'d' || i % 50 as source, {features}, i // 1000 % 4 as label from range({sys.argv[2]}) t(i)"
)
duckdb.sql(f"copy rows to '{sys.argv[1]}'")
"""
READ = "import sys; from lociq.traces.read import read_traces; read_traces(sys.argv[1:])"
LIBRARY = """import duckdb, sys; duckdb.sql(f"from '{sys.argv[1]}'").fetchnumpy()"""

# A process starts with its parent's peak memory, so a small one stands in between.
METER = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def cost(program, *arguments):
    """The CPU seconds and the peak MB of a process of its own."""
    command = [sys.executable, "-c", METER, "-c", program, *arguments]
    return tuple(map(float, subprocess.check_output(command).split()))


def run():
    costs = {}
    with TemporaryDirectory() as folder:
        path = str(Path(folder) / "trace.csv")
        for rows in (100, 200_000, 2_000_000):
            cost(WRITE, path, str(rows))
            costs[rows] = cost(READ, path)
        for suffix in ("csv", "jsonl", "parquet"):
            cost(WRITE, path := str(Path(folder) / f"trace.{suffix}"), "200000")
            own_s, duckdb_s = (min(cost(way, path)[0] for _ in range(3)) for way in (READ, LIBRARY))
            report(f"CPU seconds for 200,000 rows as {suffix}", own_s)
            report("  against DuckDB's reading them into arrays", own_s / duckdb_s)
    bare_s, _ = cost("import numpy")
    report("CPU seconds for 100 rows, imports included", costs[100][0])
    report("the same against importing NumPy alone", costs[100][0] / bare_s)
    for name, start, small, large in zip(("CPU seconds", "peak MB"), *costs.values(), strict=True):
        report(f"{name} for 2 million rows of 8 features", large)
        growth = (large - start) / (small - start)
        report(f"{name} above start-up, against a tenth of the rows", growth, at_most=12)
