"""Exports with one value a row, as from Home Assistant, InfluxDB and historians, made into tables
with one reading a row."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.names import LABEL, TIME, named_like, renamed, tidy
from lociq.traces.limits import check_size
from lociq.traces.names import listed
from lociq.traces.roles import ColumnRoles
from lociq.traces.table import Table, coded, packed
from lociq.traces.tags import bad_rows, find_tags
from lociq.traces.times import written_times

log = logging.getLogger(__name__)

_NOT_TAGS = {"", "result", "table", "_start", "_stop", "_time", "_value", "_field", "_measurement"}
_NO_VALUE = "null"
"""Unlike an empty cell, it ends the value before it."""


class _Series(NamedTuple):
    """For each row, the name of the column that it adds to (if any), and the cell that it adds."""

    names: NDArray[Any]
    cells: NDArray[Any]


class _LongTable(NamedTuple):
    series: list[_Series]
    kept: dict[int, str]
    """Columns that stay, with their new names."""
    is_held: bool = False


def widen(
    table: Table,
    roles: ColumnRoles,
    times_s: Floats,
    ignore: Sequence[str],
    features: Sequence[str],
    mapping: Sequence[tuple[str, str]],
) -> tuple[Table, Floats] | None:
    """The wide table, whose first column is the time, and its times. None if it is wide already."""
    ignored = set(map(table.find, ignore))
    features = [*features, *(old for old, _ in mapping)] if features else ()
    long = (
        _home_assistant(table)
        or _influx(table, roles, ignored)
        or _tags_as_rows(table, roles, times_s, ignored, features)
    )
    return _pivot(table, long, roles.time, times_s, mapping) if long else None


def _home_assistant(table: Table) -> _LongTable | None:
    entity, state = table.find("entity_id"), table.find("state")
    if entity is None or state is None:
        return None
    entities, (_, codes) = table.texts(entity), table.coded(entity)

    def said(column: int) -> NDArray[Any]:
        cells = table.texts(column)
        return np.where(np.isin(cells, ("", "unavailable", "unknown")), _NO_VALUE, cells)

    series = [_Series(entities, said(state))]
    for column, name in enumerate(table.names):
        is_time = named_like([name], [*TIME, "last reported"]) == 0
        if name and column not in (entity, state) and not is_time:
            owners = np.unique(codes[table.texts(column) != ""])
            is_shared = len(owners) > 1 and named_like([name], LABEL) is None
            names = entities + f".{name}" if is_shared else np.array(name, object)
            series.append(_Series(np.where(np.isin(codes, owners), names, ""), said(column)))
    return _LongTable(series, {}, is_held=True)


def _influx(table: Table, roles: ColumnRoles, ignored: set[int | None]) -> _LongTable | None:
    """A tag that varies and has no role tells the source."""
    field, value, measurement = (table.find(name) for name in ("_field", "_value", "_measurement"))
    if field is None or value is None:
        return None
    names = table.texts(field)
    if measurement is not None:
        dotted = table.texts(measurement) + "." + names
        names = dotted if len(set(dotted)) > len(set(names)) else names
    tags = {at: n for at, n in enumerate(table.names) if n not in _NOT_TAGS and at not in ignored}
    varying = [at for at in tags if at != roles.label and len(set(table.cells(at))) > 1]
    if roles.source is None and len(varying) == 1:
        tags[varying[0]] = "source"
    elif roles.source is None and varying:
        raise LociqError(
            f"{table.path}: the tags {listed([tags[tag] for tag in varying])} all vary; "
            "name the one that tells devices apart with --source"
        )
    return _LongTable([_Series(names, table.texts(value))], tags)


def _tags_as_rows(
    table: Table,
    roles: ColumnRoles,
    times_s: Floats,
    ignored: set[int | None],
    features: Sequence[str],
) -> _LongTable | None:
    if not (tags := find_tags(table, roles, times_s, ignored, features)):
        return None
    are_machines = tags.are_machines(features)
    if are_machines and roles.source is not None:
        return None
    cells = np.max([table.texts(column) for column in tags.values], axis=0)
    if tags.quality is not None:
        cells[bad_rows(table, tags.quality)] = _NO_VALUE
    kept = {at: table.names[at] for at in (roles.source, roles.label) if at is not None}
    if tags.roles.source is not None and roles.source is None:
        kept[tags.roles.source] = "source"
    names = [tags.value_name if are_machines else tidy(cell) for cell in tags.coded[0]]
    if are_machines:
        kept[tags.column] = "source"
        log.warning(
            "%s: taking %r to tell devices apart, as its values are of one quantity",
            *(table.path, table.names[tags.column]),
        )
    # WinCC notes its own starts and stops under names such as $RT_OFF$.
    names = ["" if name[:1] == name[-1:] == "$" else name for name in names]
    return _LongTable([_Series(np.array(names, object)[tags.coded[1]], cells)], kept)


def _pivot(
    table: Table,
    long: _LongTable,
    time: tuple[int, ...],
    times_s: Floats,
    mapping: Sequence[tuple[str, str]],
) -> tuple[Table, Floats]:
    """A row for each time and each value of the kept columns. A later cell replaces an earlier."""
    keys = np.stack([times_s, *(coded(table.each(column))[1] for column in long.kept)])
    order = np.lexsort(keys[::-1])
    is_first = np.concatenate(([True], np.diff(keys[:, order]).any(axis=0)))
    firsts, row = order[is_first], np.empty(table.rows, np.int64)
    row[order] = np.cumsum(is_first) - 1
    coded_series = [(*coded(series.names.tolist()), series.cells) for series in long.series]
    check_size(table.path, len(firsts), sum(len(names) for names, _, _ in coded_series))
    columns = {}
    for names, codes, cells in coded_series:
        for code, name in filter(lambda pair: pair[1], enumerate(names)):
            own, column = codes == code, np.full(len(firsts), "", object)
            column[row[own]] = cells[own]
            if long.is_held:
                column = column[np.maximum.accumulate(np.arange(len(column)) * (column != ""))]
            columns[renamed(tidy(name), mapping)] = packed(column)
    before = [np.array(written_times(table, time), object), *map(table.texts, long.kept)]
    wide = replace(
        table,
        names=(table.names[time[0]], *long.kept.values(), *sorted(columns)),
        columns=(
            *(packed(cells[firsts]) for cells in before),
            *map(columns.__getitem__, sorted(columns)),
        ),
        row_numbers=table.row_numbers[firsts],
        units=(),
        is_held=long.is_held,
    )
    return wide, times_s[firsts]
