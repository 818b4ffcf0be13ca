"""One subject's changes and statuses, merged into spans of time."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from lociq.fleet.events import Status
from lociq.store.schema import RETIRED, UNWATCHED, changes, named_changes, statuses, totals


@dataclass(slots=True)
class Span:
    start: float
    end: float
    state: str | None
    """None while nothing was known."""
    status: Status
    confidence: float
    late: bool
    """The device told of the state afterwards, so it is known whatever the status."""
    watched: bool = True
    """If not, no central was listening, so the silence is not the sensor's."""


class Timeline(NamedTuple):
    spans: list[Span]
    complete: bool
    """If not, the earliest spans are left out."""


def read_timeline(
    connection: Connection, subject: str, since: float, until: float, limit: int
) -> Timeline:
    """The first span starts when it really began, which may be before `since`."""
    recent = sql.select(changes.c.at).where(changes.c.subject == subject, changes.c.at > since)
    enough = recent.where(changes.c.at < until).limit(limit).subquery()
    count = 3 + connection.execute(sql.select(sql.func.count()).select_from(enough)).scalar_one()
    while True:
        spans, whole = _latest_spans(connection, subject, until, count)
        within = [span for span in spans if span.end > since]
        if whole or len(within) > limit or (spans and spans[0].start <= since):
            return Timeline(within[-limit:], len(within) <= limit)
        count *= 4


def _latest_spans(
    connection: Connection, subject: str, until: float, count: int
) -> tuple[list[Span], bool]:
    """Those that the last `count` rows of each table settle, and whether there are no others."""
    entries: list[tuple[float, dict[str, Any]]] = []
    cut_at = -math.inf
    for table, names in ((statuses, ["status"]), (named_changes, ["state", "confidence", "late"])):
        own = sql.select(table.c.at, *(table.c[name] for name in names))
        own = own.where(table.c.subject == subject, table.c.at < until)
        found = connection.execute(own.order_by(table.c.at.desc(), table.c.id.desc()).limit(count))
        rows = [(at, dict(zip(names, news, strict=True))) for at, *news in found]
        entries += reversed(rows)
        if len(rows) == count:
            cut_at = max(cut_at, rows[-1][0])
    last_run = sql.select(totals.c.ended_at).where(totals.c.subject == subject)
    ended_at = connection.scalar(last_run.order_by(totals.c.slot.desc()).limit(1))
    if ended_at is not None and ended_at < until:
        entries.append((ended_at, {"state": "", "late": False}))
    spans = _spans(sorted(entries, key=lambda entry: entry[0]), until)
    return [span for span in spans if span.start > cut_at], cut_at == -math.inf


def _spans(entries: list[tuple[float, dict[str, Any]]], until: float) -> list[Span]:
    spans: list[Span] = []
    known: dict[str, Any] = {"status": "offline", "state": "", "confidence": 0.0, "late": False}
    ends = [at for at, _ in entries[1:]] + [until]
    for (at, news), end in zip(entries, ends, strict=False):
        known |= news
        status, state = known["status"], known["state"] or None
        if end == at or (status == RETIRED and end == until and not state):
            continue
        watched = status not in (UNWATCHED, RETIRED)
        shown = Status(status) if watched else Status.OFFLINE
        if shown.has_state and not state:  # the device said afterwards that it had none
            shown = Status.STALE
        late = bool(state and (known["late"] or not shown.has_state))
        span = Span(at, end, state, shown, known["confidence"], late, watched or bool(state))
        if spans and _shows_the_same(spans[-1], span):
            spans[-1].end = end
        else:
            spans.append(span)
    return spans


def _shows_the_same(first: Span, second: Span) -> bool:
    same_status = (first.status, first.watched) == (second.status, second.watched)
    return same_status and first.state == second.state
