"""Learning what a sound sensor looks like, and how much each column matters."""

from dataclasses import replace

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.inference.backend import load_backend
from lociq.inference.checks import LEAST_HOLD
from lociq.inference.encoder import Encoder
from lociq.model.examples import MAX_COLUMNS, thin
from lociq.model.levels import runs, two_levels
from lociq.model.margins import MOST_COLUMNS
from lociq.model.scaling import Scaler
from lociq.protocol.codebook import Codebook
from lociq.protocol.limits import ANYWHERE, AT_REST, NEVER, TOLERATED_IMPORTANCE, SensorLimits
from lociq.protocol.part import DevicePart

FAILED_RANGES = 5.0
"""A value this many ranges beyond training's is no measurement. A nearer one may be a new state,
which the test for unfamiliar readings takes up. No later part of a training trace went past 4."""
_STILL_FACTOR, _REST_FACTOR, _SPARE_READINGS = 4, 6, 12
"""On the longest run in training. Runs in the later part of a training trace were up to 3.5 times
as long as in the earlier part, and up to 4.6 times at the resting value."""
_REST_BAND, _STANDBY_SHARE = 0.02, 0.05
_RESTING_SHARE, _FLOOR_SHARE, _RESTING_MOVES = 0.5, 0.2, 0.1
"""A feature rests in a state that spends the first share at its resting value. If that is its least
value, the second is enough for the state that is there most. It also rests where it changes a
tenth as often as in another state."""
_SETTING_VALUES, _SETTING_CHANGES = 8, 24
"""A feature with no more values or changes is a switch or a set point, and rests in every state."""
_LEAST_EXPLAINED, _LEAST_CYCLES = 0.85, 4
"""A feature has a rhythm if it is so clearly of two levels, and was at each so often."""
_COMPANION_CORRELATION = 0.5
_COMPANION_CELLS = 2_000_000
_MOST_WITNESSED, _WITNESSES_TRIED = 64, 8
_RISE_FACTOR, _LEAST_RISE, _MOST_RISE = 3, 0.75, 1.5
"""On the greatest rise during a hold in training. The bounds are shares of the difference between
the states: a smaller rise may be the weather, and a larger one would never come."""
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
    recorded: Readings, stream: Ints, labels: Ints, classes: int, importance: Ints, may_rest: Mask
) -> SensorLimits:
    """`recorded` is every row, stream by stream, with its missing values. A row with no label has
    a negative one. A feature without `importance` is not checked."""
    checked = importance > 0
    recorded = np.where(np.isfinite(recorded), recorded, np.float32("nan"))
    known = recorded[labels >= 0].astype(np.float64)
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

    columns = zip(recorded.T, rest, bands, strict=True)
    rests = np.transpose([_rests(*each, stream, labels, classes) for each in columns])
    idles = idle_loads(known, labels[labels >= 0], classes)
    rests[idles] = ANYWHERE
    may_be_zeros = (idles | may_rest | (width == 0)).all(axis=1).any()
    may_be_zeros |= np.count_nonzero(width) < 2 or _is_often_zero(known, labels[labels >= 0])
    varies = (width > 0) & ~may_rest & (rests < ANYWHERE).any(axis=0)
    companion, with_companion = _companions(recorded, stream)
    # In a state where only the feature rests, its companion may change for any length of time.
    has_companion = varies & (companion != np.arange(len(companion)))
    has_companion &= ~((rests > 0) & (rests[:, companion] == 0)).any(axis=0)
    rise = np.full(len(companion), np.inf, np.float32)
    for own in np.flatnonzero(varies & rests.any(axis=0) & ~has_companion)[:_MOST_WITNESSED]:
        resting = np.isin(labels, np.flatnonzero(rests[:, own]))
        moving = ~resting & (labels >= 0)
        companion[own], rise[own] = _witness(recorded, stream, own, resting, moving)
    with np.errstate(over="ignore"):
        return replace(
            SensorLimits.missing_only(len(companion)),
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
                _REST_FACTOR * with_companion + _SPARE_READINGS, has_companion
            ),
            companion_rise=rise,
            rests=np.ascontiguousarray(rests, np.uint8),
            importance=importance.astype(np.uint16),
            zeros_are_faulty=np.array(not may_be_zeros),
        )


def idle_loads(values: Readings | Floats, labels: Ints, classes: int) -> Mask:
    """By state, the features that read exactly 0 once a machine on standby is switched off.

    On standby one feature is near 0. Those that follow it, as a power factor does, are low.
    """
    if values.shape[1] > MOST_COLUMNS:
        return np.zeros((classes, values.shape[1]), bool)
    top = np.max(values, axis=0, where=np.isfinite(values), initial=0)

    def nearly_always(holds: Mask) -> Mask:
        counts = np.array([holds[labels == state].sum(axis=0) for state in range(classes)])
        return np.asarray(counts > _STEADY_PRESENCE * np.bincount(labels, None, classes)[:, None])

    near_zero = nearly_always(np.abs(values) < _STANDBY_SHARE * top)
    is_low = nearly_always((values >= 0) & (values < top / 2))
    return np.asarray(near_zero | (is_low & near_zero.any(axis=1, keepdims=True)))


def _is_often_zero(known: Floats, labels: Ints) -> bool:
    """Whether readings of nothing but zeros belong to a state, and are not just a few dropouts."""
    is_zero = ~known.any(axis=1)
    by_class = np.bincount(labels, is_zero) / np.bincount(labels).clip(1)
    return bool(is_zero.mean() > _DROPOUT_SHARE or by_class.max() > _DROPOUT_CLASS_SHARE)


def for_health(limits: SensorLimits, recorded: Readings, stream: Ints, timed: Mask) -> SensorLimits:
    """A model of one state cannot tell a failed sensor's value from another state's, so it has no
    range. It learns how long the `timed` features stay low and high. To stay longer is a fault of
    the machine, so those are never called stuck."""
    off = SensorLimits.missing_only(limits.features)
    split, longest = off.split.copy(), np.full((2, limits.features), NEVER, np.int32)
    for own in np.flatnonzero(timed):
        at, explained = two_levels(recorded[:, own])
        if explained >= _LEAST_EXPLAINED:
            present = np.isfinite(recorded[:, own])
            high = recorded[present, own] > np.float32(at)
            begins, lengths = runs(high, stream[present])
            sides = lengths[~high[begins]], lengths[high[begins]]
            if min(map(len, sides)) >= _LEAST_CYCLES:
                split[own], longest[:, own] = at, [max(side.max(), LEAST_HOLD) for side in sides]
    return replace(
        limits,
        low=off.low,
        high=off.high,
        still_readings=np.where(np.isfinite(split), NEVER, limits.still_readings),
        rest_readings=np.where(np.isfinite(split), NEVER, limits.rest_readings),
        split=split,
        longest_low=longest[0],
        longest_high=longest[1],
    )


def with_timing_of(old: DevicePart, new: DevicePart) -> SensorLimits:
    """For limits that were fitted to rows in no order, which do not tell how things behave in time.
    A feature may be missing as before, and may hold still as long as either allows."""
    before, limits = old.sensor_limits, new.sensor_limits
    assert before and limits
    rest = (before.rest_low + before.rest_high) / 2
    same_rest = (limits.rest_low <= rest) & (rest <= limits.rest_high)
    known = dict(zip(old.classes, before.rests, strict=False))
    rests = zip(new.classes, limits.rests, strict=True)
    rhythm = before if len(new.classes) == 1 else limits
    return replace(
        limits,
        missing_readings=np.where(
            before.importance > 0, before.missing_readings, limits.missing_readings
        ),
        intermittent=before.intermittent | limits.intermittent,
        still_readings=np.maximum(
            limits.still_readings, np.where(same_rest, before.still_readings, before.rest_readings)
        ),
        rest_readings=np.maximum(before.rest_readings, limits.rest_readings),
        companion=before.companion,
        companion_readings=before.companion_readings,
        companion_rise=np.where(old.classes == new.classes, before.companion_rise, np.inf),
        rests=np.array([np.maximum(own, known.get(name, 0)) for name, own in rests]),
        split=rhythm.split,
        longest_low=rhythm.longest_low,
        longest_high=rhythm.longest_high,
    )


def measure_importance(
    codebook: Codebook, values: Readings, labels: Ints, columns: int, blocks: int = 1
) -> Ints:
    """What it costs to decide without each column, shared among its features that are used.

    With memory, `values` has further blocks of features after the first, which alone is checked.
    """
    used = (codebook.gain != 0).reshape(blocks, columns, -1).any(axis=0)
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
        own = np.arange(codebook.features).reshape(blocks, columns, -1)[:, column].ravel()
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
    begins, lengths = runs(column[present], stream[present])
    values = column[present][begins]
    rest = float(values[lengths.argmax()])
    away = np.abs(values.astype(np.float64) - rest) > band
    return rest, lengths.max(), lengths[away].max(initial=1)


def _rests(
    column: Readings, rest: float, band: float, stream: Ints, labels: Ints, classes: int
) -> Ints:
    """By state, where a feature may hold still for any length of time."""
    present = np.isfinite(column) & (labels >= 0)
    column, stream, labels = column[present], stream[present], labels[present]
    follows = np.diff(stream, prepend=-1) == 0
    moved = follows & (np.diff(column, prepend=column[:1]) != 0)
    if len(np.unique(column)) <= _SETTING_VALUES or moved.sum() <= _SETTING_CHANGES:
        return np.full(classes, ANYWHERE)
    rows = np.bincount(labels, minlength=classes)

    def share(of: Mask) -> Floats:
        return np.asarray(np.bincount(labels, of, classes) / rows.clip(1))

    resting = share(column == rest)
    least = _FLOOR_SHARE if rest == column.min() else _RESTING_SHARE
    at_rest = resting >= np.clip(resting.max(), least, _RESTING_SHARE)
    only_there = at_rest & (share(np.abs(column - rest) <= band) >= _STEADY_PRESENCE)
    moving = share(moved & (np.diff(labels, prepend=-1) == 0))
    seldom = moving + 1 / rows.clip(1) <= _RESTING_MOVES * moving.max()
    # Runs that are sampled from a device may be shorter than a hold, whose length is then unknown.
    never_moves = (np.bincount(stream, moved) == 0) & (np.bincount(stream) > _SPARE_READINGS)
    unbounded = share(never_moves[stream]) >= _FLOOR_SHARE
    return np.where(only_there | seldom | unbounded, ANYWHERE, AT_REST * at_rest)


def _witness(
    recorded: Readings, stream: Ints, own: int, resting: Mask, moving: Mask
) -> tuple[int, float]:
    """Another feature that shows when the states have begun in which `own` should move, as a room's
    warmth does for its light. And by how much it must rise, or fall, while `own` holds still."""
    if not (resting.any() and moving.any()):
        return own, np.inf
    rows = np.ma.masked_invalid(recorded)
    gaps = (rows[moving].mean(axis=0) - rows[resting].mean(axis=0)).filled(0)
    contrast = np.abs(gaps) / rows.std(axis=0).filled(0).clip(1e-30)
    begins, lengths = runs(recorded[:, own], stream)
    hold, best = np.arange(len(begins)).repeat(lengths), (0.0, own, np.inf)
    for other in np.argsort(-contrast, kind="stable")[:_WITNESSES_TRIED]:
        if other == own or contrast[other] < 1:
            continue
        towards = recorded[:, other].astype(np.float64) / gaps[other]
        # Each hold lies below all before it, so that one running minimum serves them all.
        towards -= hold * (np.nanmax(towards) - np.nanmin(towards))
        seen = np.nanmax(towards - np.fmin.accumulate(towards))
        needed = max(_RISE_FACTOR * seen, _LEAST_RISE)
        if needed < _MOST_RISE:
            best = max(best, (contrast[other] / needed, other, needed * gaps[other]))
    return best[1:]


def _companions(recorded: Readings, stream: Ints) -> tuple[Ints, Floats]:
    """For each feature, another that changes when it does, or else itself. And the most often that
    the other changed while the feature held still."""
    follows = (np.diff(stream) == 0)[:, None] & np.isfinite(recorded[1:])
    moved = follows & (recorded[1:] != recorded[:-1])
    held = follows & (recorded[1:] == recorded[:-1])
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
    begins, lengths = runs(present, stream)
    gaps = np.sort(np.append(lengths[~present[begins]], [0, 0, 0]))
    return int(gaps[-1 if intermittent else -3])
