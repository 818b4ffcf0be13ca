"""What the central keeps retained on the broker: states, whether it runs, and their discovery."""

from lociq.fleet.central import Central
from lociq.fleet.events import Publish, Report
from lociq.service import home_assistant
from lociq.service.states import state_payload
from lociq.transport.mqtt.link import Link, Message

ONLINE, OFFLINE = b"online", b"offline"
MESSAGES_PER_TURN = 1000
"""A whole fleet's states at once would keep the frames waiting."""


class StatePublisher:
    """Only the latest of each message waits for the link, so the fleet's size bounds the memory."""

    def __init__(self, central: Central) -> None:
        self._central, self._settings = central, central.settings
        self.topic = self._settings.topics.side(f"status/{self._settings.name}")
        """Where it says whether it runs. `hear` must be told of what comes there."""
        self._states: dict[str, Report] = {}
        self._others: dict[str, bytes] = {}
        self._retained: dict[str, bytes] = {}
        self._discovered: set[str] = set()

    def will(self) -> Message:
        return Message(self.topic, OFFLINE, retained=True)

    def hear(self, message: Message) -> None:
        """The will of a central that this one replaced may come after our own word."""
        if message.payload != ONLINE and not message.retained:
            self._others[self.topic] = ONLINE

    def note(self, report: Report) -> None:
        self._states[report.subject] = report

    def relay(self, message: Publish, link: Link) -> None:
        if not message.retain:
            link.publish(*message)
            return
        self._others[message.topic] = self._retained[message.topic] = message.payload
        if not message.payload:
            del self._retained[message.topic]

    def repeat(self) -> None:
        """A broker that restarted has lost what it retained."""
        self._states = {report.subject: report for report in self._central.reports()}
        self._others |= self._retained | {self.topic: ONLINE}
        self._discovered.clear()

    def post(self, link: Link) -> None:
        for _ in range(MESSAGES_PER_TURN):
            if not link.connected or link.congested:
                return
            if self._states:
                subject, report = self._states.popitem()
                self._discover(subject, link)
                link.publish(self._settings.topics.state(subject), state_payload(report), True)
            elif self._others:
                link.publish(*self._others.popitem(), retain=True)
            else:
                return
        link.wake()

    def sign_off(self, link: Link) -> None:
        """A clean disconnection cancels the will."""
        link.publish(self.topic, OFFLINE, retain=True)

    def _discover(self, subject: str, link: Link) -> None:
        if self._settings.home_assistant and subject not in self._discovered:
            self._discovered.add(subject)
            topics = self._settings.topics
            link.publish(*home_assistant.discovery(subject, topics, self.topic), retain=True)
