"""What is said of each device and group: its report when that changes, and its history."""

import math
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from lociq.fleet.events import Change, Report, Status
from lociq.fleet.groups import Group
from lociq.fleet.outbox import Outbox
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.shadow import DeviceShadow, LinkShadow, Shadow

NOTICE_PAUSE_S = 3600.0
"""A problem that comes and goes would otherwise crowd out all other notices."""


class Reporter:
    """The history knows a state by its class. A report gives its shown name."""

    def __init__(
        self,
        groups: Mapping[str, Group],
        plans: Mapping[str, RolloutPlan],
        outbox: Outbox,
        on_report: Callable[[Report], None],
    ) -> None:
        self._groups, self._plans = groups, plans
        self._outbox, self._on_report = outbox, on_report
        self._notified_at: dict[tuple[str, str], float] = {}

    def set_problem(self, shadow: Shadow, cause: str, text: str, now: float) -> None:
        """Show a problem of a device, or of all on a link, until an empty `text` ends it."""
        if not text:
            shadow.problems.pop(cause, None)
            return
        is_new, shadow.problems[cause] = shadow.problems.get(cause) != text, text
        key = shadow.id, cause
        if is_new and now >= self._notified_at.get(key, -math.inf) + NOTICE_PAUSE_S:
            self._notified_at.pop(key, None)
            self._notified_at[key] = now
            self._outbox.notify(f"{shadow.id}: {text}", now)
            while now > self._notified_at[oldest := next(iter(self._notified_at))] + NOTICE_PAUSE_S:
                del self._notified_at[oldest]

    def record(self, subject: DeviceShadow | Group, change: Change) -> None:
        at = subject.run.note(change.state, change.at, self._name_of(subject.kind))
        self._outbox.events.append(change if at == change.at else replace(change, at=at))

    def report_link(self, link: LinkShadow, now: float) -> None:
        if link.is_site:
            self._outbox.touched[link.id] = link
        for device in link.devices.values():
            self.report(device, now)

    def report(self, device: DeviceShadow, now: float) -> None:
        """Announce whatever has changed about a device, and about its group."""
        self._outbox.touched[device.id] = device
        evidence, link, status = device.evidence, device.link, device.status
        name_of, confidence = self._name_of(device.kind), round(1000 * evidence.confidence) / 1000
        if not device.journals and evidence.current and not device.history.is_behind:
            self._record_verdict(device, confidence, now)
        state = evidence.state and name_of(evidence.state)
        problems = link.problems | device.problems if link.problems else device.problems
        report = Report(
            device.id,
            now,
            status,
            state,
            confidence,
            device.loaded_model.model.id if device.loaded_model else "",
            "; ".join(problems.values()) if problems else "",
            device.kind or "",
            _since(device, status, (state or "") if status.has_state else "", name_of, now),
            device.values,
            device.site,
            device.introduction.spelling if device.introduction else "",
        )
        self._announce(device, report)
        if device.group and (group := self._groups.get(device.group)):
            self.report_group(group, now)
            device.group_since = (group.shown and group.shown.since) or 0.0

    def report_group(self, group: Group, now: float) -> None:
        report, name_of = group.report(now), self._name_of(group.kind)
        for at, state in group.changes(report.state, now):
            confidence = report.confidence if state else 0.0
            self.record(group, Change(group.subject, at, state, confidence, False, report.kind))
        since = group.run.since(name_of) if report.state else group.run.lost_at
        last_state = report.last_state and name_of(report.last_state)
        self._announce(group, replace(report, last_state=last_state, since=since))

    def _record_verdict(self, device: DeviceShadow, confidence: float, now: float) -> None:
        history, state = device.history, device.evidence.state or ""
        if state != device.run.state:
            at = now if history.began_at is None else history.began_at
            self.record(device, Change(device.id, at, state, confidence, False, device.kind or ""))
        history.judged_at, history.began_at = device.evidence.at, None
        history.judged_throttled = device.link.throttled or device.evidence.throttled

    def _name_of(self, kind: str | None) -> Callable[[str], str]:
        plan = self._plans.get(kind or "")
        return plan.name_of if plan and plan.naming.names else str

    def _announce(self, subject: DeviceShadow | Group, report: Report) -> None:
        shown = subject.shown
        if not (shown and shown.last_state == report.last_state and report.repeats(shown)):
            subject.shown = report
            self._outbox.events.append(report)
            self._on_report(report)


def _since(
    device: DeviceShadow, status: Status, name: str, name_of: Callable[[str], str], now: float
) -> float | None:
    """The history says when a state began, or the lack of one. While it ends in something else,
    or is behind, the first report that showed it does."""
    run, shown = device.run, device.shown
    if name:
        run.lost_at = None
    if name_of(run.state or "") == name and not device.history.is_behind:
        return run.since(name_of)
    if name:
        return shown.since if shown and shown.state == name else now
    if run.lost_at is None:
        run.lost_at = device.link.seen_until if status is Status.OFFLINE else now
    return max(run.lost_at, run.changed_at)
