"""Fleets of pumps under a budget per time. The simulation's time 0 is the start of January."""

from dataclasses import replace
from functools import cache

import numpy as np

from lociq.fleet.settings import CentralSettings
from lociq.model.train import train
from lociq.sim.pumps import simulate_pumps
from lociq.sim.replay import Replay, ReplayOptions

PERIOD_S = 300
MONTH_ROWS = 31 * 86400 // PERIOD_S


@cache
def slow_model():
    return train(simulate_pumps(3, 800, seed=0, dwell_rows=60, period_s=PERIOD_S))


def pumps_that_change(dwell_rows, seed=1):
    """For each pump, the mean length of a state in each equal part of the month."""
    rows = (MONTH_ROWS - 2) // len(dwell_rows[0])
    parts = [
        simulate_pumps(1, rows, 1000 * seed + 10 * pump + part, dwell, PERIOD_S)
        for pump, dwells in enumerate(dwell_rows)
        for part, dwell in enumerate(dwells)
    ]
    return replace(
        simulate_pumps(len(dwell_rows), rows * len(dwell_rows[0]), seed, period_s=PERIOD_S),
        values=np.concatenate([part.values for part in parts]),
        label=np.concatenate([part.label for part in parts]),
    )


def month_of(trace, network=None, **settings):
    return Replay(slow_model(), trace, ReplayOptions(CentralSettings(**settings)), network=network)


def total_bytes(bill):
    return bill.data_bytes + bill.upkeep_bytes


def accuracy_by_part(outcome, parts):
    """By pump and part of the month."""
    right = outcome.states == outcome.truth
    return right.reshape(outcome.devices, parts, -1).mean(axis=2)
