"""The alerts of one rule, and when to announce them.

    the condition holds ──▶ waiting ── for the hold time ──▶ open ── it no longer holds ──▶ ended

Openings and ends are gathered, so that an outage of a thousand devices makes one message. A
subject has one alert at a time: if the condition returns before the end was announced, the same
alert goes on. So the fleet's size bounds the memory, however fast states change.
"""

import math
from collections.abc import Callable

from lociq.fleet.deadlines import Deadlines
from lociq.plugins.alerts.alert import Alert, Mute, Slot
from lociq.plugins.alerts.conditions import Observation
from lociq.plugins.alerts.messages import AlertEvent
from lociq.plugins.alerts.rules import AlertRule

LULL_SHARE = 1 / 30
"""A message goes early, once no alert has joined it for this share of the rule's `gather`."""
BURST_MESSAGES, MESSAGE_S = 20, 30.0
"""After a burst of this many, a rule sends one message in this time."""
LOOK_S = 30.0
"""A waiting alert is looked at this often, and saved at the first look. Most end before that, and
a restart only starts their wait again."""
RECHECK_S = 2.0
"""For an alert whose time is up while its subject is muted, or cannot be heard."""


class RuleTracker:
    def __init__(self, rule: AlertRule, mutes: dict[str, Mute]) -> None:
        self.rule = rule
        self.alerts: dict[Slot, Alert] = {}
        self.unsaved: set[Slot] = set()
        self._mutes = mutes
        self._waiting: dict[Slot, Alert] = {}
        self._looks = Deadlines[Slot]()
        self._first_look_s = min(rule.hold_s, LOOK_S)
        self._saved: set[Slot] = set()
        self._unannounced: dict[Slot, Alert] = {}
        self._first_news_at = self._last_news_at = -math.inf
        self._burst_restored_at = -math.inf
        """When a whole burst of messages is allowed again. Each message moves it by MESSAGE_S."""
        self._remind_at = math.inf

    def observe(self, slot: Slot, seen: Observation, at: float, late: bool, now: float) -> None:
        """`seen` has been so since `at`."""
        alert, condition = self.alerts.get(slot), self.rule.condition
        holds = condition.holds(seen, alert is not None and alert.is_open)
        if alert is None:
            if holds:
                alert = Alert(self.rule.name, slot.subject, at, condition.evidence(seen), late)
                self.alerts[slot] = self._waiting[slot] = alert
                if not self._raise_if_due(slot, alert, at, now):
                    self._looks.set(slot, at + self._first_look_s)
        elif holds is False:
            self.end(slot, at, late, now)
        elif holds:
            alert.interrupted_at = None
            if alert.ended_at is not None:
                alert.ended_at, alert.episodes = None, alert.episodes + 1
                self._note(slot, alert, now)

    def interrupt(self, slot: Slot, at: float, late: bool, now: float) -> None:
        """The device's record says that it had no state from `at` on."""
        alert = self._waiting.get(slot)
        if alert and alert.interrupted_at is None:
            alert.interrupted_at, alert.late = at, alert.late or late
            self._raise_if_due(slot, alert, at, now)

    def end(self, slot: Slot, at: float, late: bool, now: float) -> None:
        alert = self.alerts.get(slot)
        if alert is None or alert.ended_at is not None:
            return
        if alert.raised_at is None:
            # Only the device's own record can show that it ran its time while nobody heard.
            alert.late |= late
            held_until = alert.interrupted_at or at
            if not (alert.late and self._raise_if_due(slot, alert, held_until, now)):
                self.forget(slot)
                return
        alert.ended_at = max(at, alert.since)
        self._note(slot, alert, now)

    def forget(self, slot: Slot) -> None:
        for alerts in (self.alerts, self._waiting, self._unannounced):
            alerts.pop(slot, None)
        if slot in self._saved:
            self._saved.remove(slot)
            self.unsaved.add(slot)

    def restore(self, slot: Slot, alert: Alert, now: float) -> None:
        self.alerts[slot] = alert
        self._saved.add(slot)
        if alert.raised_at is None:
            self._waiting[slot] = alert
            self._looks.set(slot, now)
        elif not alert.announced or alert.ended_at is not None:
            self._note(slot, alert, now)
        if alert.announced:
            self._remind_at = now + self.rule.repeat_s

    def save_later(self, slot: Slot) -> None:
        self._saved.add(slot)
        self.unsaved.add(slot)

    def review(self, present: Callable[[str], Observation], now: float) -> None:
        """Raise the alerts whose time is up, if their conditions are known to hold."""
        for slot in self._looks.take_due(now):
            if alert := self._waiting.get(slot):
                self._look_at(slot, alert, present(slot.subject), now)

    def announce(self, now: float) -> list[tuple[AlertEvent, list[Alert]]]:
        """The messages that are due."""
        if self._unannounced and now >= self._announce_at():
            return self._announce_news(now)
        if now < self._remind_at:
            return []
        self._remind_at = now + self.rule.repeat_s if self.alerts else math.inf
        unheeded = [
            alert
            for alert in self.alerts.values()
            if alert.is_open and alert.announced and alert.acknowledged_at is None
            if not self._is_muted(alert.subject, now, now)
        ]
        return [(AlertEvent.REMINDER, unheeded)] if unheeded else []

    def _announce_at(self) -> float:
        lull_s = LULL_SHARE * self.rule.gather_s
        gathered_at = min(self._last_news_at + lull_s, self._first_news_at + self.rule.gather_s)
        return max(gathered_at, self._burst_restored_at - BURST_MESSAGES * MESSAGE_S)

    def _announce_news(self, now: float) -> list[tuple[AlertEvent, list[Alert]]]:
        news, self._unannounced = self._unannounced, {}
        raised = [alert for alert in news.values() if not alert.announced]
        ended = [alert for alert in news.values() if alert.announced and not alert.is_open]
        for slot, alert in news.items():
            alert.announced = True
            self.unsaved.add(slot)
            if not alert.is_open:
                self.forget(slot)
        if len(self.alerts) == len(self._waiting):
            self._remind_at = math.inf
        elif raised:
            self._remind_at = min(self._remind_at, now + self.rule.repeat_s)
        both = (AlertEvent.RESOLVED, ended), (AlertEvent.RAISED, raised)
        messages = [(event, alerts) for event, alerts in both if alerts]
        self._burst_restored_at = max(self._burst_restored_at, now) + len(messages) * MESSAGE_S
        return messages

    def _raise_if_due(self, slot: Slot, alert: Alert, held_until: float, now: float) -> bool:
        if held_until - alert.since < self.rule.hold_s:
            return False
        if self._is_muted(alert.subject, alert.since, held_until):
            return False
        del self._waiting[slot]
        alert.raised_at = now
        self._note(slot, alert, now)
        return True

    def _look_at(self, slot: Slot, alert: Alert, seen: Observation, now: float) -> None:
        condition, due_at = self.rule.condition, alert.since + self.rule.hold_s
        if now < (first_look_at := alert.since + self._first_look_s):
            self._looks.set(slot, first_look_at)  # this look was for an earlier alert in the slot
            return
        if slot not in self._saved:
            self.save_later(slot)
        if slot.is_past:
            return  # only a later change can say how long it lasted
        if condition.holds(seen, False) and self._raise_if_due(slot, alert, now, now):
            alert.evidence = condition.evidence(seen)
        else:
            self._looks.set(slot, min(due_at, now + LOOK_S) if due_at > now else now + RECHECK_S)

    def _is_muted(self, subject: str, start: float, end: float) -> bool:
        """Whether an alert of that time would have come during a mute, and not outlasted it."""
        mute = self._mutes.get(subject)
        return mute is not None and mute.start <= start + self.rule.hold_s and end < mute.end

    def _note(self, slot: Slot, alert: Alert, now: float) -> None:
        if not self._unannounced:
            self._first_news_at = now
        if slot not in self._unannounced:
            self._unannounced[slot], self._last_news_at = alert, now
        self.save_later(slot)
