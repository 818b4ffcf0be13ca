"""No device, present or gone, takes more than its share of a budget."""

import pytest

from lociq.budget.limit import Budget
from lociq.fleet.events import Status
from lociq.protocol import frames
from tests.support.desk import Desk, new_agent


@pytest.mark.parametrize("gone", [False, True])
def test_a_device_with_a_costly_heartbeat_does_not_starve_the_others(gone):
    desk = Desk(new_agent("a"), budget=Budget.parse("20MB/month"))
    desk.connect(new_agent("hasty", heartbeat_s=2))
    desk.show("idle")
    if gone:
        desk.central.receive("hasty", frames.encode(frames.Gone(1, 1, False)), desk.now)
        del desk.agents["hasty"]
    desk.wait(40)
    desk.connect(new_agent("new"))
    for state in ("pumping", "idle") * 30:
        desk.sense(state, 100)
        desk.settle()
        assert desk.shown("a") == desk.shown("new") == (Status.LIVE, state)
