"""One subject's changes and statuses, merged into spans of time."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection, Table

from lociq.fleet.events import Status
from lociq.store.schema import RETIRED, UNWATCHED, changes, statuses

STATUSES_WITH_STATE = frozenset(str(status) for status in Status if status.has_state)


class Span(NamedTuple):
    start: float
    end: float
    state: str | None
    """None while nothing was known."""
    status: Status
    confidence: float
    late: bool
    """The state came afterwards, from the device's spool, so it is known whatever the status."""
    watched: bool = True
    """If not, no central was listening, so the silence is not the sensor's."""


class Timeline(NamedTuple):
    spans: list[Span]
    complete: bool
    """If not, the earliest spans are left out."""


def history_rows(table: Table) -> Any:
    """Changes and statuses in one shape. They sort by their first three columns."""
    is_change = table is changes
    text, late = (table.c.state, table.c.late) if is_change else (table.c.status, sql.false())
    confidence = table.c.confidence if is_change else sql.literal_column("0.0")
    kind = sql.literal_column(str(int(is_change)), sql.Integer).label("is_change")
    order = table.c.at.label("at"), kind, table.c.id.label("id")
    return sql.select(*order, text.label("text"), late, confidence)


def follow(rows: Iterable[Any]) -> Iterator[tuple[Any, str, str]]:
    """Give each row with the state that is known from then on, or "", and with the status."""
    state, status = "", str(Status.OFFLINE)
    for row in rows:
        _, is_change, _, text, late, *_ = row
        if is_change:
            state = text
        else:
            status = text
        yield row, state if late or status in STATUSES_WITH_STATE else "", status


def read_timeline(
    connection: Connection, subject: str, since: float, until: float, limit: int
) -> Timeline:
    """The first span starts when it really began, which may be before `since`."""
    count = min(limit + 2, 64)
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
    rows: list[Any] = []
    cut_at = -math.inf
    for table in (statuses, changes):
        own = history_rows(table).where(table.c.subject == subject, table.c.at < until)
        newest_first = own.order_by(table.c.at.desc(), table.c.id.desc()).limit(count)
        found = connection.execute(newest_first).all()
        rows += found
        if len(found) == count:
            cut_at = max(cut_at, found[-1].at)
    spans = _spans(sorted(rows, key=lambda row: row[:3]), until)
    return [span for span in spans if span.start > cut_at], cut_at == -math.inf


def _spans(rows: list[Any], until: float) -> list[Span]:
    spans: list[Span] = []
    confidence = 0.0
    ends = [row.at for row in rows[1:]] + [until]
    for (row, state, status), end in zip(follow(rows), ends, strict=False):
        at, is_change, _, _, late, told_confidence = row
        confidence = told_confidence if is_change else confidence
        if end == at or (status == RETIRED and end == until and not state):
            continue
        watched = status not in (UNWATCHED, RETIRED)
        shown = Status(status) if watched else Status.OFFLINE
        if shown.has_state and not state:  # the device said afterwards that it had none
            shown = Status.STALE
        span = Span(at, end, state or None, shown, confidence, bool(late), watched or bool(state))
        if spans and _shows_the_same(spans[-1], span):
            span = spans.pop()._replace(end=end)
        spans.append(span)
    return spans


def _shows_the_same(first: Span, second: Span) -> bool:
    same_status = (first.status, first.watched) == (second.status, second.watched)
    return same_status and first.state == second.state
