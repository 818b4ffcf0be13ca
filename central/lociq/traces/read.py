"""Reading recorded traces: any number of files, in any supported shape, as one trace."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Ints, Readings
from lociq.common.errors import LociqError
from lociq.traces import names
from lociq.traces.files import loader
from lociq.traces.intervals import label_by_intervals
from lociq.traces.recording import Coded, Recording, Request, read_recording
from lociq.traces.table import check_size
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
) -> Trace:
    """Read the files as one trace, whose rows may be unlabelled.

    What `columns` names must be there; what a model `remembered` counts only where it applies.
    `features` selects and orders the features. Without it they are all the measurements, and
    whatever `include` names. `keep` fills `Trace.extras`. `intervals` is a file of labels.
    """
    given = replace(columns, label=None) if intervals else columns
    if intervals and columns.label:
        given = replace(given, ignore=(*given.ignore, columns.label))
    request = Request(given, remembered, features, include, keep, keep_time_texts)
    with loader() as files:
        recordings = [read_recording(files.load(Path(path)), request) for path in paths]
        _check_named(recordings, "--ignore", columns.ignore)
        _check_named(recordings, "--feature", include)
        trace = _join(recordings, request)
        labels = [r.label or ([""], np.zeros(r.rows, np.int64)) for r in recordings]
        if intervals:
            clock = replace(remembered, time_unit_s=recordings[0].unit_s)
            labels = [label_by_intervals(trace, files.load(intervals), columns, clock)]
    classes, label = _classes(labels)
    return replace(trace, classes=classes, label=label, columns=columns.over(remembered))


def _check_named(recordings: list[Recording], flag: str, wanted: Sequence[str]) -> None:
    for name in wanted:
        if all(names.position(name, recording.names) is None for recording in recordings):
            raise LociqError(
                f"{recordings[0].path} has no column {name!r} for {flag}; "
                f"it has {names.listed(list(dict.fromkeys(recordings[0].names)))}"
            )


def _join(recordings: list[Recording], request: Request) -> Trace:
    """The trace, but for its labels."""
    left_out = {name: why for r in recordings for name, why in r.left_out.items()}
    features, values = _values(recordings, request.features, left_out)
    stems = _file_names([recording.path for recording in recordings])
    sources, source = _recode(
        [
            r.source or ([stem], np.zeros(r.rows, np.int64))
            for r, stem in zip(recordings, stems, strict=True)
        ],
        names.source_name,
    )
    trace = Trace(
        features,
        values,
        np.zeros(len(values)),
        sources,
        source,
        classes=(),
        label=source,
        left_out={name: why for name, why in left_out.items() if name not in features},
        extras={name: _concatenate([r.extras[name] for r in recordings]) for name in request.keep},
    )
    return _timed(trace, recordings, request)


def _values(
    recordings: list[Recording], wanted: Sequence[str] | None, left_out: dict[str, str]
) -> tuple[tuple[str, ...], Readings]:
    features = list(recordings[0].features if wanted is None else wanted)
    for recording in recordings[1:] if wanted is None else ():
        known = tuple(features)
        features += [name for name in recording.features if names.position(name, known) is None]
    first = recordings[0].path
    if wanted is None and not features:
        reasons = "; ".join(f"{name[:60]!r} is {why}" for name, why in list(left_out.items())[:5])
        raise LociqError(
            f"{first} has no column of measurements{f' ({reasons})' if reasons else ''}; give "
            "numbers in columns separated by commas, semicolons or tabs, or name one with --feature"
        )
    rows = sum(recording.rows for recording in recordings)
    check_size(first, rows, len(features))
    values = np.full((rows, len(features)), np.nan, np.float32)
    lacking: dict[str, list[str]] = {}
    start = 0
    for recording in recordings:
        present = tuple(recording.features)
        for column, name in enumerate(features):
            if (place := names.position(name, present)) is None:
                lacking.setdefault(name, []).append(str(recording.path))
            else:
                values[start : start + recording.rows, column] = recording.features[present[place]]
        recording.features.clear()
        start += recording.rows
    if nowhere := [name for name, paths in lacking.items() if len(paths) == len(recordings)]:
        raise LociqError(
            f"{first} has no column {names.listed(nowhere)}, which the model needs; "
            "add it, or train a model without it"
        )
    if lacking:
        paths = sorted({path for paths in lacking.values() for path in paths})
        log.warning(
            "%s: no numbers in some of %s; they count as missing there",
            names.listed(paths, 3),
            names.listed(list(lacking)),
        )
    return tuple(features), values


def _timed(trace: Trace, recordings: list[Recording], request: Request) -> Trace:
    times = [r.times_s for r in recordings if r.times_s is not None]
    if not times:
        step_s = request.given.time_unit_s or request.remembered.time_unit_s or 1.0
        for rows in trace.rows_by_source():
            trace.times_s[rows] = np.round(np.arange(len(rows)) * step_s, 6)
        texts = np.char.mod("%.15g", trace.times_s) if request.keep_time_texts else None
        return replace(trace, time_texts=texts)
    if len(times) < len(recordings):
        untimed = next(r.path for r in recordings if r.times_s is None)
        raise LociqError(f"{untimed} has no time column, unlike the other files; give it one")
    written = [r.time_texts for r in recordings if r.time_texts is not None]
    trace = replace(
        trace,
        times_s=np.concatenate(times),
        time_texts=np.concatenate(written) if written else None,
    )
    for source, rows in zip(trace.sources, trace.rows_by_source(), strict=True):
        if (np.abs(np.diff(rows.argsort())) > 1).sum() > len(recordings):
            log.warning(
                "the times of source %r go back and forth, and its rows are taken in time order; "
                "if they are several recordings, tell them apart with --source",
                source,
            )
            break
    return trace


def _file_names(paths: list[Path]) -> list[str]:
    """A source's name for each file: its stem, or as much more as tells the files apart."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    within = [
        f"{path.absolute().parent.name}-{stem}" for path, stem in zip(paths, stems, strict=True)
    ]
    for choice in (stems, within):
        if len(set(choice)) == len(paths):
            return choice
    return [f"{stem}-{number}" for number, stem in enumerate(stems, 1)]


def _recode(parts: list[Coded], name_of: Callable[[str], str]) -> tuple[tuple[str, ...], Ints]:
    """One sorted list of names for all the files. A cell without a name gets UNLABELLED."""
    named = [[name_of(cell) for cell in cells] for cells, _ in parts]
    known = sorted({name for part in named for name in part} - {""})
    index = {name: code for code, name in enumerate(known)}
    codes = [
        np.array([*(index.get(name, UNLABELLED) for name in part), UNLABELLED], np.int64)[rows]
        for part, (_, rows) in zip(named, parts, strict=True)
    ]
    return tuple(known), np.concatenate(codes)


def _classes(parts: list[Coded]) -> tuple[tuple[str, ...], Ints]:
    """Each class goes by its commonest spelling."""
    spellings, label = _recode(parts, names.class_name)
    counts = np.bincount(label[label != UNLABELLED], minlength=len(spellings))
    commonest: dict[str, str] = {}
    for spelling, count in Counter(dict(zip(spellings, counts, strict=True))).most_common():
        if (
            count
            and (name := commonest.setdefault(names.class_key(spelling), spelling)) != spelling
        ):
            log.warning("the label %r is taken to mean %r", spelling, name)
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
