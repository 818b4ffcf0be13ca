"""What the central asks of a device beyond its state. Each request is approved by the budget.

No answer is promised. A request for readings to a device that hears only answers waits for its
next packet.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from lociq.budget.controller import BudgetController
from lociq.budget.purpose import Purpose
from lociq.fleet.downlink import Downlinks
from lociq.fleet.shadow import DeviceShadow, LinkShadow
from lociq.protocol import frames
from lociq.protocol.packets import max_fetch
from lociq.protocol.runs import run_bytes

MAX_DEFERRED = 8
_REQUEST_BYTES, _FIELD_BYTES = 20, 10

_Request = Callable[[float], frames.Downlink]
"""It is made only when it is sent, as it counts ages from that moment."""


class Fetcher:
    def __init__(self, controller: BudgetController, downlinks: Downlinks) -> None:
        self._controller, self._downlinks = controller, downlinks
        self._numbers = count(1)
        self.deferred: dict[str, dict[DeviceShadow, deque[_Request]]] = {}
        """By link."""

    def ask(
        self, device: DeviceShadow, vectors: int, components: Sequence[int], now: float
    ) -> bool:
        """Ask for more boolean vectors and values of the present reading, under `pull`."""
        return self._send_now(device, frames.Ask(vectors, bytes(components)), Purpose.ASK, now)

    def poll(self, device: DeviceShadow, now: float, surplus: bool = False) -> bool:
        """Ask for the device's present view. With `surplus`, only for bytes that are left over."""
        purpose = Purpose.SURPLUS if surplus else Purpose.POLL
        return self._send_now(device, frames.Poll(), purpose, now)

    def fetch(
        self, device: DeviceShadow, times: Sequence[float], now: float, can_wait: bool = False
    ) -> int | None:
        """Ask for the raw readings nearest to `times`, of which `max_fetch` are taken.

        Return the number that the `Samples` will bear, or None if the device is offline or the
        budget cannot pay.
        """
        times, number = times[: max_fetch(device.features)], next(self._numbers)
        purpose = Purpose.SAMPLE if can_wait else Purpose.FETCH
        request, wire_bytes = partial(_fetch, number, times), self.fetch_bytes(device, len(times))
        return number if self._send_soon(device, request, purpose, wire_bytes, now) else None

    def sample(
        self,
        device: DeviceShadow,
        run_readings: int,
        even_runs: int,
        unusual_runs: int,
        now: float,
        oldest_s: int = 0,
        newest_s: int = 0,
        step_readings: int = 0,
    ) -> bool:
        """Ask for packed runs from the device's ring. Each comes to the plug-ins' `on_run`."""
        runs = even_runs, unusual_runs
        frame = frames.SampleRequest(
            next(self._numbers), run_readings, *runs, oldest_s, newest_s, step_readings
        )
        each_bytes = run_bytes(run_readings, device.features) + 2 * _FIELD_BYTES
        wire_bytes = self.fetch_bytes(device, 0) + sum(runs) * each_bytes
        return self._send_soon(device, lambda now: frame, Purpose.SAMPLE, wire_bytes, now)

    def poll_bytes(self, device: DeviceShadow) -> float:
        """What a poll and its answer usually cost."""
        return device.account.costs.downlink_bytes + 2 + device.account.packet_bytes

    def fetch_bytes(self, device: DeviceShadow, readings: int) -> int:
        """The most that fetching so many readings costs, both ways."""
        costs = device.account.costs
        overhead = costs.downlink_bytes + costs.uplink_bytes + _REQUEST_BYTES
        return overhead + readings * (4 * device.features + _FIELD_BYTES)

    def is_deferred(self, device: DeviceShadow) -> bool:
        """Whether a request waits for the device's next packet."""
        return device in self.deferred.get(device.link.id, ())

    def catch_up(self, link: LinkShadow, now: float) -> None:
        """The link has just spoken, and has requests waiting."""
        for device in list(self.deferred[link.id]):
            if device.number is not None and self._downlinks.has_room(link):
                for request in self.deferred[link.id][device]:
                    self._downlinks.queue(device, request(now))
                self.forget(device)

    def forget(self, device: DeviceShadow) -> None:
        if (waiting := self.deferred.get(device.link.id)) is not None:
            waiting.pop(device, None)
            if not waiting:
                del self.deferred[device.link.id]

    def _send_now(
        self, device: DeviceShadow, frame: frames.Downlink, purpose: Purpose, now: float
    ) -> bool:
        return self._reaches(device) and self._send_soon(
            device, lambda now: frame, purpose, self.poll_bytes(device), now
        )

    def _send_soon(
        self,
        device: DeviceShadow,
        request: _Request,
        purpose: Purpose,
        wire_bytes: float,
        now: float,
    ) -> bool:
        if not (device.connected and device.features):
            return False
        if not self._controller.approve(purpose, wire_bytes, now, device.account):
            return False
        if self._reaches(device):
            self._downlinks.queue(device, request(now))
            self._downlinks.flush(device.link, now)
        else:
            waiting = self.deferred.setdefault(device.link.id, {})
            waiting.setdefault(device, deque(maxlen=MAX_DEFERRED)).append(request)
        return True

    def _reaches(self, device: DeviceShadow) -> bool:
        is_addressable = device.number is not None or not device.link.is_site
        return is_addressable and self._downlinks.reaches(device.link)


def _fetch(number: int, times: Sequence[float], now: float) -> frames.Fetch:
    return frames.Fetch(number, tuple(max(round(1000 * (now - at)), 0) for at in times))
