"""Runs: the stretches in one state. The view `runs` finds them among the changes."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection

from lociq.fleet.events import RunFigures
from lociq.store.schema import changes, runs


class StoredRun(NamedTuple):
    subject: str
    state: str
    start: float
    end: float | None
    """None while it goes on."""
    seconds: float
    figures: dict[str, RunFigures]
    """By column. They come with the change that ends the run."""


from_stored = json.JSONDecoder(parse_constant=lambda _: None).decode
"""Reads stored numbers. One that is not finite becomes None, whether it is spelt null or NaN."""


def units_per_kw(column: str) -> int:
    """1 or 1,000 where the name says that it is a real power, in kW or W, and otherwise 0."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z]{2})(?=[A-Z])", " ", column).lower()) or [""]
    if {"reactive", "apparent"}.intersection(words):
        return 0
    return 1 if "kw" in words else 1000 * (words[-1] in ("w", "watt", "watts", "power", "apower"))


def read_runs(
    connection: Connection, now: float, *chosen: ColumnElement[bool]
) -> Iterator[StoredRun]:
    """In the order of their starts."""
    ends_a_part = sql.and_(
        changes.c.subject == runs.c.subject,
        changes.c.at > runs.c.at,
        changes.c.at <= sql.func.coalesce(runs.c.ended_at, now),
        changes.c.figures != "",
    )
    query = sql.select(runs, changes.c.at.label("part_end"), changes.c.figures)
    query = query.select_from(runs.outerjoin(changes, ends_a_part)).where(*chosen)
    rows = connection.execute(
        query.order_by(runs.c.at, runs.c.id).execution_options(yield_per=2000)
    )
    for (_, subject, state, start, end), parts in groupby(rows, lambda row: row[:5]):
        seconds = max((now if end is None else end) - start, 0.0)
        figures = _joined(start, sorted(part[5:] for part in parts if part.figures))
        yield StoredRun(subject, state, start, end, seconds, figures)


def latest_runs(
    connection: Connection, subject: str, since: float, until: float, limit: int, now: float
) -> list[StoredRun]:
    """The last `limit` of those that overlap the time, the oldest first."""
    own = runs.c.subject == subject, runs.c.at < until
    starts = sql.select(runs.c.at).where(*own).order_by(runs.c.at.desc())
    in_force = connection.scalar(starts.where(runs.c.at <= since).limit(1)) or since
    first = connection.scalar(starts.where(runs.c.at >= in_force).offset(limit - 1).limit(1))
    found = read_runs(connection, now, *own, runs.c.at >= (first or in_force))
    return [run for run in found if run.end is None or run.end > since][-limit:]


def _joined(start: float, parts: Sequence[Any]) -> dict[str, RunFigures]:
    """A run of a merged state has a part for each of its classes."""
    figures: dict[str, RunFigures] = {}
    covered_s: dict[str, float] = {}
    for end, text in parts:
        for column, (mean, peak, integral) in from_stored(text).items():
            if None in (mean, peak, integral):
                continue
            so_far = figures.get(column, RunFigures(mean, peak, 0.0))
            covered_s[column] = covered_s.get(column, 0.0) + end - start
            weight = (end - start) / covered_s[column]
            figures[column] = RunFigures(
                so_far.mean + weight * (mean - so_far.mean),
                max(so_far.peak, peak),
                so_far.integral + integral,
            )
        start = end
    return figures
