"""Asking a device for raw readings on behalf of a request, on the central's thread."""

from collections.abc import Callable, Sequence

from fastapi import HTTPException

from lociq.fleet.central import Central
from lociq.fleet.events import Notice, Samples
from lociq.fleet.shadow import DeviceShadow
from lociq.service.live import LiveCentral
from lociq.service.web.fields import look_up

MAX_AWAITED = 256

_Answered = Callable[[Samples], object]


class Fetches:
    def __init__(self, live: LiveCentral) -> None:
        self._fetcher = live.central.fetcher
        self._awaited: dict[tuple[str, int], _Answered] = {}
        live.listeners.append(self._hear)

    def ask(self, device: DeviceShadow, times: list[float], now: float, then: _Answered) -> None:
        if not (device.connected and device.features):
            lack = "has yet to tell its columns" if device.connected else "is offline"
            raise HTTPException(409, f"{device.id} {lack}, so it cannot be asked")
        if (request := self._fetcher.fetch(device, times, now)) is None:
            cost = self._fetcher.fetch_bytes(device, len(times))
            raise HTTPException(409, f"the budget cannot spare {cost} bytes now; raise --budget")
        self._awaited[device.id, request] = then
        if len(self._awaited) > MAX_AWAITED:
            del self._awaited[next(iter(self._awaited))]

    def _hear(self, event: Samples | Notice) -> None:
        if isinstance(event, Samples) and (event.device, event.request) in self._awaited:
            self._awaited.pop((event.device, event.request))(event)


def device_named(central: Central, name: str) -> DeviceShadow:
    if not isinstance(device := look_up(central, name), DeviceShadow):
        raise HTTPException(409, "a group has no reading of its own; ask its members")
    return device


def names_fetched(device: DeviceShadow) -> Sequence[str]:
    return device.loaded_model.part.features if device.loaded_model else device.columns
