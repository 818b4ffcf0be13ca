"""A site's month on one CoAP link, against a link for each machine and against a gateway."""

from benchmarks.accuracy import figures_of, trained
from benchmarks.scoring import report, trace_path

SITES = {  # the machines, the site's flags, and its greatest share of their own links' bytes
    "washer": (20, [], 1 / 4),
    "fridge": (50, ["--max-delay=5min"], 1 / 5),
}


def run():
    for name, site in SITES.items():
        compare(name, *site)


def compare(name, machines, flags, most):
    def played(title, *more):
        found = figures_of(trained(name), trace_path(name, "test"), f"--fleet={machines}", *more)
        kb = sum(found["month"].values()) * found["links"] / 1000
        report(f"{machines} of {name}, {title}: kB a month", kb)
        report("  accuracy", found["accuracy"])
        report("  accuracy of the history", found["history_accuracy"])
        return kb

    site = played(" ".join(["one CoAP link", *flags]), "--site", "--link=coap", *flags)
    report("  the site over these", site / played("a link each", "--link=coap"), at_most=most)
    rule = "--policy=threshold", "--setting=1", "--site"
    gateway = played("a gateway's threshold rule, by MQTT with TLS", *rule, "--tls")
    report("  the site over this", site / gateway, at_most=0.5)
    played("that rule on the site's link and terms", *rule, "--link=coap", *flags)
