"""Model versions, and the log of which of them the fleet should run."""

import json
from collections.abc import Iterable

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.dialects import postgresql, sqlite

from lociq.fleet.catalog import RolloutPlan
from lociq.fleet.events import Status
from lociq.model.model import Model
from lociq.store.schema import devices, models, rollouts


def load_models(connection: Connection, ids: Iterable[str]) -> dict[str, Model]:
    rows = connection.execute(sql.select(models.c.id, models.c.file).where(models.c.id.in_(ids)))
    return {name: Model.unpack(file) for name, file in rows}


def last_number(connection: Connection) -> int:
    """It rises with every plan."""
    return int(connection.scalar(sql.select(sql.func.max(rollouts.c.id))) or 0)


def last_launched(connection: Connection) -> str:
    newest = sql.select(rollouts.c.launched).order_by(rollouts.c.id.desc()).limit(1)
    return str(connection.scalar(newest) or "")


def load_plan(connection: Connection) -> RolloutPlan | None:
    row = connection.execute(sql.select(rollouts).order_by(rollouts.c.id.desc()).limit(1)).first()
    if row is None:
        return None
    found = load_models(connection, (row.current, row.previous, row.candidate))
    return RolloutPlan(
        found[row.current], found.get(row.previous), found.get(row.candidate), row.percent
    )


def save_plan(connection: Connection, plan: RolloutPlan, now: float, launched: str = "") -> None:
    known = set(connection.scalars(sql.select(models.c.id)))
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    for model in plan.models:
        if model.id not in known:
            row = model.id, now, json.dumps(model.classes), model.pack()
            connection.execute(insert(models).values(row).on_conflict_do_nothing())
    current, previous, candidate, percent = plan.ids
    connection.execute(
        rollouts.insert().values(
            at=now,
            current=current,
            previous=previous,
            candidate=candidate,
            percent=percent,
            launched=launched or last_launched(connection),
        )
    )


def devices_by_model(connection: Connection) -> dict[str, tuple[int, int]]:
    """How many run each model, and how many of those are offline. "" stands for no model."""
    offline = sql.func.count().filter(devices.c.status == Status.OFFLINE.value)
    query = sql.select(devices.c.model, sql.func.count(), offline).group_by(devices.c.model)
    return {model: (count, absent) for model, count, absent in connection.execute(query)}
