"""The messages that some receiver has yet to take, oldest first."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from lociq.plugins.alerts.messages import AlertMessage

MAX_MESSAGES = 1000
SAVE_TIMEOUT_S = 5.0
"""A message is saved before it is sent, or a restart could send it again. But a database that is
away must not keep an alarm from anyone, so it waits no longer than this."""


@dataclass(slots=True)
class QueuedMessage:
    message: AlertMessage
    taken_by: set[str] = field(default_factory=set)
    """Not those that still lack it, so that a receiver whose URL is corrected gets its backlog."""
    is_saved: bool = False


class AlertOutbox:
    def __init__(self) -> None:
        self.queue: dict[str, QueuedMessage] = {}
        self.unsaved: set[str] = set()
        self.dropped: Counter[str] = Counter()
        """By receiver: the messages that made room for newer ones."""
        self._receivers_by_rule: Mapping[str, Collection[str]] = {}

    def set_receivers(self, by_rule: Mapping[str, Collection[str]]) -> None:
        self._receivers_by_rule = by_rule
        for message_id in [key for key, queued in self.queue.items() if not self._lacking(queued)]:
            del self.queue[message_id]
            self.unsaved.add(message_id)

    def add(self, queued: QueuedMessage) -> None:
        self.unsaved.add(queued.message.id)
        if self._lacking(queued):
            self.queue[queued.message.id] = queued
        if len(self.queue) > MAX_MESSAGES:
            oldest = self.queue.pop(next(iter(self.queue)))
            self.unsaved.add(oldest.message.id)
            self.dropped.update(self._lacking(oldest))

    def next_for(self, receiver: str, unsaved_before: float) -> AlertMessage | None:
        """A message goes once it is saved, unless it is from `unsaved_before`."""
        for queued in self.queue.values():
            if receiver not in queued.taken_by and receiver in self._receivers(queued):
                is_ready = queued.is_saved or queued.message.at <= unsaved_before
                return queued.message if is_ready else None
        return None

    def note_taken(self, message_id: str, receiver: str) -> None:
        if queued := self.queue.get(message_id):
            queued.taken_by.add(receiver)
            self.unsaved.add(message_id)
            if not self._lacking(queued):
                del self.queue[message_id]

    def backlog(self) -> Counter[str]:
        return Counter(each for queued in self.queue.values() for each in self._lacking(queued))

    def _receivers(self, queued: QueuedMessage) -> Collection[str]:
        return self._receivers_by_rule.get(queued.message.rule, ())

    def _lacking(self, queued: QueuedMessage) -> set[str]:
        return set(self._receivers(queued)) - queued.taken_by
