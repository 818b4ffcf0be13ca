"""The way out to the devices. All that one uplink causes goes back in one packet."""

from lociq.budget.controller import BudgetController
from lociq.fleet.events import Send
from lociq.fleet.outbox import Outbox
from lociq.fleet.shadow import DeviceShadow
from lociq.fleet.v1_adapter import V1Adapter
from lociq.protocol import frames, v1
from lociq.protocol.packets import SEEN_MODULUS, DownlinkPacket, encode_downlink

RESYNC_PAUSE_S = 2.0
MAX_UNACKNOWLEDGED = 1024
"""So many changes earn an acknowledgement a packet of its own. A journal holds four times that."""


class Downlinks:
    def __init__(self, controller: BudgetController, adapter: V1Adapter, outbox: Outbox) -> None:
        self._controller, self._adapter, self._outbox = controller, adapter, outbox
        self._answering: DeviceShadow | None = None
        self._queued: dict[DeviceShadow, list[frames.Downlink]] = {}

    def reaches(self, device: DeviceShadow) -> bool:
        return device is self._answering or device.listening

    def queue(self, device: DeviceShadow, frame: frames.Downlink) -> None:
        """For a device that it `reaches`. The frame leaves with the answer, or at `flush`."""
        self._queued.setdefault(device, []).append(frame)

    def flush(self, device: DeviceShadow, now: float) -> None:
        if device is not self._answering:
            self._transmit(device, device.v1 is not None, False, now)

    def send(self, device: DeviceShadow, frame: frames.Downlink, now: float) -> None:
        self.queue(device, frame)
        self.flush(device, now)

    def resync(self, device: DeviceShadow, now: float) -> None:
        if now >= device.resync_at:
            device.resync_at = now + RESYNC_PAUSE_S
            boot = device.keyframe.boot if device.keyframe else 0
            self.send(device, frames.Resync(boot, device.position.epoch), now)

    def begin_answer(self, device: DeviceShadow) -> None:
        """The device has just spoken, so it hears what is sent until `end_answer`."""
        self._answering = device

    def end_answer(self, device: DeviceShadow, in_v1: bool, required: bool, now: float) -> None:
        """A `required` answer goes even if it is empty."""
        self._answering = None
        self._transmit(device, in_v1, required, now)

    def _transmit(self, device: DeviceShadow, in_v1: bool, required: bool, now: float) -> None:
        contents = self._queued.pop(device, [])
        if in_v1:
            for message in self._adapter.messages(device, contents, now):
                self._emit(device, Send(device.id, message, v1.encode(message)), now)
            return
        history = device.history
        if history.stored > history.acknowledged and (
            contents or (history.unacknowledged >= MAX_UNACKNOWLEDGED and device.connected)
        ):
            contents.append(frames.Stored(history.stored))
            history.acknowledged, history.unacknowledged = history.stored, 0
        if contents or required:
            packet = DownlinkPacket(device.seq % SEEN_MODULUS, contents)
            self._emit(device, Send(device.id, packet, encode_downlink(packet)), now)

    def _emit(self, device: DeviceShadow, send: Send, now: float) -> None:
        self._controller.charge_down(device.account, len(send.payload), send.is_data, now)
        self._outbox.touched[device.id] = device
        self._outbox.events.append(send)
