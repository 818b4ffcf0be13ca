"""One subject's changes and statuses, merged into spans of time."""

import heapq
import math
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection, Table

from lociq.fleet.events import Status
from lociq.store.schema import changes, statuses


class Span(NamedTuple):
    start: float
    end: float
    state: str | None
    """None while nothing was known."""
    status: Status
    confidence: float
    late: bool
    """The state came afterwards, from the device's spool, so it is known whatever the status."""


class Timeline(NamedTuple):
    spans: list[Span]
    complete: bool
    """If not, the earliest spans are left out."""


def read_timeline(
    connection: Connection, subject: str, since: float, until: float, limit: int
) -> Timeline:
    found = [
        _rows(connection, table, subject, since, until, limit) for table in (statuses, changes)
    ]
    # A list that was cut short says nothing of the time before its first row.
    start = max([since, *(rows[0].at for rows in found if len(rows) > limit)])
    spans: list[Span] = []
    span = Span(-math.inf, until, None, Status.OFFLINE, 0.0, False)
    state = None
    for row in heapq.merge(*found, key=lambda row: row.at):
        if row.at > max(span.start, start) and span.start > -math.inf:
            spans.append(span._replace(start=max(span.start, start), end=row.at))
        if "status" in row._fields:
            span = span._replace(status=Status(row.status), late=False)
        else:
            state, span = row.state, span._replace(confidence=row.confidence, late=row.late)
        known = span.late or span.status.has_state
        span = span._replace(start=row.at, state=state if known else None)
    if -math.inf < span.start < until:
        spans.append(span._replace(start=max(span.start, start)))
    return Timeline(spans[-limit:], start == since and len(spans) <= limit)


def _rows(
    connection: Connection, table: Table, subject: str, since: float, until: float, limit: int
) -> list[Any]:
    """The latest `limit` rows of the time, after the one that was in force before them."""
    newest_first = (
        sql.select(table)
        .where(table.c.subject == subject)
        .order_by(table.c.at.desc(), table.c.id.desc())
    )
    within = newest_first.where(table.c.at > since, table.c.at <= until).limit(limit + 1)
    rows = list(connection.execute(within))
    if len(rows) <= limit:
        rows += connection.execute(newest_first.where(table.c.at <= since).limit(1))
    return rows[::-1]
