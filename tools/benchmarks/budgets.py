"""What the controller buys with part of the uncapped spend, against fixed prices in hindsight."""

import numpy as np

from benchmarks.devices import public_model
from benchmarks.scoring import report, trace_path
from lociq.budget.limit import Budget
from lociq.fleet.settings import CentralSettings
from lociq.sim.playlist import looped
from lociq.sim.replay import Replay, ReplayOptions
from lociq.traces.read import read_traces

TRACES = (
    "occupancy",
    "room_occupancy",
    "dsa",
    "arem",
    "hydraulic",
    "wall_robot",
    "gas_drift",
    "elec2",
)
SHARES = (0.5, 0.75, 1.25)
CHANGES, MOST_ROWS = 1000, 500_000
SHORT_TARGETS = {"hydraulic": (5.1, 0.87), "wall_robot": (3.8, 0.82)}
"""Bytes for each reading, and the accuracy that they should buy on the trace as it is."""


def played(model, trace, **settings):
    """The accuracy, the data bytes per reading, and the packets of data."""
    outcome = Replay(model, trace, ReplayOptions(CentralSettings(**settings))).run()
    accuracy, bill = np.mean(outcome.states == outcome.truth), outcome.bill
    return accuracy, bill.data_bytes / outcome.readings, bill.messages


def fixed_prices(model, trace, least_bytes):
    """Two to a doubling, from the model's own up to one that is well below `least_bytes`."""
    price, results = model.curve.best_price, [played(model, trace)]
    while results[-1][1] > 0.85 * least_bytes and price < len(trace):
        price *= 2**0.5
        results.append(played(model, trace, price=price))
    return results


def run():
    gaps = []
    for name in TRACES:
        model = public_model(name)
        trace = read_traces(
            [trace_path(name, "test")], remembered=model.columns, features=model.inputs
        )
        if name in SHORT_TARGETS:
            per_reading, target = SHORT_TARGETS[name]
            accuracy = played(model, trace, budget=Budget(per_reading, "reading"))[0]
            report(f"{name} as it is, at {per_reading} B a reading: accuracy", accuracy, target)
        repeats = min(CHANGES // played(model, trace)[2], MOST_ROWS // len(trace))
        trace = looped(trace, max(repeats, 1))
        free_accuracy, spent, packets = played(model, trace)
        prices = fixed_prices(model, trace, SHARES[0] * spent)
        for share in SHARES:
            fitting = [accuracy for accuracy, used, _ in prices if used <= share * spent]
            best = free_accuracy if share > 1 else max(fitting, default=0)
            ours, used, _ = played(model, trace, budget=Budget(share * spent, "reading"))
            assert used <= share * spent
            rival, margin = ("no budget", 0.005) if share > 1 else ("the best fixed price", 0.02)
            figure = (
                f"{name}, {packets} packets, at {share}: accuracy, against {best:.3f} for {rival}"
            )
            report(figure, ours, round(best - margin, 3))
            gaps += [best - ours] * (share < 1)
    report("points behind the best fixed price, on average", 100 * np.mean(gaps), at_most=2)
