"""Where the central's parts leave their events, until the driver takes them."""

from lociq.budget.controller import BudgetController
from lociq.fleet.events import Event, Notice, Send
from lociq.fleet.shadow import DeviceShadow
from lociq.protocol import frames


class Outbox:
    def __init__(self, controller: BudgetController) -> None:
        self._controller = controller
        self.events: list[Event] = []
        self.touched: dict[str, DeviceShadow] = {}

    def drain(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def notify(self, text: str, now: float) -> None:
        self.events.append(Notice(now, text))

    def send(self, device: DeviceShadow, frame: frames.Downlink, now: float) -> None:
        payload = frames.encode(frame)
        self.charge(device, payload, not frames.is_upkeep(frame), now)
        if isinstance(frame, frames.Resync):
            self._controller.repair_bytes += device.account.tariff.downlink + len(payload)
        self.events.append(Send(device.id, frame, payload))

    def charge(self, device: DeviceShadow, payload: bytes, is_data: bool, now: float) -> None:
        self.touched[device.id] = device
        wire_bytes = device.account.tariff.downlink + len(payload) + (len(payload) > 100)
        self._controller.charge(device.account, wire_bytes, is_data, now)
