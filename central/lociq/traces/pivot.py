"""Exports with one value a row, as from Home Assistant, InfluxDB and Grafana, made into tables
with one reading a row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lociq.common.errors import LociqError
from lociq.parsing.names import (
    LABEL,
    SOURCE,
    TIME,
    VALUE,
    named_like,
    position,
    series_and_value,
    tidy,
)
from lociq.traces.limits import check_size
from lociq.traces.names import listed
from lociq.traces.roles import find_roles
from lociq.traces.table import Table, text
from lociq.traces.times import read_times, time_hints, written_time
from lociq.traces.trace import Columns

_NOT_TAGS = {"", "result", "table", "_start", "_stop", "_time", "_value", "_field", "_measurement"}


class _Series(NamedTuple):
    """SQL for the name of the column that a row adds to, and for the cell that it adds."""

    name: str
    cell: str
    where: str = "true"


class _LongTable(NamedTuple):
    time: tuple[int, ...]
    series: list[_Series]
    tags: dict[int, str]
    """Columns that stay, with their new names."""
    hold: bool = False


def widen(table: Table, given: Columns, remembered: Columns, features: Sequence[str]) -> Table:
    """Return any other table as it is."""
    long = (
        _home_assistant(table)
        or _influx(table, given, remembered)
        or _series_in_rows(table, given, remembered, features)
    )
    return _pivot(table, long, given, remembered) if long else table


def _home_assistant(table: Table) -> _LongTable | None:
    entity, state = table.find("entity_id"), table.find("state")
    changed = table.named_like(["last changed", "last updated"])
    if entity is None or state is None or changed is None:
        return None
    # The empty text is a missing value that is held, where null is no news.
    cell = f"if({text(state)} in ('unavailable', 'unknown'), '', {text(state)})"
    series = [_Series(text(entity), cell)]
    for column, name in enumerate(table.names):
        if (
            not name
            or column in (entity, state)
            or named_like([name], [*TIME, "last reported"]) == 0
        ):
            continue
        owners = f"(select distinct {text(entity)} from cells where {text(column)} <> '')"
        shared = table.summary(f"(select count(*) > 1 from {owners})")[0]
        key = f"(select name from headers where place = {column})"
        if shared and named_like([name], LABEL) is None:
            key = f"{text(entity)} || '.' || {key}"
        series.append(_Series(key, text(column), f"{text(entity)} in {owners}"))
    return _LongTable((changed,), series, {}, hold=True)


def _influx(table: Table, given: Columns, remembered: Columns) -> _LongTable | None:
    time, field, number = (table.find(name) for name in ("_time", "_field", "_value"))
    if time is None or field is None or number is None:
        return None
    key, measurement = text(field), table.find("_measurement")
    if measurement is not None:
        dotted = f"{text(measurement)} || '.' || {key}"
        if table.summary(f"count(distinct {dotted}) > count(distinct {key})")[0]:
            key = dotted
    return _LongTable((time,), [_Series(key, text(number))], _tags(table, given, remembered))


def _tags(table: Table, given: Columns, remembered: Columns) -> dict[int, str]:
    """The tags to keep, with their names. One that varies and has no role tells the source."""
    ignored = {table.find(name) for name in (*given.ignore, *remembered.ignore)}
    tags = {i: name for i, name in enumerate(table.names) if name not in _NOT_TAGS}
    label = table.find(given.label or remembered.label or "label")
    chosen = given.source or remembered.source
    source = table.find(chosen) if chosen else None
    source = table.named_like(SOURCE) if source is None else source
    varying = [
        tag
        for tag in tags
        if tag not in {label, *ignored} and table.summary(f"count(distinct {text(tag)}) > 1")[0]
    ]
    if source is None and len(varying) == 1:
        tags[varying[0]] = "source"
    elif source is None and varying:
        raise LociqError(
            f"{table.path}: the tags {listed([tags[tag] for tag in varying])} all vary; "
            "name the one that tells devices apart with --source"
        )
    return {tag: name for tag, name in tags.items() if tag not in ignored}


def _series_in_rows(
    table: Table, given: Columns, remembered: Columns, features: Sequence[str]
) -> _LongTable | None:
    """Rows such as `temp,08:00,19.8`, unless the user has given the series' column a role."""
    if named_like(table.names, [VALUE]) is None:
        return None
    roles = find_roles(table, given, remembered)
    ignored = map(table.find, (*given.ignore, *remembered.ignore))
    taken = {*roles.time, roles.source, roles.label, *ignored}
    pair = series_and_value(["" if at in taken else name for at, name in enumerate(table.names)])
    if not (pair and roles.time):
        return None
    series, value = pair
    if features and position(table.names[value], features) is not None:
        return None
    if not features and table.summary(f"count(distinct {text(series)})")[0] < 2:
        return None
    tags = {at: table.names[at] for at in (roles.source, roles.label) if at is not None}
    return _LongTable(roles.time, [_Series(text(series), text(value))], tags)


def _pivot(table: Table, long: _LongTable, given: Columns, remembered: Columns) -> Table:
    db, tags = table.db, long.tags
    seconds = read_times(table, long.time, time_hints(given, remembered)).seconds
    db.register("times", {"place": np.asarray(table.fetch("rowid")), "seconds": seconds})
    db.execute(
        "create or replace table headers as select unnest($1::varchar[]) as name, "
        "unnest(range(len($1::varchar[]))) place",
        [list(table.names)],
    )
    kept = "".join(f", {text(tag)} tag{tag}" for tag in tags)
    changes = (
        f"select seconds, {written_time(long.time)} written, {series.name} as name, "
        f"{series.cell} cell, place{kept} from cells join times on place = cells.rowid "
        f"where {series.where}"
        for series in long.series
    )
    db.execute(f"create or replace table changes as {' union all '.join(changes)}")
    db.unregister("times")
    groups = "seconds" + "".join(f", tag{tag}" for tag in tags)
    keys = [row[0] for row in db.execute("select distinct name from changes order by 1").fetchall()]
    rows = db.execute(f"select count(distinct ({groups})) from changes").fetchall()[0][0]
    check_size(table.path, rows, len(keys))
    picked = ", ".join(
        f"arg_max(cell, place) filter (name = ${i + 1}) key{i}" for i in range(len(keys))
    )
    held = "last_value({} ignore nulls) over (order by seconds)" if long.hold else "{}"
    columns = [
        "written",
        *(f"tag{tag}" for tag in tags),
        *(held.format(f"key{i}") for i in range(len(keys))),
    ]
    db.execute(
        "create or replace table cells as select "
        + ", ".join(f"{column} c{i}" for i, column in enumerate(columns))
        + f" from (select {groups}, min(written) written, {picked} from changes group by {groups})"
        f" order by {groups}",
        keys,
    )
    db.execute("drop table changes")
    names = (table.names[long.time[0]], *tags.values(), *map(tidy, keys))
    return replace(table, names=names, units=table.units[long.time[0] :][:1])
