"""Exports with one value a row, from Home Assistant and InfluxDB, made into one reading a row."""

from dataclasses import replace

from lociq.common.errors import LociqError
from lociq.traces import names
from lociq.traces.table import Table, check_size, text
from lociq.traces.times import find_clock
from lociq.traces.trace import Columns

_NOT_TAGS = {"", "result", "table", "_start", "_stop", "_time", "_value", "_field", "_measurement"}


def widen(table: Table, given: Columns, remembered: Columns) -> Table:
    """Return any other table as it is."""
    entity, state = table.find("entity_id"), table.find("state")
    changed = table.named_like(["last changed", "last updated"])
    if entity is not None and state is not None and changed is not None:
        # The empty text is a missing value that is held, where null is no news.
        value = f"if({text(state)} in ('unavailable', 'unknown'), '', {text(state)})"
        clock = find_clock(table, (changed,), given, remembered)
        return _pivot(table, changed, clock.seconds, text(entity), value, hold=True)

    time, field, number = (table.find(name) for name in ("_time", "_field", "_value"))
    if time is None or field is None or number is None:
        return table
    key, measurement = text(field), table.find("_measurement")
    if measurement is not None:
        dotted = f"{text(measurement)} || '.' || {key}"
        if table.summary(f"count(distinct {dotted}) > count(distinct {key})")[0]:
            key = dotted
    clock = find_clock(table, (time,), given, remembered)
    tags = _tags(table, given, remembered)
    return _pivot(table, time, clock.seconds, key, text(number), tags=tags)


def _tags(table: Table, given: Columns, remembered: Columns) -> dict[int, str]:
    """The tags to keep, with their names. One that varies and has no role tells the source."""
    ignored = {table.find(name) for name in (*given.ignore, *remembered.ignore)}
    tags = {i: name for i, name in enumerate(table.names) if name not in _NOT_TAGS}
    label = table.find(given.label or remembered.label or "label")
    chosen = given.source or remembered.source
    source = table.find(chosen) if chosen else None
    source = table.named_like(names.SOURCE) if source is None else source
    varying = [
        tag
        for tag in tags
        if tag not in {label, *ignored} and table.summary(f"count(distinct {text(tag)}) > 1")[0]
    ]
    if source is None and len(varying) == 1:
        tags[varying[0]] = "source"
    elif source is None and varying:
        raise LociqError(
            f"{table.path}: the tags {names.listed([tags[tag] for tag in varying])} all vary; "
            "name the one that tells devices apart with --source"
        )
    return {tag: name for tag, name in tags.items() if tag not in ignored}


def _pivot(
    table: Table,
    time: int,
    seconds: str,
    key: str,
    value: str,
    *,
    hold: bool = False,
    tags: dict[int, str] | None = None,
) -> Table:
    db, tags = table.db, tags or {}
    series = "".join(f", {text(tag)} tag{tag}" for tag in tags)
    groups = "seconds" + "".join(f", tag{tag}" for tag in tags)
    db.execute(
        f"create or replace table changes as select {seconds} as seconds, {text(time)} written, "
        f"{key} as name, {value} cell, rowid place{series} from cells"
    )
    keys = [row[0] for row in db.execute("select distinct name from changes order by 1").fetchall()]
    rows = db.execute(f"select count(distinct ({groups})) from changes").fetchall()[0][0]
    check_size(table.path, rows, len(keys))
    picked = ", ".join(
        f"arg_max(cell, place) filter (name = ${i + 1}) key{i}" for i in range(len(keys))
    )
    held = "last_value({} ignore nulls) over (order by seconds)" if hold else "{}"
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
    return replace(table, names=(table.names[time], *tags.values(), *map(names.tidy, keys)))
