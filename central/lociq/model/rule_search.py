"""The best thresholds with delays for a labelled trace, and whether they beat a learned model.

Both are judged by the history that they give: the time in a wrong state, and the number of starts.
"""

import math
from collections.abc import Iterable
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Mask
from lociq.model import margins
from lociq.model.features import EvenTrace, carried_over, evenly, spans, time_weights
from lociq.model.history import changes
from lociq.model.model import Model
from lociq.model.rules import with_rules
from lociq.model.rules_file import ColumnTest, StateEntry, write_rules
from lociq.traces.trace import UNLABELLED, Trace

_MOST_CLASSES, _LEAST_ROWS, _MOST_ROWS, _LEVELS = 4, 300, 200_000, 20
_DELAYS = (0, 2, 3, 6, 12, 18, 30, 45, 60, 90, 120, 180, 360, 720, 1800, 3600)
_LONGEST_DELAY_S, _LONGEST_DELAY = 3600, 360
"""Delays are in readings. One is tried if it is within either limit."""
_START_WEIGHT = 0.25
"""Twice the true number of starts is as bad as this share of the smaller class's time."""
_DELAY_MARGIN, _SPARE_S, _SPARE_SHARE = 3, 300, 0.25
"""The next unit's pauses may be three times as long as any in training. But the end of each run is
told late by the whole delay, so it outlasts the longest pause by 5 minutes or a quarter at most."""
_WORTH_A_DELAY = 1.5
_PAUSE_SHARE = 0.1
_DRAW = 0.02


class _Truth:
    """Which readings are of the classes above one threshold, and how long each lasts."""

    def __init__(self, trace: Trace, is_upper: Mask) -> None:
        weight = time_weights(trace) * (trace.label != UNLABELLED)
        self.is_upper = is_upper
        self._clock = np.append(0, spans(trace).cumsum())
        self._upper, self._lower = (
            np.append(0, np.cumsum(weight * x)) for x in (is_upper, ~is_upper)
        )
        self._smaller = float(min(weight[is_upper].sum(), weight[~is_upper].sum()))
        self._changes = int(np.count_nonzero(np.diff(is_upper[weight > 0])))

    def losses(self, is_above: Mask, delays: Iterable[tuple[float, float]]) -> list[float]:
        """For each pair of delays. In hindsight, a run that is shorter joins the one before."""
        (side, lasts, upper, lower), found = self._runs(is_above), []
        for on, off in delays:
            counts = lasts >= np.where(side, on, off)
            said = (side & counts)[np.maximum.accumulate(counts * np.arange(len(side)))]
            wrong = np.where(said, lower, upper).sum() / self._smaller
            extra = int(np.count_nonzero(np.diff(said[upper + lower > 0])) - self._changes)
            found.append(float(wrong + _START_WEIGHT * abs(extra) / max(self._changes, 1)))
        return found

    def longest_pause(self, is_above: Mask, delay: int) -> float:
        """In readings, of the breaks within the upper classes that this delay bridges."""
        side, lasts, upper, lower = self._runs(is_above)
        return float(lasts[~side & (upper > lower) & (lasts < delay)].max(initial=0))

    def _runs(self, is_above: Mask) -> tuple[Mask, Floats, Floats, Floats]:
        """Each run's side, its length, and its time in the upper and in the lower classes."""
        edges = np.concatenate([[0], np.flatnonzero(np.diff(is_above)) + 1, [len(is_above)]])
        lasts, upper, lower = (np.diff(x[edges]) for x in (self._clock, self._upper, self._lower))
        return is_above[edges[:-1]], lasts, upper, lower


class _Setting(NamedTuple):
    threshold: float
    on: int
    off: int
    loss: float
    has_pauses: bool


class _Found(NamedTuple):
    states: list[StateEntry]
    loss: float
    has_pauses: bool


def with_rules_if_better(model: Model, trace: Trace) -> Model:
    """A learned model can be calibrated and can go on learning, so rules must halve its loss.

    For a machine with pauses a draw is enough. A learned model takes the low draw of a pause for
    a sign of running, and with it the next unit's standby.
    """
    is_eligible = len(trace) >= _LEAST_ROWS and not (model.fused or model.roles[0].part.window_rows)
    if not (is_eligible and (found := _best(trace))):
        return model
    if not any(state.delay_on_s or state.delay_off_s for state in found.states):
        return model  # a codebook has thresholds too
    if np.ptp(model.roles[0].part.codebook.class_weight) and not found.has_pauses:
        return model  # the loss knows no weights
    to_beat = _loss(model, _in_order(trace))
    if found.loss < (to_beat + _DRAW if found.has_pauses else to_beat / 2 - _DRAW):
        return with_rules(model, found.states)
    return model


def best_rule(trace: Trace) -> str | None:
    """A rules file on one column, or None if the trace has too many columns or classes."""
    return write_rules(found.states) if (found := _best(trace)) else None


def _in_order(trace: Trace) -> EvenTrace:
    even = evenly(trace)
    return even.take(np.concatenate(even.rows_by_source())[:_MOST_ROWS])


def _best(trace: Trace) -> _Found | None:
    if len(trace.features) > margins.MOST_COLUMNS or len(trace.classes) > _MOST_CLASSES:
        return None
    even = _in_order(trace)
    known, values = even.label != UNLABELLED, carried_over(even).astype(float)
    values = np.nan_to_num(np.where(np.isnan(values), np.fmin.reduce(values), values))
    labels, weight = even.label[known], time_weights(even)[known]
    wrong = [margins.fit_thresholds(column, labels, weight)[0] for column in values[known].T]
    if min(wrong) == np.inf:
        return None
    name, column = even.features[np.argmin(wrong)], values[:, np.argmin(wrong)]
    order = margins.ladder(column[known], labels)
    logarithmic = margins.is_logarithmic(column[known], labels)
    states, settings = [StateEntry(even.classes[order[0]])], []
    for step in range(1, len(order)):
        truth = _Truth(even, np.isin(even.label, order[step:]))
        best = _search(column, truth, logarithmic, even.period_s)
        on_s, off_s = (float(f"{delay * even.period_s:.3g}") for delay in (best.on, best.off))
        when = (ColumnTest(name, "above", best.threshold),)
        states.insert(0, StateEntry(even.classes[order[step]], when, on_s, off_s))
        settings.append(best)
    if any(first.hides(second) for first, second in combinations(states, 2)):
        return None
    loss = float(np.mean([each.loss for each in settings]))
    return _Found(states, loss, any(each.has_pauses and each.off for each in settings))


def _search(column: Floats, truth: _Truth, logarithmic: bool, period_s: float) -> _Setting:
    """The shortest delays that do as well as any.

    Longer ones are taken where they widen a narrow gap: a blip may draw nearly as much as a run,
    and a pause about as little as standby.
    """
    levels, at = np.unique(column), np.linspace(0, 1, _LEVELS)
    by_rank = np.geomspace(1, len(levels), _LEVELS) - 1, at * len(levels)
    places = np.concatenate([*by_rank, levels.searchsorted(np.quantile(column, at))])
    tried = np.unique(places.astype(int).clip(0, len(levels) - 2))
    longest = max(_LONGEST_DELAY, _LONGEST_DELAY_S / period_s)
    pairs = list(product(_DELAYS[:7], (delay for delay in _DELAYS if delay <= longest)))
    grid = np.array([truth.losses(column > level, pairs) for level in levels[tried]]).T
    gaps = {}
    for pair, losses in zip(pairs, grid, strict=True):
        if losses.min() <= grid.min() + _DRAW / 4:
            first, last = margins.plateau(losses)
            gaps[pair] = levels[tried[first]], levels[tried[last] + 1]
    on, off = min(gaps)
    if logarithmic and gaps[on, off][1] < _WORTH_A_DELAY * gaps[on, off][0]:
        on, off = min(
            (pair for pair in gaps if _is_wider(gaps[pair], gaps[on, off])), default=(on, off)
        )
    highs = {each: gap[1] for (own_on, each), gap in gaps.items() if own_on == on}
    busy = np.quantile(column[truth.is_upper], 0.75)
    has_pauses = logarithmic and 0 < margins.middle(*gaps[on, off], True) < _PAUSE_SHARE * busy
    if has_pauses:
        off = min(each for each in highs if _WORTH_A_DELAY * highs[each] >= max(highs.values()))
    off = max(each for each in highs if each <= _DELAY_MARGIN * off)
    low, high = gaps[on, off]
    exact = margins.middle(low, high, logarithmic)
    rounded = (float(f"{exact:.{digits}g}") for digits in range(2, 8))
    threshold = next((each for each in rounded if abs(each - exact) <= (exact - low) / 8), exact)
    loss, pause = grid[pairs.index((on, off))].min(), truth.longest_pause(column > threshold, off)
    minutes = round((pause * period_s + max(_SPARE_S, _SPARE_SHARE * pause * period_s)) / 60)
    off = min(off, math.ceil(60 * minutes / period_s))
    return _Setting(threshold, on, off, loss, bool(has_pauses))


def _is_wider(gap: tuple[float, float], narrow: tuple[float, float]) -> bool:
    return gap[0] < narrow[0] / _WORTH_A_DELAY**3 and gap[1] >= narrow[1]


def _loss(model: Model, even: EvenTrace) -> float:
    """Of the history that a device would give. It is the mean over the classes."""
    said = np.full(len(even), "", object)
    for rows in filter(len, even.rows_by_source()):
        at, states = zip(*changes(model, even.times_s[rows], even.values[rows]), strict=True)
        latest = np.searchsorted(at, even.times_s[rows], "right") - 1
        said[rows] = np.array(states, object)[np.maximum(latest, 0)]
    losses = [
        _Truth(even, even.label == label).losses(said == even.classes[label], [(0, 0)])
        for label in np.unique(even.label[even.label != UNLABELLED])
    ]
    return float(np.mean(losses))
