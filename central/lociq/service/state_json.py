"""The retained JSON in which a subject's state is published."""

from functools import lru_cache

import msgspec

from lociq.common.timestamps import iso_time
from lociq.fleet.events import Report
from lociq.service.totals import LiveTotals
from lociq.store.totals import ByState

VERSION = 1
STATE_EXPIRY_S = 1800


class _State(msgspec.Struct, omit_defaults=True, gc=False):
    version: int
    id: str
    time: str
    confidence: float | None
    state: str | None
    status: str
    last_state: str | None
    model: str | None
    problem: str | None
    since: str | None
    values: dict[str, float]
    values_time: dict[str, str]
    totals: ByState
    serviced: str | None = None
    since_service: ByState | None = None


_encode = msgspec.json.Encoder().encode
_iso_time = lru_cache(256)(iso_time)  # the packets of one turn share their times


def state_payload(report: Report, totals: LiveTotals, now: float) -> bytes:
    subject, has_state = report.subject, report.status.has_state and report.last_state is not None
    shown = _State(
        VERSION,
        subject,
        _iso_time(report.at),
        report.confidence if has_state else None,
        report.last_state if has_state else None,
        report.status,
        report.last_state,
        report.model or None,
        report.problem or None,
        None if report.since is None else _iso_time(report.since),
        {},
        {},
        totals.of(subject, now),
    )
    for column, latest in report.values.items():
        shown.values[column], shown.values_time[column] = latest.value, _iso_time(latest.at)
    if subject in totals.meters and (serviced_at := totals.serviced_at(subject)):
        shown.serviced = iso_time(serviced_at)
        shown.since_service = totals.since_service(subject, now)
    return _encode(shown)
