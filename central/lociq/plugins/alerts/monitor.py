"""Holds every rule to the fleet's events, and fills the outbox. It is told the time."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Report, Status
from lociq.plugins.alerts.alert import BUDGET_SUBJECT, Alert, Mute, Slot
from lociq.plugins.alerts.conditions import (
    BudgetIs,
    InState,
    Observation,
    PastLimit,
    awaits_first_model,
)
from lociq.plugins.alerts.messages import AlertEvent, compose
from lociq.plugins.alerts.outbox import AlertOutbox, QueuedMessage
from lociq.plugins.alerts.rules import AlertRule, SubjectIdentity
from lociq.plugins.alerts.tracker import RuleTracker

SETTLING_S = 35.0
"""After a restart every device is `stale` until it answers the roll call, which may take 30 s."""
BACKLOG_S = 5.0
"""How long the next piece of a device's backlog of changes may take."""
KEPT_ENDED_ALERTS = 100


@dataclass(slots=True)
class _Watched:
    """One subject, and the rules that cover it."""

    slot: Slot
    identity: SubjectIdentity
    seen: Observation = field(default_factory=Observation)
    on_state: tuple[RuleTracker, ...] = ()
    on_values: tuple[RuleTracker, ...] = ()
    every: tuple[RuleTracker, ...] = ()
    changed_at: float = -math.inf

    def tell(self, trackers: Sequence[RuleTracker], now: float) -> None:
        for tracker in trackers:
            tracker.observe(self.slot, self.seen, now, False, now)


class AlertMonitor:
    def __init__(
        self,
        rules: Sequence[AlertRule],
        outbox: AlertOutbox,
        identify: Callable[[str], SubjectIdentity],
    ) -> None:
        self.outbox = outbox
        self.mutes: dict[str, Mute] = {}
        self.unsaved_mutes: set[str] = set()
        self.trackers = {rule.name: RuleTracker(rule, self.mutes) for rule in rules}
        self.ended: deque[Alert] = deque(maxlen=KEPT_ENDED_ALERTS)
        self.ended_is_saved = True
        self._identify = identify
        self._budget = _Watched(Slot(BUDGET_SUBJECT), SubjectIdentity())
        self._watched = {BUDGET_SUBJECT: self._budget}
        self._alarms: set[tuple[str, str]] = set()
        self._unanswered: dict[str, Report] = {}
        self._backlogs: dict[str, float] = {}
        self._settled_at = -math.inf
        self._message_count = 0

    def start(self, now: float) -> None:
        self._settled_at = now + SETTLING_S

    # The fleet's events.

    def note_report(self, report: Report, now: float) -> None:
        subject, status = report.subject, report.status
        watched = self._watched.get(subject) or self._watch(subject, now)
        seen, state = watched.seen, report.state
        if now < self._settled_at:
            seen.values = seen.values or {name: each.value for name, each in report.values.items()}
            if status is Status.STALE and seen.status is None:
                self._unanswered[subject] = report
                return
            self._unanswered.pop(subject, None)
        if status is Status.STALE and awaits_first_model(report):
            status = Status.LIVE
        trackers = watched.on_state if state != seen.state or report.kind != seen.kind else ()
        if status is not seen.status or report.problem != seen.problem:
            self.reidentify(subject, now)  # its keyframe may have put it in a group
            trackers = watched.every
        seen.status, seen.problem, seen.kind = status, report.problem, report.kind
        seen.state, seen.confidence = state, report.confidence
        watched.tell(trackers, now)

    def note_change(self, change: Change, now: float) -> None:
        subject = change.subject
        watched = self._watched.get(subject) or self._watch(subject, now)
        if change.at < watched.changed_at:
            self._backlogs[subject] = now + BACKLOG_S
            slot = Slot(subject, is_past=True)
            seen = Observation(kind=watched.seen.kind, alarms=self._alarms)
        else:
            slot, seen, watched.changed_at = watched.slot, watched.seen, change.at
        seen.state, seen.confidence = change.state or None, change.confidence
        for tracker in watched.on_state:
            if change.state:
                tracker.observe(slot, seen, change.at, change.late, now)
            else:
                tracker.interrupt(slot, change.at, change.late, now)
        if not (seen.status and seen.status.has_state):
            seen.state = None

    def note_values(self, subject: str, values: Mapping[str, float], now: float) -> None:
        watched = self._watched.get(subject) or self._watch(subject, now)
        if watched.on_values:
            finite = {column: value for column, value in values.items() if math.isfinite(value)}
            watched.seen.values = {**watched.seen.values, **finite}
            watched.tell(watched.on_values, now)

    def note_budget(self, verdict: str | None, outlook: str, now: float) -> None:
        seen = self._budget.seen
        seen.verdict, seen.problem = verdict, outlook
        if now < self._settled_at and verdict != "over":
            return  # until the devices have answered, the forecast lacks their upkeep
        self._budget.tell(_on(BudgetIs, self.trackers.values()), now)

    def note_alarms(self, alarms: set[tuple[str, str]], now: float) -> None:
        """The pairs of a kind and a state that are marked as alarms."""
        if alarms != self._alarms:
            self._alarms.clear()  # every subject's observation shares this set
            self._alarms.update(alarms)
            for watched in self._watched.values():
                watched.tell(watched.on_state, now)

    def reidentify(self, subject: str, now: float) -> None:
        """Its name or its tags may have changed."""
        watched = self._watched.get(subject)
        if watched and (identity := self._identify(subject)) != watched.identity:
            watched.identity = identity
            self._cover(subject, watched, now)
            watched.tell(watched.every, now)

    def retire(self, subject: str, now: float) -> None:
        for tracker in self.trackers.values():
            _withdraw(tracker, subject, "it was retired", now)
        for by_subject in (self._watched, self._unanswered, self._backlogs, self.mutes):
            by_subject.pop(subject, None)
        self.unsaved_mutes.add(subject)

    def restore_alert(self, alert: Alert, is_past: bool, now: float) -> None:
        """Raises KeyError if its rule is gone."""
        self.trackers[alert.rule].restore(Slot(alert.subject, is_past), alert, now)
        if is_past:
            self._backlogs[alert.subject] = self._settled_at

    # What an operator does.

    def open_alerts(self) -> Iterator[Alert]:
        for tracker in self.trackers.values():
            yield from (alert for alert in tracker.alerts.values() if alert.is_open)

    def acknowledge(self, rule: str | None, subject: str | None, now: float) -> int:
        """Of the open alerts, those of that rule and that subject. None stands for any."""
        count = 0
        for tracker in self.trackers.values():
            for slot, alert in tracker.alerts.items():
                is_meant = rule in (None, alert.rule) and subject in (None, alert.subject)
                if is_meant and alert.is_open and alert.acknowledged_at is None:
                    alert.acknowledged_at, count = now, count + 1
                    tracker.save_later(slot)
        if not count:
            raise LociqError("no such alert waits to be acknowledged; it may be over")
        return count

    def mute(self, subject: str, until: float, reason: str, now: float) -> None:
        """An `until` of now ends a mute. It is kept, for the changes that the spool still holds."""
        present = self.mute_of(subject, now)
        if until <= now and not present:
            raise LociqError(f"{subject} is not muted")
        self.mutes[subject] = Mute(present.start if present else now, until, reason)
        self.unsaved_mutes.add(subject)

    def mute_of(self, subject: str, now: float) -> Mute | None:
        mute = self.mutes.get(subject)
        return mute if mute and now < mute.end else None

    # Time.

    def save_waiting(self) -> None:
        """Before an orderly stop, so that no hold time starts again."""
        for tracker in self.trackers.values():
            for slot in tracker.alerts:
                tracker.save_later(slot)

    def review(self, now: float) -> None:
        """Call it a few times a second."""
        while self._unanswered and now >= self._settled_at:
            self.note_report(self._unanswered.popitem()[1], now)
        for subject in [subject for subject, due in self._backlogs.items() if due <= now]:
            self._close_backlog(subject, now)
        for tracker in self.trackers.values():
            tracker.review(self._present, now)
            for event, alerts in tracker.announce(now):
                self._queue(event, alerts, now)

    def _present(self, subject: str) -> Observation:
        watched = self._watched.get(subject)
        return watched.seen if watched else Observation()

    def _close_backlog(self, subject: str, now: float) -> None:
        """The last of the older changes lasted until the newest that was known before them."""
        del self._backlogs[subject]
        watched = self._watched.get(subject) or self._watch(subject, now)
        slot = Slot(subject, is_past=True)
        for tracker in watched.on_state:
            alert = tracker.alerts.get(slot)
            goes_on = watched.slot in tracker.alerts
            if alert and goes_on and alert.ended_at is None and not alert.announced:
                tracker.forget(slot)
            else:
                tracker.end(slot, watched.changed_at, True, now)

    def _queue(self, event: AlertEvent, alerts: list[Alert], now: float) -> None:
        self._message_count += 1
        message_id = f"{now * 1000:.0f}-{self._message_count}"
        message = compose(message_id, event, alerts, lambda s: self._identify(s).name, now)
        self.outbox.add(QueuedMessage(message))
        if ended := [alert for alert in alerts if not alert.is_open]:
            self.ended.extend(ended)
            self.ended_is_saved = False

    def _watch(self, subject: str, now: float) -> _Watched:
        seen = Observation(alarms=self._alarms)
        watched = self._watched[subject] = _Watched(Slot(subject), self._identify(subject), seen)
        self._cover(subject, watched, now)
        return watched

    def _cover(self, subject: str, watched: _Watched, now: float) -> None:
        covering = []
        for tracker in self.trackers.values():
            if tracker.rule.covers(subject, watched.identity):
                covering.append(tracker)
            elif tracker.alerts:
                _withdraw(tracker, subject, "the rule no longer covers it", now)
        watched.every = tuple(covering)
        watched.on_state, watched.on_values = _on(InState, covering), _on(PastLimit, covering)


def _on(condition: type, trackers: Iterable[RuleTracker]) -> tuple[RuleTracker, ...]:
    return tuple(tracker for tracker in trackers if isinstance(tracker.rule.condition, condition))


def _withdraw(tracker: RuleTracker, subject: str, reason: str, now: float) -> None:
    for slot in (Slot(subject), Slot(subject, is_past=True)):
        alert = tracker.alerts.get(slot)
        if alert and not alert.announced:
            tracker.forget(slot)
        elif alert and alert.is_open:
            alert.evidence += f", until {reason}"
            tracker.end(slot, now, False, now)
