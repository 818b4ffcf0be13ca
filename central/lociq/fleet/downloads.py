"""Getting the right model to each device. The central offers it, and the device asks for pieces."""

import math
from typing import NamedTuple

from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.protocol import frames
from lociq.protocol.packets import MAX_PIECE_BYTES

BYTES_PER_SECOND = 8 << 20
"""The most that is offered unasked, so that a fleet's downloads fit in the broker's memory."""
FIRST_RETRY_S = 15.0
SLOWEST_LINK_BYTES_PER_S = 2000
LONGEST_RETRY_S = 86400.0
QUICK_TRIES = 12
_DATAGRAM_PIECE_BYTES, _STREAM_PIECE_BYTES, _PIECE_FIELD_BYTES = 1000, 16_000, 32


class _Offer(NamedTuple):
    part_id: int
    tries: int
    again_at: float


_AFRESH = _Offer(0, 0, -math.inf)


class Downloads:
    def __init__(self) -> None:
        self._offers: dict[str, _Offer] = {}
        self._waiting: dict[str, DeviceShadow] = {}
        self._busy_until: dict[str, float] = {}
        """By link: for so long it is taken to be downloading, so no offer is repeated."""
        self._second, self._offered_bytes = -math.inf, 0

    def next_wake(self) -> float:
        return self._second + 1 if self._waiting else math.inf

    def take_waiting(self) -> list[DeviceShadow]:
        """Those whose offer had to wait for the next second."""
        waiting, self._waiting = self._waiting, {}
        return list(waiting.values())

    def forget(self, device: DeviceShadow) -> None:
        self._offers.pop(device.id, None)
        self._waiting.pop(device.id, None)

    def offer_afresh(self, device: DeviceShadow) -> None:
        """It may have started anew, and have forgotten the offer."""
        self._offers[device.id] = _AFRESH

    def offer(self, device: DeviceShadow, now: float) -> frames.ModelOffer | None:
        """Of the wanted model, which the device lacks, if it is time to say so again."""
        assert device.wanted
        part, link, last = device.wanted.part, device.link, self._offers.get(device.id)
        size = 0 if device.spare_model == part.id else len(part.blob) // len(link.devices)
        tries = last.tries if last and last.part_id == part.id else 0
        if last and tries and now < max(last.again_at, self._busy_until.get(link.id, 0.0)):
            return None
        if last is not _AFRESH and not self._has_room(device, size, now):
            return None
        again_at = now + _wait_s(tries, size, link.heartbeat_s)
        self._offers[device.id] = _Offer(part.id, tries + 1, again_at)
        return frames.ModelOffer(part.id, len(part.blob))

    def piece(
        self, device: DeviceShadow, asked: frames.WantPiece, now: float
    ) -> frames.Piece | frames.ModelOffer | None:
        """The device has paid for it. If it is after the wrong model, it is told the right one."""
        if not (model := device.wanted or device.loaded_model):
            return None
        part, link = model.part, device.link
        self._offers[device.id] = _Offer(part.id, 1, now + link.heartbeat_s)
        if asked.model != part.id:
            return frames.ModelOffer(part.id, len(part.blob))
        end = asked.offset + min(asked.length, MAX_PIECE_BYTES)
        self._busy_until.pop(link.id, None)
        if link.is_site and end < len(part.blob):
            self._busy_until[link.id] = now + link.heartbeat_s
        return frames.Piece(part.id, asked.offset, part.blob[asked.offset : end])

    def _has_room(self, device: DeviceShadow, size: int, now: float) -> bool:
        if now >= self._second + 1:
            self._second, self._offered_bytes = now, 0
        if self._offered_bytes > BYTES_PER_SECOND and device.listening:
            self._waiting[device.id] = device
            return False
        self._offered_bytes += size
        return True


def download_bytes(device: DeviceShadow, model: Model, spare: bool = True) -> int:
    """With the offer and the device's answer. With `spare`, a model that it holds is not sent."""
    account, running = device.account, device.running_model
    part = next((role.part for role in model.roles if role.name == device.role), None)
    is_held = part and spare and part.id in (running, device.spare_model)
    size = len(part.blob) if part and not is_held else 0
    pieces = -(-size // (_DATAGRAM_PIECE_BYTES if device.link.datagram else _STREAM_PIECE_BYTES))
    exchange_bytes = account.costs.uplink_bytes + account.costs.downlink_bytes + _PIECE_FIELD_BYTES
    total = size + (pieces + 1) * exchange_bytes
    # A site downloads it once for all its devices.
    return total // len(device.link.devices) + 2 * _PIECE_FIELD_BYTES if device.site else total


def _wait_s(tries: int, size: int, heartbeat_s: float) -> float:
    """Waits double, since a device that cannot use a model would be offered it for ever.

    At first a loss is likelier, so the next heartbeat is always answered.
    """
    download_s = size / SLOWEST_LINK_BYTES_PER_S
    longest_s = max(heartbeat_s / 2, download_s) if tries < QUICK_TRIES else LONGEST_RETRY_S
    return min((FIRST_RETRY_S + download_s) * 2.0 ** min(tries, 20), longest_s)
