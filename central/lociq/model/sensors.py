"""Learning what a sound sensor looks like, and how much each column matters."""

from dataclasses import replace

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.model.examples import MAX_COLUMNS, thin
from lociq.model.scaling import Scaler
from lociq.protocol.codebook import Codebook
from lociq.protocol.limits import NEVER, TOLERATED_IMPORTANCE, SensorLimits

FAILED_RANGES = 5.0
"""A value this many ranges beyond training's is no measurement. A nearer one may be a new state,
which the test for unfamiliar readings takes up. No later part of a training trace went past 4."""
_STILL_FACTOR, _REST_FACTOR, _SPARE_READINGS = 4, 6, 12
"""On the longest run in training. Runs in the later part of a training trace were up to 3.5 times
as long as in the earlier part, and up to 4.6 times at the resting value."""
_REST_BAND = 0.05
_COMPANION_CORRELATION = 0.5
_COMPANION_CELLS = 2_000_000
_GAP_FACTOR, _LEAST_MISSING_READINGS = 3, 8
_STEADY_PRESENCE = 0.95
_DROPOUT_SHARE, _DROPOUT_CLASS_SHARE = 0.01, 0.1
"""Of all rows, and of any one class: up to so many readings of zeros are taken for dropouts."""
_TOLERATED_LOSS = 0.03
"""Of the posterior, in total variation, on the rows of the class that loses most."""
_TOLERATED_SHARE = 0.4
"""Of the columns. Those that stand in for each other do no harm one by one, but do together."""
_IMPORTANCE_ROWS = 1500
_ESSENTIAL = TOLERATED_IMPORTANCE + 1


def fit_sensor_limits(
    recorded: Readings,
    stream: Ints,
    known: Readings,
    labels: Ints,
    importance: Ints,
    may_rest: Mask,
) -> SensorLimits:
    """`recorded` is every row, stream by stream, with its missing values. `known` is those that
    have a label. A feature without `importance` is not checked."""
    checked = importance > 0
    known = np.where(np.isfinite(known), known, np.nan).astype(np.float64)
    low, high = np.fmin.reduce(known), np.fmax.reduce(known)
    width = np.where(checked, high - low, 0.0)
    margin = np.where(width > 0, FAILED_RANGES * width, np.inf)
    low, high, width = np.nan_to_num([low, high, width])
    bands = _REST_BAND * width
    rest, at_rest, elsewhere = np.array(
        [_still_runs(column, stream, band) for column, band in zip(recorded.T, bands, strict=True)]
    ).T
    present = np.isfinite(recorded)
    intermittent = present.mean(axis=0) < _STEADY_PRESENCE
    gaps = [_usual_gap(*each, stream) for each in zip(present.T, intermittent, strict=True)]

    def readings(count: Floats, applies: Mask) -> np.ndarray:
        return np.where(applies, np.minimum(count, NEVER), NEVER).astype(np.int32)

    companion, with_companion = _companions(recorded, stream)
    varies = (width > 0) & ~may_rest
    with np.errstate(over="ignore"):
        return SensorLimits(
            low=(low - margin).astype(np.float32),
            high=(high + margin).astype(np.float32),
            missing_readings=readings(
                _GAP_FACTOR * np.array(gaps) + _LEAST_MISSING_READINGS, checked
            ),
            intermittent=intermittent,
            still_readings=readings(_STILL_FACTOR * elsewhere + _SPARE_READINGS, varies),
            rest_low=(rest - bands).astype(np.float32),
            rest_high=(rest + bands).astype(np.float32),
            rest_readings=readings(_REST_FACTOR * at_rest + _SPARE_READINGS, varies),
            companion=companion.astype(np.uint16),
            companion_readings=readings(
                _REST_FACTOR * with_companion + _SPARE_READINGS,
                varies & (companion != np.arange(len(companion))),
            ),
            importance=importance.astype(np.uint16),
            zeros_are_faulty=np.array(
                np.count_nonzero(width) > 1 and not _is_often_zero(known, labels)
            ),
        )


def _is_often_zero(known: Readings, labels: Ints) -> bool:
    """Whether readings of nothing but zeros belong to a state, and are not just a few dropouts."""
    is_zero = ~known.any(axis=1)
    by_class = np.bincount(labels, is_zero) / np.bincount(labels).clip(1)
    return bool(is_zero.mean() > _DROPOUT_SHARE or by_class.max() > _DROPOUT_CLASS_SHARE)


def without_range(limits: SensorLimits) -> SensorLimits:
    """A model of one state cannot tell a failed sensor's value from another state's."""
    infinite = np.full(limits.features, np.inf, np.float32)
    return replace(limits, low=-infinite, high=infinite)


def measure_importance(
    codebook: Codebook, values: Readings, labels: Ints, features_per_column: int
) -> Ints:
    """What it costs to decide without each column, shared among its features that are used."""
    used = (codebook.gain != 0).reshape(-1, features_per_column)
    if codebook.classes == 1:  # nothing tells which column would show a fault
        return np.asarray(used.ravel() * _ESSENTIAL)
    rows, _ = thin(labels, _IMPORTANCE_ROWS)
    labels, scaler = labels[rows], Scaler(codebook.roots, codebook.center, codebook.gain)
    scaled = np.zeros((len(rows), codebook.features))
    scaled[:, scaler.used] = scaler.apply(values[rows])
    encoder = Encoder(codebook, load_backend())
    projection = encoder.transform.projection
    rotated = scaled @ projection
    whole, counts = encoder.posteriors(encoder.cut(rotated)), np.bincount(labels).clip(1)

    live = np.flatnonzero(used.any(axis=1))
    costs = np.zeros(len(used))
    for column in live:
        own = slice(column * features_per_column, (column + 1) * features_per_column)
        without = encoder.posteriors(encoder.cut(rotated - scaled[:, own] @ projection[own]))
        loss = (np.bincount(labels, np.abs(without - whole).sum(axis=1) / 2) / counts).max()
        costs[column] = max(loss / _TOLERATED_LOSS, 1 / (_TOLERATED_SHARE * len(live)))
    shared = costs[:, None] * used / used.sum(axis=1, keepdims=True).clip(1)
    return np.asarray(np.ceil(TOLERATED_IMPORTANCE * shared.ravel()), np.int64)


def _still_runs(column: Readings, stream: Ints, band: float) -> tuple[float, int, int]:
    """The value that was held longest, and the longest runs near that value and away from it."""
    present = np.isfinite(column)
    if not present.any():
        return 0.0, 0, 0
    values, lengths = _runs(column[present], stream[present])
    rest = float(values[lengths.argmax()])
    away = np.abs(values.astype(np.float64) - rest) > band
    return rest, lengths.max(), lengths[away].max(initial=1)


def _companions(recorded: Readings, stream: Ints) -> tuple[Ints, Floats]:
    """For each feature, another that changes when it does, or else itself. And the most often that
    the other changed while the feature held still."""
    follows = (np.diff(stream) == 0)[:, None] & np.isfinite(recorded[1:])
    moved, held = (
        follows & (recorded[1:] != recorded[:-1]),
        follows & (recorded[1:] == recorded[:-1]),
    )
    companion = np.arange(recorded.shape[1])
    # Only a feature that is often still needs one. The others fail within a few readings anyway.
    often = np.flatnonzero((held.mean(axis=0) > 0.01) & moved.any(axis=0))[:MAX_COLUMNS]
    if len(often) > 1:
        stride = moved.shape[0] * len(often) // _COMPANION_CELLS + 1
        with np.errstate(invalid="ignore", divide="ignore"):
            together = np.nan_to_num(np.corrcoef(held[::stride, often].T))
        np.fill_diagonal(together, _COMPANION_CORRELATION)
        companion[often] = often[together.argmax(axis=1)]
    longest = [
        np.bincount(np.cumsum(moved[:, own]), held[:, own] & moved[:, other]).max()
        for own, other in enumerate(companion)
    ]
    return companion, np.array(longest)


def _usual_gap(present: Mask, intermittent: bool, stream: Ints) -> int:
    """The longest run of missing values. For a steady column, one or two outages are no habit."""
    there, lengths = _runs(present, stream)
    gaps = np.sort(np.append(lengths[~there], [0, 0, 0]))
    return int(gaps[-1 if intermittent else -3])


def _runs(values: np.ndarray, stream: Ints) -> tuple[np.ndarray, Ints]:
    """The value and the length of each run of equal values within a stream."""
    begins = np.flatnonzero(np.append(True, (values[1:] != values[:-1]) | (np.diff(stream) != 0)))
    return values[begins], np.diff(begins, append=len(values))
