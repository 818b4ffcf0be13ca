"""The retained JSON in which a subject's state is published."""

from functools import lru_cache

import msgspec

from lociq.common.timestamps import iso_time
from lociq.fleet.events import Report
from lociq.service.totals import LiveTotals

VERSION = 1
STATE_EXPIRY_S = 1800
_encode = msgspec.json.Encoder().encode
_iso_time = lru_cache(256)(iso_time)  # the packets of one turn share their times


def state_payload(report: Report, totals: LiveTotals, now: float) -> bytes:
    subject, state, values, times = report.subject, report.state, {}, {}
    for column, latest in report.values.items():
        values[column], times[column] = latest.value, _iso_time(latest.at)
    fields = {
        "version": VERSION,
        "id": subject,
        "time": _iso_time(report.at),
        "confidence": None if state is None else report.confidence,
        "state": state,
        "status": report.status,
        "last_state": report.last_state,
        "model": report.model or None,
        "problem": report.problem or None,
        "since": None if report.since is None else _iso_time(report.since),
        "values": values,
        "values_time": times,
        "totals": totals.of(subject, now),
    }
    if subject in totals.meters and (serviced_at := totals.serviced_at(subject)):
        fields["serviced"] = iso_time(serviced_at)
        fields["since_service"] = totals.since_service(subject, now)
    return _encode(fields)
