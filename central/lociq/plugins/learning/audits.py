"""A few readings at random, since those that devices choose to send are a biased sample."""

import math
from collections.abc import Callable, Iterable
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
        take: Callable[[str, Readings, bool, float], None],
    ) -> None:
        """`take` is told a subject, its readings, whether it was drawn at random, and the time."""
        self.wake_at = math.inf
        self._host, self._kind, self._finder, self._take = host, kind, finder, take
        self._random = np.random.default_rng(0)
        self._at_random = True
        """Of the last audit."""

    def arm(self, now: float) -> None:
        """A device has spoken. Audits pause while none is there, as in a gap of a replay."""
        if self.wake_at == math.inf:
            self.wake_at = now + self._span_s

    def tick(self, suspects: Iterable[str], now: float) -> None:
        """Every other audit goes to the first of the `suspects` that is there, if any is."""
        devices = (d for d in self._host.devices.values() if d.kind == self._kind)
        subjects = sorted({d.subject for d in devices if d.connected and d.takes_readings})
        self.wake_at = math.inf
        if not subjects:
            return
        self.wake_at = now + max(self._span_s / min(len(subjects), MOST_SUBJECTS), LEAST_PAUSE_S)
        suspect = next((name for name in suspects if name in subjects), None)
        self._at_random = not (self._at_random and suspect and len(subjects) > 1)
        subject = subjects[self._random.integers(len(subjects))]
        subject = subject if self._at_random or not suspect else suspect
        if subject not in self._finder.waiting:  # labels come first
            times = now - self._span_s * self._random.random(READINGS_PER_AUDIT)
            done = partial(self._found, subject, self._at_random)
            self._finder.add(Search(subject, np.sort(times), done), now)

    def _found(
        self, subject: str, at_random: bool, times: Floats, rows: Readings, now: float
    ) -> None:
        if len(rows):
            self._take(subject, rows, at_random, now)

    @property
    def _span_s(self) -> float:
        return READINGS_PER_AUDIT / AUDITED_SHARE * self._host.plans[self._kind].current.period_s
