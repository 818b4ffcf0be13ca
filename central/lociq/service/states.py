"""The retained JSON in which a subject's state is published."""

import json
from functools import lru_cache

from lociq.common.timestamps import iso_time
from lociq.fleet.events import Report, Status

VERSION = 1


def state_payload(report: Report) -> bytes:
    """Put together from parts, since most of it is the same for thousands of devices."""
    has_state, common = _common(report.status, report.last_state, report.model, report.problem)
    return (
        f'{{"version": {VERSION}, "id": {json.dumps(report.subject)}, '
        f'"time": "{iso_time(report.at)}", '
        f'"confidence": {report.confidence if has_state else "null"}, {common}'
    ).encode()


@lru_cache(1024)
def _common(status: Status, last_state: str | None, model: str, problem: str) -> tuple[bool, str]:
    state = last_state if status.has_state else None
    fields = {"state": state, "status": status, "last_state": last_state}
    text = json.dumps(fields | {"model": model or None, "problem": problem or None})
    return state is not None, text.removeprefix("{")
