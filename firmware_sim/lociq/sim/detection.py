"""How soon the central learns of a true change."""

from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Ints, Mask
from lociq.traces.trace import UNLABELLED, Trace


class Detection(NamedTuple):
    changes: int
    """Of the label, from one labelled row of a source to its next."""
    missed: int
    """The central never showed the new state, or showed it only by never having left it."""
    median_delay_s: float | None
    p90_delay_s: float | None
    false_changes: int
    """The central went over to a state that was wrong."""


def detect(trace: Trace, states: Ints, right: Mask) -> Detection:
    order = np.concatenate(trace.rows_by_source())
    order = order[trace.label[order] != UNLABELLED]
    goes_on = np.diff(trace.source[order], prepend=-1) == 0
    changed = goes_on & (np.diff(trace.label[order], prepend=0) != 0)
    starts = np.flatnonzero(changed | ~goes_on)
    moved = goes_on & (np.diff(states[order], prepend=0) != 0)
    # An answer that came early, during the state before, counts as one without delay.
    shown_since = np.maximum.accumulate(moved * np.arange(len(order)))
    hits = np.append(np.flatnonzero(right[order]), len(order))
    first_hits = hits[np.searchsorted(hits, starts)]
    caught = changed[starts] & (first_hits < np.append(starts, len(order))[1:])
    caught[caught] = shown_since[first_hits[caught]] > np.roll(starts, 1)[caught]
    delays_s = trace.times_s[order[first_hits[caught]]] - trace.times_s[order[starts[caught]]]
    median_s = p90_s = None
    if len(delays_s):
        median_s, p90_s = np.quantile(delays_s, [0.5, 0.9], method="higher").round(3).tolist()
    changes = int(changed.sum())
    false_changes = int((moved & (~right & (states >= 0))[order]).sum())
    return Detection(changes, changes - len(delays_s), median_s, p90_s, false_changes)
