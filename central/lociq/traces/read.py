"""Reading recorded traces: any number of files, in any supported shape, as one trace."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Ints
from lociq.common.errors import LociqError
from lociq.parsing.names import position
from lociq.traces import names
from lociq.traces.contents import FileContents, ReadRequest
from lociq.traces.exports import device_files, joined, source_names
from lociq.traces.features import with_features
from lociq.traces.files import load_table
from lociq.traces.intervals import label_by_intervals
from lociq.traces.table import CodedColumn
from lociq.traces.times import time_hints, written_times
from lociq.traces.trace import UNLABELLED, Columns, Trace

log = logging.getLogger(__name__)

BY_NAME = Columns()


def read_traces(
    paths: Sequence[Path | str],
    columns: Columns = BY_NAME,
    *,
    remembered: Columns = BY_NAME,
    features: Sequence[str] | None = None,
    include: Sequence[str] = (),
    keep: Sequence[str] = (),
    keep_time_texts: bool = False,
    intervals: Path | None = None,
    where: Sequence[tuple[str, str]] = (),
    mapping: Sequence[tuple[str, str]] = (),
    encoding: str | None = None,
) -> Trace:
    """Read the files as one trace, whose rows may be unlabelled.

    What `columns` names must be there; what a model `remembered` counts only where it applies.
    `features` selects and orders the features. Without it they are all the measurements, and
    whatever `include` names. `keep` fills `Trace.extras`. `intervals` is a file of labels.
    `where` keeps the rows with these values in these columns, and `mapping` renames columns.
    """
    given = replace(columns, label=None) if intervals else columns
    if intervals and columns.label:
        given = replace(given, ignore=(*given.ignore, columns.label))
    request = ReadRequest(given, remembered, features, include, keep, where, mapping)
    try:
        tables = [load_table(Path(path), encoding) for path in paths]
        files = [FileContents(table, request) for table in tables]
        if zone := next(filter(None, (file.times and file.times.zone for file in files)), None):
            log.warning(
                "the times repeat an hour as the clocks in %s do, and are read in that zone; "
                "if they are another's, give --zone",
                zone,
            )
            request = replace(request, given=replace(given, zone=zone))
            files = [FileContents(table, request) for table in tables]
        trace = _join(files, request, columns.over(remembered), keep_time_texts)
    except MemoryError:
        raise LociqError("the trace does not fit in memory; use a shorter stretch") from None
    if intervals:
        hints, table = time_hints(request.given, remembered), load_table(intervals, encoding)
        labels = [label_by_intervals(trace, table, columns, hints, files[0].times)]
        classes, label = _by_commonest_spelling(labels, names.class_name, "label")
        trace = replace(trace, classes=classes, label=label)
    return trace


def _join(
    files: list[FileContents], request: ReadRequest, columns: Columns, has_texts: bool
) -> Trace:
    for name in request.given.ignore:
        if all(position(name, f.written_names) is f.table.find(name) is None for f in files):
            files[0].table.require(name, "--ignore")
    groups, tables = device_files(files), [file.table for file in files]
    stems = source_names([table.path for table in tables], groups)
    sources = [
        file.source or _everywhere(file, stem) for file, stem in zip(files, stems, strict=True)
    ]
    labels = [file.label or _everywhere(file, "") for file in files]
    rows = sum(table.rows for table in tables)
    trace = Trace(
        (),
        np.empty((rows, 0), np.float32),
        np.zeros(rows),
        *_by_commonest_spelling(sources, names.source_name, "source"),
        *_by_commonest_spelling(labels, names.class_name, "label"),
        columns,
        extras={name: _extra(files, name) for name in request.keep},
    )
    trace = with_features(_timed(trace, files, has_texts), files, request)
    trace = joined(trace, files) if len(groups) < len(files) else trace
    if files[0].times:
        _check_order(trace, files, request)
    if len(groups) > 1:
        _check_columns(trace)
    held = {name for table in tables if table.is_held for name in table.names}
    on_change = frozenset(name for name in trace.features if name.partition("=")[0] in held)
    return replace(trace, on_change=on_change)


def _everywhere(file: FileContents, cell: str) -> CodedColumn:
    return [cell], np.zeros(file.table.rows, np.int64)


def _extra(files: list[FileContents], name: str) -> NDArray[Any]:
    """Numbers if every file has numbers there, and else text."""
    places = [(file, file.table.require(name, "this command")) for file in files]
    numbers = [own for file, at in places if (own := file.numbers.read(at)) is not None]
    if len(numbers) < len(files):
        return np.concatenate([file.table.texts(at) for file, at in places])
    return np.nan_to_num(np.concatenate(numbers), nan=np.nan, posinf=np.nan)


def _timed(trace: Trace, files: list[FileContents], has_texts: bool) -> Trace:
    times = [file.times.seconds for file in files if file.times]
    if not times:
        step_s = trace.columns.time_unit_s
        for rows in trace.rows_by_source():
            trace.times_s[rows] = np.round(np.arange(len(rows)) * (step_s or 1.0), 6)
        texts = np.char.mod("%.15g", trace.times_s) if has_texts else None
        return replace(trace, time_texts=texts, pace_is_guessed=not step_s)
    if len(times) < len(files):
        untimed = next(file.table.path for file in files if not file.times)
        raise LociqError(f"{untimed} has no time column, unlike the other files; give it one")
    written = (cell for file in files for cell in written_times(file.table, file.roles.time))
    texts = np.array(list(written), object) if has_texts else None
    return replace(trace, times_s=np.concatenate(times), time_texts=texts)


def _check_columns(trace: Trace) -> None:
    for source, rows in zip(trace.sources, trace.rows_by_source(), strict=True):
        unsent = np.flatnonzero(np.isnan(trace.values[rows[:1]]).all(axis=0))
        if lacking := [
            trace.features[at] for at in unsent if np.isnan(trace.values[rows, at]).all()
        ]:
            log.warning(
                "%r has no numbers in %s; they count as missing", source, names.listed(lacking)
            )
            return


def _check_order(trace: Trace, files: list[FileContents], request: ReadRequest) -> None:
    for source, rows in zip(trace.sources, trace.rows_by_source(), strict=True):
        if (np.abs(np.diff(rows.argsort())) > 1).sum() > len(files):
            log.warning(
                "the times of source %r go back and forth, and its rows are taken in time order; "
                "if they are several recordings, tell them apart with --source",
                source,
            )
            break
    if not request.given.source and any(file.source for file in files) and _take_over(trace):
        log.warning(
            "each of the sources %s goes on where another stops; if they are one device, "
            "--ignore their column",
            names.listed(trace.sources, 4),
        )


def _take_over(trace: Trace) -> bool:
    """Whether several sources form one even run of rows, in which each has long stretches."""
    steps_s, switches = np.diff(trace.times_s), np.diff(trace.source) != 0
    if not 0 < switches.sum() < len(trace) / 4 or (steps_s <= 0).any():
        return False
    return bool(steps_s[switches].max() <= 1.5 * np.median(steps_s))


def _by_commonest_spelling(
    parts: list[CodedColumn], name_of: Callable[[str], str], role: str
) -> tuple[tuple[str, ...], Ints]:
    """One sorted list of names for all the files. A cell without a name gets UNLABELLED."""
    named = [([*map(name_of, cells), ""], codes) for cells, codes in parts]
    uses: Counter[str] = Counter()
    for spellings, codes in named:
        for spelling, count in zip(spellings, np.bincount(codes + 1)[1:].tolist(), strict=False):
            uses[spelling] += count
    commonest: dict[str, str] = {}
    for spelling in sorted((+uses).keys() - {""}, key=lambda one: (-uses[one], one)):
        if (name := commonest.setdefault(names.class_key(spelling), spelling)) != spelling:
            log.warning("the %s %r is taken to mean %r", role, spelling, name)
    known = tuple(sorted(commonest.values()))
    index = {names.class_key(name): code for code, name in enumerate(known)}
    code_of = {spelling: index[names.class_key(spelling)] for spelling in (+uses).keys() - {""}}
    recoded = [
        np.array([code_of.get(spelling, UNLABELLED) for spelling in spellings])[codes]
        for spellings, codes in named
    ]
    return known, np.concatenate(recoded, dtype=np.int64)
