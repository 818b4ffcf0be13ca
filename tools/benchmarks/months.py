"""One device's whole month on each link, with no budget, against a forest's label on change."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.accuracy import TARGETS, lociq
from benchmarks.scoring import report, trace_path

LINKS = {
    "CoAP": ["--link=coap"],
    "MQTT under TLS": ["--tls"],
    "the same behind a NAT": ["--tls", "--idle-limit=5min"],
}
HEADLINE = "occupancy", "CoAP"
LEAST_ACCURACY, MOST_KB = 0.98, 100


def run():
    with TemporaryDirectory() as folder:
        model = Path(folder, "model")
        for name in TARGETS:
            lociq("train", trace_path(name, "train"), "-o", model)
            for link, flags in LINKS.items():
                is_headline = (name, link) == HEADLINE
                accuracy, kb = played(model, name, *flags)
                report(
                    f"{name}, {link}: accuracy", accuracy, LEAST_ACCURACY if is_headline else None
                )
                report("  kB a month", kb, at_most=MOST_KB if is_headline else None)
            accuracy, kb = played(model, name, *LINKS["CoAP"], "--policy=on-change")
            report(f"{name}, the forest over CoAP: accuracy", accuracy)
            report("  kB a month", kb)


def played(model, name, *flags):
    figures = json.loads(lociq("replay", model, trace_path(name, "test"), "--json", *flags))
    month = figures["month"]
    return figures["accuracy"], (month["data_bytes"] + month["upkeep_bytes"]) / 1000
