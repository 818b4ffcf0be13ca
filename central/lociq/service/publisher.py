"""What the central keeps retained on the broker: states, whether it runs, and their discovery.

A retained message outlives its truth if the broker and the central die together, since then no
will is sent. So on MQTT 5 those that claim anything expire. They are renewed while the central
runs, which also brings their totals up to date. A new connection starts with a look at the retained
states, to withdraw those of subjects that this central knows nothing of.
"""

import json
import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from lociq.fleet.events import Publish, Report, Status
from lociq.protocol.topics import Topics, is_name
from lociq.service.home_assistant import HomeAssistantDiscovery
from lociq.service.pacing import PacedLink
from lociq.service.state_json import STATE_EXPIRY_S, state_payload
from lociq.service.totals import LiveTotals
from lociq.transport.mqtt.link import Link, Message

ONLINE, OFFLINE = b"online", b"offline"
ONLINE_EXPIRY_S = 30
RENEWALS = 3
"""In the time of one expiry."""
SURVEY_S = 0.3
"""The broker has sent all its retained states when none has come for this long."""
MESSAGES_PER_TURN, RENEWALS_PER_TURN = 1000, 50
"""A whole fleet's states at once would keep the frames waiting."""
UNKNOWN_PROBLEM = "this central has not heard from it"


class StatePublisher:
    """Only the latest of each message waits for the link, so the fleet's size bounds the memory."""

    def __init__(
        self,
        topics: Topics,
        status_topic: str,
        discovery: HomeAssistantDiscovery | None,
        totals: LiveTotals,
        owns: Callable[[str], bool],
    ) -> None:
        """`owns` tells whether a subject would be this central's, if it were heard from."""
        self._topics, self._discovery, self._owns = topics, discovery, owns
        self._totals = totals
        self._status_topic, self._all_states = status_topic, topics.state("#")
        self._state_prefix = topics.state("")
        self.filters = self._status_topic, self._all_states
        self._reports: dict[str, Report] = {}
        self._retained: dict[str, bytes] = {}
        self._waiting: OrderedDict[str, Report | bytes] = OrderedDict()
        self._to_renew: list[str] = []
        self._survey_ends_at = self._online_due_at = self._renewal_due_at = math.inf

    def will(self) -> Message:
        return Message(self._status_topic, OFFLINE, retained=True)

    def note(self, report: Report) -> None:
        self._reports[report.subject] = report
        if self._discovery:
            self._waiting.update(self._discovery.announce(report))
        self._waiting[self._state_prefix + report.subject] = report

    def repeat(self, subject: str) -> None:
        if report := self._reports.get(subject):
            self.note(report)

    def repeat_all(self) -> None:
        if self._discovery:
            self._discovery.forget()
        for report in self._reports.values():
            self.note(report)

    def retain(self, message: Publish) -> None:
        self._waiting[message.topic] = self._retained[message.topic] = message.payload
        if not message.payload:
            del self._retained[message.topic]

    def rename(self, subject: str, name: str) -> None:
        if self._discovery:
            self._discovery.rename(subject, name)

    def retire(self, subject: str) -> None:
        self._reports.pop(subject, None)
        if self._discovery:
            self._waiting.update(self._discovery.withdraw(subject))
        self._waiting[self._topics.state(subject)] = b""

    def connected(self, now: float) -> None:
        """A broker that restarted may have lost what it retained, or gone back to older ones."""
        self.repeat_all()
        self._waiting.update(self._retained)
        self._waiting.pop(self._status_topic, None)
        self._survey_ends_at, self._online_due_at = now + SURVEY_S, math.inf
        self._renewal_due_at = now + STATE_EXPIRY_S / RENEWALS

    def hear(self, message: Message, now: float) -> None:
        """Take a message that one of `filters` has brought."""
        if message.topic == self._status_topic:
            # The will of a central that this one replaced may come after our own word.
            if message.payload != ONLINE and not message.retained:
                self._waiting[self._status_topic] = ONLINE
        elif message.retained and self._survey_ends_at < math.inf:
            self._survey_ends_at = now + SURVEY_S
            subject = message.topic.removeprefix(self._state_prefix)
            if subject not in self._reports and message.topic not in self._waiting:
                self._withdraw_state(subject, message.payload, now)

    def next_wake(self, paced: PacedLink) -> float:
        if self._waiting or self._to_renew:
            return paced.ready_at
        due_at = min(self._survey_ends_at, self._online_due_at, self._renewal_due_at)
        return max(due_at, paced.ready_at)

    def post(self, link: Link, paced: PacedLink, now: float) -> None:
        """Publish what is due, and what waits in `paced`, which goes before the states."""
        if not link.connected:
            return
        if now >= self._survey_ends_at:
            link.unsubscribe(self._all_states)
            self._survey_ends_at = math.inf
            self._waiting[self._status_topic] = ONLINE  # last, when every state before it is right
        if not link.expires:
            self._online_due_at = math.inf
        if now >= self._online_due_at:
            self._publish(self._status_topic, ONLINE, paced, now)
        paced.flush(now)
        if now >= self._renewal_due_at:
            self._renewal_due_at = now + STATE_EXPIRY_S / RENEWALS
            self._to_renew = self._to_renew or list(self._reports)
        if not self._waiting:
            for _ in range(min(RENEWALS_PER_TURN, len(self._to_renew))):
                self.repeat(self._to_renew.pop())
        for _ in range(min(MESSAGES_PER_TURN, len(self._waiting))):
            topic, content = self._waiting.popitem(last=False)
            if not self._publish(topic, content, paced, now):
                self._waiting[topic] = content
                self._waiting.move_to_end(topic, last=False)
                return

    def sign_off(self, link: Link) -> None:
        """A clean disconnection cancels the will."""
        link.publish(self._status_topic, OFFLINE, retain=True)

    def _publish(self, topic: str, content: Report | bytes, paced: PacedLink, now: float) -> bool:
        if isinstance(content, Report):
            expiry_s = STATE_EXPIRY_S if content.status.has_state and content.last_state else 0
            payload = state_payload(content, self._totals, now)
            return paced.try_publish(topic, payload, now, True, expiry_s)
        if topic != self._status_topic:
            return paced.try_publish(topic, content, now, True)
        if sent := paced.try_publish(topic, content, now, True, ONLINE_EXPIRY_S):
            self._online_due_at = now + ONLINE_EXPIRY_S / RENEWALS
        return sent

    def _withdraw_state(self, subject: str, payload: bytes, now: float) -> None:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            shown = json.loads(payload)
            claims = shown["status"] != Status.OFFLINE
            if claims and is_name(subject.removeprefix("group/")) and self._owns(subject):
                last_state = shown["last_state"] and str(shown["last_state"])
                report = Report(subject, now, Status.OFFLINE, last_state, 0.0, "", UNKNOWN_PROBLEM)
                self._waiting[self._topics.state(subject)] = report
