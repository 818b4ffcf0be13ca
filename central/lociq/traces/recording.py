"""What one file contributes to a trace."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints, Readings
from lociq.common.errors import LociqError
from lociq.traces.names import listed
from lociq.traces.numbers import Numbers
from lociq.traces.pivot import widen
from lociq.traces.roles import Roles, find_roles, why_not_by_name, why_not_by_values
from lociq.traces.table import Table, check_size, text
from lociq.traces.times import find_clock
from lociq.traces.trace import Columns

Coded = tuple[list[str], Ints]
"""Distinct cells, and each row's index into them."""


@dataclass(frozen=True)
class Request:
    given: Columns
    remembered: Columns
    features: Sequence[str] | None
    include: Sequence[str]
    keep: Sequence[str]
    keep_time_texts: bool


@dataclass
class Recording:
    path: Path
    names: tuple[str, ...]
    rows: int
    times_s: Floats | None = None
    time_texts: NDArray[Any] | None = None
    unit_s: float | None = None
    source: Coded | None = None
    label: Coded | None = None
    features: dict[str, Readings] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)


def read_recording(original: Table, request: Request) -> Recording:
    given, remembered = request.given, request.remembered
    table = widen(original, given, remembered)
    check_size(table.path, table.rows, len(table.names))
    roles = find_roles(table, given, remembered)
    numbers = Numbers(table, given.decimal or remembered.decimal)
    recording = Recording(table.path, (*table.names, *original.names), table.rows)
    if roles.time:
        clock = find_clock(table, roles.time, given, remembered)
        recording.times_s, recording.unit_s = clock.read(table), clock.unit_s
        if request.keep_time_texts:
            recording.time_texts = table.fetch(clock.written)
    if roles.source is not None:
        recording.source = table.coded(roles.source)
        if "" in recording.source[0]:
            problem = "so the row has no source; fill it in, or --ignore the column"
            table.refuse(roles.source, f"{text(roles.source)} = ''", problem)
    if roles.label is not None:
        recording.label = table.coded(roles.label)
    for name in request.keep:
        column = table.require(name, "this command")
        values = numbers.read(column)
        recording.extras[name] = table.fetch(text(column)) if values is None else values
    if request.features is None:
        _choose_features(recording, table, numbers, roles, request)
    else:
        _take_features(recording, table, numbers, request.features)
    return recording


def _take_features(
    recording: Recording, table: Table, numbers: Numbers, features: Sequence[str]
) -> None:
    for name in features:
        column = table.find(name)
        if column is not None and (values := numbers.read(column, needed=True)) is not None:
            recording.features[name] = _readings(values)
    if features and not recording.features:
        raise LociqError(
            f"{table.path} has none of the model's columns, {listed(features)}; "
            f"it has {listed(table.names)}"
        )


def _choose_features(
    recording: Recording, table: Table, numbers: Numbers, roles: Roles, request: Request
) -> None:
    taken = {*roles.time, roles.source, roles.label, *map(table.find, request.keep)}
    ignored = set(map(table.find, (*request.given.ignore, *request.remembered.ignore)))
    included = set(map(table.find, request.include))
    for column, name in enumerate(table.names):
        if column in taken or not (name or table.example(column)):
            continue
        asked = column in included
        reason = "ignored" if column in ignored else None if asked else why_not_by_name(name)
        if reason is None:
            values = numbers.read(column, needed=asked)
            if values is None:
                reason = f"text, such as {table.example(column)[:30]!r}"
            elif asked or not (reason := why_not_by_values(values, recording.times_s)):
                table.check_unique(column)
                recording.features[name] = _readings(values)
        if reason:
            recording.left_out[name or f"column {column + 1}"] = reason


def _readings(values: Floats) -> Readings:
    representable = np.abs(values) <= np.finfo(np.float32).max
    return np.where(representable, values, np.nan).astype(np.float32)
