"""Holds every rule to the fleet's events, and fills the outbox. It is told the time."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import UnionType

from lociq.common.deadlines import Deadlines
from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Renamed, Report, Status, ValuesRead
from lociq.fleet.plans import RolloutPlan
from lociq.plugins.alerts.alert import BUDGET_SUBJECT, Alert, Mute
from lociq.plugins.alerts.conditions import (
    BudgetIs,
    HasStatus,
    InState,
    NoRun,
    Observation,
    PastLimit,
    ServiceDue,
    StateNames,
    TooManyStarts,
)
from lociq.plugins.alerts.messages import AlertEvent, compose
from lociq.plugins.alerts.outbox import AlertOutbox, QueuedMessage
from lociq.plugins.alerts.rules import MAX_STARTS, AlertRule, SubjectIdentity
from lociq.plugins.alerts.tracker import RuleTracker

SETTLING_S = 35.0
"""After a restart every device is `stale` until it answers the roll call, which may take 30 s."""
BACKLOG_S = 30.0
"""A device that returns shows its state before it has told the changes that led there. Those have
the true times, so the rules wait this long for them."""
KEPT_ENDED_ALERTS = 100

_Trackers = tuple[RuleTracker, ...]


@dataclass(slots=True)
class _Watched:
    """One subject, and the rules that cover it."""

    identity: SubjectIdentity
    seen: Observation
    every: _Trackers = ()
    on_state: _Trackers = ()
    on_values: _Trackers = ()
    on_counts: _Trackers = ()
    last_state: str | None = None


class AlertMonitor:
    def __init__(
        self,
        outbox: AlertOutbox,
        identify: Callable[[str], SubjectIdentity],
        since_service: Callable[[str, float], Mapping[str, Mapping[str, float]]],
    ) -> None:
        self.outbox = outbox
        self.mutes: dict[str, Mute] = {}
        self.starts: dict[str, list[tuple[float, str]]] = {}
        """By subject: the times and states of those that a rule may still count."""
        self.unsaved_subjects: set[str] = set()
        """Those whose mute or starts have changed."""
        self.trackers: dict[str, RuleTracker] = {}
        self.dropped_trackers: list[RuleTracker] = []
        """Those whose saved alerts have yet to be deleted."""
        self.ended: deque[Alert] = deque(maxlen=KEPT_ENDED_ALERTS)
        self.ended_is_saved = True
        self.names = StateNames()
        self._identify, self._since_service = identify, since_service
        self._budget = Observation(BUDGET_SUBJECT, self.names)
        self._watched: dict[str, _Watched] = {}
        self._sites: dict[str, Observation] = {}
        self._unanswered: dict[str, Report] = {}
        self._ahead: dict[str, Report] = {}
        self._backlog_ends = Deadlines[str]()
        self._recounts, self._mute_ends = Deadlines[str](), Deadlines[str]()
        self._settled_at = -math.inf
        self._message_count = 0

    def set_rules(self, rules: Sequence[AlertRule], now: float) -> None:
        """A rule keeps its alerts for as long as it keeps its name."""
        former, self.trackers = self.trackers, {}
        for rule in rules:
            tracker = former.pop(rule.name, None) or RuleTracker(rule, self.mutes)
            tracker.follow(rule, now)
            self.trackers[rule.name] = tracker
        for tracker in former.values():
            for slot in list(tracker.alerts):
                tracker.forget(slot)
            self.dropped_trackers.append(tracker)
        for subject, watched in self._watched.items():
            self._cover(subject, watched, now)
            self._tell(watched, watched.every, now)

    def start(self, now: float) -> None:
        """Call it after restoring."""
        self._settled_at = now + SETTLING_S
        for subject, mute in self.mutes.items():
            self._mute_ends.set(subject, mute.end)

    # The fleet's events.

    def note_report(self, report: Report, now: float) -> None:
        subject, status = report.subject, report.status
        watched = self._watched.get(subject) or self._watch(subject, now)
        seen, state = watched.seen, report.state
        watched.last_state = watched.last_state or report.last_state
        if now < self._settled_at:
            seen.values = seen.values or {name: each.value for name, each in report.values.items()}
            if status is Status.STALE and seen.status is None:
                self._unanswered[subject] = report
                return
            self._unanswered.pop(subject, None)
        if state and state != watched.last_state:
            self._ahead[subject], state = report, None
            self._backlog_ends.set(subject, now + BACKLOG_S)
        elif self._ahead:
            self._ahead.pop(subject, None)
        trackers = watched.on_state if state != seen.state or report.kind != seen.kind else ()
        if state != seen.state:
            seen.since = report.since or now
        if status is not seen.status or report.problem != seen.problem:
            self.reidentify(subject, now)  # its keyframe may have put it in a group
            trackers = watched.every
        seen.status, seen.problem, seen.kind = status, report.problem, report.kind
        seen.state, seen.confidence, seen.site = state, report.confidence, report.site
        if trackers:
            self._tell(watched, trackers, now)

    def note_change(self, change: Change, now: float) -> None:
        subject, at = change.subject, change.at
        watched = self._watched.get(subject) or self._watch(subject, now)
        seen = watched.seen
        seen.kind, seen.confidence = change.kind, change.confidence
        if not change.state:
            seen.state = None
            for tracker in watched.on_state:
                tracker.interrupt(subject, at, change.late, now)
            return
        state = self.names.name_of(change.kind, change.state)
        if state != seen.state:
            seen.state, seen.since = state, at
        for tracker in watched.on_state:
            tracker.observe(seen, at, now, change)
        if watched.on_counts and watched.last_state not in (None, state):
            self._note_start(watched, at, state, now)
        watched.last_state = state
        if not (seen.status and seen.status.has_state):
            seen.state = None

    def note_values(self, read: ValuesRead, now: float) -> None:
        watched = self._watched.get(read.device) or self._watch(read.device, now)
        watched.seen.values.update(read.values)
        for tracker in watched.on_values:
            tracker.observe(watched.seen, now, now)

    def note_budget(self, verdict: str | None, outlook: str, now: float) -> None:
        self._budget.verdict, self._budget.problem = verdict, outlook
        # Until the devices have answered, the forecast lacks their upkeep.
        if now >= self._settled_at or verdict == "over":
            for tracker in _on(BudgetIs, self.trackers.values()):
                tracker.observe(self._budget, now, now)

    def note_renamed(self, renamed: Renamed) -> None:
        """Before `note_plans`. A state that has a new name has not ended."""
        names = renamed.names
        for subject in renamed.subjects:
            if watched := self._watched.get(subject):
                seen, last = watched.seen, watched.last_state
                seen.state = seen.state and names.get(seen.state, seen.state)
                watched.last_state = last and names.get(last, last)
                for tracker in watched.on_state:
                    tracker.rename(subject, names)

    def note_plans(self, plans: Mapping[str, RolloutPlan], now: float) -> None:
        if self.names.follow(plans):
            for watched in self._watched.values():
                self._tell(watched, watched.on_state + watched.on_counts, now)

    def reidentify(self, subject: str, now: float) -> None:
        """Its name, its tags or its hour meter may have changed."""
        if not (watched := self._watched.get(subject)):
            return
        if (identity := self._identify(subject)) != watched.identity:
            watched.identity = identity
            self._cover(subject, watched, now)
            self._tell(watched, watched.every, now)
        self._tell(watched, watched.on_counts, now)

    def retire(self, subject: str, now: float) -> None:
        for known in (self._watched, self._sites, self._unanswered, self.mutes, self.starts):
            known.pop(subject, None)
        self._ahead.pop(subject, None)
        self.unsaved_subjects.add(subject)
        for tracker in self.trackers.values():
            tracker.withdraw(subject, "it was retired", now)

    # What an operator does.

    def open_alerts(self) -> Iterator[Alert]:
        for tracker in self.trackers.values():
            yield from (alert for alert in tracker.alerts.values() if alert.is_open)

    def acknowledge(self, rule: str | None, subject: str | None, now: float) -> int:
        """Of the open alerts, those of that rule and that subject. None stands for any."""
        count = 0
        for alert in self.open_alerts():
            is_meant = rule in (None, alert.rule) and subject in (None, alert.subject)
            if is_meant and alert.acknowledged_at is None:
                alert.acknowledged_at, count = now, count + 1
                self.trackers[alert.rule].save_later(alert.subject)
        if not count:
            raise LociqError("no such alert waits to be acknowledged; it may be over")
        return count

    def mute(self, subject: str, until: float, reason: str, now: float) -> None:
        """An `until` of now ends a mute. It is kept, for the changes that the spool still holds."""
        present = self.mute_of(subject, now)
        if until <= now and not present:
            raise LociqError(f"{subject} is not muted")
        mute = self.mutes[subject] = Mute(present.start if present else now, until, reason)
        self.unsaved_subjects.add(subject)
        self._mute_ends.set(subject, until)
        for tracker in self.trackers.values():
            tracker.begin_mute(subject, mute)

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
        for subject in self._backlog_ends.take_due(now):
            if report := self._ahead.pop(subject, None):
                self._watched[subject].last_state = report.state
                self.note_report(report, now)
        for subject in self._recounts.take_due(now):
            if watched := self._watched.get(subject):
                self._tell(watched, watched.on_counts, now)
        for subject in self._mute_ends.take_due(now):
            if mute := self.mute_of(subject, now):
                self._mute_ends.set(subject, mute.end)
            elif mute := self.mutes.get(subject):
                for tracker in self.trackers.values():
                    tracker.end_mute(subject, mute, now)
        for tracker in self.trackers.values():
            tracker.review(self._present, now)
            for event, alerts in tracker.announce(now):
                self._queue(event, alerts, now)

    def _tell(self, watched: _Watched, trackers: _Trackers, now: float) -> None:
        seen = watched.seen
        for tracker in trackers:
            condition = tracker.rule.condition
            if isinstance(condition, InState | NoRun):
                tracker.observe(seen, seen.since, now)
                continue
            if isinstance(condition, TooManyStarts | ServiceDue):
                seen.now, seen.starts = now, self.starts.get(seen.subject, ())
                seen.since_service = self._since_service(seen.subject, now)
                self._recounts.set(seen.subject, condition.next_look(seen))
            elif isinstance(condition, HasStatus) and seen.site and seen.status:
                tracker.observe(self._site_of(seen), now, now)
            tracker.observe(seen, now, now)

    def _site_of(self, seen: Observation) -> Observation:
        """A site's devices are offline when it is, and only then."""
        site = self._sites.setdefault(seen.site, Observation(seen.site, self.names))
        site.status = Status.OFFLINE if seen.status is Status.OFFLINE else Status.LIVE
        site.problem = "the whole site is out of reach"
        return site

    def _note_start(self, watched: _Watched, at: float, state: str, now: float) -> None:
        seen, conditions = watched.seen, (each.rule.condition for each in watched.on_counts)
        counting = [each for each in conditions if isinstance(each, TooManyStarts)]
        if any(each.means(seen, state) for each in counting):
            earliest = at - max(each.within_s for each in counting)
            kept = [start for start in self.starts.get(seen.subject, ()) if start[0] > earliest]
            self.starts[seen.subject] = [*kept[-MAX_STARTS:], (at, state)]
            self.unsaved_subjects.add(seen.subject)
            seen.now, seen.starts = at, self.starts[seen.subject]
            for tracker in _on(TooManyStarts, watched.on_counts):
                tracker.observe(seen, at, now)  # as it was then, for starts that are told late
            self._recounts.set(seen.subject, now)

    def _present(self, subject: str) -> Observation:
        if watched := self._watched.get(subject):
            return watched.seen
        if subject == BUDGET_SUBJECT:
            return self._budget
        return self._sites.get(subject) or Observation(subject, self.names)

    def _queue(self, event: AlertEvent, alerts: list[Alert], now: float) -> None:
        self._message_count += 1
        message_id = f"{now * 1000:.0f}-{self._message_count}"
        message = compose(message_id, event, alerts, lambda s: self._identify(s).name, now)
        self.outbox.add(QueuedMessage(message))
        if ended := [alert for alert in alerts if not alert.is_open]:
            self.ended.extend(ended)
            self.ended_is_saved = False

    def _watch(self, subject: str, now: float) -> _Watched:
        watched = _Watched(self._identify(subject), Observation(subject, self.names))
        self._watched[subject] = watched
        self._cover(subject, watched, now)
        return watched

    def _cover(self, subject: str, watched: _Watched, now: float) -> None:
        covering = []
        for tracker in self.trackers.values():
            if tracker.rule.covers(subject, watched.identity):
                covering.append(tracker)
            else:
                tracker.withdraw(subject, "the rule no longer covers it", now)
        watched.every, watched.on_state = tuple(covering), _on(InState | NoRun, covering)
        watched.on_values = _on(PastLimit, covering)
        watched.on_counts = _on(TooManyStarts | ServiceDue, covering)


def _on(conditions: type | UnionType, trackers: Iterable[RuleTracker]) -> _Trackers:
    return tuple(tracker for tracker in trackers if isinstance(tracker.rule.condition, conditions))
