"""What is said of each device and group: its report when that changes, and its history."""

import math
from collections.abc import Callable, Mapping
from functools import partial

from lociq.fleet.events import Change, Report, Status
from lociq.fleet.groups import Group
from lociq.fleet.outbox import Outbox
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.shadow import DeviceShadow

NOTICE_PAUSE_S = 3600.0
"""A problem that comes and goes would otherwise crowd out all other notices."""


class Reporter:
    """Models and shadows know a state by its class. From here on it has its shown name."""

    def __init__(
        self,
        groups: Mapping[str, Group],
        plans: Mapping[str, RolloutPlan],
        outbox: Outbox,
        on_report: Callable[[Report], None],
    ) -> None:
        self._groups, self._plans = groups, plans
        self._outbox, self._on_report = outbox, on_report

    def set_problem(self, device: DeviceShadow, cause: str, text: str, now: float) -> None:
        """Show a problem in the device's reports, until an empty `text` ends it."""
        if not text:
            device.problems.pop(cause, None)
            return
        device.problems[cause] = text
        is_new = not device.shown or text not in device.shown.problem
        if is_new and now >= device.notified_at.get(cause, -math.inf) + NOTICE_PAUSE_S:
            device.notified_at[cause] = now
            self._outbox.notify(f"{device.id}: {text}", now)

    def record(self, device: DeviceShadow, change: Change, latest: bool = True) -> None:
        """Add a device's own change to its history. One that is not its `latest` fills a hole."""
        name = self._name_of(device.kind, change.state)
        if name != change.state:
            if latest and name == device.recorded:
                return  # from one class to another of the same name
            change = change._replace(state=name)
        if latest:
            self._record(device, change)
        else:
            self._outbox.events.append(change)

    def report(self, device: DeviceShadow, now: float) -> None:
        """Announce whatever has changed about a device, and about its group."""
        self._outbox.touched[device.id] = device
        state = device.state and self._name_of(device.kind, device.state)
        confidence = round(device.confidence, 3)
        since, shown, status = device.since, device.shown, device.status
        is_held_back = device.journals and status is Status.THROTTLED
        if state and state != device.recorded and (device.current or is_held_back):
            if not device.journals:
                self._record(device, Change(device.id, now, state, confidence, False))
            # While the history ends in another state, this one dates from its first report.
            since = shown.since if shown and shown.state == state and device.journals else now
        report = Report(
            device.id,
            now,
            status,
            state,
            confidence,
            device.loaded_model.model.id if device.loaded_model else "",
            "; ".join(device.problems.values()),
            device.kind or "",
            since,
            device.values,
        )
        self._announce(device, report)
        if device.group and (group := self._groups.get(device.group)):
            self.report_group(group, now)
            device.group_since = group.since or 0.0

    def report_group(self, group: Group, now: float) -> None:
        report = group.report(now, partial(self._name_of, group.kind))
        if report.last_state and report.last_state != group.recorded:
            self._record(
                group, Change(group.subject, now, report.last_state, report.confidence, False)
            )
        self._announce(group, report._replace(kind=group.kind or "", since=group.since))

    def _name_of(self, kind: str | None, state: str) -> str:
        plan = self._plans.get(kind or "")
        return plan.names.get(state, state) if plan else state

    def _record(self, subject: DeviceShadow | Group, change: Change) -> None:
        if change.state != subject.recorded:
            subject.recorded, subject.since = change.state, change.at
        self._outbox.events.append(change)

    def _announce(self, subject: DeviceShadow | Group, report: Report) -> None:
        if not (subject.shown and report.repeats(subject.shown)):
            subject.shown = report
            self._outbox.events.append(report)
            self._on_report(report)
