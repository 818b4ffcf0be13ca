"""The alerts of one rule, and when to announce them.

    the condition holds ──▶ waiting ── for the hold time ──▶ open ── it no longer holds ──▶ ended

Openings and ends are gathered, so that an outage of a thousand devices makes one message. A
subject has one alert at a time: if the condition returns before the end was announced, the same
alert goes on. So the fleet's size bounds the memory, however fast states change.

An alert's *slot* is its subject. When the subject goes to another of the rule's states, the alert
ends, and moves to the slot `SUBJECT STATE` until that has been announced.
"""

import math
from collections.abc import Callable, Mapping

from lociq.common.deadlines import Deadlines
from lociq.fleet.events import Change
from lociq.plugins.alerts.alert import Alert, Mute
from lociq.plugins.alerts.conditions import InState, Observation
from lociq.plugins.alerts.messages import AlertEvent
from lociq.plugins.alerts.rules import AlertRule

LULL_SHARE = 1 / 30
"""A message goes early, once no alert has joined it for this share of the rule's `gather`."""
BURST_MESSAGES, MESSAGE_S = 20, 30.0
"""After a burst of this many, a rule sends one message in this time."""
LOOK_S = 30.0
"""A waiting alert is saved after this long. Most end before that, and a restart only starts their
wait again."""
RECHECK_S = 2.0
"""For an alert whose time is up while its subject is muted, or cannot be heard."""


class RuleTracker:
    def __init__(self, rule: AlertRule, mutes: dict[str, Mute]) -> None:
        self.rule = rule
        self.alerts: dict[str, Alert] = {}
        self.unsaved: set[str] = set()
        self._mutes = mutes
        self._waiting: dict[str, Alert] = {}
        self._looks = Deadlines[str]()
        self._saved: set[str] = set()
        self._unannounced: dict[str, Alert] = {}
        self._first_news_at = self._last_news_at = -math.inf
        self._burst_restored_at = -math.inf
        """When a whole burst of messages is allowed again. Each message moves it by MESSAGE_S."""
        self._remind_at = math.inf

    def follow(self, rule: AlertRule, now: float) -> None:
        """The file has been read again."""
        self.rule, self._remind_at = rule, min(self._remind_at, now + rule.repeat_s)
        for slot in self._waiting:
            self._looks.set(slot, now)

    def observe(
        self, seen: Observation, at: float, now: float, change: Change | None = None
    ) -> None:
        """`seen` has been so since `at`, perhaps by the device's own record of a `change`."""
        slot, condition = seen.subject, self.rule.condition
        alert = self.alerts.get(slot)
        holds = condition.holds(seen, alert is not None and alert.is_open)
        if not holds:
            if alert and holds is False:
                self._end(slot, alert, at, now, change)
            return
        state = seen.state or "" if isinstance(condition, InState) else ""
        held_since = at
        if alert and alert.raised_at is not None and alert.state not in ("", state):
            held_since = alert.since if alert.is_open else at
            self._end(slot, alert, at, now, change)
            alert = self._swap(slot, alert, state, now)
        if alert is None:
            late = change is not None and change.late
            alert = Alert(self.rule.name, slot, at, condition.evidence(seen), late, state=state)
            self.alerts[slot] = self._waiting[slot] = alert
            if not self._raise_if_due(alert, held_since, at, now):
                self._looks.set(slot, at + min(self.rule.hold_s, LOOK_S))
            return
        alert.interrupted_at = None
        if change:  # the first report of a new device may have come before it
            alert.since = min(alert.since, at)
        if alert.state != state:
            alert.state, alert.evidence = state, condition.evidence(seen)
        if alert.ended_at is not None:
            alert.ended_at, alert.episodes = None, alert.episodes + 1
            self._note(slot, alert, now)

    def interrupt(self, slot: str, at: float, late: bool, now: float) -> None:
        """The device's record says that it had no state from `at` on."""
        alert = self._waiting.get(slot)
        if alert and alert.interrupted_at is None:
            alert.interrupted_at, alert.late = at, alert.late or late
            self._raise_if_due(alert, alert.since, at, now)

    def withdraw(self, subject: str, reason: str, now: float) -> None:
        alert = self.alerts.get(subject)
        if alert and not alert.announced:
            self.forget(subject)
        elif alert and alert.is_open:
            alert.evidence += f", until {reason}"
            self._end(subject, alert, now, now, None)

    def rename(self, subject: str, names: Mapping[str, str]) -> None:
        if (alert := self.alerts.get(subject)) and alert.state in names:
            alert.evidence = alert.evidence.replace(alert.state, names[alert.state], 1)
            alert.state = names[alert.state]
            self.save_later(subject)

    def begin_mute(self, subject: str, mute: Mute) -> None:
        """An open alert counts as acknowledged meanwhile."""
        if (alert := self.alerts.get(subject)) and alert.is_open and not alert.acknowledged_at:
            alert.acknowledged_at = mute.start
            self.save_later(subject)

    def end_mute(self, subject: str, mute: Mute, now: float) -> None:
        """Raise again what is still wrong, and tell of what ended meanwhile."""
        for slot, alert in self.alerts.items():
            if alert.subject == subject and alert.raised_at is not None:
                if alert.is_open and alert.acknowledged_at == mute.start:
                    alert.acknowledged_at, alert.announced = None, False
                self._note(slot, alert, now)

    def forget(self, slot: str) -> None:
        for alerts in (self.alerts, self._waiting, self._unannounced):
            alerts.pop(slot, None)
        if slot in self._saved:
            self._saved.remove(slot)
            self.unsaved.add(slot)

    def restore(self, slot: str, alert: Alert, now: float) -> None:
        self.alerts[slot] = alert
        self._saved.add(slot)
        if alert.raised_at is None:
            self._waiting[slot] = alert
            self._looks.set(slot, now)
        elif not alert.announced or alert.ended_at is not None:
            self._note(slot, alert, now)
        if alert.announced:
            self._remind_at = now + self.rule.repeat_s

    def save_later(self, slot: str) -> None:
        self._saved.add(slot)
        self.unsaved.add(slot)

    def review(self, present: Callable[[str], Observation], now: float) -> None:
        """Raise the alerts whose time is up, if their conditions are known to hold."""
        for slot in self._looks.take_due(now):
            if alert := self._waiting.get(slot):
                self._look_at(slot, alert, present(slot), now)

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
        ]
        return [(AlertEvent.REMINDER, unheeded)] if unheeded else []

    def _announce_at(self) -> float:
        lull_s = LULL_SHARE * self.rule.gather_s
        gathered_at = min(self._last_news_at + lull_s, self._first_news_at + self.rule.gather_s)
        return max(gathered_at, self._burst_restored_at - BURST_MESSAGES * MESSAGE_S)

    def _announce_news(self, now: float) -> list[tuple[AlertEvent, list[Alert]]]:
        news = {
            s: a for s, a in self._unannounced.items() if not self._is_muted(a.subject, now, now)
        }
        self._unannounced = {}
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

    def _end(self, slot: str, alert: Alert, at: float, now: float, change: Change | None) -> None:
        if alert.ended_at is not None:
            return
        if alert.raised_at is None:
            # Only the device's own record can show that it ran its time while nobody heard.
            alert.late, held_until = True, alert.interrupted_at or at
            if not (change and self._raise_if_due(alert, alert.since, held_until, now)):
                self.forget(slot)
                return
        alert.ended_at = max(at, alert.since)
        self._note(slot, alert, now)

    def _swap(self, subject: str, ended: Alert, state: str, now: float) -> Alert | None:
        """Move an alert aside. Return the one about `state`, if its end has yet to be announced."""
        former = self.alerts.get(f"{subject} {state}")
        self.forget(f"{subject} {state}")
        self.forget(subject)
        self.alerts[aside := f"{subject} {ended.state}"] = ended
        self._note(aside, ended, now)
        if former:
            self.alerts[subject] = former
        return former

    def _raise_if_due(self, alert: Alert, held_since: float, held_until: float, now: float) -> bool:
        if held_until - held_since < self.rule.hold_s:
            return False
        if self._is_muted(alert.subject, held_since, held_until):
            return False
        del self._waiting[alert.subject]
        alert.raised_at = now
        self._note(alert.subject, alert, now)
        return True

    def _look_at(self, slot: str, alert: Alert, seen: Observation, now: float) -> None:
        condition, due_at = self.rule.condition, alert.since + self.rule.hold_s
        if now < (first_look_at := min(due_at, alert.since + LOOK_S)):
            self._looks.set(slot, first_look_at)  # this look was for an earlier alert in the slot
        elif condition.holds(seen, False) and self._raise_if_due(alert, alert.since, now, now):
            alert.evidence = condition.evidence(seen)
        else:
            if slot not in self._saved:
                self.save_later(slot)
            self._looks.set(slot, due_at if due_at > now else now + RECHECK_S)

    def _is_muted(self, subject: str, start: float, end: float) -> bool:
        """Whether an alert of that time would have come during a mute, and not outlasted it."""
        mute = self._mutes.get(subject)
        return mute is not None and mute.start <= start + self.rule.hold_s and end < mute.end

    def _note(self, slot: str, alert: Alert, now: float) -> None:
        if not self._unannounced:
            self._first_news_at = now
        if slot not in self._unannounced:
            self._unannounced[slot], self._last_news_at = alert, now
        self.save_later(slot)
