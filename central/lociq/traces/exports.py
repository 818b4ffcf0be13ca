"""Files that are exports of one device: they cover the same time, with different columns."""

from dataclasses import replace
from os.path import commonprefix
from pathlib import Path

import numpy as np

from lociq.traces.contents import FileContents
from lociq.traces.names import class_key, class_name
from lociq.traces.trace import UNLABELLED, Trace


def device_files(files: list[FileContents]) -> list[list[int]]:
    """The files, grouped by device."""
    groups: list[list[int]] = []
    for number, file in enumerate(files):
        fitting = (g for g in groups if all(_are_one_device(file, files[other]) for other in g))
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(number)
    return groups


def _are_one_device(one: FileContents, other: FileContents) -> bool:
    if not (one.times and other.times) or bool(one.source) != bool(other.source):
        return False
    if one.number_names & other.number_names:
        return False
    if one.label and other.label:
        ours, theirs = (
            {class_key(class_name(c)) for c in label[0]} for label in (one.label, other.label)
        )
        if ours - {""} != theirs - {""}:
            return False
    (start_s, end_s), (from_s, to_s) = one.times.span_s, other.times.span_s
    return min(end_s, to_s) - max(start_s, from_s) >= min(end_s - start_s, to_s - from_s) / 2


def source_names(paths: list[Path], groups: list[list[int]]) -> list[str]:
    """For each file: its stem, or as much more as tells the devices apart."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    shared = [commonprefix([stems[number] for number in group]) for group in groups]  # noqa: RUF071
    own = [
        start.rstrip(" _-.") if len(group) > 1 and len(start) > 3 else stems[group[0]]
        for start, group in zip(shared, groups, strict=True)
    ]
    folders = [paths[group[0]].absolute().parent.name for group in groups]
    for choice in (own, list(map("{}-{}".format, folders, own))):
        if len(set(choice)) == len(groups):
            break
    else:
        choice = [f"{stem}-{number}" for number, stem in enumerate(own, 1)]
    names = {number: name for name, group in zip(choice, groups, strict=True) for number in group}
    return [names[number] for number in range(len(paths))]


def joined(trace: Trace, files: list[FileContents]) -> Trace:
    """Each source's rows in time order, with one row for those that share a time. A row from a
    file without labels takes the label before it."""
    order = np.concatenate(trace.rows_by_source())
    has_labels = np.repeat(
        [bool(file.label) for file in files], [file.table.rows for file in files]
    )
    trace, has_labels = trace.take(order), has_labels[order] | (trace.label[order] != UNLABELLED)
    file = np.repeat(np.arange(len(files)), [file.table.rows for file in files])[order]
    starts_source = np.diff(trace.source, prepend=-1) != 0
    is_first = (
        starts_source | (np.diff(trace.times_s, prepend=0) != 0) | (np.diff(file, prepend=0) == 0)
    )
    firsts = np.flatnonzero(is_first)
    label = trace.label[np.maximum.accumulate(np.arange(len(trace)) * (has_labels | starts_source))]
    values = np.fmin.reduceat(trace.values, firsts)
    return replace(
        trace.take(firsts), values=values, label=label[np.append(firsts[1:], len(trace)) - 1]
    )
