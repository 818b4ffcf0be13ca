"""Getting the right model to each device, at a pace that the links and the budget can bear."""

import math
from typing import NamedTuple

from lociq.budget.controller import BudgetController
from lociq.budget.costs import LinkProfile, link_costs
from lociq.budget.purpose import Purpose
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Send
from lociq.fleet.outbox import Outbox
from lociq.fleet.reporter import Reporter
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.protocol import frames
from lociq.protocol.part import DevicePart

BYTES_PER_SECOND = 8 << 20
"""The most that is handed to the broker at once, so that a fleet's downloads fit in memory."""
FIRST_RETRY_S = 15.0
SLOWEST_LINK_BYTES_PER_S = 2000
LONGEST_RETRY_S = 86400.0
QUICK_TRIES = 12
BUDGET_PROBLEM = "its model's download does not fit the budget yet"


class _Attempt(NamedTuple):
    part_id: int
    tries: int
    again_at: float


class Downloads:
    def __init__(
        self, catalog: Catalog, controller: BudgetController, outbox: Outbox, reporter: Reporter
    ) -> None:
        self._catalog, self._controller = catalog, controller
        self._outbox, self._reporter = outbox, reporter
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

    def forget(self, device: DeviceShadow) -> None:
        self._attempts.pop(device.id, None)
        self._waiting.pop(device.id, None)

    def serve(self, device: DeviceShadow, now: float) -> bool:
        """Send the device its model if it lacks it. Return whether new terms went with one."""
        last_keyframe = device.last_keyframe
        assert last_keyframe
        wanted = self._catalog.wanted(device)
        device.problems.pop("model", None)
        if wanted is None:
            self._reporter.set_problem(device, "model", self._catalog.obstacle(device), now)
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
        self._send(device, part, blob, now)
        return True

    def _send(self, device: DeviceShadow, part: DevicePart, blob: bytes, now: float) -> None:
        account, controller = device.account, self._controller
        assert device.last_keyframe
        self._outbox.touched[device.id] = device
        controller.charge(account, account.tariff.downlink + len(blob) + 20, False, now)
        profile = LinkProfile.of(device.id, device.last_keyframe)
        controller.record(account, account.terms, link_costs(profile, part, controller.settings))
        terms = controller.opening_terms(account, now)
        frame = frames.NewModel(device.position, terms, part.id, blob)
        self._outbox.events.append(Send(device.id, frame, frames.encode(frame)))

    def _may_send(self, device: DeviceShadow, size: int, now: float) -> bool:
        tariff = device.account.tariff
        wire_bytes = tariff.downlink + size + 2 * tariff.largest_frame
        if not self._controller.approve(Purpose.DOWNLOAD, wire_bytes, now, device.account):
            self._reporter.set_problem(device, "model", BUDGET_PROBLEM, now)
            return False
        if now >= self._second + 1:
            self._second, self._sent_bytes = now, 0
        if self._sent_bytes > BYTES_PER_SECOND:
            self._waiting[device.id] = device
            return False
        self._sent_bytes += size
        return True


def download_bytes(device: DeviceShadow, model: Model, spare: bool = True) -> int:
    """With the device's answer. With `spare`, a model that it still holds is not counted."""
    last_keyframe, tariff = device.last_keyframe, device.account.tariff
    assert last_keyframe
    part = next((role.part for role in model.roles if role.name == device.role), None)
    held = part is None or (spare and part.id in (last_keyframe.model, last_keyframe.spare_model))
    return tariff.downlink + tariff.largest_frame + (len(part.blob) if part and not held else 0)


def _wait_s(tries: int, size: int, heartbeat_s: float) -> float:
    """Waits double, since a device that cannot use a model asks for ever.

    At first a loss is likelier, so the next heartbeat is always answered.
    """
    download_s = size / SLOWEST_LINK_BYTES_PER_S
    longest_s = max(heartbeat_s / 2, download_s) if tries < QUICK_TRIES else LONGEST_RETRY_S
    return min((FIRST_RETRY_S + download_s) * 2.0 ** min(tries, 20), longest_s)
