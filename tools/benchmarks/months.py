"""One device's whole month on each link, with no budget, against a forest's label on change."""

from benchmarks.accuracy import TARGETS, figures_of, trained
from benchmarks.scoring import report, trace_path

LINKS = {
    "CoAP": ["--link=coap"],
    "MQTT under TLS": ["--tls"],
    "the same behind a NAT": ["--tls", "--idle-limit=5min"],
}
HEADLINE = "occupancy", "CoAP"
LEAST_ACCURACY, MOST_KB = 0.98, 100


def run():
    for name in TARGETS:
        for link, flags in LINKS.items():
            is_headline = (name, link) == HEADLINE
            accuracy, kb = played(name, *flags)
            report(f"{name}, {link}: accuracy", accuracy, LEAST_ACCURACY if is_headline else None)
            report("  kB a month", kb, at_most=MOST_KB if is_headline else None)
        accuracy, kb = played(name, *LINKS["CoAP"], "--policy=on-change")
        report(f"{name}, the forest over CoAP: accuracy", accuracy)
        report("  kB a month", kb)


def played(name, *flags):
    figures = figures_of(trained(name), trace_path(name, "test"), *flags)
    return figures["accuracy"], sum(figures["month"].values()) / 1000
