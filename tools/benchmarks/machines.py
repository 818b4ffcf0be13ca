"""Hours and starts of real machines, beside the best threshold rule in hindsight."""

from benchmarks.accuracy import figures_of, trained
from benchmarks.scoring import report, trace_path

BUSY_STATES = {"washer": "running", "fridge": "cooling"}


def run():
    for name, state in BUSY_STATES.items():
        for title, flags in (("lociq", []), ("the rule", ["--policy=threshold", "--setting=1"])):
            found = figures_of(trained(name), trace_path(name, "test"), "--link=coap", *flags)
            totals = found["states"][state]
            report(f"{name}, {title}: accuracy", found["accuracy"])
            for key, most in (("hours", 0.03), ("starts", 0.2)):
                true = totals[f"true_{key}"]
                report(f"  {key} of {state}, of a true {true:.4g}", totals[key])
                report("    off by", abs(totals[key] / true - 1), at_most=None if flags else most)
            report("  median delay in seconds", found["detection"]["median_delay_s"])
            report("  kB a month over CoAP", sum(found["month"].values()) / 1000)
