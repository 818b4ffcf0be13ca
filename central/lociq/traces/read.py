"""Reading recorded traces: any number of files, in any supported shape, as one trace."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints
from lociq.common.errors import LociqError
from lociq.parsing.names import fold, position, tidy
from lociq.parsing.numbers import MISSING
from lociq.parsing.selection import word_column
from lociq.traces import names
from lociq.traces.contents import FileContents, ReadRequest, read_contents, word_feature
from lociq.traces.exports import device_files, joined, source_names
from lociq.traces.files import load_table
from lociq.traces.intervals import label_by_intervals
from lociq.traces.limits import check_size
from lociq.traces.measurements import rate_of, with_measurements_only
from lociq.traces.table import CodedColumn
from lociq.traces.times import time_hints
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
    request = ReadRequest(
        given, remembered, features, include, keep, keep_time_texts, where, mapping
    )
    try:
        tables = [load_table(Path(path), encoding) for path in paths]
        files = [read_contents(table, request) for table in tables]
        if zone := next(filter(None, (file.times and file.times.zone for file in files)), None):
            log.warning(
                "the times repeat an hour as the clocks in %s do, and are read in that zone; "
                "if they are another's, give --zone",
                zone,
            )
            request = replace(request, given=replace(given, zone=zone))
            files = [read_contents(table, request) for table in tables]
        del tables
        _check_named(files, "--ignore", columns.ignore)
        _check_named(files, "--feature", include)
        trace = _join(files, request)
    except MemoryError:
        raise LociqError("the trace does not fit in memory; use a shorter stretch") from None
    if intervals:
        hints, table = time_hints(request.given, remembered), load_table(intervals, encoding)
        labels = [label_by_intervals(trace, table, columns, hints, files[0].times)]
        classes, label = _by_commonest_spelling(labels, names.class_name, "label")
        trace = replace(trace, classes=classes, label=label)
    return replace(trace, columns=columns.over(remembered))


def _check_named(files: list[FileContents], flag: str, wanted: Sequence[str]) -> None:
    for name in wanted:
        known = (*(file.names for file in files), *(tuple(file.features) for file in files))
        if all(position(name, among) is None for among in known):
            raise LociqError(
                f"{files[0].path} has no column {name!r} for {flag}; "
                f"it has {names.listed(list(dict.fromkeys(files[0].names)))}"
            )


def _join(files: list[FileContents], request: ReadRequest) -> Trace:
    _add_word_features(files, request.include)
    left_out = {name: why for file in files for name, why in file.left_out.items()}
    groups = device_files(files)
    stems = source_names([file.path for file in files], groups)
    held = frozenset(name for file in files if file.is_held for name in file.features)
    features, values = _values(files, request.features, groups)
    sources = [
        file.source or _everywhere(file, stem) for file, stem in zip(files, stems, strict=True)
    ]
    labels = [file.label or _everywhere(file, "") for file in files]
    trace = Trace(
        features,
        values,  # type: ignore[arg-type]  # a counter needs 64 bits until its rate is known
        np.zeros(len(values)),
        *_by_commonest_spelling(sources, names.source_name, "source"),
        *_by_commonest_spelling(labels, names.class_name, "label"),
        left_out={name: why for name, why in left_out.items() if name not in features},
        extras={name: _concatenate([file.extras[name] for file in files]) for name in request.keep},
    )
    trace = _timed(trace, files, request)
    trace = joined(trace, files) if len(groups) < len(files) else trace
    if files[0].times:
        _check_order(trace, files, request)
    for at in {features.index(name) for file in files for name in file.counters}:
        trace.values[:, at] = rate_of(trace.values[:, at], trace.times_s, trace.rows_by_source())
    if request.features is None:
        trace = with_measurements_only(trace, request.include)
        _check_features(trace, files[0].path)
    with np.errstate(over="ignore"):
        readings = trace.values.astype(np.float32, order="C")
    return replace(trace, values=readings, on_change=held & {*trace.features})


def _everywhere(file: FileContents, cell: str) -> CodedColumn:
    return [cell], np.zeros(file.rows, np.int64)


def _check_features(trace: Trace, path: Path) -> None:
    if not trace.features:
        reasons = [f"{name[:60]!r} is {why}" for name, why in list(trace.left_out.items())[:5]]
        shown = f" ({'; '.join(reasons)})" if reasons else ""
        raise LociqError(
            f"{path} has no column of measurements{shown}; give numbers in columns separated by "
            "commas, semicolons or tabs, or name one with --feature"
        )


def _add_word_features(files: list[FileContents], include: Sequence[str]) -> None:
    """A text column is a feature if it holds two words in all, and changes within some source."""
    for name in dict.fromkeys(name for file in files for name in file.words):
        holders = [file for file in files if name in file.left_out or name in file.features]
        if not all(name in file.words for file in holders):
            continue
        spellings = {fold(cell): tidy(cell) for file in holders for cell in file.words[name][0]}
        if len(words := spellings.keys() - MISSING) != 2:
            continue
        word = spellings[max(words)]
        values = [word_feature(file.words[name], word) for file in holders]
        if position(name, include) is not None or any(
            map(_changes_within_a_source, holders, values)
        ):
            for file, own in zip(holders, values, strict=True):
                file.features[word_column(name, word)] = own
                del file.left_out[name]


def _changes_within_a_source(file: FileContents, switch: Floats) -> bool:
    source = file.source[1] if file.source else np.zeros(file.rows, np.int64)
    return bool(np.intersect1d(source[switch == 0], source[switch == 1]).size)


def _values(
    files: list[FileContents], wanted: Sequence[str] | None, groups: list[list[int]]
) -> tuple[tuple[str, ...], Floats]:
    features = list(files[0].features if wanted is None else wanted)
    for file in files[1:] if wanted is None else ():
        known = tuple(features)
        features += [name for name in file.features if position(name, known) is None]
    first = files[0].path
    rows = sum(file.rows for file in files)
    check_size(first, rows, len(features))
    values = np.full((rows, len(features)), np.nan, order="F")
    lacking: dict[str, list[str]] = {}
    start = 0
    for file in files:
        present = tuple(file.features)
        same = present == tuple(features)
        for column, name in enumerate(features):
            if (place := column if same else position(name, present)) is None:
                lacking.setdefault(name, []).append(str(file.path))
            else:
                values[start : start + file.rows, column] = file.features[present[place]]
        file.features.clear()
        start += file.rows
    if nowhere := [name for name, paths in lacking.items() if len(paths) == len(files)]:
        raise LociqError(
            f"{first} has no column {names.listed(nowhere)}, which the model needs; "
            "add it, or train a model without it"
        )
    devices = [{str(files[number].path) for number in group} for group in groups]
    lacking = {
        name: paths for name, paths in lacking.items() if any(map({*paths}.issuperset, devices))
    }
    if lacking:
        paths = sorted({path for paths in lacking.values() for path in paths})
        log.warning(
            "%s: no numbers in some of %s; they count as missing there",
            names.listed(paths, 3),
            names.listed(list(lacking)),
        )
    return tuple(features), values


def _timed(trace: Trace, files: list[FileContents], request: ReadRequest) -> Trace:
    times = [file.times.seconds for file in files if file.times]
    if not times:
        step_s = request.given.time_unit_s or request.remembered.time_unit_s
        for rows in trace.rows_by_source():
            trace.times_s[rows] = np.round(np.arange(len(rows)) * (step_s or 1.0), 6)
        texts = np.char.mod("%.15g", trace.times_s) if request.keep_time_texts else None
        return replace(trace, time_texts=texts, pace_is_guessed=not step_s)
    if len(times) < len(files):
        untimed = next(file.path for file in files if not file.times)
        raise LociqError(f"{untimed} has no time column, unlike the other files; give it one")
    written = [file.time_texts for file in files if file.time_texts is not None]
    texts = np.concatenate(written) if written else None
    return replace(trace, times_s=np.concatenate(times), time_texts=texts)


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


def _recode(
    parts: list[CodedColumn], name_of: Callable[[str], str]
) -> tuple[tuple[str, ...], Ints]:
    """One sorted list of names for all the files. A cell without a name gets UNLABELLED."""
    named = [[name_of(cell) for cell in cells] for cells, _ in parts]
    known = sorted({name for part in named for name in part} - {""})
    index = {name: code for code, name in enumerate(known)}
    codes = [
        np.array([*(index.get(name, UNLABELLED) for name in part), UNLABELLED], np.int64)[rows]
        for part, (_, rows) in zip(named, parts, strict=True)
    ]
    return tuple(known), np.concatenate(codes)


def _by_commonest_spelling(
    parts: list[CodedColumn], name_of: Callable[[str], str], role: str
) -> tuple[tuple[str, ...], Ints]:
    spellings, label = _recode(parts, name_of)
    counts = np.bincount(label[label != UNLABELLED], minlength=len(spellings))
    commonest: dict[str, str] = {}
    for spelling, count in Counter(dict(zip(spellings, counts, strict=True))).most_common():
        if (
            count
            and (name := commonest.setdefault(names.class_key(spelling), spelling)) != spelling
        ):
            log.warning("the %s %r is taken to mean %r", role, spelling, name)
    return _recode([(list(spellings), label)], lambda s: commonest.get(names.class_key(s), ""))


def _concatenate(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Numbers if every file has numbers, and else text."""
    if len({part.dtype for part in parts}) > 1:
        parts = [
            part
            if part.dtype == object
            else np.where(np.isnan(part), "", np.char.mod("%.15g", part))
            for part in parts
        ]
    return np.concatenate(parts)
