"""The retained JSON in which a subject's state is published."""

import json
import math
from functools import lru_cache

from lociq.common.timestamps import iso_time
from lociq.fleet.events import Report, Status

VERSION = 1

_quoted = lru_cache(1024)(json.dumps)


def state_payload(report: Report) -> bytes:
    """Put together from parts, since most of it is the same for thousands of devices."""
    has_state, common = _common(report.status, report.last_state, report.model, report.problem)
    since = "null" if report.since is None else f'"{iso_time(report.since)}"'
    values, times = [], []
    for column, (value, at) in report.values.items():
        values.append(f"{_quoted(column)}: {value if math.isfinite(value) else 'null'}")
        times.append(f'{_quoted(column)}: "{iso_time(at)}"')
    return (
        f'{{"version": {VERSION}, "id": "{report.subject}", "time": "{iso_time(report.at)}", '
        f'"confidence": {report.confidence if has_state else "null"}, {common}, "since": {since}, '
        f'"values": {{{", ".join(values)}}}, "values_time": {{{", ".join(times)}}}}}'
    ).encode()


@lru_cache(1024)
def _common(status: Status, last_state: str | None, model: str, problem: str) -> tuple[bool, str]:
    state = last_state if status.has_state else None
    fields = {"state": state, "status": status, "last_state": last_state}
    text = json.dumps(fields | {"model": model or None, "problem": problem or None})
    return state is not None, text[1:-1]
