"""The fleet's history, in SQLite or PostgreSQL. Any thread may read it, or another process."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from operator import itemgetter
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np
import sqlalchemy as sql

from lociq.fleet.loaded import LoadedModel
from lociq.store.database import Database
from lociq.store.names import load_names
from lociq.store.runs import StoredRun, from_stored, latest_runs
from lociq.store.schema import (
    DAY_S,
    features,
    fleet_totals,
    ledger,
    measurements,
    models,
    spending,
    unclosed_bytes,
)
from lociq.store.time_in_state import (
    DayInStates,
    day_blocks,
    days_together,
    fleet_counts_at,
    seconds_in,
)
from lociq.store.timeline import Timeline, read_timeline
from lociq.store.totals import ByState, Totals, add_named

MAX_VALUE_ROWS = 200_000
"""One read of a device's values takes no more than the latest so many."""


class Spending(NamedTuple):
    start: float
    data_bytes: float
    upkeep_bytes: float


class RawReading(NamedTuple):
    at: float
    values: list[float]


class ModelVersion(NamedTuple):
    id: str
    added_at: float


class Store:
    """Every read raises StoreError while the database cannot be reached."""

    def __init__(self, database: Database) -> None:
        self.database = database

    @classmethod
    def open(cls, place: str, create: bool = True) -> Self:
        """`place` is a file's path or a PostgreSQL URL."""
        return cls(Database(place, create))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.engine.dispose()

    def timeline(self, subject: str, since: float, until: float, limit: int = 1000) -> Timeline:
        with self.database.reading() as connection:
            return read_timeline(connection, subject, since, until, limit)

    def time_in_state(
        self,
        subjects: Collection[str] | None,
        first_day: date,
        last_day: date,
        zone: ZoneInfo,
        now: float,
    ) -> Iterator[DayInStates]:
        """Added up over `subjects`, or over all devices. A slow reader holds no connection."""
        for block in day_blocks(first_day, last_day, zone, now, len(subjects or ())):
            with self.database.reading() as connection:
                days = days_together(connection, subjects, block)
            yield from days

    def runs(
        self, subject: str, since: float, until: float, limit: int, now: float
    ) -> list[StoredRun]:
        """The last `limit` of those that overlap the time, the oldest first."""
        with self.database.reading() as connection:
            return latest_runs(connection, subject, since, until, limit, now)

    def seconds_at(
        self, states: Collection[str], at: float, rows: Iterable[Totals] | None = None
    ) -> dict[str, float]:
        """Each subject's total in those states together, at a midnight or at present."""
        with self.database.reading() as connection:
            return seconds_in(connection, states, at, rows)

    def fleet_totals(self, shares: Collection[int], now: float) -> ByState:
        """What the central of these shares has counted for all its devices together."""
        with self.database.reading() as connection:
            (counts,) = fleet_counts_at(connection, [now], fleet_totals.c.first_share.in_(shares))
            return add_named({}, counts, load_names(connection))

    def values(
        self, device: str, since: float, until: float, max_points: int = 500
    ) -> dict[str, list[tuple[float, float]]]:
        """Each column's times and values. Where there are too many, the extremes are kept."""
        at = measurements.c.at
        own = sql.select(at, measurements.c.numbers).where(measurements.c.device == device)
        latest = own.where(at >= since, at <= until).order_by(at.desc()).limit(MAX_VALUE_ROWS)
        points: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        with self.database.reading() as connection:
            for time, numbers in reversed(connection.execute(latest).all()):
                for column, value in from_stored(numbers).items():
                    if value is not None:
                        points[column].append((time, value))
        return {column: _thinned(found, max_points) for column, found in points.items()}

    def spending(self, since: float, until: float, step_s: int = DAY_S) -> list[Spending]:
        """Of all the centrals together, in the hours that start in [since, until)."""
        hour = spending.c.hour
        start = (hour - hour % step_s).label("start")
        sums = sql.func.sum(spending.c.data_bytes), sql.func.sum(spending.c.upkeep_bytes)
        query = sql.select(start, *sums).where(hour >= math.ceil(since), hour < math.ceil(until))
        with self.database.reading() as connection:
            rows = connection.execute(query.group_by("start").order_by("start"))
            return [Spending(*row) for row in rows]

    def link_bytes(self, links: Collection[str], since: float) -> dict[str, float]:
        """What each has spent, from the UTC midnight `since` until now."""
        closed = sql.select(*list(ledger.c)[1:]).where(ledger.c.at >= since)
        days = closed.union_all(unclosed_bytes(sql.literal(since, sql.Double))).subquery()
        query = sql.select(days.c.device, sql.func.sum(days.c.data_bytes + days.c.upkeep_bytes))
        with self.database.reading() as connection:
            rows = connection.execute(query.where(days.c.device.in_(links)).group_by(days.c.device))
            return {row[0]: row[1] for row in rows}

    def features(self, device: str, loaded: LoadedModel, limit: int) -> list[RawReading]:
        """Of the device's last raw readings, those that fit this model, newest first."""
        query = features.select().where(features.c.device == device)
        query = query.where(sql.text("raw"))  # as the partial index spells it
        with self.database.reading() as connection:
            return [
                RawReading(row.at, np.frombuffer(row.vector, "<f4").tolist())
                for row in connection.execute(query.order_by(features.c.at.desc()).limit(limit))
                if (row.model, row.role) == (loaded.model.id, loaded.role.name)
            ]

    def models(self) -> list[ModelVersion]:
        """Newest first."""
        query = sql.select(models.c.id, models.c.added_at).order_by(models.c.added_at.desc())
        with self.database.reading() as connection:
            return list(map(ModelVersion._make, connection.execute(query)))


def _thinned(points: list[tuple[float, float]], most: int) -> list[tuple[float, float]]:
    """The last point, and the lowest and the highest of each run of points."""
    if len(points) <= most:
        return points
    size = math.ceil(len(points) / max((most - 1) // 2, 1))
    runs = (points[start : start + size] for start in range(0, len(points), size))
    extremes = {pick(run, key=itemgetter(1)) for run in runs for pick in (min, max)}
    return sorted(extremes | {points[-1]})
