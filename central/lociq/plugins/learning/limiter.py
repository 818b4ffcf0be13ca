"""What rollouts may cost. It holds even where no budget counts downloads."""

from typing import TYPE_CHECKING

from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model

if TYPE_CHECKING:
    from lociq.fleet.central import Central

RAW_SHARE = 0.08
"""Downloads earn this share of what sending every raw reading would have cost."""
SAVED_ROLLOUTS = 4
"""The most that is saved up, in downloads of the frozen model. It starts with one."""


class RolloutLimiter:
    def __init__(self, central: "Central") -> None:
        self.balance_bytes = 0.0
        """Beyond the opening download."""
        self._central = central
        self._raw_bytes: float | None = None

    def cost_bytes(self, model: Model) -> int:
        return sum(self._download_bytes(device, model) for device in self._devices())

    def affords(self, model: Model, frozen: Model, now: float) -> bool:
        central, cost = self._central, self.cost_bytes(model)
        self._earn(frozen)
        if cost > self.balance_bytes + self._full_bytes(frozen):
            return False
        if self._counts_downloads and not central.fetcher.can_spare(cost, now):
            return False
        return all(
            central.controller.affords_download(
                device.account, self._download_bytes(device, model), now
            )
            for device in self._devices()
        )

    def pay(self, model: Model) -> int:
        cost = self.cost_bytes(model)
        self.balance_bytes -= cost
        if self._counts_downloads:
            self._central.fetcher.spend_spare(cost)
        return cost

    @property
    def _counts_downloads(self) -> bool:
        budget = self._central.settings.budget
        return bool(budget and budget.by_time)

    def _earn(self, frozen: Model) -> None:
        raw_bytes = sum(
            device.account.readings
            * (device.account.tariff.uplink + 4 * device.loaded_model.part.codebook.features)
            for device in self._central.devices.values()
            if device.loaded_model
        )
        earned = RAW_SHARE * max(raw_bytes - (self._raw_bytes or raw_bytes), 0)
        most = (SAVED_ROLLOUTS - 1) * self._full_bytes(frozen)
        self.balance_bytes, self._raw_bytes = min(self.balance_bytes + earned, most), raw_bytes

    def _full_bytes(self, model: Model) -> int:
        return sum(self._download_bytes(device, model, spare=False) for device in self._devices())

    def _devices(self) -> list[DeviceShadow]:
        return [device for device in self._central.devices.values() if device.loaded_model]

    @staticmethod
    def _download_bytes(device: DeviceShadow, model: Model, spare: bool = True) -> int:
        """With the keyframe that answers it. A model that the device still holds is not sent."""
        assert device.last_keyframe
        last_keyframe, tariff = device.last_keyframe, device.account.tariff
        part = next((role.part for role in model.roles if role.name == last_keyframe.role), None)
        held = part is None or (
            spare and part.id in (last_keyframe.model, last_keyframe.spare_model)
        )
        return tariff.downlink + tariff.largest_frame + (len(part.blob) if part and not held else 0)
