"""Getting the right model to each device, at a pace that the links and the budget can bear."""

import math
from typing import TYPE_CHECKING, NamedTuple

from lociq.fleet.shadow import DeviceShadow

if TYPE_CHECKING:
    from lociq.fleet.central import Central

BYTES_PER_SECOND = 8 << 20
"""The most that is handed to the broker at once, so that a fleet's downloads fit in memory."""
FIRST_RETRY_S = 15.0
SLOWEST_LINK_BYTES_PER_S = 2000
LONGEST_RETRY_S = 86400.0
HOPEFUL_TRIES = 12


class _Attempt(NamedTuple):
    part_id: int
    tries: int
    again_at: float


class Downloads:
    def __init__(self, central: "Central") -> None:
        self._central = central
        self._attempts: dict[str, _Attempt] = {}
        self._waiting: dict[str, DeviceShadow] = {}
        self._second, self._sent_bytes = -math.inf, 0

    def next_wake(self) -> float:
        return self._second + 1 if self._waiting else math.inf

    def tick(self, now: float) -> None:
        waiting, self._waiting = self._waiting, {}
        for device in waiting.values():
            if device.connected:
                self.serve(device, now)

    def serve(self, device: DeviceShadow, now: float) -> bool:
        """Send the device its model if it lacks it. Return whether new terms went with one."""
        last_keyframe, central = device.last_keyframe, self._central
        assert last_keyframe
        wanted = central.catalog.wanted(device.id, last_keyframe.group, last_keyframe.role)
        if wanted is None:
            roles = ", ".join(role.name for role in central.catalog.current.roles)
            remedy = (
                f"its --role must be one of {roles}" if roles else "leave out --group and --role"
            )
            central.complain(device, f"the model has no role {last_keyframe.role!r}; {remedy}", now)
            return False
        part = wanted.part
        attempt = self._attempts.get(device.id)
        if last_keyframe.model == part.id:
            self._attempts.pop(device.id, None)
            return False
        if not attempt or attempt.part_id != part.id:
            attempt = _Attempt(part.id, 0, now)
        blob = b"" if last_keyframe.spare_model == part.id else part.blob
        if now < attempt.again_at or not self._may_send(device, len(blob), now):
            return False
        again_at = now + _wait_s(attempt.tries, len(blob), last_keyframe.heartbeat_s)
        self._attempts[device.id] = _Attempt(part.id, attempt.tries + 1, again_at)
        central.send_model(device, part, blob, now)
        return True

    def _may_send(self, device: DeviceShadow, size: int, now: float) -> bool:
        central, tariff = self._central, device.account.tariff
        wire_bytes = tariff.downlink + size + 2 * tariff.largest_frame
        if not central.controller.affords_download(device.account, wire_bytes, now):
            central.complain(device, "its model's download does not fit the budget yet", now)
            return False
        if now >= self._second + 1:
            self._second, self._sent_bytes = now, 0
        if self._sent_bytes > BYTES_PER_SECOND:
            self._waiting[device.id] = device
            return False
        self._sent_bytes += size
        return True


def _wait_s(tries: int, size: int, heartbeat_s: float) -> float:
    """Waits double, since a device that cannot use a model asks for ever.

    At first a loss is likelier, so the next heartbeat is always answered.
    """
    download_s = size / SLOWEST_LINK_BYTES_PER_S
    longest_s = max(heartbeat_s / 2, download_s) if tries < HOPEFUL_TRIES else LONGEST_RETRY_S
    return min((FIRST_RETRY_S + download_s) * 2.0 ** min(tries, 20), longest_s)
