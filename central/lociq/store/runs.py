"""Runs: the stretches in one state. The view `runs` finds them among the changes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from statistics import fmean
from typing import Any

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection

from lociq.store.schema import changes, runs


@dataclass(slots=True)
class ColumnFigures:
    mean: float
    peak: float
    integral: float
    """In the column's unit times hours, so Wh for watts."""
    kwh: float | None
    """If the column's name says that it is a power."""


@dataclass(slots=True)
class StoredRun:
    subject: str
    state: str
    start: float
    end: float | None
    """None while it goes on."""
    seconds: float
    figures: dict[str, ColumnFigures]
    """By `--value` column. They come with the change that ends the run."""


from_stored = json.JSONDecoder(parse_constant=lambda _: None).decode
"""Reads stored numbers. One that is not finite becomes None, whether it is spelt null or NaN."""


@cache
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


def _joined(start: float, parts: Sequence[Any]) -> dict[str, ColumnFigures]:
    """A run of a merged state has a part for each of its classes."""
    by_column, figures = defaultdict(list), {}
    for end, text in parts:
        for column, numbers in from_stored(text).items():
            if end > start and None not in numbers:
                by_column[column].append((end - start, *numbers))
        start = end
    for column, own in by_column.items():
        lengths_s, means, peaks, integrals = zip(*own, strict=True)
        integral, per_kw = sum(integrals) / 3600, units_per_kw(column)
        kwh = integral / per_kw if per_kw else None
        figures[column] = ColumnFigures(fmean(means, lengths_s), max(peaks), integral, kwh)
    return figures
