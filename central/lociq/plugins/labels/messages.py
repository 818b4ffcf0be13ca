"""A label as JSON on the topic `label/SUBJECT`, and the central's receipt for it."""

import json
from datetime import datetime
from typing import Any

from lociq.common.errors import LociqError
from lociq.fleet.events import Label
from lociq.protocol.topics import checked_name

VERSION = 1
MAX_BYTES = 1024
_KEYS = ("state", "time", "start", "end", "subject", "receipt", "version")
_LAST_TIME_S = 1e11  # so that milliseconds, given by mistake, are refused
_EXAMPLE = '{"state": "worn", "time": 1767225600}'

Json = dict[str, Any]


def read(payload: bytes) -> Json:
    if len(payload) > MAX_BYTES:
        raise LociqError(f"a label is over {MAX_BYTES} bytes; send one like {_EXAMPLE}")
    try:
        fields = json.loads(payload)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise LociqError(f"a label is no JSON object; send one like {_EXAMPLE}")
    if "receipt" in fields:
        fields["receipt"] = checked_name(str(fields["receipt"]), "a receipt's name")
    return fields


def to_label(subject: str, fields: Json, now: float) -> Label:
    if fields.get("version", VERSION) != VERSION:
        raise LociqError(f"this central reads labels of version {VERSION}; upgrade lociq")
    if unknown := fields.keys() - _KEYS:
        raise LociqError(f"a label has no key {min(unknown)!r}; there are {', '.join(_KEYS)}")
    if fields.get("subject", subject) != subject:
        raise LociqError("a label names another subject than its topic; leave out `subject`")
    state = fields.get("state", False)
    if state is not None and type(state) not in (str, int):
        raise LociqError("a label needs a `state`: a class's name, or null to withdraw")
    if ("end" in fields and "start" not in fields) or {"time", "start"} <= fields.keys():
        raise LociqError("a label's times are unclear; give `time`, or `start` and `end`")
    end = seconds_of(fields.get("end", fields.get("time", now)))
    start = seconds_of(fields.get("start", end))
    return Label(subject, start, end, None if state is None else str(state))


def seconds_of(time: object) -> float:
    """From seconds since 1970, or from ISO 8601, which is local time unless it has an offset."""
    try:
        if isinstance(time, str):
            is_number = time.replace(".", "", 1).isdecimal()
            time = float(time) if is_number else datetime.fromisoformat(time).timestamp()
    except (ValueError, OverflowError):
        pass
    if isinstance(time, int | float) and not isinstance(time, bool) and 0 <= time < _LAST_TIME_S:
        return float(time)
    raise LociqError(
        f"{time!r:.40} is no time; give seconds since 1970, or one like 2026-01-31T14:05:00Z"
    )


def receipt(accepted: bool, text: str) -> bytes:
    return json.dumps({"version": VERSION, "accepted": accepted, "text": text}).encode()
