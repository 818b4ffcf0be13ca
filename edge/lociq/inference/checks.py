"""Whether a device's input is sound and familiar. docs/checks.md gives the rules.

The kernels run every check on every reading, and stop when a feature fails or recovers, or the
readings become unfamiliar or cease to be. Only then is the verdict worked out, here. The kernels
do not know the state, since they run ahead of the decision. So it is also here that a feature which
holds still is excused, if it rests in the present state.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.common.durations import format_duration
from lociq.inference.backend import Backend
from lociq.inference.check_tables import (
    FROZEN_READINGS,
    IN_DOUBT,
    LASTING,
    LASTING_FACTOR,
    LEFT_BEHIND,
    MISSING,
    OUT_OF_RANGE,
    SENSOR_SUMS,
    STILL,
    STRIKE,
    UNFAMILIAR,
    CheckState,
    NoveltyTables,
    SensorTables,
    lay_out_novelty,
    lay_out_sensors,
)
from lociq.inference.checks_numpy import distance_terms, in_range
from lociq.protocol.conditions import SOUND, ColumnFault, Condition, InputVerdict, Reason
from lociq.protocol.limits import (
    ANYWHERE,
    AT_REST,
    NEVER,
    TOLERATED_IMPORTANCE,
    SensorLimits,
    unscaled,
)
from lociq.protocol.part import DevicePart

LEAST_HOLD = 4
"""A failure ends after this many readings without an alarm, or more if it has been flapping."""
_MOST_HOLD_FAILED, _MOST_HOLD_UNFAMILIAR = 256, 32
"""Unfamiliar readings may be a real state, whose end is news, so they are held less long."""
_MOST_UNFAMILIAR_COLUMNS = 3
_SENSOR_REASONS = (Reason.MISSING, Reason.STUCK, Reason.OUT_OF_RANGE, Reason.STUCK)


class _Tables(NamedTuple):
    limits: SensorLimits
    sensors: SensorTables
    novelty: NoveltyTables
    thresholds: Floats
    importance: Ints
    means: Readings


_TABLES: WeakKeyDictionary[DevicePart, _Tables] = WeakKeyDictionary()
"""The devices of a site share their model's."""


def _tables(part: DevicePart) -> _Tables:
    if part not in _TABLES:
        limits = part.sensor_limits or SensorLimits.missing_only(part.base_features)
        sensors, sensor_thresholds = lay_out_sensors(limits)
        novelty, novelty_thresholds = lay_out_novelty(part.novelty_limits)
        thresholds = np.concatenate([sensor_thresholds, novelty_thresholds])
        importance = limits.importance.reshape(len(part.columns), -1).sum(axis=1, dtype=np.int64)
        if part.onnx_codebook or part.second_opinion:  # the other classifier may need any column
            importance += TOLERATED_IMPORTANCE + 1
        with np.errstate(over="ignore"):
            means = unscaled(part.codebook, 0.0)[: limits.features].astype(np.float32)
        _TABLES[part] = _Tables(limits, sensors, novelty, thresholds, importance, means)
    return _TABLES[part]


def column_importance(part: DevicePart) -> Ints:
    """A device has a state while its failed columns add up to `TOLERATED_IMPORTANCE` at most."""
    return _tables(part).importance


def longest_stretches_s(part: DevicePart) -> dict[ColumnFault, float]:
    """For each column whose rhythm the model knows: how long it was low, and high, at most."""
    limits = _tables(part).limits
    sides = {Reason.LOW_TOO_LONG: limits.longest_low, Reason.HIGH_TOO_LONG: limits.longest_high}
    return {
        ColumnFault(feature // part.features_per_column, reason): part.period_s * readings[feature]
        for reason, readings in sides.items()
        for feature in np.flatnonzero(readings < NEVER).tolist()
    }


def describe(verdict: InputVerdict, part: DevicePart | None) -> str:
    """The verdict's sentence, with what only the model can add to it."""
    if not (part and verdict.faults):
        return verdict.describe(())
    details = {
        fault: f"{part.columns[fault.column]} has been "
        f"{'low' if fault.reason == Reason.LOW_TOO_LONG else 'high'} for "
        f"{format_duration(LASTING_FACTOR * longest_s)} or more; "
        f"the longest in training was {format_duration(longest_s)}"
        for fault, longest_s in longest_stretches_s(part).items()
    }
    return verdict.describe(part.columns, details)


class InputMonitor:
    """Watches one stream. Readings are features: for a model with windows, their statistics."""

    def __init__(self, part: DevicePart, backend: Backend) -> None:
        self.verdict = SOUND
        self.in_doubt = False
        """The last reading is beyond a limit, and may be the start of an unfamiliar stretch. A
        decision on it could show a wrong state, even an alarm, until the verdict follows."""
        self._kernel, self._tables = backend.check, _tables(part)
        self._per_column = part.features_per_column
        self._features = features = self._tables.limits.features
        self._state = CheckState(
            sums=np.zeros(len(self._tables.thresholds)),
            last_value=np.full(features, np.nan),
            previous=np.empty(len(self._tables.novelty.limit) // 3),
            countdown=np.zeros(features + 2, np.int64),
            hold=np.array([LEAST_HOLD] * (features + 1) + [len(part.classes) > 1], np.int64),
            invalid=np.zeros(1, np.int64),
        )
        self._failed: Mask = np.zeros(features + 2, bool)
        self._reasons: dict[int, Reason] = {}
        """By failed column."""
        self._readings = 0
        self._recovered_at = (-np.inf, -np.inf)
        """The last reading at which a feature recovered, and at which readings became familiar."""
        self._left_at = np.full(len(self._tables.limits.rests), -np.inf)
        """By class, the last reading in it. Infinite for the present one."""
        self.restart()

    @property
    def horizon(self) -> int:
        """After so many readings, a value that is held has lasted too long, if it ever does."""
        longest = np.append(self._tables.limits.longest_low, self._tables.limits.longest_high)
        return LASTING_FACTOR * int(longest[longest < NEVER].max(initial=0)) + LEAST_HOLD

    def note_state(self, state: int, unread: int = 0) -> None:
        """The device has decided on this class, `unread` readings before the last one checked."""
        if self._left_at.item(state := state % len(self._left_at)) < np.inf:
            np.minimum(self._left_at, self._readings - unread, out=self._left_at)
            self._left_at[state] = np.inf

    def take(self, readings: Readings) -> Readings:
        """Take the leading readings that change nothing whatever the state, or else the first.

        They are returned as a model may read them: a failed column has its mean in training, and a
        lone value out of range is missing.
        """
        if readings.shape[1:] != (self._features,):  # compiled kernels check no bounds
            raise ValueError(f"expected rows of {self._features} features, got {readings.shape}")
        readings, state = np.ascontiguousarray(readings, np.float32), self._state
        _, sensors, novelty, thresholds, _, _ = self._tables
        before = [array.copy() for array in state] if len(readings) > 1 else []
        invalid = state.invalid.item()
        unchanged = self._kernel(readings, sensors, novelty, thresholds, state)
        is_past_change, readings = 0 < unchanged < len(readings), readings[: unchanged or 1]
        if is_past_change:
            self._state = state = CheckState._make(before)
            self._kernel(readings, sensors, novelty, thresholds, state)
        self._readings += len(readings)
        if not unchanged:
            self._take_change(readings[0])
        if state.invalid.item() > invalid:
            readings = np.where(in_range(readings, sensors), readings, np.float32("nan"))
        if self._reasons:
            failed = np.isin(np.arange(self._features) // self._per_column, list(self._reasons))
            readings = np.where(failed, self._tables.means, readings)
        return readings

    def restart(self) -> None:
        """After a gap no earlier value stands in for a bad one, so the next reading decides."""
        state = self._state
        sums, thresholds = self._by_check(state.sums), self._by_check(self._tables.thresholds)
        expected = ~self._tables.limits.intermittent & np.isfinite(thresholds[MISSING])
        sums[MISSING, expected] = thresholds[MISSING, expected]
        sums[OUT_OF_RANGE] = np.maximum(sums[OUT_OF_RANGE], thresholds[OUT_OF_RANGE] - STRIKE)
        sums[LEFT_BEHIND:] = 0.0
        np.minimum(state.countdown, 1, out=state.countdown)
        state.previous.fill(np.nan)

    def _by_check(self, sums: Floats) -> Floats:
        return sums[: SENSOR_SUMS * self._features].reshape(SENSOR_SUMS, self._features)

    def _take_change(self, reading: Readings) -> None:
        state, features = self._state, self._features
        fullness = state.sums / self._tables.thresholds
        if (began := (state.countdown > 0)[:features] & ~self._failed[:features]).any():
            self._excuse(began, self._by_check(fullness))
        failed = state.countdown > 0
        began, ended = failed & ~self._failed, self._failed & ~failed
        self._failed, self.in_doubt = failed, bool(failed[IN_DOUBT])
        if not (began | ended)[:IN_DOUBT].any():
            return
        if began[:features].any():  # what a failing sensor added to the signals says nothing
            state.sums[SENSOR_SUMS * features :] = 0.0
        sensors_at, familiar_at = self._recovered_at
        self._lengthen_hold(slice(features), began, sensors_at, _MOST_HOLD_FAILED)
        self._lengthen_hold(slice(UNFAMILIAR, IN_DOUBT), began, familiar_at, _MOST_HOLD_UNFAMILIAR)
        self._recovered_at = (
            self._readings if ended[:features].any() else sensors_at,
            self._readings if ended[UNFAMILIAR] else familiar_at,
        )
        self._reasons = {
            (column := feature // self._per_column): self._reasons.get(
                column, self._reason(self._by_check(fullness)[:LASTING, feature], reading)
            )
            for feature in np.flatnonzero(failed[:features]).tolist()
        }
        self.verdict = self._next_verdict(fullness)

    def _excuse(self, began: Mask, fullness: Floats) -> None:
        """A feature that has only held still has not failed, if it rests in the present state or
        in one that ended a moment ago. One that its companion has left behind stays stuck."""
        limits, sums = self._tables.limits, self._by_check(self._state.sums)
        value = self._state.last_value
        at_rest = (limits.rest_low <= value) & (value <= limits.rest_high)
        rests = limits.rests >= np.where(at_rest, AT_REST, ANYWHERE)
        rested_at = np.where(rests, self._left_at[:, None], -np.inf).max(axis=0)
        rested_at[rests.all(axis=0)] = np.inf
        lately = self._readings - rested_at < np.maximum(limits.still_readings, FROZEN_READINGS)
        others = fullness[[MISSING, OUT_OF_RANGE, LEFT_BEHIND]].max(axis=0) >= 1
        excused = np.flatnonzero(began & lately & ~others)
        sums[STILL, excused] = self._state.countdown[excused] = 0
        behind = began & (fullness[LEFT_BEHIND] >= 1)
        sums[STILL, behind] = self._by_check(self._tables.thresholds)[STILL, behind]

    def _lengthen_hold(self, group: slice, began: Mask, recovered_at: float, most: int) -> None:
        """A failure soon after a recovery doubles the wait for the next, so flapping dies down."""
        if began[group].any():
            hold = self._state.hold[group]
            relapse = self._readings - recovered_at < most + 4 * hold[0]
            hold[:] = min(2 * hold[0], most) if relapse else LEAST_HOLD
            self._state.countdown[group][began[group]] = hold[0]

    def _reason(self, fullness: Floats, reading: Readings) -> Reason:
        if self._tables.sensors.zeros_are_faulty and not reading.any():
            return Reason.STUCK
        return _SENSOR_REASONS[fullness.argmax()]

    def _next_verdict(self, fullness: Floats) -> InputVerdict:
        """While there is no state anyway, further failures are not worth a message."""
        before, importance = self.verdict, self._tables.importance
        columns = sorted(self._reasons, key=lambda column: -importance[column])
        faults = tuple(ColumnFault(column, self._reasons[column]) for column in columns)
        if importance[columns].sum() > TOLERATED_IMPORTANCE:
            still_true = before.condition == Condition.UNSOUND and set(before.faults) <= set(faults)
            return before if still_true else InputVerdict(Condition.UNSOUND, faults).shortened()
        if self._failed[UNFAMILIAR]:
            if before.condition == Condition.UNFAMILIAR:
                return before
            faults = self._lasting_columns(fullness) or self._unfamiliar_columns(fullness)
            return InputVerdict(Condition.UNFAMILIAR, faults[:_MOST_UNFAMILIAR_COLUMNS])
        return InputVerdict(Condition.DEGRADED, faults).shortened() if faults else SOUND

    def _lasting_columns(self, fullness: Floats) -> tuple[ColumnFault, ...]:
        is_high = self._state.last_value > self._tables.sensors.split
        reasons = np.where(is_high, Reason.HIGH_TOO_LONG, Reason.LOW_TOO_LONG).tolist()
        return tuple(
            ColumnFault(feature // self._per_column, Reason(reasons[feature]))
            for feature in np.flatnonzero(self._by_check(fullness)[LASTING] >= 1).tolist()
        )

    def _unfamiliar_columns(self, fullness: Floats) -> tuple[ColumnFault, ...]:
        """Those whose own sums are at least half full, or else the farthest from the prototype."""
        novelty, features = self._tables.novelty, self._features
        if not len(novelty.limit):
            return ()
        above, below, steps = fullness[SENSOR_SUMS * features : -1].reshape(3, -1)
        shifts, own = np.maximum(above, below), np.arange(features)
        levels = self._state.previous[:features]
        terms = [
            distance_terms(levels, novelty, k) for k in range(novelty.prototype_center.shape[1])
        ]
        nearest = min(terms, key=np.sum) / novelty.longest.clip(1)
        suspects: list[tuple[np.ndarray, Floats, Reason]] = [
            (own, shifts[:features], Reason.OUT_OF_RANGE),
            (own, steps[:features], Reason.UNUSUAL),
            (novelty.related, np.maximum(shifts, steps)[features:], Reason.INCONSISTENT),
            (own, nearest / (nearest.max() or 1), Reason.UNUSUAL),
        ]
        found: dict[int, Reason] = {}
        for candidates, scores, reason in suspects:
            for index in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= 0.5)]:
                found.setdefault(int(candidates[index]) // self._per_column, reason)
            if found:
                break
        return tuple(ColumnFault(*fault) for fault in found.items())
