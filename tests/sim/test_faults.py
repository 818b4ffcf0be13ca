"""A quick share of the fault schedules, and proof that their checks can fail."""

import pytest
from msgspec.structs import replace

from lociq.agent.account import SpendingAccount
from lociq.agent.journal import Journal
from lociq.agent.throttle import Throttle
from lociq.agent.values import ValueTracker
from lociq.fleet.central import Central
from lociq.fleet.history import ChangeIntake
from lociq.protocol.repeats import RepeatGuard
from tests.sim.faults.devices import Disk
from tests.sim.faults.promises import BrokenPromiseError, check
from tests.sim.faults.schedule import Schedule

QUICK_SEEDS = (*range(100), 136, 274, 602, 1323, 1459, 1970, 2624, 6394)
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


def dated_too_early(journal, epoch, at, *rest, add=Journal.add):
    add(journal, epoch, at - 500, *rest)


def ignoring_restarts(intake, device, epoch, change, next_at):
    return replace(change, at=next_at) if not change.state else change


def told_often(values, frame, mark_sent=ValueTracker.mark_sent):
    """Each value is sent 30 times."""
    values.copies = getattr(values, "copies", 0) + 1
    if values.copies % 30 == 0:
        mark_sent(values, frame)


SABOTAGES = {
    "no time-out": ("state", (Central, "_check_overdue", lambda *_: None)),
    "silent throttling": ("state", (Throttle, "holds_link", lambda *_: False)),
    "spending forgotten": ("cap", (SpendingAccount, "load", lambda *_: None)),
    "spool unread": ("history, lost", (Disk, "read", lambda *_: None)),
    "wrong dates": ("history, mistimed", (Journal, "add", dated_too_early)),
    "time off counted": ("history, unseen", (ChangeIntake, "_end_last_start", ignoring_restarts)),
    "storm": (
        "packets",
        (ValueTracker, "mark_sent", told_often),
        (RepeatGuard, "wait_s", lambda *_: 0.0),
    ),
}
TELLING_SEEDS = {"no time-out": (249,), "spool unread": (29,)}
"""Tried first, to save time."""


@pytest.mark.parametrize("name", SABOTAGES)
def test_a_fault_that_is_put_into_the_code_is_found(monkeypatch, name):
    promise, *patches = SABOTAGES[name]
    for patch in patches:
        monkeypatch.setattr(*patch)
    for seed in (*TELLING_SEEDS.get(name, ()), *range(400)):
        try:
            check(Schedule(seed).run())
        except BrokenPromiseError as error:
            if str(error).startswith(promise):
                return
    pytest.fail("no schedule noticed")
