"""`pull` on the public traces: against `raw`, and the lowest Q against random and round-robin."""

from benchmarks.accuracy import TARGETS, figures_of, trained
from benchmarks.scoring import report, trace_path
from lociq.plugins.pull import Select
from lociq.traces.read import read_traces

LEAST_SOURCES = 4
"""With one source there would be nothing to choose."""
WIDE_FEATURES = 12
RIVALS = (Select.RANDOM, Select.ROUND_ROBIN)


def run():
    for name in TARGETS:
        compare(name, trained(name), trace_path(name, "test"))


def compare(name, model, path):
    trace = read_traces([path])
    fleet = f"--fleet={max(len(trace.sources), LEAST_SOURCES)}"

    def played(*flags):
        return figures_of(model, path, fleet, *flags)

    def pulled(units, *flags):
        return played("--policy=pull", f"--units={units}", *flags)

    raw, ours, is_wide = played("--policy=raw"), pulled(4), len(trace.features) >= WIDE_FEATURES
    report(f"{name}: accuracy of raw", raw["accuracy"])
    report("  pull at 4 units", ours["accuracy"], raw["accuracy"] - 0.05 if is_wide else None)
    share = ours["payload_bits"] / raw["payload_bits"]
    report("  its payload over raw's", share, at_most=1 / 3 if is_wide else None)
    for select in RIVALS:
        ahead = ours["accuracy"] - pulled(4, f"--select={select}")["accuracy"]
        report(f"  ahead of {select}", ahead, at_least=0)
    for select in Select:
        report(f"  at 2 units, {select}", pulled(2, f"--select={select}")["accuracy"])
    report("  at 4 units, as published", pulled(4, "--published")["accuracy"])
