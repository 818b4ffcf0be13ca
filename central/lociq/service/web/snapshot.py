"""A copy of what the central knows, so that requests search and count without holding up frames."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple

from lociq.fleet.central import Central
from lociq.fleet.events import Notice, Report, Status
from lociq.fleet.groups import Group
from lociq.fleet.members import MAX_DEVICES
from lociq.fleet.plans import Registration, RolloutPlan
from lociq.fleet.shadow import DeviceShadow
from lociq.plugins.alerts.alert import Alert, Mute
from lociq.plugins.alerts.conditions import HasProblem, HasStatus, InState
from lociq.service.alerts.service import AlertService
from lociq.service.live import LiveCentral

Concern = Literal["alert", "alarm", "offline", "stale", "unknown", "throttled", "problem"]
"""Why a subject needs attention, the worst first."""

_UNREGISTERED = Registration()
_STATUS_CONCERNS: dict[Status, Concern] = {
    Status.OFFLINE: "offline",
    Status.STALE: "stale",
    Status.UNKNOWN: "unknown",
    Status.THROTTLED: "throttled",
}


@dataclass(slots=True)
class SubjectRow:
    """A device, or a group with its members' figures added up."""

    report: Report
    heard_at: float
    data_bytes: float
    upkeep_bytes: float
    group: str = ""
    role: str = ""
    wanted_model: str = ""
    """Empty for a group, and where the central has no model to give."""
    # The rest is filled in by `Annotations`, away from the central's thread.
    entry: Registration = _UNREGISTERED
    alerts: Sequence[Alert] = ()
    mute: Mute | None = None
    is_alarm: bool = False
    concerns: Sequence[Concern] = ()

    @property
    def name(self) -> str | None:
        return self.entry.name or self.report.name or None

    @property
    def is_waiting(self) -> bool:
        return self.wanted_model not in ("", self.report.model)


class Annotations:
    """What operators and their rules have to say of the subjects."""

    def __init__(self, live: LiveCentral, alerts: AlertService, now: float) -> None:
        self.alarms = alerts.alarms()
        self._registry = live.registry
        self.open_alerts = list(alerts.monitor.open_alerts())
        self._mutes = {name: mute for name, mute in alerts.monitor.mutes.items() if now < mute.end}
        self._conditions = {rule.name: type(rule.condition) for rule in alerts.rules}

    def add_to(self, rows: Sequence[SubjectRow]) -> None:
        by_subject = defaultdict(list)
        for alert in self.open_alerts:
            by_subject[alert.subject].append(alert)
        for row in rows:
            report = row.report
            subject, site = report.subject, report.site
            row.entry = self._registry.get(subject)
            row.alerts = by_subject.get(subject) or by_subject.get(site, ())
            row.mute = self._mutes.get(subject) or self._mutes.get(site)
            row.is_alarm = not row.group and (report.kind, report.state) in self.alarms
            is_doubtful = report.problem or report.status in _STATUS_CONCERNS
            if (row.alerts or row.is_alarm or is_doubtful) and not row.mute:
                row.concerns = self._concerns(row)

    def _concerns(self, row: SubjectRow) -> list[Concern]:
        """Without what an open alert already says, so that acknowledging that is enough."""
        report, said = row.report, {self._conditions[alert.rule] for alert in row.alerts}
        concerns: list[Concern] = []
        if any(alert.acknowledged_at is None for alert in row.alerts):
            concerns.append("alert")
        if row.is_alarm and InState not in said:
            concerns.append("alarm")
        is_device = not report.subject.startswith("group/")
        problem_is_said = HasProblem in said and report.status is not Status.OFFLINE
        if report.status in _STATUS_CONCERNS and is_device:
            if not (HasStatus in said or problem_is_said):
                concerns.append(_STATUS_CONCERNS[report.status])
        elif report.problem and not problem_is_said:
            concerns.append("problem")
        return concerns


class FleetSnapshot(NamedTuple):
    at: float
    devices: list[SubjectRow]
    groups: list[SubjectRow]
    plans: Mapping[str, RolloutPlan]
    annotations: Annotations
    notices: list[Notice]

    @property
    def rows(self) -> list[SubjectRow]:
        return self.groups + self.devices


def take_snapshot(live: LiveCentral, alerts: AlertService) -> FleetSnapshot:
    def copy(central: Central, now: float) -> FleetSnapshot:
        return FleetSnapshot(
            at=now,
            devices=[device_row(each) for each in central.devices.values() if each.shown],
            groups=[group_row(group) for group in central.groups.values() if group.shown],
            plans=dict(central.catalog.plans),
            annotations=Annotations(live, alerts, now),
            notices=list(live.notices),
        )

    snapshot = live.call(copy)
    for rows in (snapshot.devices, snapshot.groups):
        snapshot.annotations.add_to(rows)
        rows.sort(key=lambda row: natural_key(row.name or row.report.subject))
        rows.sort(key=attrgetter("report.site"))
    return snapshot


def device_row(device: DeviceShadow) -> SubjectRow:
    assert device.shown
    wanted, loaded, link = device.wanted, device.loaded_model, device.link
    if wanted and loaded and wanted is not loaded and wanted.part.id == loaded.part.id:
        wanted = loaded  # two models may have this role's part in common
    return SubjectRow(
        device.shown,
        link.heard_at,
        0.0 if link.is_site else link.account.data_bytes,
        0.0 if link.is_site else link.account.upkeep_bytes,
        device.group,
        device.role,
        wanted.model.id if wanted else "",
    )


def group_row(group: Group) -> SubjectRow:
    assert group.shown
    members = group.members.values()
    return SubjectRow(
        group.shown,
        max((member.heard_at for member in members), default=-math.inf),
        sum(member.data_bytes for member in members),
        sum(member.upkeep_bytes for member in members),
    )


@lru_cache(maxsize=MAX_DEVICES)
def natural_key(name: str) -> str:
    """Puts pump-2 before pump-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.lower())
