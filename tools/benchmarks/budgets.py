"""What the controller buys with part of the uncapped spend, against fixed prices in hindsight."""

import numpy as np

from benchmarks.scoring import report, trace_path
from lociq.budget.limit import Budget
from lociq.common.errors import LociqError
from lociq.fleet.settings import CentralSettings
from lociq.model.train import train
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


def played(model, trace, **settings):
    """The accuracy, and the data bytes per reading."""
    outcome = Replay(model, trace, ReplayOptions(CentralSettings(**settings))).run()
    return np.mean(outcome.states == outcome.truth), outcome.bill.data_bytes / outcome.readings


def fixed_prices(model, trace, least_bytes):
    """Two to a doubling, from the model's own up to one that is well below `least_bytes`."""
    price, results = model.curve.best_price, [played(model, trace)]
    while results[-1][1] > 0.7 * least_bytes and price < len(trace):
        price *= 2**0.5
        results.append(played(model, trace, price=price))
    return results


def compare(model, trace, prices):
    """For each share: the controller's accuracy, and the best that it is held against."""
    accuracy, spent = prices[0]
    for share in SHARES:
        best = (
            accuracy if share > 1 else max((a for a, b in prices if b <= share * spent), default=0)
        )
        try:
            ours, used = played(model, trace, budget=Budget(share * spent, "reading"))
        except LociqError:  # it cannot pay for one packet from each device
            continue
        assert used <= share * spent
        yield share, ours, best


def run():
    for name in TRACES:
        model = train(read_traces([trace_path(name, "train")]))
        trace = read_traces(
            [trace_path(name, "test")], remembered=model.columns, features=model.inputs
        )
        prices = fixed_prices(model, trace, SHARES[0] * played(model, trace)[1])
        for share, ours, best in compare(model, trace, prices):
            rival, margin = ("no budget", 0.005) if share > 1 else ("the best fixed price", 0.04)
            report(
                f"{name} at {share} of uncapped: accuracy, against {best:.3f} for {rival}",
                ours,
                round(best - margin, 3),
            )
