"""What the central asks of a device beyond its state. Each request is approved by the budget."""

from collections import deque
from collections.abc import Sequence
from itertools import count

from lociq.budget.controller import BudgetController
from lociq.budget.purpose import Purpose
from lociq.fleet.outbox import Outbox
from lociq.fleet.shadow import DeviceShadow
from lociq.protocol import frames

MAX_DEFERRED = 8
_HISTORY_BYTES = 2560  # a full page of changes


class Fetcher:
    def __init__(self, controller: BudgetController, outbox: Outbox) -> None:
        self._controller, self._outbox = controller, outbox
        self._requests = count(1)
        self._deferred: dict[str, deque[tuple[int, Sequence[float]]]] = {}

    def ask(
        self, device: DeviceShadow, vectors: int, components: Sequence[int], now: float
    ) -> bool:
        """Ask for more boolean vectors and values of the present reading, under `pull`."""
        frame = frames.Ask(device.position, vectors, tuple(components))
        return self._request(
            device, frame, Purpose.ASK, 2 * device.account.tariff.largest_frame, now
        )

    def poll(self, device: DeviceShadow, now: float, surplus: bool = False) -> bool:
        """Ask for the device's present view. With `surplus`, only for bytes that are left over."""
        tariff = device.account.tariff
        if surplus:
            return self._request(
                device, frames.Poll(), Purpose.SURPLUS, 2 * tariff.largest_frame, now
            )
        return self._request(device, frames.Poll(), Purpose.POLL, tariff.downlink + 1, now)

    def fetch(
        self, device: DeviceShadow, times: Sequence[float], now: float, can_wait: bool = False
    ) -> int | None:
        """Ask for the raw readings nearest to `times`, of which `max_fetch` are taken.

        Return the number that the `Samples` will bear, or None if the device is offline or the
        budget cannot pay. A sleeping device is asked when it next wakes. No answer is promised.
        """
        if not (device.connected and device.loaded_model):
            return None
        times = times[: frames.max_fetch(device.loaded_model.part.codebook.features)]
        if can_wait or device.listening:
            purpose = Purpose.SAMPLE if can_wait else Purpose.FETCH
            wire_bytes = self.fetch_bytes(device, len(times))
            if not self._controller.approve(purpose, wire_bytes, now, device.account):
                return None
        request = next(self._requests)
        if device.listening:
            self._outbox.send(device, _fetch_frame(request, times, now), now)
        else:
            waiting = self._deferred.setdefault(device.id, deque(maxlen=MAX_DEFERRED))
            waiting.append((request, times))
        return request

    def is_deferred(self, device: DeviceShadow) -> bool:
        """Whether a fetch waits for the device to wake."""
        return device.id in self._deferred

    def forget(self, device: DeviceShadow) -> None:
        self._deferred.pop(device.id, None)

    def fetch_bytes(self, device: DeviceShadow, readings: int) -> int:
        """The most that fetching so many readings costs, both ways."""
        features = device.loaded_model.part.codebook.features if device.loaded_model else 0
        tariff = device.account.tariff
        return tariff.downlink + tariff.uplink + 20 + readings * (4 * features + 10)

    def catch_up(self, device: DeviceShadow, now: float) -> None:
        """The device has just spoken, so it is listening."""
        for request, times in self._deferred.pop(device.id, ()):
            wire_bytes = self.fetch_bytes(device, len(times))
            self._request(device, _fetch_frame(request, times, now), Purpose.FETCH, wire_bytes, now)
        if device.missing:
            span, tariff = device.missing[0], device.account.tariff
            stamps = span.through.seq - span.after.seq
            size = 10 * stamps if span.through.epoch == span.after.epoch else _HISTORY_BYTES
            wire_bytes = tariff.downlink + tariff.uplink + 30 + min(size, _HISTORY_BYTES)
            self._request(device, span, Purpose.HISTORY, wire_bytes, now)

    def _request(
        self,
        device: DeviceShadow,
        frame: frames.Downlink,
        purpose: Purpose,
        wire_bytes: int,
        now: float,
    ) -> bool:
        if approved := self._controller.approve(purpose, wire_bytes, now, device.account):
            self._outbox.send(device, frame, now)
        return approved

    # The former interface, until its callers have moved.

    def fetch_spare(self, device: DeviceShadow, times: Sequence[float], now: float) -> int | None:
        return self.fetch(device, times, now, can_wait=True)

    def can_spare(self, wire_bytes: float, now: float) -> bool:
        return self._controller.can_spare(wire_bytes, now)

    def spend_spare(self, wire_bytes: float) -> None:
        self._controller.spend_spare(wire_bytes)


def _fetch_frame(request: int, times: Sequence[float], now: float) -> frames.Fetch:
    return frames.Fetch(request, tuple(max(round(1000 * (now - at)), 0) for at in times))
