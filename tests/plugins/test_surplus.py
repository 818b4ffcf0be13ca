"""`--surplus` helps where first readings mislead and a high price delays their correction."""

import json
from dataclasses import replace

import numpy as np

from lociq.model.train import TrainOptions, train
from lociq.sim.pumps import TYPICAL
from tests.support.fleet import sensor_trace, write_csv


def noisy_trace(pumps, rows, seed, dwell_rows):
    """The noise is as wide as the states lie apart."""
    trace = sensor_trace(pumps, rows, seed=seed, dwell_rows=dwell_rows)
    spread = np.std(list(TYPICAL.values()), axis=0)
    noise = np.random.default_rng(seed).normal(0, spread, trace.values.shape)
    return replace(trace, values=(trace.values + noise).astype(np.float32))


def test_under_a_high_price_the_surplus_mends_doubtful_states(lociq, tmp_path):
    train(noisy_trace(3, 500, seed=0, dwell_rows=25), TrainOptions(memory=())).save(
        tmp_path / "m.model"
    )
    write_csv(noisy_trace(40, 80, seed=6, dwell_rows=10_000), tmp_path / "t.csv")

    def replay(*flags):
        return json.loads(lociq("replay", "m.model", "t.csv", "--json", "--price=10", *flags).out)

    plain, spending = replay("--budget=40B/reading"), replay("--budget=40B/reading", "--surplus")
    assert spending["accuracy"] > plain["accuracy"] + 0.02
    assert plain["messages"] < spending["messages"] < 2.5 * plain["messages"]
    assert replay("--budget=3B/reading", "--surplus")["data_bytes_per_reading"] <= 3
    assert "add --budget" in lociq("replay", "m.model", "t.csv", "--surplus").err
