"""The rule by which a state waits, and the lead that it is held against."""

import pytest

from lociq.agent.pacing import Leads, wait_readings


def test_the_wait_rises_from_none_to_the_readings_that_pay_for_a_packet():
    waits = [wait_readings(1 / 99, level, depth=100) for level in (500, 100, 50, 0, -500)]
    assert waits == pytest.approx([0, 0, 9, 99, 99])


def test_a_state_that_flickers_is_due_once_it_has_held_for_longer_than_the_told_one():
    leads = Leads()
    leads.change("off", 0)
    leads.tell("off", 0)
    for at, state in [(10, "on"), (14, "off"), (15, "on"), (17, "jammed"), (30, "on")]:
        leads.change(state, at)
    assert leads.due_at(8) == 30 + 8 - (4 - 1 + 2)
