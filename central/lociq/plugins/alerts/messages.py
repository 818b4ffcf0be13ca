"""What receivers are told: one message for all the alerts of a rule that came together."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime
from enum import StrEnum
from itertools import pairwise
from typing import Any, NamedTuple

from lociq.common.timestamps import iso_time
from lociq.plugins.alerts.alert import Alert

VERSION = 1
LINES = 10
LISTED_ALERTS = 100
"""In the JSON, which so stays within the 128 kB that the strictest hosted broker takes."""
_UNITS = ("d", 86400), ("h", 3600), ("min", 60), ("s", 1)


class AlertEvent(StrEnum):
    RAISED = "raised"
    REMINDER = "reminder"
    RESOLVED = "resolved"


class AlertMessage(NamedTuple):
    id: str
    """The same at every attempt, so that a receiver can tell a repeat."""
    at: float
    rule: str
    event: str
    title: str
    text: str
    count_alerts: int
    alerts: list[dict[str, Any]]

    def payload(self) -> bytes:
        fields = {"version": VERSION, "id": self.id, "time": iso_time(self.at), "rule": self.rule}
        fields |= {"event": self.event, "title": self.title, "text": self.text}
        return json.dumps(fields | {"count": self.count_alerts, "alerts": self.alerts}).encode()


def compose(
    message_id: str,
    event: AlertEvent,
    alerts: Sequence[Alert],
    name_of: Callable[[str], str],
    now: float,
) -> AlertMessage:
    def called(alert: Alert) -> str:
        name = name_of(alert.subject)
        return f"{name} ({alert.subject})" if name else alert.subject

    first = alerts[0]
    who = called(first) if len(alerts) == 1 else f"{len(alerts):,} devices"
    word = {AlertEvent.REMINDER: "Still open", AlertEvent.RESOLVED: "Resolved"}.get(event, "Alert")
    if event is AlertEvent.RAISED and all(alert.late for alert in alerts):
        word = "Late alert"
    lines = [f"{called(alert)}: {_account(alert, event, now)}" for alert in alerts[:LINES]]
    if more := len(alerts) - len(lines):
        lines.append(f"And {more:,} more; the fleet page and `lociq alerts list` have them.")
    listed = [_fields(alert, name_of(alert.subject)) for alert in alerts[:LISTED_ALERTS]]
    title = " ".join(f"{word}: {who}: {first.rule}".split())  # it may become a mail's header
    text = "\n".join(" ".join(line.split()) for line in lines)
    return AlertMessage(message_id, now, first.rule, event, title, text, len(alerts), listed)


def in_two_units(seconds: float) -> str:
    """Such as `2 d 23 h`, where one unit alone would hide a third of the time."""
    left = max(int(seconds), 0)
    for (unit, size), (lesser, lesser_size) in pairwise(_UNITS):
        if left >= size:
            rest = left % size // lesser_size
            return f"{left // size} {unit}" + (f" {rest} {lesser}" if rest else "")
    return f"{left} s"


def _account(alert: Alert, event: AlertEvent, now: float) -> str:
    evidence = alert.evidence.removesuffix(".")
    if alert.ended_at is None:
        said = f"{evidence}, since {clock_time(alert.since)} ({in_two_units(now - alert.since)})."
    else:
        lasted = in_two_units(alert.ended_at - alert.since)
        said = f"over at {clock_time(alert.ended_at)}, after {lasted}. It was: {evidence}."
    if alert.episodes > 1:
        said += f" It came {alert.episodes:,} times."
    if alert.late and event is AlertEvent.RAISED:
        said += " Reported late."
    return said


def clock_time(at: float) -> str:
    """In the central's time zone."""
    return datetime.fromtimestamp(at).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _fields(alert: Alert, name: str) -> dict[str, Any]:
    return {
        "subject": alert.subject,
        "name": name or None,
        "evidence": alert.evidence[:200],
        "since": iso_time(alert.since),
        "ended": None if alert.ended_at is None else iso_time(alert.ended_at),
        "late": alert.late,
    }
