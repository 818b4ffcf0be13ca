"""Running counts of time in state, which outlive the history and can be read in any time zone.

A *series* is one subject's time in one state, or in one kind of gap. At each moment that is
midnight somewhere, one row of `counters` holds every series' seconds and starts since the UTC day
began. So a day in any zone takes three rows, however many devices and changes there are.

The table `counted` says how far the counters have got, in time and in rows of history. `Uncounted`
is what the history holds beyond that. It includes the corrections that late rows make: a subject's
time is counted with them, and subtracted as it was counted without them. A reader adds it to what
it reads, and `advance` adds it to the rows.
"""

import zlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection, Table

from lociq.common.arrays import Ints
from lociq.store import bulk, schema
from lociq.store.schema import DAY_S, RETIRED, UNWATCHED, changes, counted, counters, statuses
from lociq.store.timeline import follow, history_rows

SILENT = "silent"
_ODD_OFFSETS_H = -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75
"""Every offset from UTC in the time zone database of today that is no whole hour."""
MIDNIGHTS_S = sorted(
    {DAY_S - round(3600 * hours) % DAY_S for hours in (*range(24), *_ODD_OFFSETS_H)}
)
"""Seconds into a UTC day. The last is its end."""
STEP_ROWS = 50_000
"""One step of `advance` takes in no more changes than this, since batches wait for it."""
MAX_LATE_S = 400 * DAY_S


class CountedSeries(NamedTuple):
    subject: str
    state: str
    gap: str
    """Where `state` is empty: SILENT or UNWATCHED."""


class Uncounted:
    def __init__(self, connection: Connection, until: float) -> None:
        self._progress = progress = _progress(connection, until)
        self.until = max(until, progress.until)
        known = sql.select(*list(schema.series.c)[1:]).order_by(schema.series.c.id)
        self.series = [CountedSeries(*row) for row in connection.execute(known)]
        """In the order of their ids. Those past `stored_series` are new."""
        self.stored_series = len(self.series)
        self._ids: dict[tuple[str, str, str], int] = {s: n for n, s in enumerate(self.series)}
        self._stretches, self._starts = array("q"), array("q")
        earliest = max(progress.swept_before, progress.until - MAX_LATE_S)
        rows = _uncounted_rows(connection, progress, self.until)
        for (subject, since), own in groupby(rows, itemgetter(-2, -1)):
            self._take(subject, max(since, earliest), [row for row in own if row[0] is not None])

    @property
    def earliest(self) -> int:
        """It changes no count before this time."""
        times = self._stretches[1::4] + self._starts[1::3]
        return min(times, default=int(self.until))

    def between(self, since: int, until: int) -> Ints:
        """Each series' seconds, and below them its starts."""
        size = len(self.series)
        series, start, end, sign = np.frombuffer(self._stretches, np.int64).reshape(-1, 4).T
        overlap = np.maximum(np.minimum(end, until) - np.maximum(start, since), 0)
        seconds = np.bincount(series, sign * overlap, size)
        series, at, sign = np.frombuffer(self._starts, np.int64).reshape(-1, 3).T
        starts = np.bincount(series, sign * ((since <= at) & (at < until)), size)
        return np.array([seconds, starts], np.int64)

    def _take(self, subject: str, since: float, rows: list[Any]) -> None:
        self._id(subject, "", SILENT)  # from now on the subject is known by its series
        self._count(subject, rows, since, self.until, 1)
        progress = self._progress
        if since < progress.until:
            last_ids = progress.last_status, progress.last_change
            former = [r for r in rows if r.id <= last_ids[r.is_change] and r.at < progress.until]
            self._count(subject, former, since, progress.until, -1)

    def _count(self, subject: str, rows: list[Any], since: float, until: float, sign: int) -> None:
        last_state = ""
        ends = [row[0] for row in rows[1:]] + [until]
        for (row, state, status), end in zip(follow(rows), ends, strict=False):
            at, is_change, _, text = row[:4]
            if is_change and text:
                if at >= since and last_state and last_state != text:
                    self._starts.extend((self._id(subject, text, ""), int(at), sign))
                last_state = text
            if end > max(at, since) and (state or status != RETIRED):
                gap = "" if state else UNWATCHED if status == UNWATCHED else SILENT
                series = self._id(subject, state, gap)
                self._stretches.extend((series, int(max(at, since)), int(end), sign))

    def _id(self, subject: str, state: str, gap: str) -> int:
        found = self._ids.setdefault((subject, state, gap), len(self.series))
        if found == len(self.series):
            self.series.append(CountedSeries(subject, state, gap))
        return found


def stored_counts(connection: Connection, at: int, size: int) -> Ints:
    """From the start of the UTC day that ends at or after `at`, for `size` series."""
    blob = connection.scalar(_LATEST_COUNTS, {"day": _day_before(at), "at": at})
    counts = np.zeros((2, size), np.int64)
    if blob:
        stored = np.frombuffer(zlib.decompress(blob), "<i4").reshape(2, -1)
        counts[:, : stored.shape[1]] = stored
    return counts


def advance(connection: Connection, now: float) -> bool:
    """Count one step further, and return whether that reached `now`. No batch may be under way."""
    progress = _progress(connection, now)
    counted_until = progress.until
    if now < counted_until - DAY_S:
        _forget_the_future(connection, now // DAY_S * DAY_S, progress.swept_before)
        return True
    later = sql.select(changes.c.at).where(changes.c.at > counted_until).order_by(changes.c.at)
    crowded_at = connection.scalar(later.offset(STEP_ROWS).limit(1))
    uncounted = Uncounted(connection, min(now, counted_until + DAY_S, crowded_at or now))
    new = list(enumerate(uncounted.series))[uncounted.stored_series :]
    bulk.insert(connection, schema.series, [(number, *series) for number, series in new])
    # Latest first, since a new row starts from the one before it, as that was.
    for at in reversed(list(_midnights(uncounted.earliest, int(uncounted.until)))):
        counts = stored_counts(connection, at, len(uncounted.series))
        counts += uncounted.between(_day_before(at), at)
        blob = zlib.compress(counts.astype("<i4").tobytes(), level=1)
        bulk.insert(connection, counters, [(at, blob)], bulk.REPLACE)
    last_ids = {"last_change": _last_id(changes), "last_status": _last_id(statuses)}
    connection.execute(counted.update().values(until=uncounted.until, **last_ids))
    return uncounted.until >= now


class _CountedSoFar(NamedTuple):
    until: float
    last_change: int
    last_status: int
    swept_before: float
    """The history before this is gone, so a late row can no longer correct its counts."""


_LATEST_COUNTS = (
    sql.select(counters.c.counts)
    .where(counters.c.at > sql.bindparam("day"), counters.c.at <= sql.bindparam("at"))
    .order_by(counters.c.at.desc())
    .limit(1)
)


def _progress(connection: Connection, now: float) -> _CountedSoFar:
    progress = _CountedSoFar(*connection.execute(counted.select()).one())
    if progress.until:
        return progress
    first = connection.scalar(sql.select(sql.func.min(statuses.c.at)))
    return progress._replace(until=now if first is None else first)


def _forget_the_future(connection: Connection, today: float, swept_before: float) -> None:
    """A clock has been wrong, then or now. Only what the history can give again is forgotten."""
    first_at = connection.scalar(sql.select(sql.func.min(counters.c.at)))
    if today >= max(swept_before, _day_before(first_at or 0)):
        connection.execute(counters.delete().where(counters.c.at > today))
        connection.execute(counted.update().values(until=today))


def _uncounted_rows(connection: Connection, progress: _CountedSoFar, until: float) -> Iterable[Any]:
    """Each subject's history from where it has to be counted, after the rows then in force.

    The subject and that time are the last two columns. A subject without rows gets an empty one.
    """
    counted_until = sql.literal(progress.until, sql.Double).label("at")
    news = sql.union_all(
        sql.select(schema.series.c.subject, counted_until),
        *(
            sql.select(
                t.c.subject, sql.case((t.c.at < counted_until, t.c.at), else_=counted_until)
            ).where(t.c.id > last_id)
            for t, last_id in ((changes, progress.last_change), (statuses, progress.last_status))
        ),
    ).subquery()
    since = sql.func.min(news.c.at).label("since")
    due = sql.select(news.c.subject, since).group_by(news.c.subject).cte()

    whose = due.c.subject.label("subject"), due.c.since

    def rows_of(table: Table) -> Any:
        before = table.alias()
        in_force = sql.select(before.c.at).where(
            before.c.subject == due.c.subject, before.c.at < due.c.since
        )
        if table is changes:  # a start is a change from the last state that there was
            in_force = in_force.where(before.c.state != "")
        first = in_force.order_by(before.c.at.desc()).limit(1).correlate(due).scalar_subquery()
        wanted = sql.and_(
            table.c.subject == due.c.subject,
            table.c.at >= sql.func.coalesce(first, 0),
            table.c.at < until,
        )
        return history_rows(table).add_columns(*whose).select_from(due.outerjoin(table, wanted))

    if connection.dialect.name == "postgresql":
        # It cannot tell how little of each subject's history is wanted, and would read all of it.
        for method in ("enable_hashjoin", "enable_mergejoin", "jit"):
            connection.exec_driver_sql(f"SET LOCAL {method} = off")
    both = sql.union_all(rows_of(statuses), rows_of(changes))
    in_order = both.order_by("subject", "at", "is_change", "id")
    return connection.execute(in_order.execution_options(yield_per=2000))


def _last_id(table: Table) -> Any:
    return sql.select(sql.func.coalesce(sql.func.max(table.c.id), 0)).scalar_subquery()


def _day_before(at: int) -> int:
    return (at - 1) // DAY_S * DAY_S


def _midnights(since: int, until: int) -> Iterator[int]:
    """Those after `since`, up to the first that is after `until`."""
    for day in range(since // DAY_S * DAY_S, until + 1, DAY_S):
        for at in (day + offset for offset in MIDNIGHTS_S):
            if at > since:
                yield at
            if at > until:
                return
