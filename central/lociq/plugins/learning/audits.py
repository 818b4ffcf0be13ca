"""A few readings at random, since those that devices choose to send are a biased sample."""

import math
from typing import TYPE_CHECKING

import numpy as np

from lociq.fleet.layout import subject_of
from lociq.plugins.labels.finder import Finder
from lociq.plugins.labels.search import Search

if TYPE_CHECKING:
    from lociq.fleet.central import Central

READINGS_PER_AUDIT = 4
AUDITED_SHARE = 0.01
MOST_SUBJECTS = 10
"""A larger fleet is audited no more than one of this size."""
LEAST_PAUSE_S = 1.0


class Auditor:
    def __init__(self, central: "Central", finder: Finder) -> None:
        self.wake_at = math.inf
        self._central, self._finder = central, finder
        self._random = np.random.default_rng(0)

    def arm(self, now: float) -> None:
        """A device has spoken. Audits rest while none is there, as in a gap of a replay."""
        if self.wake_at == math.inf:
            self.wake_at = now + self._span_s

    def tick(self, now: float) -> None:
        devices = self._central.devices.values()
        subjects = sorted({subject_of(d) for d in devices if d.connected and d.takes_readings})
        self.wake_at = math.inf
        if not subjects:
            return
        self.wake_at = now + max(self._span_s / min(len(subjects), MOST_SUBJECTS), LEAST_PAUSE_S)
        subject = subjects[self._random.integers(len(subjects))]
        if subject not in self._finder.waiting:  # labels come first
            times = now - self._span_s * self._random.random(READINGS_PER_AUDIT)
            self._finder.add(Search(subject, np.sort(times), None), now)

    @property
    def _span_s(self) -> float:
        return READINGS_PER_AUDIT / AUDITED_SHARE * self._central.catalog.current.period_s
