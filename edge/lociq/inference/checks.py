"""Whether a device's input is sound and familiar. docs/checks.md gives the rules.

The kernels run every check on every reading, and stop when a feature fails or recovers, or the
readings become unfamiliar or cease to be. Only then is the verdict worked out, here.
"""

from copy import copy

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.inference.backend import Backend
from lociq.inference.check_tables import STRIKE, CheckState, lay_out_novelty, lay_out_sensors
from lociq.inference.checks_numpy import distance_terms, in_range
from lociq.inference.default_limits import default_limits, unscaled
from lociq.protocol.conditions import SOUND, ColumnFault, Condition, InputVerdict, Reason
from lociq.protocol.limits import TOLERATED_IMPORTANCE
from lociq.protocol.part import DevicePart

LEAST_HOLD = 4
"""A failure ends after this many readings without an alarm, or more if it has been flapping."""
_MOST_HOLD_FAILED, _MOST_HOLD_UNFAMILIAR = 256, 32
"""Unfamiliar readings may be a real state, whose end is news, so they are held less long."""
_MOST_UNFAMILIAR_COLUMNS = 3
_SENSOR_REASONS = (Reason.MISSING, Reason.STUCK, Reason.OUT_OF_RANGE)


def column_importance(part: DevicePart) -> Ints:
    """A device has a state while its failed columns add up to `TOLERATED_IMPORTANCE` at most."""
    limits = part.sensor_limits or default_limits(part)
    importance: Ints = limits.importance.reshape(len(part.columns), -1).sum(axis=1, dtype=np.int64)
    if part.onnx_codebook or part.second_opinion:  # the other classifier may need any column
        importance += TOLERATED_IMPORTANCE + 1
    return importance


class InputMonitor:
    """Watches one stream. Readings are features: for a model with windows, their statistics."""

    def __init__(self, part: DevicePart, backend: Backend) -> None:
        limits = part.sensor_limits or default_limits(part)
        self.verdict = SOUND
        self._kernel = backend.check
        self._per_column = part.features_per_column
        self._intermittent = limits.intermittent
        self._sensors, sensor_thresholds = lay_out_sensors(limits)
        self._novelty, novelty_thresholds = lay_out_novelty(part.novelty_limits)
        self._thresholds = np.concatenate([sensor_thresholds, novelty_thresholds])
        self._importance = column_importance(part)
        with np.errstate(over="ignore"):
            self._means = unscaled(part.codebook, 0.0).astype(np.float32)

        features = limits.features
        self._state = CheckState(
            sums=np.zeros(len(self._thresholds)),
            last_value=np.full(features, np.nan),
            previous=np.empty(len(novelty_thresholds) // 3),
            countdown=np.zeros(features + 1, np.int64),
            hold=np.full(features + 1, LEAST_HOLD, np.int64),
        )
        self._failed: Mask = np.zeros(features + 1, bool)
        self._reasons: dict[int, Reason] = {}
        """By failed column."""
        self._readings = 0
        self._recovered_at = (-np.inf, -np.inf)
        """The last reading at which a feature recovered, and at which readings became familiar."""
        self._ahead: tuple[bytes, InputMonitor] | None = None
        self.restart()

    def lookahead(self, readings: Readings) -> int:
        """How many leading readings would leave the verdict as it is."""
        readings, twin = self._checked(readings), self._twin()
        unchanged = twin._advance_to_change(readings)
        # Usually `advance` is called with the same readings next, and need not check them again.
        self._ahead = (readings[: unchanged + 1].tobytes(), twin)
        return unchanged

    def advance(self, readings: Readings) -> None:
        readings, ahead, self._ahead = self._checked(readings), self._ahead, None
        if ahead and ahead[0] == readings.tobytes():
            vars(self).update(vars(ahead[1]))
            return
        while len(readings):
            readings = readings[self._advance_to_change(readings) + 1 :]

    def usable(self, readings: Readings) -> Readings:
        """A failed column gets its mean in training. A lone value out of range becomes missing."""
        valid = in_range(readings, self._sensors)
        if not valid.all():
            readings = np.where(valid, readings, np.float32("nan"))
        if self._reasons:
            failed = np.isin(np.arange(len(self._means)) // self._per_column, list(self._reasons))
            readings = np.where(failed, self._means, readings)
        return readings

    def restart(self) -> None:
        """After a gap no earlier value stands in for a bad one, so the next reading decides."""
        state, features = self._state, len(self._means)
        missing, _, strikes = state.sums[: 3 * features].reshape(3, features)
        missing_at, _, strikes_at = self._thresholds[: 3 * features].reshape(3, features)
        expected = ~self._intermittent & np.isfinite(missing_at)
        missing[expected] = missing_at[expected]
        np.maximum(strikes, strikes_at - STRIKE, out=strikes)
        np.minimum(state.countdown, 1, out=state.countdown)
        state.previous.fill(np.nan)
        self._ahead = None

    def _checked(self, readings: Readings) -> Readings:
        """Compiled kernels check no bounds."""
        if readings.ndim != 2 or readings.shape[1] != len(self._means):
            raise ValueError(f"expected rows of {len(self._means)} features, got {readings.shape}")
        return np.ascontiguousarray(readings, np.float32)

    def _twin(self) -> "InputMonitor":
        twin = copy(self)
        twin._state, twin._ahead = CheckState._make([array.copy() for array in self._state]), None
        return twin

    def _advance_to_change(self, readings: Readings) -> int:
        """Take readings up to and including the first that changes the verdict. Return its row."""
        start, verdict = 0, self.verdict
        while start < len(readings):
            rest = readings[start:]
            row = self._kernel(rest, self._sensors, self._novelty, self._thresholds, self._state)
            self._readings += min(row + 1, len(rest))
            if row == len(rest):
                break
            self._take_change(rest[row])
            if self.verdict != verdict:
                return start + row
            start += row + 1
        return len(readings)

    def _take_change(self, reading: Readings) -> None:
        failed = self._state.countdown > 0
        began, ended = failed & ~self._failed, self._failed & ~failed
        self._failed = failed
        if began[:-1].any():  # what a failing sensor added to the signals says nothing of the state
            self._state.sums[3 * len(reading) :] = 0.0
        sensors_at, familiar_at = self._recovered_at
        self._lengthen_hold(slice(-1), began, sensors_at, _MOST_HOLD_FAILED)
        self._lengthen_hold(slice(-1, None), began, familiar_at, _MOST_HOLD_UNFAMILIAR)
        self._recovered_at = (
            self._readings if ended[:-1].any() else sensors_at,
            self._readings if ended[-1] else familiar_at,
        )
        self._reasons = {
            (column := feature // self._per_column): self._reasons.get(
                column, self._reason(feature, reading)
            )
            for feature in np.flatnonzero(failed[:-1]).tolist()
        }
        self.verdict = self._next_verdict()

    def _lengthen_hold(self, group: slice, began: Mask, recovered_at: float, most: int) -> None:
        """A failure soon after a recovery doubles the wait for the next, so flapping dies down."""
        if began[group].any():
            hold = self._state.hold[group]
            relapse = self._readings - recovered_at < most + 4 * hold[0]
            hold[:] = min(2 * hold[0], most) if relapse else LEAST_HOLD
            self._state.countdown[group][began[group]] = hold[0]

    def _reason(self, feature: int, reading: Readings) -> Reason:
        if self._sensors.zeros_are_faulty and not reading.any():
            return Reason.STUCK
        sums = slice(feature, 3 * len(reading), len(reading))
        return _SENSOR_REASONS[(self._state.sums[sums] / self._thresholds[sums]).argmax()]

    def _next_verdict(self) -> InputVerdict:
        """While there is no state anyway, further failures are not worth a message."""
        before = self.verdict
        columns = sorted(self._reasons, key=lambda column: -self._importance[column])
        faults = tuple(ColumnFault(column, self._reasons[column]) for column in columns)
        if self._importance[columns].sum() > TOLERATED_IMPORTANCE:
            still_true = before.condition == Condition.UNSOUND and set(before.faults) <= set(faults)
            return before if still_true else InputVerdict(Condition.UNSOUND, faults).shortened()
        if self._failed[-1]:
            if before.condition == Condition.UNFAMILIAR:
                return before
            return InputVerdict(Condition.UNFAMILIAR, self._unfamiliar_columns())
        return InputVerdict(Condition.DEGRADED, faults).shortened() if faults else SOUND

    def _unfamiliar_columns(self) -> tuple[ColumnFault, ...]:
        """Those whose own sums are at least half full, or else the farthest from the prototype."""
        novelty, features = self._novelty, len(self._means)
        signals = slice(3 * features, -1)
        above, below, steps = (self._state.sums[signals] / self._thresholds[signals]).reshape(3, -1)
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
        return tuple(ColumnFault(*fault) for fault in found.items())[:_MOST_UNFAMILIAR_COLUMNS]
