"""The monitor as rows of JSON by key, so that only what has changed is written.

The rows go into the same transaction as the history that caused them.
"""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from lociq.plugins.alerts.alert import Alert, Mute
from lociq.plugins.alerts.messages import AlertMessage
from lociq.plugins.alerts.monitor import AlertMonitor
from lociq.plugins.alerts.outbox import QueuedMessage

VERSION = 1

SavedRows = dict[str, str | None]
"""None deletes the row."""


def has_unsaved(monitor: AlertMonitor) -> bool:
    of_rules = (tracker.unsaved for tracker in monitor.trackers.values())
    others = monitor.outbox.unsaved, monitor.unsaved_subjects, monitor.dropped_trackers
    return any((*others, *of_rules))


def take_unsaved(monitor: AlertMonitor) -> SavedRows:
    rows: SavedRows = {}
    for tracker in (*monitor.dropped_trackers, *monitor.trackers.values()):
        for slot in tracker.unsaved:
            alert = tracker.alerts.get(slot)
            rows[f"alert 0 {slot} {tracker.rule.name}"] = _row(alert and [slot, alert])
        tracker.unsaved.clear()
    monitor.dropped_trackers.clear()
    for message_id in monitor.outbox.unsaved:
        queued = monitor.outbox.queue.get(message_id)
        rows[f"message {message_id}"] = _row(queued and [queued.message, sorted(queued.taken_by)])
    for subject in monitor.unsaved_subjects:
        mute, starts = monitor.mutes.get(subject), monitor.starts.get(subject)
        rows[f"starts {subject}"] = _row(starts and [subject, starts])
        rows[f"mute {subject}"] = _row(mute and [subject, mute])
    if not monitor.ended_is_saved:
        rows["ended"] = _row([list(monitor.ended)])
    monitor.outbox.unsaved.clear()
    monitor.unsaved_subjects.clear()
    monitor.ended_is_saved = True
    return rows


def restore(monitor: AlertMonitor, rows: Mapping[str, str], now: float) -> list[str]:
    """Returns the keys of rows that are damaged, or whose rules are gone."""
    useless, messages = [], []
    for key, row in rows.items():
        try:
            version, *parts = json.loads(row)
            if version != VERSION:
                useless.append(key)
            elif key.startswith("alert 1"):  # an earlier lociq's late alert, which gets a new key
                useless.append(key)
                if (alert := Alert(*parts[1])).raised_at:
                    alert.ended_at = alert.ended_at or alert.raised_at
                    monitor.trackers[alert.rule].restore(f"{alert.subject} late", alert, now)
            elif key.startswith("message "):
                messages.append(QueuedMessage(AlertMessage(*parts[0]), set(parts[1]), True))
            else:
                _restore_row(monitor, key.partition(" ")[0], parts, now)
        except (LookupError, TypeError, ValueError):
            useless.append(key)
    for queued in sorted(messages, key=_order):
        monitor.outbox.add(queued)
    return list(dict.fromkeys(useless))


def _restore_row(monitor: AlertMonitor, kind: str, parts: list[Any], now: float) -> None:
    if kind == "alert":
        alert = Alert(*parts[1])
        monitor.trackers[alert.rule].restore(parts[0] or alert.subject, alert, now)
    elif kind == "starts":
        monitor.starts[parts[0]] = [(at, state) for at, state in parts[1]]
    elif kind == "mute":
        monitor.mutes[parts[0]] = Mute(*parts[1])
    else:
        monitor.ended.extend(Alert(*each) for each in parts[0])


def _order(queued: QueuedMessage) -> tuple[float, int, str]:
    message = queued.message
    return message.at, len(message.id), message.id


def _row(parts: Any) -> str | None:
    return json.dumps([VERSION, *parts], default=msgspec.structs.astuple) if parts else None
