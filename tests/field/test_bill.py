"""The kernel's count of a real device's IP bytes, against the ledger and against the cap.

`python tools/benchmark.py links` runs every trouble on every link, and for much longer.
"""

import pytest

from tests.support import billing
from tests.support.billing import DEVICE, MeteredSite
from tests.support.processes import eventually

CAP_BYTES = 20_000


@pytest.mark.parametrize("link", billing.LINKS)
def test_the_ledger_is_within_3_percent_of_the_kernel(tmp_path, link):
    with MeteredSite(tmp_path, link) as site:
        site.open(agent_flags=["--keepalive", "2s"])
        site.restart_agent()
        for _ in range(40):
            site.states.wait_for(DEVICE, state=site.change())
        site.agent.terminate()
        site.agent.wait()
        site.states.wait_for(DEVICE, status="offline")
        kernel_bytes = site.field.ip_bytes()
        eventually(lambda: site.ledger_bytes() > 0.97 * kernel_bytes, timeout_s=10)
        assert site.ledger_bytes() < 1.03 * kernel_bytes


@pytest.mark.parametrize(
    ("link", "troubles"),
    [
        ("certificate", [billing.crash_loop] * 2 + [billing.dead_central] * 2),
        ("password", [billing.flapping_link] * 2 + [billing.forgetful_nat] * 2),
        ("coap", [billing.crash_loop] * 3 + [billing.flapping_link, billing.dead_central]),
    ],
)
def test_the_cap_holds(tmp_path, link, troubles):
    """With no cap, each of these spends more."""
    with MeteredSite(tmp_path, link) as site:
        site.preload_model()
        site.open(["--device-cap", f"{CAP_BYTES}B/hour"], ["--keepalive", "2s"])
        site.keep_changing(100)
        for trouble in troubles:
            trouble(site)
        assert site.field.ip_bytes() <= CAP_BYTES


@pytest.mark.parametrize("link", ["password", "coap"])
def test_a_device_that_runs_short_says_so(tmp_path, link):
    with MeteredSite(tmp_path, link) as site:
        site.preload_model()
        site.open(["--device-cap", f"{CAP_BYTES}B/hour"])
        eventually(lambda: site.change() and site.states[DEVICE]["status"] == "throttled")
        site.keep_changing(200, pause_s=0.01)
        assert site.field.ip_bytes() <= CAP_BYTES
        assert "short of bytes" in (tmp_path / "agent.log").read_text()
