"""A few readings at random, since those that devices choose to send are a biased sample."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.fleet.host import PluginHost
from lociq.plugins.labels.finder import Finder
from lociq.plugins.labels.search import Search

READINGS_PER_AUDIT = 4
AUDITED_SHARE = 0.01
MOST_SUBJECTS = 10
"""A larger fleet is audited no more than one of this size."""
LEAST_PAUSE_S = 1.0


class Auditor:
    def __init__(
        self,
        host: PluginHost,
        kind: str,
        finder: Finder,
        take: Callable[[str, Readings, float], None],
    ) -> None:
        """`take` is told a subject, its readings and the time."""
        self.wake_at = math.inf
        self._host, self._kind, self._finder, self._take = host, kind, finder, take
        self._random = np.random.default_rng(0)

    def arm(self, now: float) -> None:
        """A device has spoken. Audits pause while none is there, as in a gap of a replay."""
        if self.wake_at == math.inf:
            self.wake_at = now + self._span_s

    def tick(self, now: float) -> None:
        devices = (d for d in self._host.devices.values() if d.kind == self._kind)
        subjects = sorted({d.subject for d in devices if d.connected and d.takes_readings})
        self.wake_at = math.inf
        if not subjects:
            return
        self.wake_at = now + max(self._span_s / min(len(subjects), MOST_SUBJECTS), LEAST_PAUSE_S)
        subject = subjects[self._random.integers(len(subjects))]
        if subject not in self._finder.waiting:  # labels come first
            times = now - self._span_s * self._random.random(READINGS_PER_AUDIT)
            self._finder.add(Search(subject, np.sort(times), partial(self._found, subject)), now)

    def _found(self, subject: str, times: Floats, rows: Readings, now: float) -> None:
        if len(rows):
            self._take(subject, rows, now)

    @property
    def _span_s(self) -> float:
        return READINGS_PER_AUDIT / AUDITED_SHARE * self._host.plans[self._kind].current.period_s
