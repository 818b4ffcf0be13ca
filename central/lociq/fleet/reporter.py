"""What is said of each device and group: its report when that changes, and its history."""

from collections.abc import Callable

from lociq.fleet.events import Change, Report
from lociq.fleet.groups import Group
from lociq.fleet.outbox import Outbox
from lociq.fleet.shadow import DeviceShadow


class Reporter:
    def __init__(
        self, groups: dict[str, Group], outbox: Outbox, on_report: Callable[[Report], None]
    ) -> None:
        self._groups, self._outbox, self._on_report = groups, outbox, on_report

    def set_problem(self, device: DeviceShadow, cause: str, text: str, now: float) -> None:
        """Show a problem in the device's reports, until an empty `text` ends it."""
        if not text:
            device.problems.pop(cause, None)
            return
        device.problems[cause] = text
        if not device.shown or text not in device.shown.problem:
            self._outbox.notify(f"{device.id}: {text}", now)

    def report(self, device: DeviceShadow, now: float) -> None:
        """Announce whatever has changed about a device, and about its group."""
        self._outbox.touched[device.id] = device
        model = device.loaded_model.model.id if device.loaded_model else ""
        problem = "; ".join(device.problems.values())
        confidence = round(device.confidence, 3)
        report = Report(device.id, now, device.status, device.state, confidence, model, problem)
        self._announce(device, report)
        if group := self._groups.get(device.group):
            self.report_group(group, now)

    def report_group(self, group: Group, now: float) -> None:
        self._announce(group, group.report(now))

    def _announce(self, subject: DeviceShadow | Group, report: Report) -> None:
        if report.last_state and report.last_state != subject.recorded:
            subject.recorded = report.last_state
            change = Change(report.subject, report.at, report.last_state, report.confidence, False)
            self._outbox.events.append(change)
        if not (subject.shown and report.repeats(subject.shown)):
            subject.shown = report
            self._outbox.events.append(report)
            self._on_report(report)
