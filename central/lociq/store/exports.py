"""The store as tables for people: a header, then rows in the order of time, read as a stream."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import date, datetime
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection, FromClause

from lociq.common.timestamps import iso_time
from lociq.protocol.part import DevicePart
from lociq.store import bulk, locks, plans, registry, schema
from lociq.store.names import load_names
from lociq.store.runs import from_stored, read_runs, units_per_kw
from lociq.store.schema import DAY_S, UNWATCHED, devices, features, shares
from lociq.store.time_in_state import DayInStates, day_blocks, days_apart, days_together
from lociq.store.totals import SILENT

Rows = Iterator[Sequence[object]]


class Selection(NamedTuple):
    since: float | None = None
    until: float | None = None
    sources: Collection[str] | None = None
    zone: ZoneInfo = ZoneInfo("UTC")
    by: str = "device"
    """Or `tag` or `fleet`. It and `zone` apply to time in state."""

    def takes(self, at: Any, source: Any) -> bool:
        in_time = (self.since or 0) <= at < (math.inf if self.until is None else self.until)
        return in_time and (self.sources is None or source in self.sources)


def changes(connection: Connection, selection: Selection) -> Rows:
    yield "time", "source", "state", "confidence", "late"
    named = schema.named_changes
    last: dict[str, tuple[str, str]] = {}
    rows = _select(connection, named, selection, ~named.c.inferred)
    for _, subject, at, state, state_class, confidence, late, _ in rows:
        before, class_before = last.get(subject, (None, None))
        last[subject] = state, state_class
        if state != before or state_class == class_before:  # else it is within a merged state
            yield iso_time(at), subject, state, confidence, int(late)


def runs(connection: Connection, selection: Selection) -> Rows:
    """Those that start in the selected time."""
    columns = sorted(connection.scalars(sql.select(schema.figure_columns.c.name)))
    lasts = {column: "kwh" if units_per_kw(column) else "integral" for column in columns}
    wanted = [(column, name) for column in columns for name in ("mean", "peak", lasts[column])]
    yield "source", "state", "start", "end", "seconds", *map("_".join, wanted)
    found = read_runs(connection, last_known_time(connection), *_selected(schema.runs, selection))
    for run in _of_sources(found, selection, "subject"):
        times = iso_time(run.start), None if run.end is None else iso_time(run.end)
        numbers = (getattr(run.figures.get(column), name, None) for column, name in wanted)
        rounded = (number and float(f"{number:.7g}") for number in numbers)
        yield run.subject, run.state, *times, round(run.seconds, 3), *rounded


def lost(connection: Connection, selection: Selection) -> Rows:
    yield "source", "start", "end", "state", "seconds", "starts"
    names = load_names(connection)
    for row in _select(connection, schema.lost_changes, selection):
        state = names.get(row.kind, {}).get(row.state, row.state)
        yield row.subject, iso_time(row.at), iso_time(row.ended_at), state, row.seconds, row.starts


def statuses(connection: Connection, selection: Selection) -> Rows:
    yield "time", "source", "status"
    for _, subject, at, status in _select(connection, schema.statuses, selection):
        yield iso_time(at), subject, status


def ledger(connection: Connection, selection: Selection) -> Rows:
    yield "day", "source", "data_bytes", "upkeep_bytes"
    open_day = sql.cast(shares.c.written_at, sql.BigInteger)
    today = schema.unclosed_bytes(sql.cast(open_day - open_day % DAY_S, sql.Double))
    closed = sql.select(*list(schema.ledger.c)[1:])
    days = closed.union_all(today.where(shares.c.share == devices.c.share)).subquery()
    whole_days = selection._replace(since=selection.since and selection.since // DAY_S * DAY_S)
    for row in _select(connection, days, whole_days):
        yield iso_time(row.at)[:10], row.device, round(row.data_bytes), round(row.upkeep_bytes)


def readings(connection: Connection, selection: Selection) -> Rows:
    yield "time", "source", "model", "feature", "value"
    for row, part in _features(connection, selection, raw=True):
        for name, value in zip(part.features, np.frombuffer(row.vector, "<f4"), strict=True):
            shortest = float(str(value)) if math.isfinite(value) else None
            yield iso_time(row.at), row.device, row.model, name, shortest


def bins(connection: Connection, selection: Selection) -> Rows:
    """A component's bin, or "!3" where the frame told only that it is no longer 3."""
    yield "time", "source", "model", "bins"
    for row, part in _features(connection, selection, raw=False):
        count = 1 << part.codebook.value_bits
        knowledge = np.frombuffer(row.vector, "<u2").tolist()
        told = " ".join(f"!{k - count}" if k >= count else str(k) for k in knowledge)
        yield iso_time(row.at), row.device, row.model, told


def values(connection: Connection, selection: Selection) -> Rows:
    yield "time", "source", "column", "value"
    for _, device, at, numbers in _select(connection, schema.measurements, selection):
        for column, value in from_stored(numbers).items():
            yield iso_time(at), device, column, value


def time_in_state(connection: Connection, selection: Selection) -> Rows:
    """A row for each state, and for each kind of gap. `availability` is that of the whole day."""
    yield "day", "source", "state", "gap", "seconds", "starts", "availability"
    now = last_known_time(connection)
    first_at = connection.scalar(sql.select(sql.func.min(schema.subjects.c.first_at))) or now
    since = max(selection.since or 0, first_at)
    until = now if selection.until is None else min(selection.until - 1, now)
    if since > until + DAY_S:
        return
    first, last = (datetime.fromtimestamp(at, selection.zone).date() for at in (since, until))
    for source, found in _days(connection, selection, first, last, now) if first <= last else ():
        day, share = found.day.isoformat(), found.availability and round(found.availability, 4)
        for state, seconds in sorted(found.seconds.items()):
            yield day, source, state, "", seconds, found.starts[state], share
        for gap, seconds in ((SILENT, found.silent_s), (UNWATCHED, found.unwatched_s)):
            if seconds:
                yield day, source, "", gap, seconds, None, share


TABLES: dict[str, Callable[[Connection, Selection], Rows]] = {
    table.__name__.replace("_", "-"): table
    for table in (changes, runs, time_in_state, lost, statuses, values, ledger, readings, bins)
}


def last_known_time(connection: Connection) -> float:
    """Now, while a central runs. Otherwise the moment at which the last one stopped."""
    written_at: float = connection.execute(
        sql.select(sql.func.max(shares.c.written_at))
    ).scalar_one()
    return max(time.time(), written_at) if locks.is_in_use(connection) else written_at


def _days(
    connection: Connection, selection: Selection, first: date, last: date, now: float
) -> Iterator[tuple[str, DayInStates]]:
    everyone = sql.select(schema.subjects.c.subject)
    chosen = sorted(selection.sources or connection.scalars(everyone).all())
    if selection.by == "device":
        for block in day_blocks(first, last, selection.zone, now, len(chosen), growth=1):
            yield from days_apart(connection, chosen, block)
        return
    sets = {"fleet": selection.sources}
    if selection.by == "tag":
        entries, tagged = registry.registrations(connection), defaultdict(list)
        for subject in entries.keys() & chosen:
            for tag in entries[subject].tags:
                tagged[tag].append(subject)
        sets = dict(sorted(tagged.items()))
    looked_up = len(selection.sources or ()) if selection.by == "fleet" else len(chosen)
    for block in day_blocks(first, last, selection.zone, now, looked_up):
        by_set = (days_together(connection, members, block) for members in sets.values())
        for of_one_day in zip(*by_set, strict=True):
            yield from zip(sets, of_one_day, strict=True)


def _features(
    connection: Connection, selection: Selection, raw: bool
) -> Iterator[tuple[Any, DevicePart]]:
    @cache
    def parts(model: str) -> dict[str, DevicePart]:
        found = plans.load_models(connection, [model]).values()
        return {role.name: role.part for known in found for role in known.roles}

    for row in _select(connection, features, selection, features.c.raw == raw):
        if part := parts(row.model).get(row.role):
            yield row, part


def _select(connection: Connection, table: FromClause, selection: Selection, *more: Any) -> Any:
    order = table.c.at, table.c.get("id", _source(table))
    query = sql.select(table).where(*more, *_selected(table, selection)).order_by(*order)
    rows = connection.execute(query.execution_options(yield_per=2000))
    return _of_sources(rows, selection, _source(table).key or "")


def _of_sources(rows: Iterable[Any], selection: Selection, field: str) -> Iterable[Any]:
    """Many sources are picked out here. SQL would refuse so many, or sort before the first row."""
    sources = selection.sources
    return rows if sources is None else (row for row in rows if getattr(row, field) in sources)


def _selected(table: FromClause, selection: Selection) -> Iterator[ColumnElement[bool]]:
    if selection.since is not None:
        yield table.c.at >= selection.since
    if selection.until is not None:
        yield table.c.at < selection.until
    if selection.sources is not None and len(selection.sources) <= bulk.IDS_PER_STATEMENT:
        yield _source(table).in_(selection.sources)


def _source(table: FromClause) -> ColumnElement[str]:
    return table.c["subject" if "subject" in table.c else "device"]
