"""Describing each state of a labelled trace, so that an engineer can name it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.signal import correlate, find_peaks

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.common.durations import format_duration
from lociq.model.examples import thin
from lociq.model.features import in_streams, usual_period_s
from lociq.model.levels import runs, usual_length
from lociq.traces.trace import UNLABELLED, Trace, is_date

ONE_STATE = (
    "Found only one state: neither the levels nor the rhythm of these readings change clearly. "
    "Record the machine in its other states too, label a stretch of each, or force a split with"
)
_MOST_ROWS = 20_000
_MOST_DISTINCTIVE, _LEAST_CONTRAST = 3, 0.5
_PLOT_POINTS, _PLOT_CYCLES, _BARS = 120, 4, "▁▂▃▄▅▆▇█"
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
    is_apart: bool
    """Whether their levels tell it from every other state."""


@dataclass(frozen=True)
class StateDescription(StateProfile):
    share: float
    dwell_s: float
    """The time in the state, over the number of times that it was seen to end, or over 1."""
    hours: list[float]
    """The share of its readings in each hour of the day, in UTC; all 0 if the times do not tell."""
    sentence: str
    stretch: dict[str, Floats]
    """A typical one, for a small plot: the distinctive features, evenly spaced over `stretch_s`."""
    stretch_s: float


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
        # First what parts it from most states, and then what parts it from those that are left.
        best = np.argsort(-contrast, kind="stable")[:_MOST_DISTINCTIVE]
        chosen = [j for j in best if contrast[j] >= _LEAST_CONTRAST * contrast.max() > 0]
        parts = np.delete((gaps >= 1) | (low > high[state]) | (high < low[state]), state, axis=0)
        for _ in range(_MOST_DISTINCTIVE):
            if (left := parts[~parts[:, chosen].any(axis=1)]).any():
                chosen.append(left.sum(axis=0).argmax())
        distinctive, is_apart = [features[j] for j in chosen], parts[:, chosen].any(axis=1).all()
        elsewhere = _by_feature(_percentiles(values[labels != state]), features)
        typical = _by_feature(percentiles[state], features)
        found.append(StateProfile(name, typical, elsewhere, distinctive, bool(is_apart)))
    return found


def describe(trace: Trace) -> list[StateDescription]:
    """One for each class, in their order."""
    period_s, (order, stream) = usual_period_s(trace), in_streams(trace)
    trace = trace.take(order)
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
        lasting = (
            f"for about {format_duration(dwell_s)} at a time" if exits else "and never seen to end"
        )
        hour = (trace.times_s[own] % _DAY_S // _HOUR_S).astype(np.int64)
        hours = dated * np.bincount(hour, minlength=24) / max(len(hour), 1)
        shown = profile.distinctive[:_MOST_DISTINCTIVE] or list(profile.typical)[:1]
        columns = [trace.features.index(name) for name in shown]
        stay = trace.values[_usual_stay(own, stream)][:, columns].astype(np.float64)
        rhythm = ""
        if stay.size > _PLOT_CYCLES and not profile.is_apart:
            rhythm, cycle = _rhythm(shown[0], stay[:, 0], period_s)
            stay = stay[len(stay) // 4 :][: _PLOT_CYCLES * cycle or _PLOT_POINTS]
        timing = f"{share:.0%} of the time, {lasting}"
        sentence = "; ".join(
            filter(None, (_contrasts(profile), rhythm, timing, _usual_hours(hours)))
        )
        points = stay[:: len(stay) // _PLOT_POINTS + 1].T
        found.append(
            StateDescription(
                **vars(profile),
                share=share,
                dwell_s=dwell_s,
                hours=hours.tolist(),
                sentence=sentence,
                stretch=dict(zip(shown, points, strict=True)),
                stretch_s=len(stay) * period_s,
            )
        )
    return found


def found_states(trace: Trace) -> str:
    """What `lociq train --discover` prints. Each plot has the range of all states."""
    states, lines = describe(trace), []
    for state in states:
        lines.append(f"  {state.name}: {state.sentence}")
        for name, values in list(state.stretch.items())[:1]:
            low, high = np.nanquantile(trace.values[:, trace.features.index(name)], [0.001, 0.999])
            heights = np.nan_to_num((values[:: len(values) // 60 + 1] - low) / (high - low or 1))
            plot = "".join(_BARS[round(7 * height)] for height in heights.clip(0, 1))
            lines.append(f"    {plot}  {name} over {format_duration(state.stretch_s)}")
    if len(states) == 1:
        return "\n".join([f"{ONE_STATE} --discover 2. For a vibration, try --window.", *lines])
    return "\n".join([f"Found {len(states)} states. Name them with --name:", *lines])


def _usual_stay(own: Mask, stream: Ints) -> slice:
    """The run of the mask in which one of its rows typically lies."""
    begins, lengths = runs(own, stream)
    stay = np.where(own[begins], np.abs(lengths - usual_length(own, stream)), np.inf).argmin()
    return slice(begins[stay], begins[stay] + lengths[stay] * own.any())


def _rhythm(name: str, stay: Floats, period_s: float) -> tuple[str, int]:
    """A phrase for how a feature moves, and the readings after which it repeats, or 0."""
    stay = stay[np.isfinite(stay)]
    if len(stay) < 2:
        return "", 0
    centred, steps = stay - stay.mean(), np.diff(stay)
    likeness = correlate(centred, centred)[len(stay) - 1 :][: len(stay) // 3]
    peaks, _ = find_peaks(
        likeness, height=0.4 * (centred @ centred), prominence=centred @ centred / 2
    )
    cycle = int(peaks[0]) if len(peaks) else 0
    repeats = f"repeats every {format_duration(cycle * period_s)}" if cycle else "is irregular"
    return (
        f"{name} {repeats}, between {stay.min():.3g} and {stay.max():.3g}, in steps of about "
        f"{np.abs(steps).mean():.2g}, of which {(steps > 0).mean():.0%} rise"
    ), cycle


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
        is_usual = other.low <= own.median <= other.high and own.low <= other.median <= own.high
        if is_usual and not profile.is_apart:
            continue
        level = "high" if own.median > other.median else "low"
        if other.low < own.low and own.high < other.high:
            level = "in between"
        phrases.append(
            f"{name} is {level} ({own.median:.4g}, elsewhere {other.low:.4g} to {other.high:.4g})"
        )
    return ", ".join(phrases)


def _usual_hours(hours: Floats) -> str:
    """The shortest part of the day that holds nearly all of the state, if there is a short one."""
    for length in range(1, _MOST_USUAL_HOURS + 1):
        shares = np.convolve(np.tile(hours, 2), np.ones(length), "valid")[:24]
        if shares.max() >= _USUAL_HOURS_SHARE:
            start = int(shares.argmax())
            return f"mostly from {start:02}:00 to {(start + length) % 24:02}:00 UTC"
    return ""
