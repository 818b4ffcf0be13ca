"""The tables, as the last migration leaves them. Times are seconds since 1970."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Select,
    Table,
    Text,
    select,
    text,
)

REVISION = "1"
VERSION_TABLE = "lociq_version"
DAY_S = 86400

metadata = MetaData()


def _serial() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _columns(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


changes = Table(
    "changes",
    metadata,
    _serial(),
    *_columns(subject=Text, at=Double, state=Text, confidence=Double, late=Boolean),
    Index("changes_by_subject", "subject", "at"),
    Index("changes_by_time", "at"),
)

statuses = Table(
    "statuses",
    metadata,
    _serial(),
    *_columns(subject=Text, at=Double, status=Text),
    Index("statuses_by_subject", "subject", "at"),
    Index("statuses_by_time", "at"),
)

# `vector` is little-endian: float32 if `raw`, and otherwise a uint16 of `Knowledge` per component.
features = Table(
    "features",
    metadata,
    _serial(),
    *_columns(device=Text, at=Double, model=Text, role=Text, raw=Boolean, vector=LargeBinary),
    Index("features_by_time", "at"),
    Index("raw_by_device", "device", "at", sqlite_where=text("raw"), postgresql_where=text("raw")),
)

# A row is a `memory.Memo`, and then how much of its totals `ledger` already holds.
devices = Table(
    "devices",
    metadata,
    Column("id", Text, primary_key=True),
    *_columns(share=Integer, last_keyframe=LargeBinary, model=Text, status=Text, state=Text),
    *_columns(epoch=BigInteger, seq=BigInteger, missing=Text, heard_at=Double),
    *_columns(policy=Integer, price_code=BigInteger, credit=BigInteger, toll=BigInteger),
    *_columns(last_grant=BigInteger, readings=Double, booked_at=Double),
    *_columns(cap_start=Double, cap_used_bytes=Double, data_bytes=Double, upkeep_bytes=Double),
    Column("closed_data_bytes", Double, nullable=False, server_default="0"),
    Column("closed_upkeep_bytes", Double, nullable=False, server_default="0"),
    sqlite_with_rowid=False,
)

groups = Table(
    "groups", metadata, Column("name", Text, primary_key=True), *_columns(status=Text, state=Text)
)

# Each device's bytes on each day that is over. Today's are what `devices` has not closed.
ledger = Table(
    "ledger",
    metadata,
    _serial(),
    *_columns(device=Text, at=Double, data_bytes=Double, upkeep_bytes=Double),
    Index("ledger_by_time", "at"),
)

spending = Table(
    "spending",
    metadata,
    Column("hour", BigInteger, primary_key=True),
    Column("share", Integer, primary_key=True),
    *_columns(data_bytes=Double, upkeep_bytes=Double),
)

# Who last wrote for each share of the fleet, and that share's stake in the budget.
shares = Table(
    "shares",
    metadata,
    Column("share", Integer, primary_key=True, autoincrement=False),
    *_columns(writer=Text, batch=BigInteger, written_at=Double),
    *_columns(portion=Double, need=Double, weight=Double, bucket_used_bytes=Double),
)

models = Table(
    "models",
    metadata,
    Column("id", Text, primary_key=True),
    *_columns(added_at=Double, classes=Text, file=LargeBinary),
)

# The last row is in force. `launched` is the model last named to `lociq central`.
rollouts = Table(
    "rollouts",
    metadata,
    _serial(),
    *_columns(at=Double, current=Text, previous=Text, candidate=Text, percent=Integer),
    *_columns(launched=Text),
)

plugins = Table(
    "plugins",
    metadata,
    Column("name", Text, primary_key=True),
    Column("first_share", Integer, primary_key=True),
    *_columns(saved=LargeBinary),
)


def unclosed_bytes(day: ColumnElement[float]) -> "Select[Any, float, Any, Any]":
    """The rows that `ledger` will gain when the day is closed."""
    data = devices.c.data_bytes - devices.c.closed_data_bytes
    upkeep = devices.c.upkeep_bytes - devices.c.closed_upkeep_bytes
    columns = devices.c.id.label("device"), day.label("at"), data.label("data_bytes")
    return select(*columns, upkeep.label("upkeep_bytes")).where(data + upkeep > 0)
