"""Learning which readings are familiar. `NoveltyLimits` describes the test that this sets up.

Each signal has a CUSUM, so a small steady shift adds up and a large one alarms within three
readings. The limits are set on held-out rows, for a share of false alarms. They are then widened
where a signal wandered during training, since it will wander further afterwards.

The constants were chosen on splits within the public training traces and on simulated plants, for
the most faults found at few false alarms.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.inference.check_tables import LARGEST_SHARE, lay_out_novelty
from lociq.inference.checks import LEAST_HOLD
from lociq.inference.checks_numpy import levels_and_residuals, signals
from lociq.inference.jit import lazy_kernel
from lociq.model.examples import MAX_COLUMNS, thin
from lociq.model.folds import FOLDS, LabelledRows, episodes
from lociq.model.scaling import fit_scaler, in_spreads
from lociq.protocol.codebook import STEPS_PER_SPREAD
from lociq.protocol.limits import COEFFICIENT_STEPS, PROTOTYPE_UNIT, NoveltyLimits

ONE_STATE_FALSE_ALARMS = 0.01
_THRESHOLD_NOISES = 16
"""A sum's threshold, in units of its signal's noise from one reading to the next."""
_BLOCKS = 8
_WANDER_MARGIN, _SLOW_WANDER_MARGIN = 4.0, 60.0
"""In spreads of a signal's means over `_BLOCKS` blocks of time. The second counts in proportion to
the share of the signal's variance that lies between the blocks. Both are for the default rate of
false alarms, and follow the normal quantile of any other."""
_SIGNALS_SHARE = 0.2
"""Of the false alarms, for the signals of single features, which later rows exceed most often."""
_STEP_FACTOR = 2.0
"""On the limits for steps, since a sound sensor's noise varies with the conditions."""
_FARTHEST_RANGES = 1.5
"""However much a feature wandered, this many ranges beyond training's is unfamiliar."""
_SEVERAL_STATES_FACTOR, _SEVERAL_STATES_CAUTION = 2.0, 0.5
"""A model of several states has to name them on aged and on other devices too, so by default it
calls readings unfamiliar only when they are this many times as far out as its limits. The
margin for wandering is doubled with them, so it starts at half."""
_MOST_RELATED_ONE_STATE, _MOST_RELATED = 96, 24
_INTERLEAVED_BLOCKS = 16
_MOST_ROWS, _MOST_CELLS, _STRETCH_ROWS = 30_000, 2_000_000, 200


def fit_novelty_limits(rows: LabelledRows, false_alarms: float | None = None) -> NoveltyLimits:
    """`rows` keep their missing values. `false_alarms` is a share of each state's readings."""
    values = np.where(np.isfinite(rows.values), rows.values, np.float32("nan"))
    extremes = np.array([np.fmax.reduce(values), np.fmin.reduce(values)], np.float64)
    rows = _stretches(replace(rows, values=values))
    one_state = rows.classes == 1
    if one_state and len(rows.labels) >= _INTERLEAVED_BLOCKS:
        # Holding out a whole operating regime would set limits that no fault could pass.
        block = np.arange(len(rows.labels)) * _INTERLEAVED_BLOCKS // len(rows.labels)
        rows = replace(rows, fold=block % FOLDS)
    limits = _fit_transform(rows, _MOST_RELATED_ONE_STATE if one_state else _MOST_RELATED)
    held_out = _held_out_signals(rows, limits)
    features, width = limits.features, held_out.shape[1] // 3

    states = np.unique(rows.labels)
    by_state = (held_out[rows.labels == state] for state in states)
    noise = np.sqrt(np.max([_mean(np.diff(own, axis=0) ** 2) for own in by_state], axis=0) / 2)
    threshold = _THRESHOLD_NOISES * np.maximum(noise, 1.0)
    strict = one_state or false_alarms is not None
    rate = false_alarms or (ONE_STATE_FALSE_ALARMS if one_state else 0.0)
    single, distance = held_out[:, :-1], np.nan_to_num(held_out[:, -1])
    if strict:
        limit = _limits_for(np.ascontiguousarray(single), rows, threshold, _SIGNALS_SHARE * rate)
    else:
        single[:, 2 * width :] = np.nan  # the steps are not checked
        limit = np.fmax.reduce(single)
    wander, slow_share = _wander(single, rows.labels)
    caution = ndtri(rate) / ndtri(ONE_STATE_FALSE_ALARMS) if strict else _SEVERAL_STATES_CAUTION
    limit += caution * wander * (_WANDER_MARGIN + _SLOW_WANDER_MARGIN * slow_share)
    limit[2 * width :] *= _STEP_FACTOR**caution
    # A limit within the distance's noise would add up the slightest drift of many features.
    farthest = max(np.quantile(distance[rows.labels == state], 1 - rate) for state in states)
    limit = np.append(limit, farthest)
    if not strict:
        limit += (_SEVERAL_STATES_FACTOR - 1) * (limit - _mean(held_out))
    limit[np.isnan(held_out).all(axis=0)] = np.inf

    top, bottom = np.nan_to_num((extremes - limits.center) * limits.gain)
    beyond = _FARTHEST_RANGES * (top - bottom) + 1
    for start, most in ((0, top + beyond), (width, beyond - bottom)):
        np.minimum(limit[start : start + features], most, out=limit[start : start + features])
    threshold[np.isinf(limit)] = 1.0
    return replace(limits, limit=_coarse(limit), threshold=_coarse(threshold))


def _stretches(rows: LabelledRows) -> LabelledRows:
    """Few enough rows to bound the work, in runs of consecutive ones, and of every state."""
    most = min(_MOST_ROWS, _MOST_CELLS // rows.values.shape[1])
    if len(rows.labels) <= most:
        return rows
    stretch = episodes(rows.labels, np.arange(len(rows.labels)) // _STRETCH_ROWS)
    firsts = np.flatnonzero(np.diff(stretch, prepend=-1))
    kept, _ = thin(rows.labels[firsts], most * len(firsts) // len(stretch) + 1)
    return rows.take(np.isin(stretch, kept))


def _fit_transform(rows: LabelledRows, most_related: int) -> NoveltyLimits:
    """All but the limits and the thresholds."""
    scaler = fit_scaler(rows.values, "standard")
    levels = (rows.values.astype(np.float64) - scaler.center) * scaler.gain
    steady = (scaler.gain != 0) & (np.isnan(levels).mean(axis=0) < 0.01)
    candidates = np.flatnonzero(steady)[:MAX_COLUMNS]
    # The features that the others explain best have the largest diagonal.
    explained = np.diag(_precision(levels[:, candidates], rows.labels))
    related = np.sort(candidates[np.argsort(-explained, kind="stable")[:most_related]])
    related = related if len(related) > 1 else related[:0]

    _, slow_share = _wander(levels, rows.labels)
    weight = (1 - slow_share.clip(0, 0.99)) ** 4 * (scaler.gain != 0)
    center, spread = _prototypes(levels, rows.labels)
    unset = np.ones(3 * (levels.shape[1] + len(related)) + 1, np.float32)
    return NoveltyLimits(
        center=scaler.center,
        gain=scaler.gain,
        related=related.astype(np.uint16),
        coefficients=_coefficients(levels[:, related], rows.labels),
        prototype_center=center,
        prototype_spread=spread,
        weight=np.rint(255 * weight / (weight.max() or 1)).astype(np.uint8),
        limit=unset,
        threshold=unset,
    )


def _held_out_signals(rows: LabelledRows, limits: NoveltyLimits) -> Floats:
    """Each row's signals, under coefficients and prototypes that were fitted without its fold."""
    values = rows.values.astype(np.float64)
    levels, states = (values - limits.center) * limits.gain, np.unique(rows.labels)
    found = np.empty((len(values), len(limits.limit)))
    for held in rows.held_out():
        seen = ~held if not held.all() else held
        center, spread = limits.prototype_center.copy(), limits.prototype_spread.copy()
        learned = np.isin(states, rows.labels[seen])
        center[:, learned], spread[:, learned] = _prototypes(levels[seen], rows.labels[seen])
        coefficients = _coefficients(levels[seen][:, limits.related], rows.labels[seen])
        tables, _ = lay_out_novelty(
            replace(
                limits, coefficients=coefficients, prototype_center=center, prototype_spread=spread
            )
        )
        current = levels_and_residuals(values[held], tables)
        previous = np.roll(current, 1, axis=0)
        numbers = np.flatnonzero(held)
        follows = (np.diff(numbers, prepend=-2) == 1) & (
            np.diff(rows.stream[held], prepend=-1) == 0
        )
        previous[~follows] = np.nan
        found[held] = signals(current, previous, tables)
    return found


def _precision(levels: Floats, labels: Ints) -> Floats:
    """The inverse covariance. The ridge grows for few rows, and for features that wander."""
    standard = np.nan_to_num(in_spreads(levels))
    rows, features = standard.shape
    wander, slow_share = _wander(standard, labels)
    ridge = 1e-3 + 0.3 * features / rows + 6 * (wander * slow_share) ** 2
    return np.linalg.inv(standard.T @ standard / rows + np.diag(ridge))


def _coefficients(levels: Floats, labels: Ints) -> NDArray[np.int16]:
    """Column j gives feature j less its regression on the others."""
    precision = _precision(levels, labels)
    steps = np.rint(precision / np.diag(precision) * COEFFICIENT_STEPS)
    return np.asarray(steps.clip(-32767, 32767), np.int16)


def _prototypes(levels: Floats, labels: Ints) -> tuple[NDArray[np.int16], NDArray[np.uint16]]:
    """For each state with rows, the middle and half the width of each feature's central 80%."""
    centers, spreads = [], []
    for state in np.unique(labels):
        own = levels[labels == state]
        own = np.where(np.isnan(own), _mean(own), own)
        low, high = np.quantile(own, [0.1, 0.9], axis=0)
        centers.append((low + high) / 2)
        spreads.append(np.maximum((high - low) / 2, 0.3 * own.std(axis=0)))
    center, spread = (np.transpose(each) / PROTOTYPE_UNIT for each in (centers, spreads))
    least = STEPS_PER_SPREAD / 16 / PROTOTYPE_UNIT
    return (
        np.ascontiguousarray(np.rint(center).clip(-32767, 32767), np.int16),
        np.ascontiguousarray(np.rint(spread).clip(least, 65535), np.uint16),
    )


def _wander(columns: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """The spread of each column's means over blocks of time, and their share of its variance.

    Both are within states: a change of state is no wandering.
    """
    deviations = columns.copy()
    for state in np.unique(labels):
        deviations[labels == state] -= _mean(columns[labels == state])
    blocks = np.array_split(deviations, min(_BLOCKS, len(deviations)))
    between = np.var([_mean(block) for block in blocks], axis=0)
    return np.sqrt(between), between / np.maximum(_mean(deviations**2), 1e-12)


def _limits_for(held_out: Floats, rows: LabelledRows, threshold: Floats, rate: float) -> Floats:
    """The lowest limits at which each signal alone alarms on at most `rate` of any state's rows,
    raised alike until that holds for all of them together."""
    allowed = rate * np.bincount(rows.labels, minlength=rows.classes)[:, None]

    def too_many(limit: Floats) -> Mask:
        counts = _count_alarms(held_out, rows.stream, rows.labels, rows.classes, limit, threshold)
        return np.asarray((counts > allowed).any(axis=0))

    mean, top = _mean(held_out), np.nan_to_num(np.fmax.reduce(held_out))
    low, limit = mean, top
    for _ in range(10):
        middle = (low + limit) / 2
        raised = too_many(middle)[:-1]
        low, limit = np.where(raised, middle, low), np.where(raised, limit, middle)
    spread, lift = np.sqrt(_mean((held_out - mean) ** 2)) + 1, 0.0
    while too_many(limit + lift * spread)[-1]:
        lift = 1.1 * lift + 0.1
    return np.asarray(limit + lift * spread)


@lazy_kernel
def _count_alarms(
    signals: Floats, stream: Ints, labels: Ints, classes: int, limit: Floats, threshold: Floats
) -> Ints:
    """By state, the rows at which each signal alarms, and last those that would be unfamiliar."""
    counts = np.zeros((classes, len(limit) + 1), np.int64)
    sums, countdown = np.zeros(len(limit)), 0
    for i in range(len(signals)):
        if i and stream[i] != stream[i - 1]:
            sums[:], countdown = 0.0, 0
        countdown -= 1
        for j in range(len(limit)):
            excess = signals[i, j] - limit[j]
            if not np.isnan(excess):
                step = min(excess, LARGEST_SHARE * threshold[j])
                sums[j] = min(max(sums[j] + step, 0.0), threshold[j])
                if step > 0 and sums[j] >= threshold[j]:
                    counts[labels[i], j] += 1
                    countdown = LEAST_HOLD
        counts[labels[i], -1] += countdown > 0
    return counts


def _mean(columns: Floats) -> Floats:
    """Of the values that are present; 0 where there are none."""
    sums, counts = columns.sum(axis=0), np.full(columns.shape[1], len(columns))
    gappy = np.flatnonzero(np.isnan(sums))
    sums[gappy] = np.nansum(columns[:, gappy], axis=0)
    counts[gappy] -= np.isnan(columns[:, gappy]).sum(axis=0)
    return np.asarray(sums / counts.clip(1))


def _coarse(numbers: Floats) -> Readings:
    """Rounded up to eight binary digits, which halves their download."""
    fraction, exponent = np.frexp(numbers)
    return np.asarray(np.ldexp(np.ceil(fraction * 256) / 256, exponent), np.float32)
