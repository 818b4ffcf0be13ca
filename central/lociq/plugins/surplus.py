"""Spending what `push` leaves over on the sources whose state is least sure."""

import math

from lociq.fleet.host import PluginHost
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.inference import selection

DOUBTFUL_ALPHA = 0.6
WAIT_READINGS = 16
"""A poll is answered from all the readings since the last frame, so it needs a few."""


class Surplus(Plugin):
    """While the budget has slack, polls each source with a narrow margin once, lowest Q first.

    Asking again would bring the same doubt: it is then the readings', not the central's.
    """

    def start(self, host: PluginHost, now: float) -> None:
        super().start(host, now)
        self._doubtful: dict[str, tuple[float, float]] = {}
        """By device: its Q, and since when."""
        self._polled: set[str] = set()
        self._wake_at = now + self._wait_s

    @property
    def _wait_s(self) -> float:
        return max(WAIT_READINGS * self.host.catalog.period_s, 1.0)

    def next_wake(self) -> float:
        return self._wake_at

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        evidence, reference = device.evidence, device.evidence.reference
        self._doubtful.pop(device.id, None)
        if device.id in self._polled:
            self._polled.remove(device.id)
        elif evidence.confidence < (1 + DOUBTFUL_ALPHA) / 2 and reference and not device.group:
            assert evidence.score is not None
            if (alpha := float(selection.margin(evidence.score))) < DOUBTFUL_ALPHA:
                units = len(reference.values) + reference.vectors
                self._doubtful[device.id] = selection.quality(alpha, units), now
        if self._wake_at == math.inf:
            self._wake_at = now + self._wait_s

    def tick(self, now: float) -> None:
        host = self.host
        due = [(q, name) for name, (q, at) in self._doubtful.items() if now - at >= self._wait_s]
        for _, name in sorted(due) if host.has_slack else ():
            device = host.devices[name]
            del self._doubtful[name]
            can_answer = device.listening and device.evidence.current
            if can_answer and host.poll(device, now, surplus=True):
                self._polled.add(name)
        active = any(device.active for device in host.devices.values())
        self._wake_at = now + self._wait_s if active else math.inf

    def on_retire(self, subject: str, now: float) -> None:
        self._doubtful.pop(subject, None)
