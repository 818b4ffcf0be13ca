"""Kinds of device, values, the registry, alerts and time in state.

What a central saves of a device and of its budget becomes versioned JSON, so that it can change
without a migration.
"""

import json
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    _rewrite_devices()
    _rewrite_shares()
    for name in ("kind", "details"):
        op.add_column("rollouts", Column(name, Text, nullable=False, server_default=""))
    _create("measurements", [_serial()], device=Text, at=Double, numbers=Text)
    op.create_index("measurements_by_device", "measurements", ["device", "at"])
    op.create_index("measurements_by_time", "measurements", ["at"])
    _create("alerts", _key(key=Text, first_share=Integer), body=Text)
    entry = {"name": Text, "tags": Text, "note": Text, "kind": Text}
    _create("registry", _key(subject=Text), **entry, retiring=Boolean, revision=BigInteger)
    op.create_index("registry_by_revision", "registry", ["revision"])
    _create("outages", [_serial()], began_at=Double, ended_at=Double)
    _create("series", _key(id=Integer), subject=Text, state=Text, gap=Text)
    _create("counters", _key(at=BigInteger), counts=LargeBinary)
    last_rows = {"last_change": BigInteger, "last_status": BigInteger}
    _create("counted", [], until=Double, **last_rows, swept_before=Double)
    op.execute("INSERT INTO counted VALUES (0, 0, 0, 0)")


def _rewrite_devices() -> None:
    since = "SELECT max(at) FROM changes WHERE subject = devices.id"
    rows = op.get_bind().execute(text(f"SELECT *, ({since}) AS since FROM devices")).mappings()
    former = [dict(row) for row in rows]
    op.drop_table("devices")
    shown = {"share": Integer, "kind": Text, "model": Text, "status": Text, "state": Text}
    totals = {"heard_at": Double, "data_bytes": Double, "upkeep_bytes": Double}
    devices = op.create_table(
        "devices",
        *_key(id=Text),
        *_columns(**shown, **totals, saved=Text),
        Column("closed_data_bytes", Double, nullable=False, server_default="0"),
        Column("closed_upkeep_bytes", Double, nullable=False, server_default="0"),
        sqlite_with_rowid=False,  # every frame rewrites its device's row
    )
    rewritten = []
    for row in former:
        kept = {column.name: row.pop(column.name, "") for column in devices.columns}
        row |= {"version": 1, "last_keyframe": bytes(row.pop("hello")).hex()}
        rewritten.append(kept | {"saved": json.dumps(row)})
    op.bulk_insert(devices, rewritten)


def _rewrite_shares() -> None:
    former = [dict(row) for row in op.get_bind().execute(text("SELECT * FROM shares")).mappings()]
    op.drop_table("shares")
    writer = {"writer": Text, "batch": BigInteger, "written_at": Double}
    quota = {"portion": Double, "need": Double, "weight": Double}
    shares = _create("shares", _key(share=Integer), **writer, **quota, budget=Text)
    for row in former:
        used_bytes = row.pop("bucket_used_bytes")
        row["budget"] = json.dumps({"version": 1, "bucket_used_bytes": used_bytes})
    op.bulk_insert(shares, former)


def _create(table: str, primary: list[Column[Any]], /, **kinds: Any) -> Any:
    return op.create_table(table, *primary, *_columns(**kinds))


def _serial() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _key(**kinds: Any) -> list[Column[Any]]:
    return [Column(n, kind, primary_key=True, autoincrement=False) for n, kind in kinds.items()]


def _columns(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]
