"""Runs, totals, hour meters, sites and the views. The history holds classes in place of names.

`store/upgrade.py` then counts the totals, and drops the tables that held the time in state.
"""

import json
from typing import Any

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    Text,
    case,
    column,
    false,
    select,
    table,
    text,
)

revision = "3"
down_revision = "2"

_VIEWS = {
    "named_changes": """
        SELECT c.id, c.subject, c.at, coalesce(n.name, c.state) AS state, c.confidence, c.late,
            c.inferred, c.state AS state_class
        FROM changes c LEFT JOIN state_names n ON n.kind = c.kind AND n.state = c.state""",
    # A run starts at a change to another name. The last one ends where its totals say.
    "runs": """
        SELECT c.id, c.subject, c.state, c.at, coalesce(
            (SELECT e.at FROM named_changes e
                WHERE e.subject = c.subject AND e.at >= c.at AND (e.at > c.at OR e.id > c.id)
                    AND e.state <> c.state ORDER BY e.at LIMIT 1),
            (SELECT CASE WHEN t.ended_at < 1e18 THEN t.ended_at END FROM totals t
                WHERE t.subject = c.subject ORDER BY t.slot DESC LIMIT 1)) AS ended_at
        FROM named_changes c
        WHERE c.state <> '' AND c.state <> coalesce(
            (SELECT p.state FROM named_changes p
                WHERE p.subject = c.subject AND p.at <= c.at AND (p.at < c.at OR p.id < c.id)
                ORDER BY p.at DESC, p.id DESC LIMIT 1), '')""",
    "lociq_runs": """
        SELECT subject AS source, state, at AS started_at, ended_at,
            coalesce(ended_at, {greatest}(at, (SELECT max(written_at) FROM shares))) - at AS seconds
        FROM runs""",
    "lociq_devices": """
        SELECT d.id AS source, coalesce(nullif(r.name, ''), nullif(d.name, ''), d.id) AS name,
            nullif(d.site, '') AS site, d.kind, coalesce(r.tags, '[]') AS tags, d.status,
            CASE WHEN d.status IN ('live', 'asleep', 'throttled')
                THEN nullif(coalesce(n.name, d.state), '') END AS state,
            d.heard_at
        FROM devices d LEFT JOIN registry r ON r.subject = d.id
            LEFT JOIN state_names n ON n.kind = d.kind AND n.state = d.state
        WHERE d.site <> d.id""",
    # A day is the totals at its end, less those at its start.
    "lociq_daily_totals": """
        WITH RECURSIVE clock(now) AS (SELECT max(written_at) FROM shares),
        days(at) AS (
            SELECT CAST(min(first_at) - 0.5 AS BIGINT) / 86400 * 86400 FROM subjects
            UNION ALL SELECT at + 86400 FROM days, clock WHERE at + 86400 < now),
        ends(sign, after) AS (VALUES (-1, 0), (1, 86400))
        SELECT {day} AS day, s.subject AS source, coalesce(n.name, c.key) AS state,
            sum(sign * ({seconds} + CASE WHEN k.key = t.kind AND c.key = t.state
                THEN {greatest}({least}(t.ended_at, d.at + after, now) - t.at, 0) ELSE 0 END))
                AS seconds,
            CAST(sum(sign * (SELECT coalesce(sum({count}), 0) FROM {starts} b
                LEFT JOIN state_names m ON m.kind = k.key AND m.state = b.key
                WHERE coalesce(m.name, b.key) <> coalesce(n.name, c.key))) AS BIGINT) AS starts
        FROM clock CROSS JOIN days d CROSS JOIN subjects s CROSS JOIN ends
            CROSS JOIN {last_totals} CROSS JOIN json_each({counts}) k
            CROSS JOIN json_each(k.value) c
            LEFT JOIN state_names n ON n.kind = k.key AND n.state = c.key
        WHERE k.key <> '/' {is_last}
        GROUP BY 1, 2, 3""",
}
_UP_TO_THEN = "FROM totals WHERE subject = s.subject AND slot <= d.at + after"
_SPELLING = {
    "sqlite": {
        "least": "min",
        "greatest": "max",
        "day": "date(d.at, 'unixepoch')",
        "last_totals": "totals t",
        "is_last": f"AND t.subject = s.subject AND t.slot = (SELECT max(slot) {_UP_TO_THEN})",
        "counts": "t.counts",
        "seconds": "json_extract(c.value, '$[0]')",
        "starts": "json_each(c.value, '$[1]')",
        "count": "b.value",
    },
    "postgresql": {
        "least": "least",
        "greatest": "greatest",
        "day": "DATE '1970-01-01' + CAST(d.at / 86400 AS INTEGER)",
        "last_totals": f"LATERAL (SELECT * {_UP_TO_THEN} ORDER BY slot DESC LIMIT 1) t",
        "is_last": "",
        "counts": "CAST(t.counts AS JSON)",
        "seconds": "CAST(c.value ->> 0 AS DOUBLE PRECISION)",
        "starts": "json_each_text(c.value -> 1)",
        "count": "CAST(b.value AS BIGINT)",
    },
}


def upgrade() -> None:
    texts = {"changes": ("kind", "figures"), "series": ("kind",), "devices": ("site", "name")}
    for name, columns in texts.items():
        for each in columns:
            op.add_column(name, Column(each, Text, nullable=False, server_default=""))
    op.add_column("changes", Column("inferred", Boolean, nullable=False, server_default=false()))
    _create("subjects", _key(subject=Text), first_at=Double)
    run = {"counts": Text, "kind": Text, "state": Text, "at": Double}
    ends = {"ended_at": Double, "silent_at": Double, "retired_at": Double, "is_final": Boolean}
    _create("totals", _key(subject=Text, slot=BigInteger), **run, **ends)
    cell = _key(slot=BigInteger, kind=Text, state=Text, before=Text, first_share=Integer)
    _create("fleet_totals", cell, devices=BigInteger, seconds=Double, starts=BigInteger)
    stretch = _key(subject=Text, at=Double, kind=Text, state=Text)
    _create("lost_changes", stretch, ended_at=Double, seconds=Double, starts=BigInteger)
    _create("figure_columns", _key(name=Text))
    serial = Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    meter = _columns(subject=Text, offsets=Text, at_service=Text)
    op.create_table("meters", serial, *meter, Column("serviced_at", Double))
    _restore_classes(_create("state_names", _key(kind=Text, state=Text), name=Text))
    for name, query in _VIEWS.items():
        spelt = query.format(**_SPELLING[op.get_bind().dialect.name])
        op.get_bind().exec_driver_sql(f"CREATE VIEW {name} AS {spelt}")


def _restore_classes(state_names: Any) -> None:
    """A row's kind is its device's. For a group or a retired device, it is found by the state."""
    in_force = """
        SELECT kind, details, classes FROM rollouts JOIN models ON models.id = rollouts.current
        WHERE rollouts.id IN (SELECT max(id) FROM rollouts GROUP BY kind)"""
    plans = op.get_bind().execute(text(in_force)).all()
    devices = table("devices", column("id"), column("kind"))
    for kind, details, classes in plans:
        names = json.loads(details or "{}").get("names", {})
        op.bulk_insert(state_names, [{"kind": kind, "state": c, "name": names[c]} for c in names])
        class_of = {name: c for c, name in names.items()}
        class_of |= {c: c for c in json.loads(classes) if c not in names}
        for name in ("changes", "series"):
            rows = table(name, column("subject"), column("kind"), column("state"))
            of_kind = rows.c.subject.in_(select(devices.c.id).where(devices.c.kind == kind))
            former = rows.c.subject.not_in(select(devices.c.id)) & rows.c.state.in_(class_of)
            state = case(class_of, value=rows.c.state, else_=rows.c.state)
            chosen = rows.update().where(of_kind | (former & (rows.c.kind == "")))
            op.execute(chosen.values(kind=kind, state=state))


def _create(name: str, primary: list[Column[Any]], /, **kinds: Any) -> Any:
    return op.create_table(name, *primary, *_columns(**kinds), sqlite_with_rowid=False)


def _key(**kinds: Any) -> list[Column[Any]]:
    return [Column(n, kind, primary_key=True, autoincrement=False) for n, kind in kinds.items()]


def _columns(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]
