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


def _log(name: str, *more: Any, **kinds: Any) -> Table:
    serial = Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    return Table(name, metadata, serial, *_columns(kinds), *more)


def _keyed(name: str, key: dict[str, Any], /, *more: Any, **kinds: Any) -> Table:
    primary = (Column(n, kind, primary_key=True, autoincrement=False) for n, kind in key.items())
    return Table(name, metadata, *primary, *_columns(kinds), *more)


def _columns(kinds: dict[str, Any]) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


# `state` is a class of the `kind`, or empty where there was none. `figures` is JSON, for the run
# that ends here. An `inferred` row stands for a status, such as `retired`, and is not exported.
changes = _log(
    "changes",
    Index("changes_by_subject", "subject", "at"),
    Index("changes_by_time", "at"),
    subject=Text,
    at=Double,
    state=Text,
    confidence=Double,
    late=Boolean,
    kind=Text,
    figures=Text,
    inferred=Boolean,
)

statuses = _log(
    "statuses",
    Index("statuses_by_subject", "subject", "at"),
    Index("statuses_by_time", "at"),
    subject=Text,
    at=Double,
    status=Text,
)

# `vector` is little-endian: float32 if `raw`, and otherwise a uint16 of `Knowledge` per component.
features = _log(
    "features",
    Index("features_by_time", "at"),
    Index("raw_by_device", "device", "at", sqlite_where=text("raw"), postgresql_where=text("raw")),
    device=Text,
    at=Double,
    model=Text,
    role=Text,
    raw=Boolean,
    vector=LargeBinary,
)

# `numbers` is a JSON object of the values that came together, by column.
measurements = _log(
    "measurements",
    Index("measurements_by_device", "device", "at"),
    Index("measurements_by_time", "at"),
    device=Text,
    at=Double,
    numbers=Text,
)

_BYTES = {"data_bytes": Double, "upkeep_bytes": Double}

# A row is the `SavedDevice` of a device or a site, and then the bytes that `ledger` already holds.
devices = _keyed(
    "devices",
    {"id": Text},
    *(Column(f"closed_{name}", Double, nullable=False, server_default="0") for name in _BYTES),
    share=Integer,
    kind=Text,
    model=Text,
    status=Text,
    state=Text,
    **{"heard_at": Double, **_BYTES, "saved": Text, "site": Text, "name": Text},
)

groups = _keyed("groups", {"name": Text}, status=Text, state=Text)

# Each device's bytes on each day that is over. Today's are what `devices` has not closed.
ledger = _log("ledger", Index("ledger_by_time", "at"), device=Text, at=Double, **_BYTES)

spending = _keyed("spending", {"hour": BigInteger, "share": Integer}, **_BYTES)

# Who last wrote for each share of the fleet, that share's quota, and the budget's saved state.
shares = _keyed(
    "shares",
    {"share": Integer},
    writer=Text,
    batch=BigInteger,
    written_at=Double,
    portion=Double,
    need=Double,
    weight=Double,
    budget=Text,
)

models = _keyed("models", {"id": Text}, added_at=Double, classes=Text, file=LargeBinary)

# Each kind's last row is in force. `launched` is the model last named to `lociq central`.
rollouts = _log(
    "rollouts",
    at=Double,
    current=Text,
    previous=Text,
    candidate=Text,
    percent=Integer,
    launched=Text,
    kind=Text,
    details=Text,
)

plugins = _keyed("plugins", {"name": Text, "first_share": Integer}, saved=LargeBinary)

alerts = _keyed("alerts", {"key": Text, "first_share": Integer}, body=Text)

# `tags` is a JSON list. Each edit takes a higher `revision`, by which the centrals find it.
# `retiring` stands until the subject's central has retired it.
registry = _keyed(
    "registry",
    {"subject": Text},
    Index("registry_by_revision", "revision"),
    name=Text,
    tags=Text,
    note=Text,
    kind=Text,
    retiring=Boolean,
    revision=BigInteger,
)

# Times that no central's clock ran through: it was stopped, or its clock stepped forward.
outages = _log("outages", began_at=Double, ended_at=Double)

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
meters = _log("meters", Column("serviced_at", Double), subject=Text, offsets=Text, at_service=Text)

# Two views of `changes`, whose `state` is the name that is shown.
_NAMED = "id", "subject", "at", "state", "state_class", "confidence", "late", "inferred"
named_changes = table("named_changes", *map(column, _NAMED))
runs = table("runs", *map(column, ("id", "subject", "state", "at", "ended_at")))


def unclosed_bytes(day: ColumnElement[float]) -> "Select[Any, float, Any, Any]":
    """The rows that `ledger` will gain when the day is closed."""
    data = devices.c.data_bytes - devices.c.closed_data_bytes
    upkeep = devices.c.upkeep_bytes - devices.c.closed_upkeep_bytes
    columns = devices.c.id.label("device"), day.label("at"), data.label("data_bytes")
    return select(*columns, upkeep.label("upkeep_bytes")).where(data + upkeep > 0)
