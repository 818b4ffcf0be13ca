"""The retained JSON in which a subject's state is published."""

from pydantic_core import to_json

from lociq.common.timestamps import iso_time
from lociq.fleet.events import Report
from lociq.service.totals import LiveTotals

VERSION = 1
STATE_EXPIRY_S = 1800


def state_payload(report: Report, totals: LiveTotals, now: float) -> bytes:
    subject, state = report.subject, report.state
    fields = {
        "version": VERSION,
        "id": subject,
        "time": iso_time(report.at),
        "confidence": None if state is None else report.confidence,
        "state": state,
        "status": str(report.status),
        "last_state": report.last_state,
        "model": report.model or None,
        "problem": report.problem or None,
        "since": None if report.since is None else iso_time(report.since),
        "values": {column: latest.value for column, latest in report.values.items()},
        "values_time": {column: iso_time(latest.at) for column, latest in report.values.items()},
        "totals": totals.of(subject, now),
    }
    if serviced_at := totals.serviced_at(subject):
        fields["serviced"] = iso_time(serviced_at)
        fields["since_service"] = totals.since_service(subject, now)
    return to_json(fields, inf_nan_mode="null")
