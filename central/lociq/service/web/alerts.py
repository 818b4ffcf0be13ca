"""Alerts: those that are open or lately over, acknowledging them, and muting a device."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.plugins.alerts.alert import Alert
from lociq.service.alerts.service import ReceiverHealth
from lociq.service.web.fields import Confirmation, Counted, RequestBody, look_up
from lociq.service.web.view import FleetView

EXAMPLES = 4
MAX_LISTED = 10_000
LONGEST_MUTE_S = 366 * 86400


class AlertEntry(BaseModel):
    rule: str
    subject: str = Field(description="`the budget`, for a rule on that.")
    name: str | None = None
    evidence: str
    since: float = Field(description="When the rule's condition began to hold.")
    ended: float | None = Field(validation_alias="ended_at")
    late: bool = Field(description="Told after the fact, from the device's spool.")
    acknowledged: float | None = Field(validation_alias="acknowledged_at")

    @classmethod
    def of(cls, alert: Alert, name: str | None) -> Self:
        return cls.model_validate(alert, from_attributes=True).model_copy(update={"name": name})


class RuleSummary(BaseModel):
    name: str
    open: int
    unacknowledged: int
    examples: list[AlertEntry]


class ReceiverSummary(BaseModel):
    name: str = Field(description="Its number in the file and its scheme, never its URL.")
    waiting: int = Field(description="Messages that it has yet to take.")
    dropped: int
    fault: str | None


class AlertOverview(BaseModel):
    rules: list[RuleSummary]
    open: list[AlertEntry] = Field(description="Unacknowledged ones first, and then the newest.")
    ended: list[AlertEntry] = Field(description="The last hundred, the latest first.")
    receivers: list[ReceiverSummary]
    warnings: list[str] = Field(description="Of failing receivers, and rules that cannot fire.")


class Acknowledgement(RequestBody):
    """With neither, every open alert is acknowledged."""

    rule: str | None = None
    subject: str | None = None


class MuteRequest(RequestBody):
    subject: str
    duration: str = Field(alias="for", description="Such as `2h`. A year is the longest.")
    reason: str = Field("", max_length=200)


class MuteEntry(BaseModel):
    subject: str
    until: float


def add_routes(api: APIRouter, view: FleetView) -> None:
    alerts, monitor = view.alerts, view.alerts.monitor

    @api.get("/alerts")
    def get_alerts(limit: Annotated[int, Query(ge=0, le=MAX_LISTED)] = 100) -> AlertOverview:
        """The rules, their open alerts, those that are lately over, and the receivers' health."""
        still_open, ended, receivers, doubts = view.live.call(
            lambda *_: (
                {name: list(tracker.alerts.values()) for name, tracker in monitor.trackers.items()},
                list(monitor.ended),
                alerts.receiver_health(),
                alerts.doubts(),
            )
        )
        by_rule = {name: [a for a in each if a.is_open] for name, each in still_open.items()}
        return AlertOverview(
            rules=[
                RuleSummary(
                    name=name,
                    open=len(each),
                    unacknowledged=sum(alert.acknowledged_at is None for alert in each),
                    examples=_entries(view, _most_urgent(each, EXAMPLES)),
                )
                for name, each in by_rule.items()
            ],
            open=_entries(view, _most_urgent([a for e in by_rule.values() for a in e], limit)),
            ended=_entries(view, ended[::-1]),
            receivers=[ReceiverSummary(**each._asdict()) for each in receivers],
            warnings=[*_delivery_warnings(receivers), *doubts],
        )

    @api.post("/alerts/acknowledge")
    def acknowledge_alerts(which: Acknowledgement) -> Counted:
        """Say that somebody has seen them. They stay open, and their reminders stop."""
        count = view.change(lambda _, now: monitor.acknowledge(which.rule, which.subject, now))
        return Counted(count=count)

    @api.post("/mutes")
    def mute_subject(wanted: MuteRequest) -> MuteEntry:
        """Raise no alert for a subject during its maintenance."""
        duration_s = min(parse_duration(wanted.duration), LONGEST_MUTE_S)

        def mute(central: Central, now: float) -> float:
            if wanted.subject not in central.links:  # a site is a link, and no subject
                look_up(central, wanted.subject)
            monitor.mute(wanted.subject, now + duration_s, wanted.reason, now)
            return now + duration_s

        return MuteEntry(subject=wanted.subject, until=view.change(mute))

    @api.delete("/mutes/{subject:path}")
    def unmute_subject(subject: str) -> Confirmation:
        """What is wrong with it by now is raised at once."""
        site = device.link.id if (device := view.live.central.devices.get(subject)) else subject
        if site != subject and (mute := monitor.mutes.get(site)) and view.now() < mute.end:
            raise LociqError(f"{subject} is muted with all the others; unmute its site, {site}")
        view.change(lambda _, now: monitor.mute(subject, now, "", now))
        return Confirmation(detail=f"{subject} is no longer muted.")


def _most_urgent(alerts: Sequence[Alert], count: int) -> list[Alert]:
    return heapq.nlargest(count, alerts, lambda alert: (alert.acknowledged_at is None, alert.since))


def _entries(view: FleetView, alerts: Sequence[Alert]) -> list[AlertEntry]:
    def name_of(subject: str) -> str | None:
        device = view.live.central.devices.get(subject)
        spelt = device.shown.name if device and device.shown else ""
        return view.live.registry.get(subject).name or spelt or None

    return [AlertEntry.of(alert, name_of(alert.subject)) for alert in alerts]


def _delivery_warnings(receivers: Sequence[ReceiverHealth]) -> Iterator[str]:
    for name, waiting, dropped, fault in receivers:
        if fault:
            lost = f", and {dropped:,} have been dropped" if dropped else ""
            yield f"Alerts do not reach {name}: {fault}. Messages that wait: {waiting:,}{lost}."
