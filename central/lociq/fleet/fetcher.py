"""What the central asks of a device beyond its state: raw readings, and changes that it missed."""

from collections import deque
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING

from lociq.fleet.shadow import DeviceShadow
from lociq.protocol import frames

if TYPE_CHECKING:
    from lociq.fleet.central import Central

MAX_DEFERRED = 8
SPARE_PACE, SPARE_DEPTH = 0.6, 0.1
"""What can wait takes at most this share of the budget's pace, and at once of what is left."""
_HISTORY_BYTES = 2560  # a full page of changes


class Fetcher:
    def __init__(self, central: "Central") -> None:
        self._central = central
        self._requests = count(1)
        self._deferred: dict[str, deque[tuple[int, Sequence[float]]]] = {}
        self._owed_bytes, self._owed_at = 0.0, 0.0

    def fetch(self, device: DeviceShadow, times: Sequence[float], now: float) -> int | None:
        """Ask for the raw readings nearest to `times`, of which `max_fetch` are taken.

        Return the number that the `Samples` will bear, or None if the device is offline or the
        budget cannot pay. A sleeping device is asked when it next wakes. No answer is promised.
        """
        if not (device.connected and device.loaded_model):
            return None
        times = times[: frames.max_fetch(device.loaded_model.part.codebook.features)]
        request = next(self._requests)
        if device.listening:
            return request if self._ask(device, request, times, now) else None
        self._deferred.setdefault(device.id, deque(maxlen=MAX_DEFERRED)).append((request, times))
        return request

    def fetch_spare(self, device: DeviceShadow, times: Sequence[float], now: float) -> int | None:
        """As `fetch`, but only with bytes that the states can spare."""
        wire_bytes = self.fetch_bytes(device, len(times))
        if not self.can_spare(wire_bytes, now):
            return None
        if device.account.cap and not self._central.controller.affords(
            device.account, wire_bytes / SPARE_DEPTH, now
        ):
            return None
        if (request := self.fetch(device, times, now)) is not None:
            self.spend_spare(wire_bytes)
        return request

    def can_spare(self, wire_bytes: float, now: float) -> bool:
        """A leaky bucket, so that a flood of labels cannot use up a month's budget in a day."""
        controller = self._central.controller
        if not controller.allowance:
            return True
        pace = max(controller.allowance.pace(controller.outlook, now), 0.0)
        repaid = SPARE_PACE * pace * (now - self._owed_at)
        self._owed_bytes, self._owed_at = max(self._owed_bytes - repaid, 0.0), now
        left = controller.allowance.left(controller.outlook, now)
        # A debt is repaid before the next, so one large item may go beyond the depth.
        return self._owed_bytes <= SPARE_DEPTH * left and wire_bytes <= SPARE_PACE * left

    def spend_spare(self, wire_bytes: float) -> None:
        self._owed_bytes += wire_bytes

    def is_deferred(self, device: DeviceShadow) -> bool:
        """Whether a fetch waits for the device to wake."""
        return device.id in self._deferred

    def fetch_bytes(self, device: DeviceShadow, readings: int) -> int:
        """The most that fetching so many readings costs, both ways."""
        features = device.loaded_model.part.codebook.features if device.loaded_model else 0
        tariff = device.account.tariff
        return tariff.downlink + tariff.uplink + 20 + readings * (4 * features + 10)

    def catch_up(self, device: DeviceShadow, now: float) -> None:
        """The device has just spoken, so it is listening."""
        for request, times in self._deferred.pop(device.id, ()):
            self._ask(device, request, times, now)
        if device.missing:
            span, tariff = device.missing[0], device.account.tariff
            stamps = span.through.seq - span.after.seq
            size = 10 * stamps if span.through.epoch == span.after.epoch else _HISTORY_BYTES
            wire_bytes = tariff.downlink + tariff.uplink + 30 + min(size, _HISTORY_BYTES)
            # History must not take the bytes that the present needs.
            if self._central.controller.affords(device.account, 4 * wire_bytes, now):
                self._central.controller.reserve(device.account, wire_bytes, now)
                self._central.send(device, span, now)

    def _ask(self, device: DeviceShadow, request: int, times: Sequence[float], now: float) -> bool:
        wire_bytes = self.fetch_bytes(device, len(times))
        if not self._central.controller.reserve(device.account, wire_bytes, now):
            return False
        ages_ms = tuple(max(round(1000 * (now - at)), 0) for at in times)
        self._central.send(device, frames.Fetch(request, ages_ms), now)
        return True
