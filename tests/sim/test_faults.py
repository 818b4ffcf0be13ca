"""A quick share of the fault schedules, and proof that their checks can fail."""

import pytest

from lociq.agent.account import SpendingAccount
from lociq.agent.sender import Sender
from lociq.fleet.central import Central
from tests.sim.faults.devices import Disk
from tests.sim.faults.promises import BrokenPromiseError, check
from tests.sim.faults.schedule import Schedule

QUICK_SEEDS = (*range(100), 1262, 1533, 1643, 1952, 2083, 2154, 3429, 4809, 6913)
"""The last ones each found a fault."""


def test_the_three_promises_hold():
    found = []
    for seed in QUICK_SEEDS:
        try:
            found.append(check(Schedule(seed).run()))
        except BrokenPromiseError as error:
            pytest.fail(f"{error}; see `python -m tests.sim.faults {seed}`")
    # The schedules must be hard enough to come near what they check.
    assert len({each.link for each in found}) == 4
    assert max(each.wrong_share for each in found) > 0.5
    assert max(each.cap_share for each in found) > 0.7
    assert sum(each.late_changes for each in found) > 200


@pytest.mark.parametrize(
    ("owner", "method", "sabotage", "promise"),
    [
        (Central, "_check_overdue", lambda *_: None, "state"),
        (Sender, "_would_throttle", lambda *_: False, "state"),
        (SpendingAccount, "load", lambda *_: None, "cap"),
        (Disk, "read", lambda *_: None, "history"),
    ],
    ids=["no time-out", "silent throttling", "spending forgotten", "spool unread"],
)
@pytest.mark.slow
def test_a_fault_that_is_put_into_the_code_is_found(monkeypatch, owner, method, sabotage, promise):
    monkeypatch.setattr(owner, method, sabotage)
    for seed in range(400):
        try:
            check(Schedule(seed).run())
        except BrokenPromiseError as error:
            if str(error).startswith(promise):
                return
    pytest.fail("no schedule noticed")
