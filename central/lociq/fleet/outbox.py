"""Where the central's parts leave their events, until the driver takes them."""

from lociq.fleet.events import Event, Notice, Retired
from lociq.fleet.shadow import LinkShadow, Shadow


class Outbox:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.touched: dict[str, Shadow] = {}
        """Those that have changed since they were last saved."""

    def drain(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def notify(self, text: str, now: float) -> None:
        self.events.append(Notice(now, text))

    def touch(self, link: LinkShadow) -> None:
        if shadow := link if link.is_site else link.alone:
            self.touched[link.id] = shadow

    def retire(self, subject: str) -> None:
        self.touched.pop(subject, None)
        self.events.append(Retired(subject))
