"""The kernel's count of a real device's IP bytes through troubles, against the ledger and the cap.

It needs root, for network namespaces. Each link meets each trouble for ten minutes, once with a cap
and once without. All 32 cases run at once, in about 5 GB of memory.
"""

import contextlib
import io
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.scoring import report
from tests.support import billing
from tests.support.fleet import small_model

CAP_BYTES = 20_000
ROUNDS, ROUND_S = 9, 65
"""A connection that lasts over a minute does not count as flapping, so no back-off spares bytes."""
CHANGES_PER_ROUND = 24
RECOVERY_S = 300
TROUBLES = {
    "a flapping link": billing.flapping_link,
    "a NAT": partial(billing.forgetful_nat, limit_s=10, verdict="drop"),
    "a crash loop": billing.crash_loop,
    "a dead central": billing.dead_central,
}
_STARTING = threading.Lock()


def run():
    small_model()
    cases = list(product(billing.LINKS, TROUBLES, (None, CAP_BYTES)))
    with ThreadPoolExecutor(len(cases)) as pool, contextlib.redirect_stdout(io.StringIO()):
        outcomes = list(pool.map(_play, *zip(*cases, strict=True)))
    for (link, trouble, cap), (spent, error) in zip(cases, outcomes, strict=True):
        report(f"{link}, {trouble}, {'capped' if cap else 'no cap'}: IP bytes", spent, at_most=cap)
        if error is not None:
            report(f"  the ledger is off by {error:+.1%}, in percent", 100 * abs(error), at_most=3)


def _play(link, trouble, cap_bytes):
    """Return the IP bytes, and the ledger's error where the device can report all that it spent."""
    with tempfile.TemporaryDirectory() as folder, billing.MeteredSite(Path(folder), link) as site:
        with _STARTING:
            site.open(cap_bytes=cap_bytes)
        for _ in range(ROUNDS):
            ends_at = time.monotonic() + ROUND_S
            TROUBLES[trouble](site)
            site.keep_changing(CHANGES_PER_ROUND, pause_s=2)
            time.sleep(max(ends_at - time.monotonic(), 0))
        spent = site.field.ip_bytes()
        if cap_bytes or site.central.poll() is not None:
            return spent, None
        site.tell_a_change(RECOVERY_S)
        return spent, site.final_ledger_error()
