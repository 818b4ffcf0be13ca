"""Describing each state of a labelled trace, so that an engineer can name it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.model.examples import thin
from lociq.model.features import streams, usual_period_s
from lociq.traces.trace import UNLABELLED, Trace, is_date

_MOST_ROWS = 20_000
_MOST_DISTINCTIVE, _LEAST_CONTRAST = 3, 0.5
_HOUR_S, _DAY_S = 3600, 86_400
_USUAL_HOURS_SHARE, _MOST_USUAL_HOURS = 0.9, 14


class Typical(NamedTuple):
    """The 10th, 50th and 90th percentiles."""

    low: float
    median: float
    high: float


@dataclass(frozen=True)
class StateProfile:
    name: str
    typical: dict[str, Typical]
    """By feature; one without a value in this state is left out."""
    elsewhere: dict[str, Typical]
    """The same, in all the other states together."""
    distinctive: list[str]
    """The features that best set the state apart."""


@dataclass(frozen=True)
class StateDescription(StateProfile):
    share: float
    dwell_s: float
    """The time in the state, over the number of times that it was seen to end, or over 1."""
    hours: list[float]
    """The share of its readings in each hour of the day, in UTC; all 0 if the times do not tell."""
    sentence: str


def profiles(
    values: Readings, labels: Ints, features: tuple[str, ...], classes: tuple[str, ...]
) -> list[StateProfile]:
    rows, _ = thin(labels, _MOST_ROWS)
    values, labels = np.where(np.isfinite(values[rows]), values[rows], np.nan), labels[rows]
    percentiles = np.array([_percentiles(values[labels == c]) for c in range(len(classes))])
    low, median, high = percentiles.transpose(1, 0, 2)
    least_width = 0.02 * (np.fmax.reduce(high) - np.fmin.reduce(low)) + 1e-30
    found = []
    for state, name in enumerate(classes):
        # Saturating, so that a feature gains more by parting many states than one by far.
        gaps = np.abs(median - median[state]) / (
            (high - low + (high - low)[state]) / 2 + least_width
        )
        contrast = np.nansum(np.minimum(gaps, 1 + np.log1p(gaps) / 4), axis=0)
        contrast /= max(len(classes) - 1, 1)
        best = np.argsort(-contrast, kind="stable")[:_MOST_DISTINCTIVE]
        distinctive = [
            features[j] for j in best if contrast[j] >= _LEAST_CONTRAST * contrast.max() > 0
        ]
        elsewhere = _by_feature(_percentiles(values[labels != state]), features)
        found.append(
            StateProfile(name, _by_feature(percentiles[state], features), elsewhere, distinctive)
        )
    return found


def describe(trace: Trace) -> list[StateDescription]:
    """One for each class, in their order."""
    period_s = usual_period_s(trace)
    pieces = streams(trace, period_s)
    trace = trace.take(np.concatenate(pieces))
    stream = np.repeat(np.arange(len(pieces)), list(map(len, pieces)))
    labelled = trace.label != UNLABELLED
    ends = trace.label[:-1][(np.diff(trace.label) != 0) & (np.diff(stream) == 0)]
    dated = is_date(trace.times_s.min()) and np.ptp(trace.times_s) >= _DAY_S
    found = []
    for state, profile in enumerate(
        profiles(trace.values[labelled], trace.label[labelled], trace.features, trace.classes)
    ):
        own = trace.label == state
        share = float(own.sum() / labelled.sum())
        exits = np.count_nonzero(ends == state)
        dwell_s = float(own.sum() * period_s / max(exits, 1))
        lasting = f"for about {_duration(dwell_s)} at a time" if exits else "and never seen to end"
        hour = (trace.times_s[own] % _DAY_S // _HOUR_S).astype(np.int64)
        hours = dated * np.bincount(hour, minlength=24) / max(len(hour), 1)
        clauses = (
            _contrasts(profile),
            f"{share:.0%} of the time, {lasting}",
            _usual_hours(hours),
        )
        sentence = "; ".join(filter(None, clauses))
        found.append(
            StateDescription(
                **vars(profile),
                share=share,
                dwell_s=dwell_s,
                hours=hours.tolist(),
                sentence=sentence,
            )
        )
    return found


def _percentiles(values: Readings) -> Floats:
    """(3, features), with NaN for a feature that has no value."""
    if not len(values):
        return np.full((3, values.shape[1]), np.nan)
    last = np.maximum(np.isfinite(values).sum(axis=0) - 1, 0)
    ranks = np.rint(np.outer([0.1, 0.5, 0.9], last)).astype(np.int64)
    return np.take_along_axis(np.sort(values, axis=0), ranks, axis=0).astype(np.float64)


def _by_feature(percentiles: Floats, features: tuple[str, ...]) -> dict[str, Typical]:
    return {
        name: Typical(*(float(f"{number:.6g}") for number in column))
        for name, column in zip(features, percentiles.T, strict=True)
        if np.isfinite(column).all()
    }


def _contrasts(profile: StateProfile) -> str:
    phrases = []
    for name in profile.distinctive:
        own, other = profile.typical[name], profile.elsewhere[name]
        level = "high" if own.median > other.median else "low"
        if other.low < own.low and own.high < other.high:
            level = "in between"
        phrases.append(
            f"{name} is {level} ({own.median:.4g}, elsewhere {other.low:.4g} to {other.high:.4g})"
        )
    return ", ".join(phrases)


def _duration(seconds: float) -> str:
    units = (("d", _DAY_S), ("h", _HOUR_S), ("min", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{seconds / size:.3g} {unit}" if seconds < 2 else f"{seconds / size:.0f} {unit}"


def _usual_hours(hours: Floats) -> str:
    """The shortest part of the day that holds nearly all of the state, if there is a short one."""
    for length in range(1, _MOST_USUAL_HOURS + 1):
        shares = np.convolve(np.tile(hours, 2), np.ones(length), "valid")[:24]
        if shares.max() >= _USUAL_HOURS_SHARE:
            start = int(shares.argmax())
            return f"mostly from {start:02}:00 to {(start + length) % 24:02}:00 UTC"
    return ""
