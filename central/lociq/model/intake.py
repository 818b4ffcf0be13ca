"""What the trainer asks of a trace, and the rows that it takes from it."""

import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.common.errors import LociqError
from lociq.model.features import carried_over, in_streams, time_weights
from lociq.model.folds import LabelledRows, assign_folds
from lociq.protocol.codebook import ALARM_WEIGHT, MAX_CLASSES, MAX_FEATURES
from lociq.protocol.part import MAX_WINDOW_VALUES
from lociq.traces.names import class_key, listed
from lociq.traces.trace import UNLABELLED, Trace

log = logging.getLogger(__name__)

MAX_CLASS_WEIGHT = 10_000
_FEW_ROWS = 10
_LEAST_ROWS_OF_ONE_STATE = 20


class TrainingStreams(NamedTuple):
    """A (windowed) trace, stream by stream and in time order."""

    values: Readings
    """Every row as it was recorded, with its missing values."""
    stream: Ints
    has_label: Mask
    labelled: LabelledRows
    """With missing values carried over, as a device does."""
    held_out: str
    """What a fold consists of."""


def rows_per_window(window_s: float, period_s: float, columns: int) -> int:
    rows = round(window_s / period_s)
    if rows < 2:
        raise LociqError(
            f"--window {window_s:g}s holds fewer than two rows, which are {period_s:g} s apart; "
            "lengthen it, or correct the times with --time-unit"
        )
    if rows * columns > MAX_WINDOW_VALUES:
        raise LociqError(
            f"--window {window_s:g}s holds {rows * columns:,} values, over the limit of "
            f"{MAX_WINDOW_VALUES:,}; shorten it"
        )
    return rows


def class_weights(
    classes: tuple[str, ...], given: Mapping[str, float], alarms: Iterable[str] = ()
) -> Floats:
    weights, keys = np.ones(len(classes)), [class_key(name) for name in classes]
    asked = [("--alarm", name, ALARM_WEIGHT) for name in alarms]
    for flag, name, weight in asked + [("--weight", *pair) for pair in given.items()]:
        if class_key(name) not in keys:
            raise LociqError(f"{flag} names no class {name!r}; there are {listed(classes)}")
        if not 1 / MAX_CLASS_WEIGHT <= weight <= MAX_CLASS_WEIGHT:
            raise LociqError(
                f"--weight {name}={weight:g} is out of range; "
                f"give a number from {1 / MAX_CLASS_WEIGHT:g} to {MAX_CLASS_WEIGHT}"
            )
        weights[keys.index(class_key(name))] = weight
    return weights


def check_labels(trace: Trace) -> None:
    if not trace.classes:
        raise LociqError(
            "the trace has no labels; name their column with --label, give a file with --labels, "
            "find its states with --discover, or learn a sound machine with --healthy"
        )
    if len(trace.classes) > MAX_CLASSES:
        raise LociqError(
            f"the labels take {len(trace.classes):,} values, over the limit of {MAX_CLASSES}; "
            "name a column of states with --label"
        )


def warn_of_rare_classes(rows: LabelledRows, classes: tuple[str, ...]) -> None:
    counts = np.bincount(rows.labels, minlength=len(classes))
    if few := [name for name, count in zip(classes, counts, strict=True) if count < _FEW_ROWS]:
        log.warning("fewer than %d rows of %s: expect misses there", _FEW_ROWS, listed(few))


def training_streams(trace: Trace, period_s: float, class_weight: Floats) -> TrainingStreams:
    if len(trace.features) > MAX_FEATURES:
        raise LociqError(
            f"there are {len(trace.features):,} features, over the limit of {MAX_FEATURES:,}; "
            "leave columns out with --ignore"
        )
    counts = np.bincount(trace.label[trace.label != UNLABELLED], minlength=len(trace.classes))
    if len(counts) == 1 and counts[0] < _LEAST_ROWS_OF_ONE_STATE:
        raise LociqError(
            f"{counts[0]} readings are too few to learn what {trace.classes[0]!r} looks like; "
            f"record at least {_LEAST_ROWS_OF_ONE_STATE}, and better some hundreds"
        )
    if np.count_nonzero(counts) < min(2, len(counts)):
        raise LociqError(
            "fewer than two states have a whole window of rows; shorten --window, or record more"
        )

    order, stream = in_streams(trace, period_s)
    known = trace.label[order] != UNLABELLED
    kept = order[known]
    values, labels = carried_over(trace)[kept], trace.label[kept]
    if not (np.fmin.reduce(values) < np.fmax.reduce(values)).any():
        raise LociqError("no feature varies among the labelled rows; check the sensors' columns")
    fold, held_out = assign_folds(labels, trace.source[kept], stream[known], len(trace.classes))
    rows = LabelledRows(
        values, labels, stream[known], fold, time_weights(trace)[kept], class_weight
    )
    return TrainingStreams(trace.values[order], stream, known, rows, held_out)
