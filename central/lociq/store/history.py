"""The fleet's history, in SQLite or PostgreSQL. Any thread may read it, or another process."""

import json
import math
from typing import NamedTuple, Self

import numpy as np
import sqlalchemy as sql

from lociq.store.database import Database
from lociq.store.schema import DAY_S, features, models, spending
from lociq.store.timeline import Timeline, read_timeline


class Spending(NamedTuple):
    start: float
    data_bytes: float
    upkeep_bytes: float


class RawReading(NamedTuple):
    at: float
    model: str
    role: str
    values: list[float]


class ModelVersion(NamedTuple):
    id: str
    added_at: float
    size_bytes: int
    classes: list[str]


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

    def spending(self, since: float, until: float, step_s: int = DAY_S) -> list[Spending]:
        """Of all the centrals together, in the hours that start in [since, until)."""
        hour = spending.c.hour
        start = (hour - hour % step_s).label("start")
        sums = sql.func.sum(spending.c.data_bytes), sql.func.sum(spending.c.upkeep_bytes)
        query = sql.select(start, *sums).where(hour >= math.ceil(since), hour < math.ceil(until))
        with self.database.reading() as connection:
            rows = connection.execute(query.group_by("start").order_by("start"))
            return [Spending(*row) for row in rows]

    def features(self, device: str, limit: int = 20) -> list[RawReading]:
        """The raw readings that the device has sent, newest first."""
        query = (
            sql.select(features.c.at, features.c.model, features.c.role, features.c.vector)
            .where(features.c.device == device, sql.text("raw"))  # as the partial index spells it
            .order_by(features.c.at.desc())
        )
        with self.database.reading() as connection:
            return [
                RawReading(at, model, role, np.frombuffer(vector, "<f4").tolist())
                for at, model, role, vector in connection.execute(query.limit(limit))
            ]

    def models(self) -> list[ModelVersion]:
        """Newest first."""
        size = sql.func.length(models.c.file)
        query = sql.select(models.c.id, models.c.added_at, size, models.c.classes)
        with self.database.reading() as connection:
            rows = connection.execute(query.order_by(models.c.added_at.desc()))
            return [ModelVersion(name, at, n, json.loads(names)) for name, at, n, names in rows]
