"""Model versions, and the log of which of them each kind of device should run."""

import json
from collections.abc import Iterable, Mapping

import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.dialects import postgresql, sqlite

from lociq.fleet.plans import RolloutPlan, launch
from lociq.model.model import Model
from lociq.store.names import save_names
from lociq.store.schema import devices, models, rollouts

IN_FORCE = sql.select(sql.func.max(rollouts.c.id)).group_by(rollouts.c.kind)


def load_models(connection: Connection, ids: Iterable[str]) -> dict[str, Model]:
    rows = connection.execute(sql.select(models.c.id, models.c.file).where(models.c.id.in_(ids)))
    return {name: Model.unpack(file) for name, file in rows}


def load_plans(connection: Connection) -> dict[str, RolloutPlan]:
    """By kind."""
    plans = {}
    in_force = rollouts.select().where(rollouts.c.id.in_(IN_FORCE)).order_by(rollouts.c.kind)
    for row in connection.execute(in_force).all():
        found = load_models(connection, (row.current, row.previous, row.candidate))
        chosen = found[row.current], found.get(row.previous), found.get(row.candidate)
        plans[row.kind] = RolloutPlan.load(*chosen, row.percent, row.details)
    return plans


def load_columns(connection: Connection) -> dict[str, dict[str, tuple[str, ...]]]:
    """By kind and device: the columns that it has told, if any."""
    found: dict[str, dict[str, tuple[str, ...]]] = {}
    for row in connection.execute(sql.select(devices.c.id, devices.c.kind, devices.c.saved)):
        found.setdefault(row.kind, {})[row.id] = tuple(json.loads(row.saved).get("columns", ()))
    return found


def save_plan(
    connection: Connection, kind: str, plan: RolloutPlan, now: float, launched: str = ""
) -> None:
    known = set(connection.scalars(sql.select(models.c.id)))
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    for model in plan.models:
        if model.id not in known:
            row = model.id, now, json.dumps(model.classes), model.pack()
            connection.execute(insert(models).values(row).on_conflict_do_nothing())
    ids = dict(zip(("current", "previous", "candidate", "percent"), plan.ids, strict=True))
    launched = launched or _last_launched(connection).get(kind, "")
    connection.execute(
        rollouts.insert().values(at=now, kind=kind, details=plan.details, launched=launched, **ids)
    )
    save_names(connection, kind, plan.names)


def save_launch(connection: Connection, given: Mapping[str, Model], now: float) -> None:
    """Roll out those of a start's models that differ from the last start's."""
    given_ids = {model.id for model in given.values()}
    for kind, plan in launch(load_plans(connection), _last_launched(connection), given).items():
        launched = plan.current if plan.current.id in given_ids else plan.candidate
        save_plan(connection, kind, plan, now, launched.id if launched else "")


def models_after_launch(connection: Connection, given: Mapping[str, Model]) -> dict[str, Model]:
    """Each kind's model as `save_launch` would leave it. A stored kind keeps its name."""
    stored = load_plans(connection)
    plans = stored | launch(stored, _last_launched(connection), given)
    return {kind: plan.current for kind, plan in plans.items()}


def _last_launched(connection: Connection) -> dict[str, str]:
    query = sql.select(rollouts.c.kind, rollouts.c.launched).where(rollouts.c.id.in_(IN_FORCE))
    return {row.kind: row.launched for row in connection.execute(query)}
