"""A copy of what the central knows, so that requests search and count without holding up frames."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from lociq.budget.summary import BudgetSummary
from lociq.fleet.central import MAX_DEVICES, Central
from lociq.fleet.events import Notice, Report
from lociq.fleet.groups import Group
from lociq.fleet.shadow import DeviceShadow
from lociq.service.live import LiveCentral


class Row(NamedTuple):
    """A device, or a group with its members' figures added up."""

    report: Report
    heard_at: float
    data_bytes: float
    upkeep_bytes: float
    group: str = ""
    role: str = ""

    @property
    def is_group(self) -> bool:
        return self.report.subject.startswith("group/")


class Snapshot(NamedTuple):
    at: float
    devices: list[Row]
    groups: list[Row]
    classes: tuple[str, ...]
    fused: bool
    current: str
    candidate: str | None
    percent: int
    counts: dict[str, int]
    books: BudgetSummary
    notices: list[Notice]


def take_snapshot(live: LiveCentral) -> Snapshot:
    snapshot = live.call(lambda central, now: _copy(central, list(live.notices), now))
    for rows in (snapshot.devices, snapshot.groups):
        rows.sort(key=lambda row: natural_key(row.report.subject))
    return snapshot


def device_row(device: DeviceShadow) -> Row:
    assert device.shown
    spent = device.data_bytes, device.upkeep_bytes
    return Row(device.shown, device.heard_at, *spent, device.group, device.role)


def group_row(group: Group) -> Row:
    assert group.shown
    members = group.members.values()
    return Row(
        group.shown,
        max((member.heard_at for member in members), default=-math.inf),
        sum(member.data_bytes for member in members),
        sum(member.upkeep_bytes for member in members),
    )


@lru_cache(maxsize=MAX_DEVICES)
def natural_key(name: str) -> str:
    """Puts pump-2 before pump-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.lower())


def _copy(central: Central, notices: list[Notice], now: float) -> Snapshot:
    plan = next(iter(central.catalog.plans.values()))
    return Snapshot(
        at=now,
        devices=[device_row(device) for device in central.devices.values() if device.shown],
        groups=[group_row(group) for group in central.groups.values() if group.shown],
        classes=plan.states,
        fused=plan.current.fused,
        current=plan.current.id,
        candidate=plan.candidate.id if plan.candidate else None,
        percent=plan.percent,
        counts=dict(central.counts),
        books=central.controller.summary(now),
        notices=notices,
    )
