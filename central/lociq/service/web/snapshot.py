"""A copy of what the central knows, so that requests search and count without holding up frames."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from lociq.budget.allowance import Calendar
from lociq.budget.limit import Budget
from lociq.fleet.central import MAX_DEVICES, Central
from lociq.fleet.events import Notice, Report
from lociq.fleet.groups import Group
from lociq.fleet.shadow import DeviceShadow
from lociq.protocol.topics import SHARES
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


class Books(NamedTuple):
    """What the central itself knows of the spending."""

    budget: Budget | None
    spent_bytes: float
    """Of this central's part of the budget."""
    readings: int
    upkeep_bytes_per_s: float
    """For the whole fleet, of which this central may hold only some shares."""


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
    books: Books
    notices: list[Notice]


def take_snapshot(live: LiveCentral) -> Snapshot:
    snapshot = live.call(lambda central, now: _copy(central, list(live.notices), now))
    for rows in (snapshot.devices, snapshot.groups):
        rows.sort(key=lambda row: natural_key(row.report.subject))
    return snapshot


def device_row(device: DeviceShadow) -> Row:
    assert device.shown
    account, last_keyframe = device.account, device.last_keyframe
    place = (last_keyframe.group, last_keyframe.role) if last_keyframe else ()
    return Row(device.shown, device.heard_at, account.data_bytes, account.upkeep_bytes, *place)


def group_row(group: Group) -> Row:
    assert group.shown
    members = group.members.values()
    return Row(
        group.shown,
        max((member.heard_at for member in members), default=-math.inf),
        sum(member.account.data_bytes for member in members),
        sum(member.account.upkeep_bytes for member in members),
    )


@lru_cache(maxsize=MAX_DEVICES)
def natural_key(name: str) -> str:
    """Puts pump-2 before pump-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.lower())


def _copy(central: Central, notices: list[Notice], now: float) -> Snapshot:
    catalog, controller = central.catalog, central.controller
    upkeep = sum(d.account.tariff.upkeep_per_s for d in central.devices.values() if d.connected)
    books = Books(
        budget=central.settings.budget,
        spent_bytes=_spent_bytes(central, now),
        readings=sum(account.readings for account in controller.accounts),
        upkeep_bytes_per_s=upkeep * SHARES / len(central.settings.shares),
    )
    return Snapshot(
        at=now,
        devices=[device_row(device) for device in central.devices.values() if device.shown],
        groups=[group_row(group) for group in central.groups.values() if group.shown],
        classes=catalog.current.classes,
        fused=catalog.current.fused,
        current=catalog.current.id,
        candidate=catalog.candidate.id if catalog.candidate else None,
        percent=catalog.percent,
        counts=dict(central.counts),
        books=books,
        notices=notices,
    )


def _spent_bytes(central: Central, now: float) -> float:
    allowance = central.controller.allowance
    # A period that has ended is closed only by the next charge.
    return allowance.spent if isinstance(allowance, Calendar) and now < allowance.end else 0.0
