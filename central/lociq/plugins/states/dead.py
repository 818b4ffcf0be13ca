"""Finding the runs of a sample in which a sensor is dead, lest the checks learn that as normal."""

from collections.abc import Sequence

import numpy as np

from lociq.common.arrays import Mask
from lociq.plugins.states.runs import Run

_PEERS, _MOVING_PEERS, _MOVING_STEPS = 8, 0.75, 0.25
_PEER_SPREADS = 1.0
"""A run that is further from all others is of a state of its own, in which a column may rest."""


def dead_columns(runs: Sequence[Run]) -> Mask:
    """(runs, columns): where a column is blank or frozen, though it moves on other devices whose
    readings are otherwise alike. A value at which it rests on two devices is a state's."""
    device = np.unique([run.device for run in runs], return_inverse=True)[1]
    moving = np.array([(np.abs(np.diff(run.rows, axis=0)) > 0).mean(axis=0) for run in runs])
    low, high = (np.array([f.reduce(run.rows) for run in runs], float) for f in (np.fmin, np.fmax))
    frozen, middle = ~(low < high), np.ma.masked_invalid((low + high) / 2)
    places = ((middle - middle.mean(axis=0)) / middle.std(axis=0)).filled(0)
    moves = np.array([~frozen[device == each].all(axis=0) for each in range(device.max() + 1)])
    dead = np.zeros(frozen.shape, bool)
    for n, column in np.argwhere(frozen):
        others = np.flatnonzero(device != device[n])
        is_shared = frozen[others, column] & (low[others, column] == low[n, column])
        is_off = frozen.shape[1] == 1 and low[n, column] == 0
        if is_off or (is_shared & moves[device[others], column]).any():
            continue
        others = others[~is_shared]
        distances = np.square(places[others] - places[n])[:, ~frozen[n] | frozen[n].all()]
        nearest = np.argsort(distances.mean(axis=1))[:_PEERS]
        if len(others) and (frozen[n].all() or distances[nearest[0]].mean() <= _PEER_SPREADS**2):
            peers_move = moving[others[nearest], column] >= _MOVING_STEPS
            dead[n, column] = peers_move.mean() >= _MOVING_PEERS
    return dead
