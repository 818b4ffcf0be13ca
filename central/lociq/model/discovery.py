"""Labelling a trace with the states that its readings show."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count as numbers

import numpy as np

from lociq.common.arrays import Ints
from lociq.common.errors import LociqError
from lociq.model.clustering import Embedding, cluster, embed, merge_alike, refine
from lociq.model.features import carried_over, streams, usual_period_s, window_indices, windowed
from lociq.model.threads import single_threaded
from lociq.protocol.codebook import MAX_CLASSES
from lociq.traces.names import class_key, listed
from lociq.traces.trace import UNLABELLED, Trace

MOST_STATES_UNASKED = 24
LEAST_ROWS = 20
_ROWS_PER_STATE = 15
_NAMING_SHARE = 0.1
"""A cluster takes a label's name if it holds this share of the label's rows, or they of its own."""


@single_threaded()
def discover(trace: Trace, count: int | None = None, window_rows: int = 0, bands: int = 0) -> Trace:
    """The same rows, labelled with at most `count` states, or with as many as are clearly apart.

    Labels that the trace has are kept, and spread to the readings like theirs. The other states
    follow them as "state 1", "state 2" and so on, the commonest first. With `window_rows`, states
    are found among windows, and a row that is in no whole window stays as it was.
    """
    if count is not None and not max(len(trace.classes), 1) <= count <= MAX_CLASSES:
        raise LociqError(
            f"cannot look for {count} states in a trace that names {len(trace.classes)}; "
            f"give a number from {max(len(trace.classes), 1)} to {MAX_CLASSES}, or none"
        )
    readings = windowed(trace, window_rows, bands)
    if len(readings) < LEAST_ROWS:
        raise LociqError(
            f"{len(readings)} readings are too few to find states in; record at least {LEAST_ROWS}"
        )
    pieces = streams(readings, usual_period_s(readings))
    order = np.concatenate(pieces)
    stream = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    embedding = embed(carried_over(readings)[order], stream)
    found = np.empty(len(order), np.int64)
    found[order] = _states(embedding, readings.label[order], len(trace.classes), count)

    label = found
    if window_rows:
        label = np.full(len(trace), UNLABELLED)
        label[window_indices(trace, window_rows)] = found[:, None]
    label = np.where(trace.label == UNLABELLED, label, trace.label)
    new = max(label.max() + 1 - len(trace.classes), 0)
    return replace(trace, label=label, classes=trace.classes + _fresh("state", new, trace.classes))


def split_state(trace: Trace, name: str, count: int = 2) -> Trace:
    """The largest part keeps the name, and the others are added as "NAME 2" and so on."""
    if name not in trace.classes:
        raise LociqError(f"there is no state {name!r}; there are {listed(trace.classes)}")
    own = trace.label == trace.classes.index(name)
    unlabelled = replace(trace.take(own), classes=(), label=np.full(own.sum(), UNLABELLED))
    parts = discover(unlabelled, count).label
    if not parts.any():
        raise LociqError(f"the readings of {name!r} are all alike, so it cannot be split")
    label = trace.label.copy()
    label[own] = np.where(parts, len(trace.classes) + parts - 1, label[own])
    added = _fresh(name, parts.max(), (*trace.classes, f"{name} 1"))
    return replace(trace, label=label, classes=trace.classes + added)


def renamed(trace: Trace, names: Mapping[str, str]) -> Trace:
    """States that get the same name are merged."""
    wanted = {class_key(old): new for old, new in names.items()}
    keys = [class_key(name) for name in trace.classes]
    if unknown := [old for old in names if class_key(old) not in keys]:
        raise LociqError(f"there is no state {unknown[0]!r}; there are {listed(trace.classes)}")
    trace = replace(trace, classes=tuple(map(wanted.get, keys, trace.classes)))
    classes = tuple({class_key(name): name for name in trace.classes}.values())
    return replace(trace, classes=classes, label=trace.labels_among(classes))


def _states(embedding: Embedding, given: Ints, classes: int, count: int | None) -> Ints:
    if (given != UNLABELLED).all():
        return given
    if count is None:
        most = min(MOST_STATES_UNASKED, max(len(given) // _ROWS_PER_STATE, 2))
        return _named(embedding, merge_alike(embedding, cluster(embedding, most)), given, classes)
    # Labels may tell apart what lies in one cluster, which leaves room for fewer clusters.
    attempts = (
        _named(embedding, cluster(embedding, n), given, classes) for n in range(count, 0, -1)
    )
    return next(states for states in attempts if states.max() < count)


def _named(embedding: Embedding, clusters: Ints, given: Ints, classes: int) -> Ints:
    """From clusters to states: the given classes, and then the clusters that have no label."""
    labelled, sizes = given != UNLABELLED, np.bincount(clusters)
    states = classes + clusters
    if labelled.any():
        table = np.zeros((len(sizes), classes))
        np.add.at(table, (clusters[labelled], given[labelled]), 1)
        enough = _NAMING_SHARE * np.minimum(table.sum(axis=0), sizes[:, None])
        names = (table > 0) & ((table >= enough) | (table == table.max(axis=0)))
        # Each pair of a cluster and a name for it is refined as a cluster of its own.
        parent, state = np.nonzero(np.column_stack([names, ~names.any(axis=1)]))
        state = np.where(state < classes, state, classes + parent)
        allowed = ~labelled[:, None] | (given[:, None] == state)
        fits = allowed & (clusters[:, None] == parent)
        start = np.where(fits.sum(axis=1) == 1, fits.argmax(axis=1), -1)
        states = state[refine(embedding, start, allowed)]
    new, counts = np.unique(states[states >= classes], return_counts=True)
    renumbered = np.arange(classes + len(sizes))
    renumbered[new[np.argsort(-counts, kind="stable")]] = classes + np.arange(len(new))
    return np.asarray(renumbered[states])


def _fresh(stem: str, count: int, taken: tuple[str, ...]) -> tuple[str, ...]:
    keys = {class_key(name) for name in taken}
    free = (name for n in numbers(1) if class_key(name := f"{stem} {n}") not in keys)
    return tuple(next(free) for _ in range(count))
