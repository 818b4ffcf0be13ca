"""The kernel's count of a real device's IP bytes, against the ledger and against the cap.

`python tools/benchmark.py links` runs each trouble on each link, and for ten minutes.
"""

import pytest

from tests.support.billing import (
    DEVICE,
    MeteredSite,
    crash_loop,
    dead_central,
    flapping_link,
    forgetful_nat,
)
from tests.support.needs import slow
from tests.support.processes import eventually

CAP_BYTES = 20_000


@pytest.mark.parametrize("link", ["certificate", "coap", *slow("plain", "password")])
def test_the_ledger_is_within_3_percent_of_the_kernel(tmp_path, link):
    with MeteredSite(tmp_path, link) as site:
        site.open("--keepalive", "2s")
        for trouble in (crash_loop, flapping_link, forgetful_nat):
            trouble(site)
            for _ in range(15):
                site.tell_a_change()
        assert abs(site.final_ledger_error()) < 0.03


@pytest.mark.parametrize(
    ("link", "troubles"),
    [
        ("password", [flapping_link, forgetful_nat] * 2),
        ("coap", [crash_loop, forgetful_nat, flapping_link, dead_central]),
        *slow(
            ("plain", [flapping_link, forgetful_nat, crash_loop, dead_central]),
            ("certificate", [crash_loop, dead_central] * 2),
        ),
    ],
)
def test_the_cap_holds(tmp_path, link, troubles):
    """The changes alone would cost more than the cap, at 95 bytes or more each."""
    with MeteredSite(tmp_path, link) as site:
        site.open(cap_bytes=CAP_BYTES)
        for trouble in troubles:
            trouble(site)
            site.keep_changing(60)
        assert site.field.ip_bytes() <= CAP_BYTES


@pytest.mark.parametrize("link", ["password", *slow("coap")])
def test_a_device_that_runs_short_says_so(tmp_path, link):
    with MeteredSite(tmp_path, link) as site:
        site.open(cap_bytes=CAP_BYTES)
        eventually(lambda: site.change() and site.states[DEVICE]["status"] == "throttled")
        site.keep_changing(200, pause_s=0.01)
        assert site.field.ip_bytes() <= CAP_BYTES
        assert "short of bytes" in (tmp_path / "agent.log").read_text()
