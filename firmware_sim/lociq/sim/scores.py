"""A series of states against the truth. Everything is weighed by time, and never by rows."""

from typing import NamedTuple, Self

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask
from lociq.sim.series import NO_STATE, StateSeries
from lociq.traces.trace import UNLABELLED

DAY_S = 86400


class Detection(NamedTuple):
    changes: int
    """Of the label, from one labelled row of a source to its next."""
    missed: int
    """The central never showed the new state, or showed it only by never having left it."""
    median_delay_s: float | None
    p90_delay_s: float | None
    false_changes: int
    """The central went over to a state that was wrong."""
    false_changes_per_day: float | None


class FaultDetection(NamedTuple):
    """For a model of health, whose alarm is the status `unknown`."""

    faults: int
    found: int
    median_delay_s: float | None
    longest_delay_s: float | None
    false_alarms: int
    """Those that began while the machine was healthy. Without labels, it always is."""
    false_alarms_per_day: float | None
    false_alarm_share: float | None
    """Of the healthy time."""


class Spans(NamedTuple):
    """The time that was played, cut wherever the label or the state changes."""

    source: Ints
    start_s: Floats
    seconds: Floats
    label: Ints
    truth: Ints
    """The state that would be right."""
    state: Ints

    @classmethod
    def of(cls, labels: StateSeries, right_states: Ints, series: StateSeries) -> Self:
        """`right_states` has an entry for each label. Where there are any labels, the time without
        one is left out."""
        is_news = _starts(series.starts.real, series.states)
        cuts = np.union1d(labels.starts, series.starts[is_news])
        (label, is_on), state = labels.at(cuts), series.at(cuts)[0]
        kept = (is_on > 0) & (label >= (0 if labels.states.max() >= 0 else UNLABELLED))
        seconds = np.diff(cuts.imag, append=0)[kept]
        source, label = cuts.real[kept].astype(np.int64), label[kept]
        truth = np.append(right_states, UNLABELLED)[label]
        return cls(source, cuts.imag[kept], seconds, label, truth, state[kept])

    @property
    def is_labelled(self) -> bool:
        return bool(self.label[0] != UNLABELLED)

    def share(self, chosen: Mask) -> float:
        return float(self.seconds[chosen].sum() / self.seconds.sum())

    @property
    def accuracy(self) -> float | None:
        return self.share(self.state == self.truth) if self.is_labelled else None

    def seconds_by_label(self, only_right: bool = False) -> Floats:
        weights = self.seconds * (self.state == self.truth) if only_right else self.seconds
        return np.asarray(np.bincount(self.label, weights) if self.is_labelled else (), float)

    def totals(self, states: Ints, state: int) -> tuple[float, int]:
        """The hours and the starts of one of `states`. A run goes on through time in no state."""
        known = states != NO_STATE
        starts = _starts(self.source[known], states[known]) & (states[known] == state)
        return float(self.seconds[states == state].sum() / 3600), int(starts.sum())

    def detection(self) -> Detection:
        if not self.is_labelled:
            return Detection(0, 0, None, None, 0, None)
        goes_on, right = ~_starts(self.source), self.state == self.truth
        starts, first_hits, is_hit = _first_hits(_starts(self.source, self.label), right)
        moved = goes_on & _starts(self.state)
        # An answer that came early, during the state before, counts as one without delay.
        shown_since = np.maximum.accumulate(moved * np.arange(len(moved)))
        caught = goes_on[starts] & is_hit
        caught[caught] = shown_since[first_hits[caught]] > np.roll(starts, 1)[caught]
        delays_s = self.start_s[first_hits[caught]] - self.start_s[starts[caught]]
        changes = int(goes_on[starts].sum())
        false = int((moved & ~right & (self.state != NO_STATE)).sum())
        per_day = float(false * DAY_S / self.seconds.sum())
        median_s, p90_s = _quantiles(delays_s, 0.5, 0.9)
        return Detection(changes, changes - len(delays_s), median_s, p90_s, false, per_day)

    def fault_detection(self, alarm: int) -> FaultDetection:
        faulty, alarmed = self.truth == alarm, self.state == alarm
        starts, first_hits, is_hit = _first_hits(_starts(self.source, self.label), alarmed)
        found = faulty[starts] & is_hit
        delays_s = self.start_s[first_hits[found]] - self.start_s[starts[found]]
        false = int((_starts(self.source, self.state) & alarmed & ~faulty).sum())
        per_day = share = None
        if healthy_s := float(self.seconds[~faulty].sum()):
            per_day = false * DAY_S / healthy_s
            share = float(self.seconds[alarmed & ~faulty].sum()) / healthy_s
        median_s, longest_s = _quantiles(delays_s, 0.5, 1)
        faults = int(faulty[starts].sum())
        return FaultDetection(faults, len(delays_s), median_s, longest_s, false, per_day, share)


def _starts(*columns: Ints | Floats) -> Mask:
    """Where a run of equal values begins, in any of the columns."""
    changed = [np.diff(column, prepend=column[:1] - 1) != 0 for column in columns]
    return np.asarray(np.any(changed, axis=0))


def _first_hits(is_start: Mask, is_hit: Mask) -> tuple[Ints, Ints, Mask]:
    """For each run: its start, the first hit from there on, and whether that is within the run."""
    starts, hits = np.flatnonzero(is_start), np.append(np.flatnonzero(is_hit), len(is_hit))
    first_hits = hits[hits.searchsorted(starts)]
    return starts, first_hits, first_hits < np.append(starts[1:], len(is_hit))


def _quantiles(delays_s: Floats, *shares: float) -> list[float | None]:
    if not len(delays_s):
        return [None] * len(shares)
    return [*np.quantile(delays_s, shares, method="higher").round(3).tolist()]
