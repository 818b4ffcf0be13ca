"""A device's own thresholds, in place of those in its kind's rules.

Each is named `STATE.COLUMN.SIDE`, as in `running.power.above`. It outlasts a rollout of other
rules, and applies whenever the device's rules have a threshold of that name.
"""

from collections.abc import Mapping

from lociq.common.bundle import Arrays, Format
from lociq.common.errors import LociqError
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.model.rules import Threshold, own_thresholds, thresholds
from lociq.model.rules_file import nearest
from lociq.plugins.saved import Json, SavedPlugin


class OwnThresholds(SavedPlugin):
    name = "thresholds"
    format = Format("list of thresholds", b"LQTH", version=1, max_bytes=4 << 20)

    def __init__(self) -> None:
        self.by_device: dict[str, dict[str, float]] = {}

    def defaults(self, device: DeviceShadow) -> dict[str, float]:
        loaded = device.loaded_model or device.wanted
        return {name: each.value for name, each in _named(loaded.model).items()} if loaded else {}

    def set(self, device: DeviceShadow, values: Mapping[str, float], now: float) -> None:
        """In place of all that it had."""
        known = list(self.defaults(device))
        if values and not known:
            raise LociqError(f"{device.id} runs no rules, so it has no thresholds")
        if unknown := sorted(values.keys() - known):
            raise LociqError(f"there is no threshold {unknown[0]!r}; {nearest(unknown[0], known)}")
        self._send(device, values, now)
        self.by_device[device.id], self.changed = dict(values), True
        if not values:
            del self.by_device[device.id]

    def calibration_for(self, device: DeviceShadow, model: Model, now: float) -> bytes | None:
        try:
            return _blob(model, self.by_device.get(device.id, {}))
        except LociqError as error:
            self.host.notify(f"{device.id}: its own thresholds do not apply ({error})", now)
            return None

    def on_retire(self, subject: str, now: float) -> None:
        self.changed |= self.by_device.pop(subject, None) is not None

    def snapshot(self) -> tuple[Json, Arrays]:
        return self.by_device, {}

    def restore(self, meta: Json, arrays: Arrays, now: float) -> None:
        self.by_device = {name: dict(own) for name, own in meta.items()}

    def _send(self, device: DeviceShadow, values: Mapping[str, float], now: float) -> None:
        if (loaded := device.loaded_model or device.wanted) and loaded.part.rules:
            self.host.calibrate(device, loaded.part.id, _blob(loaded.model, values), now)


def _blob(model: Model, values: Mapping[str, float]) -> bytes:
    named = _named(model) if values else {}
    own = {named[name][:3]: value for name, value in values.items() if name in named}
    return own_thresholds(model, own) if own else b""


def _named(model: Model) -> dict[str, Threshold]:
    """Of two with one name, the first."""
    named: dict[str, Threshold] = {}
    for each in thresholds(model):
        named.setdefault(f"{each.state}.{each.column}.{each.side}", each)
    return named
