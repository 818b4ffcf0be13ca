"""Spending what `push` leaves over on the sources whose state is least sure."""

import math
from typing import TYPE_CHECKING

from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.inference import selection
from lociq.protocol.frames import Poll

if TYPE_CHECKING:
    from lociq.fleet.central import Central

DOUBTFUL_ALPHA = 0.6
WAIT_READINGS = 16
"""A poll is answered from all the readings since the last frame, so it needs a few."""


class Surplus(Plugin):
    """While the budget has slack, polls each source with a narrow margin once, lowest Q first.

    Asking again would bring the same doubt: it is then the readings', not the central's.
    """

    def start(self, central: "Central", now: float) -> None:
        super().start(central, now)
        central.controller.keeps_pool = True
        self._doubtful: dict[str, tuple[float, float]] = {}
        """By device: its Q, and since when."""
        self._polled: set[str] = set()
        self._wake_at = now + self._wait_s

    @property
    def _wait_s(self) -> float:
        return max(WAIT_READINGS * self.central.catalog.current.period_s, 1.0)

    def next_wake(self) -> float:
        return self._wake_at

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        self._doubtful.pop(device.id, None)
        if device.id in self._polled:
            self._polled.remove(device.id)
        elif device.confidence < (1 + DOUBTFUL_ALPHA) / 2 and device.reference and not device.group:
            assert device.score is not None
            alpha = float(selection.margin(device.score))
            if alpha < DOUBTFUL_ALPHA:
                units = len(device.reference.values) + device.reference.vectors
                self._doubtful[device.id] = selection.quality(alpha, units), now
        if self._wake_at == math.inf:
            self._wake_at = now + self._wait_s

    def tick(self, now: float) -> None:
        central, controller = self.central, self.central.controller
        due = [(q, name) for name, (q, at) in self._doubtful.items() if now - at >= self._wait_s]
        for _, name in sorted(due) if controller.slack else ():
            device = central.devices[name]
            del self._doubtful[name]
            cost = 2 * device.account.tariff.largest_frame
            if (
                device.listening
                and device.current
                and controller.reserve(device.account, cost, now)
            ):
                self._polled.add(name)
                central.send(device, Poll(), now)
        self._wake_at = now + self._wait_s if controller.outlook.readings_per_s else math.inf
