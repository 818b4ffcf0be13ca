"""What a replay with learning is set against: the frozen model, and repeating the last label."""

from typing import Any

import numpy as np

from lociq.common.arrays import Ints
from lociq.sim.outcome import Outcome
from lociq.sim.series import NO_STATE
from lociq.traces.trace import UNLABELLED

CHART_POINTS, LEAST_ROWS_PER_POINT = 40, 20


def last_label(outcome: Outcome, every: int, delay_rows: int) -> Ints:
    """For each row, the last label of its source to have arrived under `Replay.feed_labels`."""
    truth, states = outcome.truth, np.full(len(outcome.trace), NO_STATE)
    for rows in outcome.trace.rows_by_source():
        given = np.arange(every - 1, len(rows), every)
        given = given[truth[rows[given]] != UNLABELLED]
        arrived = np.searchsorted(given + delay_rows, np.arange(len(rows)))
        states[rows] = np.append(NO_STATE, truth[rows[given]])[arrived]
    return states


def compare(outcome: Outcome, frozen: Outcome, every: int, delay_rows: int) -> dict[str, Any]:
    """The plug-in's overview, with scores and a chart on all the rows instead of the labels."""
    overview: dict[str, Any] = outcome.extras["learning"]
    truth = outcome.truth
    scored = np.flatnonzero(truth != UNLABELLED)
    if not len(scored):
        return overview
    scored = scored[np.argsort(outcome.trace.times_s[scored], kind="stable")]
    states = {
        "with learning": outcome.states,
        "frozen model": frozen.states,
        "last label": last_label(outcome, every, delay_rows),
    }
    right = {name: said[scored] == truth[scored] for name, said in states.items()}
    points = int(np.clip(len(scored) // LEAST_ROWS_PER_POINT, 1, CHART_POINTS))
    stretches = np.array_split(np.arange(len(scored)), points)
    series = {
        name: [[int(rows[-1]) + 1, round(float(hits[rows].mean()), 3)] for rows in stretches]
        for name, hits in right.items()
    }
    chart = {"title": "Accuracy over time", "x_label": "readings", "y_label": "accuracy"}
    by_frozen, by_last = (float(right[name].mean()) for name in ("frozen model", "last label"))
    return overview | {
        "headline": f"{overview['headline']}; the frozen model scores {by_frozen:.3f}, "
        f"and repeating the last label {by_last:.3f}",
        "charts": [chart | {"series": series}],
        "frozen_accuracy": by_frozen,
        "last_label_accuracy": by_last,
    }
