"""Where the central's parts leave their events, until the driver takes them."""

from lociq.fleet.events import Event, Notice
from lociq.fleet.shadow import DeviceShadow


class Outbox:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.touched: dict[str, DeviceShadow] = {}
        """The devices that have changed since they were last saved."""

    def drain(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def notify(self, text: str, now: float) -> None:
        self.events.append(Notice(now, text))
