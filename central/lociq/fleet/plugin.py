"""How polling, learning and cascades take part in the central without it knowing of them."""

import math
from typing import Any

from lociq.common.arrays import Floats, Readings
from lociq.fleet.events import Label, Report, Samples
from lociq.fleet.host import PluginHost
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model


class Plugin:
    """Override what you need. Like the central, a plug-in does no I/O and is told the time.

    It may send to a device in answer to that device's frame, to a label, or in `tick`. A replay
    lets devices read ahead up to `next_wake`, so anything else has to wait for a tick.
    """

    name = ""
    """Names the saved state and the overview; empty if there is neither."""
    topics: tuple[str, ...] = ()
    """Filters to subscribe to, without the prefix."""
    host: PluginHost

    def start(self, host: PluginHost, now: float) -> None:
        self.host = host

    def next_wake(self) -> float:
        return math.inf

    def tick(self, now: float) -> None:
        """Called once `next_wake` is due."""

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        """A frame has updated `device.evidence`. It counted `readings` new ones; 0 is an answer."""

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> Floats | None:
        """A raw reading has come. Return class probabilities, or None to leave it to the model."""
        return None

    def calibration_for(self, device: DeviceShadow, model: Model, now: float) -> bytes | None:
        """The blob with which the device should start on a model, if the plug-in has one."""
        return None

    def on_samples(self, samples: Samples, now: float) -> None: ...

    def on_run(
        self, device: DeviceShadow, times: Floats, rows: Readings, unusual: bool, now: float
    ) -> None:
        """A run that `host.sample` asked for, in the model's features or else `device.columns`."""

    def on_columns(self, device: DeviceShadow, now: float) -> None:
        """The device has told the columns of its input."""

    def on_label(self, label: Label, now: float) -> None: ...

    def on_report(self, report: Report, now: float) -> None:
        """A subject's state, status or problem has changed."""

    def on_retire(self, subject: str, now: float) -> None:
        """The device or group has left the fleet. Forget it."""

    def on_message(self, path: str, payload: bytes, now: float) -> None:
        """A message on one of `topics`. Raise LociqError to refuse it."""

    def overview(self) -> dict[str, Any]:
        """JSON for the API, the fleet page and a replay's summary."""
        return {}

    def save(self) -> bytes | None:
        """The state that must outlive a restart, or None if it has not changed."""
        return None

    def load(self, saved: bytes, now: float) -> None:
        """Called after `start`, with what `save` last gave."""
