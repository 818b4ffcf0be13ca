"""What the rollouts of learned models may cost. It holds even where no budget counts downloads."""

from lociq.budget.purpose import Purpose
from lociq.fleet.host import PluginHost
from lociq.model.model import Model

RAW_SHARE = 0.08
"""Downloads earn this share of what sending every raw reading would have cost."""
SAVED_ROLLOUTS = 4
"""The most that is saved up, in downloads of the frozen model. It starts with one."""


class RolloutLimiter:
    def __init__(self, host: PluginHost, kind: str) -> None:
        self.balance = 0.0
        """In bytes, beyond the one download that it starts with."""
        self._host, self._kind = host, kind
        self._raw_bytes: float | None = None

    def pay(self, model: Model, frozen: Model, now: float) -> int | None:
        """Book the bytes of rolling `model` out, and return them. None if they cannot be had."""
        host = self._host
        devices = [d for d in host.devices.values() if d.loaded_model and d.kind == self._kind]
        frozen_bytes = sum(host.download_bytes(device, frozen, spare=False) for device in devices)
        raw_bytes = sum(device.readings * host.raw_bytes(device) for device in devices)
        earned = RAW_SHARE * max(raw_bytes - (self._raw_bytes or raw_bytes), 0)
        self.balance = min(self.balance + earned, (SAVED_ROLLOUTS - 1) * frozen_bytes)
        self._raw_bytes = raw_bytes
        total = sum(host.download_bytes(device, model) for device in devices)
        if total > self.balance + frozen_bytes or not host.approve(Purpose.ROLLOUT, total, now):
            return None
        self.balance -= total
        return total
