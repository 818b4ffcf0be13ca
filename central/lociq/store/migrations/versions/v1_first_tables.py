"""The first tables. A released migration never changes, so it takes nothing from `schema`."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "1"
down_revision = None


def upgrade() -> None:
    _log("changes", subject=Text, at=Double, state=Text, confidence=Double, late=Boolean)
    _log("statuses", subject=Text, at=Double, status=Text)
    _log("features", device=Text, at=Double, model=Text, role=Text, raw=Boolean, vector=LargeBinary)
    _log("ledger", device=Text, at=Double, data_bytes=Double, upkeep_bytes=Double)
    plan = {"current": Text, "previous": Text, "candidate": Text, "percent": Integer}
    _log("rollouts", at=Double, **plan, launched=Text)
    for table in ("changes", "statuses", "features", "ledger"):
        op.create_index(f"{table}_by_time", table, ["at"])
    for table in ("changes", "statuses"):
        op.create_index(f"{table}_by_subject", table, ["subject", "at"])
    raw = text("raw")
    op.create_index(
        "raw_by_device", "features", ["device", "at"], sqlite_where=raw, postgresql_where=raw
    )
    op.create_table(
        "devices",
        *_key(id=Text),
        *_columns(share=Integer, hello=LargeBinary, model=Text, status=Text, state=Text),
        *_columns(epoch=BigInteger, seq=BigInteger, missing=Text, heard_at=Double),
        *_columns(policy=Integer, price_code=BigInteger, credit=BigInteger, toll=BigInteger),
        *_columns(last_grant=BigInteger, readings=Double, booked_at=Double),
        *_columns(cap_start=Double, cap_used_bytes=Double, data_bytes=Double, upkeep_bytes=Double),
        Column("closed_data_bytes", Double, nullable=False, server_default="0"),
        Column("closed_upkeep_bytes", Double, nullable=False, server_default="0"),
        sqlite_with_rowid=False,  # every frame rewrites its device's row
    )
    op.create_table("groups", *_key(name=Text), *_columns(status=Text, state=Text))
    op.create_table(
        "spending",
        *_key(hour=BigInteger, share=Integer),
        *_columns(data_bytes=Double, upkeep_bytes=Double),
    )
    op.create_table(
        "models", *_key(id=Text), *_columns(added_at=Double, classes=Text, file=LargeBinary)
    )
    op.create_table("plugins", *_key(name=Text, first_share=Integer), *_columns(saved=LargeBinary))
    shares = op.create_table(
        "shares",
        *_key(share=Integer),
        *_columns(writer=Text, batch=BigInteger, written_at=Double),
        *_columns(portion=Double, need=Double, weight=Double, bucket_used_bytes=Double),
    )
    unused = {"writer": "", "batch": 0, "written_at": 0, "bucket_used_bytes": 0}
    even = {"portion": 1 / 16, "need": 1 / 16, "weight": 0}
    op.bulk_insert(shares, [{"share": share, **unused, **even} for share in range(16)])


def _log(name: str, **kinds: Any) -> None:
    serial = Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    op.create_table(name, serial, *_columns(**kinds))


def _key(**kinds: Any) -> list[Column[Any]]:
    return [Column(n, kind, primary_key=True, autoincrement=False) for n, kind in kinds.items()]


def _columns(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]
