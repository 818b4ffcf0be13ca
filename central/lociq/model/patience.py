"""Which changes of state to announce at once, and which to wait out.

When a budget cannot pay for every change, one price delays them all alike. It is better to skip a
state that is usually over soon, and to announce a lasting one without delay.
"""

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints
from lociq.inference.jit import lazy_kernel
from lociq.inference.tables import SURE_NATS
from lociq.model.folds import LabelledRows
from lociq.protocol.part import MAX_PATIENCE

_LEAST_CHANGES = 12
"""With fewer changes from one state to another, a gain would be luck."""
_MOST_PAIRS = 12
_MOST_CELLS = 100_000
_PRICES = np.geomspace(0.03, 60, 23)
_MOVES = (-4, -2, 2, 4)
_LEAST_GAIN = 0.001


def leads(scores: NDArray[np.floating], class_weight: Floats) -> Floats:
    """From log scores in nats: how far each class is behind the best, from 0 down to −1."""
    weighted = scores + np.log(class_weight)
    behind = (weighted - weighted.max(axis=1, keepdims=True)) / SURE_NATS
    return np.ascontiguousarray(np.maximum(behind, -1), np.float64)


def simulate_regret(
    lead: Floats, rows: LabelledRows, limits: Floats | float
) -> tuple[Floats, Floats]:
    """The rule of `Regret` on bare `leads`, quick enough to compare hundreds of candidates.

    Return, by fold, the weighted share of the rows that came out right, and the changes announced.
    """
    by_pair = np.ones((rows.classes, 1)) * limits / rows.class_weight
    right, frames = _simulate_regret(lead, rows.stream, rows.fold, rows.labels, rows.worth, by_pair)
    return right / rows.worth.sum(), frames / len(lead)


def fit_patience(scores: Floats, rows: LabelledRows) -> NDArray[np.int8]:
    """From held-out log scores. A step is taken only if most folds gain by it."""
    kept = np.arange(len(scores)) < _MOST_CELLS // rows.classes
    rows, lead = rows.take(kept), leads(scores[kept], rows.class_weight)
    changed = (np.diff(rows.labels) != 0) & (np.diff(rows.stream) == 0)
    pairs = (rows.labels[:-1] * rows.classes + rows.labels[1:])[changed]
    counts = np.bincount(pairs, minlength=rows.classes**2)
    common = [p for p in np.argsort(-counts, kind="stable") if counts[p] >= _LEAST_CHANGES]
    patience = np.zeros((rows.classes, rows.classes), np.int8)
    if not common:
        return patience
    frame_costs = np.geomspace(1 / 32, 1, 6) * len(lead) / len(pairs)
    best = _net_scores(lead, rows, patience, frame_costs)
    for pair in 2 * common[:_MOST_PAIRS]:
        for move in _MOVES:
            trial = patience.copy()
            trial.flat[pair] = np.clip(patience.flat[pair] + move, -MAX_PATIENCE, MAX_PATIENCE)
            net = _net_scores(lead, rows, trial, frame_costs)
            if (net - best).sum() > _LEAST_GAIN and np.median(net - best) > 0:
                patience, best = trial, net
    return patience


def _net_scores(
    lead: Floats, rows: LabelledRows, patience: NDArray[np.int8], costs: Floats
) -> Floats:
    """By fold: accuracy less the frames' cost at the best price, averaged over the costs."""
    factor = np.exp2(patience, dtype=np.float64)
    right, frames = np.stack(
        [simulate_regret(lead, rows, price * factor) for price in _PRICES], axis=1
    )
    net = right - costs[:, None, None] * frames
    return np.asarray(net[np.arange(len(costs)), net.sum(axis=2).argmax(axis=1)].mean(axis=0))


@lazy_kernel
def _simulate_regret(
    lead: Floats, stream: Ints, fold: Ints, labels: Ints, worth: Floats, limits: Floats
) -> tuple[Floats, Floats]:
    right, frames = np.zeros(fold.max() + 1), np.zeros(fold.max() + 1)
    regret, held = np.zeros(lead.shape[1]), 0
    for i in range(len(stream)):
        leader, most = held, 0.0
        for c in range(len(regret)):
            gain = lead[i, c] - lead[i, held]
            regret[c] = max(regret[c] + gain, 0.0)
            if gain > 0.0 and regret[c] > max(limits[held, c], most):
                leader, most = c, regret[c]
        if i == 0 or stream[i] != stream[i - 1]:
            held, regret[:] = int(lead[i].argmax()), 0.0
        elif leader != held:
            held, regret[:] = leader, 0.0
            frames[fold[i]] += 1
        right[fold[i]] += worth[i] * (held == labels[i])
    return right, frames
