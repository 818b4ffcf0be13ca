"""The surcharge that a device chooses, from its own states and from the model's price curve."""

import math
from dataclasses import replace

import numpy as np
import pytest

from lociq.agent.pacing import Pacer
from tests.support.fleet import small_model


def pacer(patience=None, curve=None, alarm=None):
    part = small_model().roles[0].part
    weights = np.array([10 if name == alarm else 1 for name in part.classes], np.float32)
    table = np.zeros((4, 4), np.int8)
    for (held, new), doublings in (patience or {}).items():
        table[part.classes.index(held), part.classes.index(new)] = doublings
    codebook = replace(part.codebook, class_weight=weights)
    curve = curve and np.array(curve, np.float32)
    return Pacer(replace(part, codebook=codebook, patience=table, price_curve=curve))


def after(pacer, stretches, packets_per_reading, rounds=30):
    """The pacer, once it has seen so many rounds of stretches and has planned."""
    now = 0
    for state, readings in stretches * rounds:
        pacer.observe(state, readings, now)
        now += readings
    pacer.plan(lambda _, readings: readings * packets_per_reading, now)
    return pacer


def wait(pacer, told, state):
    pacer.told(told)
    return pacer.readings_to_wait(state, 0)


FLICKERING = [("idle", 40), ("cavitating", 2), ("idle", 40), ("pumping", 40)]


def test_nothing_waits_while_every_change_is_paid_for():
    assert after(pacer(), FLICKERING, 4.1 / 122).surcharge == 0
    unlimited = after(pacer(), FLICKERING, 1e-9)
    unlimited.plan(lambda *_: math.inf, 1e6)
    assert unlimited.surcharge == 0


def test_the_shortest_wait_that_skips_the_flicker_is_chosen():
    assert wait(after(pacer(), FLICKERING, 2.1 / 122), "idle", "pumping") == 3


def test_patience_skips_a_short_state_and_delays_no_other():
    patient = after(pacer({("idle", "cavitating"): 4}), FLICKERING, 2.1 / 122)
    assert wait(patient, "idle", "cavitating") == 3
    assert wait(patient, "idle", "pumping") == 0


@pytest.mark.parametrize(("packets", "alarm_waits"), [(4.1, False), (1.5, True)])
def test_an_alarm_waits_only_if_alarms_alone_cost_too_much(packets, alarm_waits):
    stretches = [*FLICKERING, ("worn bearing", 1), ("pumping", 40)]
    short = after(pacer(alarm="cavitating"), stretches, packets / 163)
    assert wait(short, "pumping", "worn bearing") > 0
    assert (wait(short, "idle", "cavitating") > 0) == alarm_waits


def test_the_price_curve_is_a_first_guess_that_a_calm_device_outgrows():
    curve = [[0, 2, 8], [0.1, 0.02, 0.01], [0, 0.03, 0.3]]
    assert after(pacer(curve=curve), [], 0.02).surcharge == 2
    assert after(pacer(curve=curve), [("idle", 500)], 0.02, rounds=1).surcharge == 0
