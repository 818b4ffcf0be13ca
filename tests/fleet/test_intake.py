"""What packets do to the central, and above all those that are wrong."""

import pytest

from lociq.budget.limit import Budget
from lociq.protocol import frames
from tests.support.desk import Desk, new_agent


@pytest.mark.parametrize(("readings", "gap"), [(1000, 0), (10**9, 0), (10**9, 5)])
def test_a_malformed_delta_is_not_booked(readings, gap):
    desk = Desk(new_agent(), budget=Budget(3, "reading"))
    desk.show("idle")
    before, (epoch, seq) = desk.central.controller.summary(desk.now), desk.agents["a"].stamp
    delta = frames.Delta(frames.Stamp(epoch, seq + 1 + gap), readings, False, 0, b"\xff")
    desk.central.receive("a", frames.encode(delta), desk.now)
    assert desk.central.counts["malformed"] == 1
    assert desk.central.controller.summary(desk.now) == before
