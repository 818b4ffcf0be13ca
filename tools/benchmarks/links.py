"""The kernel's count of a real device's IP bytes, against the ledger and the cap; and a gateway.

It needs root, for network namespaces. Each trouble lasts ten minutes on each link, six at a time.
"""

import contextlib
import io
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.scoring import report
from lociq.transport.coap import keys
from tests.support.billing import DEVICE, LINKS, TROUBLES, MeteredSite
from tests.support.coap import GatewayBench, public_keys
from tests.support.fleet import small_model

SECONDS = 600
CAP_BYTES = 20_000
GATEWAY_DEVICES = 10_000
_STARTING = threading.Lock()


def run():
    _gateway()
    small_model()
    for link in LINKS:
        _ledger(link)
    cases = [
        (link, trouble) for link in ("password", "certificate", "coap") for trouble in TROUBLES
    ]
    with ThreadPoolExecutor(6) as pool, contextlib.redirect_stdout(io.StringIO()):
        spent = list(pool.map(lambda case: _under_a_cap(*case), cases))
    for (link, trouble), count in zip(cases, spent, strict=True):
        report(f"{link}, {trouble.__name__}: IP bytes", count, at_most=CAP_BYTES)


@contextlib.contextmanager
def _site(link, central_flags=()):
    with tempfile.TemporaryDirectory() as folder, MeteredSite(Path(folder), link) as site:
        if central_flags:
            site.preload_model()
        with _STARTING:
            site.open(central_flags, ["--keepalive", "2s"])
        yield site


def _ledger(link):
    with contextlib.redirect_stdout(io.StringIO()), _site(link) as site:
        for _ in range(3):
            site.keep_changing(10, pause_s=1)
            site.restart_agent()
        site.states.wait_for(DEVICE, state=site.change())
        site.agent.terminate()
        site.states.wait_for(DEVICE, status="offline")
        time.sleep(3)
        error = site.ledger_bytes() / site.field.ip_bytes() - 1
    report(f"{link}: the ledger's error ({error:+.1%}), in percent", 100 * abs(error), at_most=3)


def _under_a_cap(link, trouble):
    with _site(link, ["--device-cap", f"{CAP_BYTES}B/hour"]) as site:
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            trouble(site)
            site.keep_changing(5, pause_s=SECONDS / 60)
        return site.field.ip_bytes()


def _gateway():
    """Both ends run in this process, and each figure counts both."""
    bench = GatewayBench([f"pump-{number}" for number in range(GATEWAY_DEVICES)])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "list")).write_bytes(
            keys.dump_device_list(public_keys(bench.devices))
        )
        report("CPU-seconds to read the list", _cpu_s(lambda: keys.load_device_list(path)))

    def exchanges(contexts):
        return _cpu_s(lambda: [bench.deliver(context, bytes(10)) for context in contexts])

    alone_s = exchanges([bench.connect("pump-0")] * GATEWAY_DEVICES)
    bench.air.clear()
    before, start = psutil.Process().memory_info().rss, time.process_time()
    contexts = [bench.connect(name) for name in bench.devices]
    report("key exchanges per CPU-second", GATEWAY_DEVICES / (time.process_time() - start))
    report("MB for all the sessions", (psutil.Process().memory_info().rss - before) / 1e6)
    crowded_s = exchanges(contexts)
    report(
        f"exchanges per CPU-second, among {GATEWAY_DEVICES} devices", GATEWAY_DEVICES / crowded_s
    )
    report("their cost against one device's", crowded_s / alone_s, at_most=1.5)


def _cpu_s(work):
    start = time.process_time()
    work()
    return time.process_time() - start
