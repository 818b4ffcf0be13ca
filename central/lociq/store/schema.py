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
    column,
    select,
    table,
    text,
)

REVISION = "3"
VERSION_TABLE = "lociq_version"
DAY_S = 86400
UNWATCHED, RETIRED = "unwatched", "retired"
"""Statuses that only the history has. No central was listening to an `unwatched` subject."""

metadata = MetaData()


def _serial() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _columns(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _keyed(name: str, key: dict[str, Any], /, **kinds: Any) -> Table:
    primary = (Column(n, kind, primary_key=True, autoincrement=False) for n, kind in key.items())
    return Table(name, metadata, *primary, *_columns(**kinds), sqlite_with_rowid=False)


# `state` is a class of the `kind`, or empty where there was none. `figures` is JSON, for the run
# that ends here. An `inferred` row stands for a status, such as `retired`, and is not exported.
changes = Table(
    "changes",
    metadata,
    _serial(),
    *_columns(subject=Text, at=Double, state=Text, confidence=Double, late=Boolean),
    *_columns(kind=Text, figures=Text, inferred=Boolean),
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

# `numbers` is a JSON object of the values that came together, by column.
measurements = Table(
    "measurements",
    metadata,
    _serial(),
    *_columns(device=Text, at=Double, numbers=Text),
    Index("measurements_by_device", "device", "at"),
    Index("measurements_by_time", "at"),
)

# A row is the `SavedDevice` of a device or a site, and then the bytes that `ledger` already holds.
devices = Table(
    "devices",
    metadata,
    Column("id", Text, primary_key=True),
    *_columns(share=Integer, kind=Text, model=Text, status=Text, state=Text, heard_at=Double),
    *_columns(data_bytes=Double, upkeep_bytes=Double, saved=Text),
    *_columns(site=Text, name=Text),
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

# Who last wrote for each share of the fleet, that share's quota, and the budget's saved state.
shares = Table(
    "shares",
    metadata,
    Column("share", Integer, primary_key=True, autoincrement=False),
    *_columns(writer=Text, batch=BigInteger, written_at=Double),
    *_columns(portion=Double, need=Double, weight=Double, budget=Text),
)

models = Table(
    "models",
    metadata,
    Column("id", Text, primary_key=True),
    *_columns(added_at=Double, classes=Text, file=LargeBinary),
)

# Each kind's last row is in force. `launched` is the model last named to `lociq central`.
rollouts = Table(
    "rollouts",
    metadata,
    _serial(),
    *_columns(at=Double, current=Text, previous=Text, candidate=Text, percent=Integer),
    *_columns(launched=Text, kind=Text, details=Text),
)

plugins = Table(
    "plugins",
    metadata,
    Column("name", Text, primary_key=True),
    Column("first_share", Integer, primary_key=True),
    *_columns(saved=LargeBinary),
)

alerts = Table(
    "alerts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("first_share", Integer, primary_key=True),
    *_columns(body=Text),
)

# `tags` is a JSON list. Each edit takes a higher `revision`, by which the centrals find it.
# `retiring` stands until the subject's central has retired it.
registry = Table(
    "registry",
    metadata,
    Column("subject", Text, primary_key=True),
    *_columns(name=Text, tags=Text, note=Text, kind=Text, retiring=Boolean, revision=BigInteger),
    Index("registry_by_revision", "revision"),
)

# Times that no central's clock ran through: it was stopped, or its clock stepped forward.
outages = Table("outages", metadata, _serial(), *_columns(began_at=Double, ended_at=Double))

# `totals.py` explains these three.
subjects = _keyed("subjects", {"subject": Text}, first_at=Double)
totals = _keyed(
    "totals",
    {"subject": Text, "slot": BigInteger},
    counts=Text,
    kind=Text,
    state=Text,
    at=Double,
    ended_at=Double,
    silent_at=Double,
    retired_at=Double,
    is_final=Boolean,
)
fleet_totals = _keyed(
    "fleet_totals",
    {"slot": BigInteger, "kind": Text, "state": Text, "before": Text, "first_share": Integer},
    devices=BigInteger,
    seconds=Double,
    starts=BigInteger,
)

# What is known of a stretch whose changes a device's journal could not hold.
lost_changes = _keyed(
    "lost_changes",
    {"subject": Text, "at": Double, "kind": Text, "state": Text},
    ended_at=Double,
    seconds=Double,
    starts=BigInteger,
)

# Every column that any change has had figures for.
figure_columns = _keyed("figure_columns", {"name": Text})

# The names of the plans in force, for the views.
state_names = _keyed("state_names", {"kind": Text, "state": Text}, name=Text)

# A row is an `HourMeter`.
meters = Table(
    "meters",
    metadata,
    _serial(),
    *_columns(subject=Text, offsets=Text, at_service=Text),
    Column("serviced_at", Double),
)

# Two views of `changes`, whose `state` is the name that is shown.
named_changes = table(
    "named_changes",
    *(column(c.name, c.type) for c in changes.c if c.name not in ("kind", "figures")),
)
runs = table("runs", *map(column, ("id", "subject", "state", "at", "ended_at")))


def unclosed_bytes(day: ColumnElement[float]) -> "Select[Any, float, Any, Any]":
    """The rows that `ledger` will gain when the day is closed."""
    data = devices.c.data_bytes - devices.c.closed_data_bytes
    upkeep = devices.c.upkeep_bytes - devices.c.closed_upkeep_bytes
    columns = devices.c.id.label("device"), day.label("at"), data.label("data_bytes")
    return select(*columns, upkeep.label("upkeep_bytes")).where(data + upkeep > 0)
