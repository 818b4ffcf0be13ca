"""Labelling a trace with the states that its readings show.

States may show in three ways: as the runs of a load (`loads`), as rhythms (`rhythms`), or as levels
(`clustering`). The first that explains the trace is taken.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import count as numbers

import numpy as np

from lociq.common.arrays import Ints
from lociq.common.errors import LociqError
from lociq.model.clustering import Embedding, cluster, embed, merge_alike, refine, without_drifters
from lociq.model.features import carried_over, in_streams, usual_period_s, window_indices, windowed
from lociq.model.folds import crosstab
from lociq.model.levels import runs
from lociq.model.loads import LEAST_REST_S, load_states
from lociq.model.rhythms import rhythm_states
from lociq.model.threads import single_threaded
from lociq.protocol.codebook import MAX_CLASSES
from lociq.traces.names import class_key, listed
from lociq.traces.trace import UNLABELLED, Trace

MOST_STATES_UNASKED = 24
LEAST_ROWS = 20
_ROWS_PER_STATE = 15
_LEAST_SWINGS, _EVEN_STAYS, _SHORT_STAY_READINGS = 12, 0.25, 10
"""Even stays differ from one to the next by a quarter; those of a Markov chain, threefold."""
_WITHIN_SHARE = 0.85
_NAMING_SHARE = 0.1
"""A cluster takes a label's name if it holds this share of the label's rows, or they of its own."""


@single_threaded()
def discover(
    trace: Trace,
    count: int | None = None,
    window_rows: int = 0,
    bands: int = 0,
    taken: Collection[str] = (),
) -> Trace:
    """The same rows, labelled with at most `count` states, or with as many as are clearly apart.

    Labels that the trace has are kept, and spread to the readings like theirs. The other states
    follow them as "state 1", "state 2" and so on, the commonest first, under no name that is
    `taken`. With `window_rows`, states are found among windows, and a row that is in no whole
    window stays as it was.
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
    classes, found = len(trace.classes), np.empty(len(readings), np.int64)
    order, stream = in_streams(readings)
    found[order] = _commonest_first(_states(readings.take(order), stream, count), classes)

    label = found
    if window_rows:
        label = np.full(len(trace), UNLABELLED)
        label[window_indices(trace, window_rows)] = found[:, None]
    label = np.where(trace.label == UNLABELLED, label, trace.label)
    new = _numbered("state", label.max() + 1 - classes, [*trace.classes, *taken])
    return replace(trace, label=label, classes=trace.classes + new)


def split_state(trace: Trace, state: str, stem: str, taken: Collection[str] = ()) -> Trace:
    """Into "STEM 1", which is the larger part and takes the state's place, and "STEM 2"."""
    classes, index = list(trace.classes), trace.classes.index(state)
    own, label = trace.label == index, trace.label.copy()
    parts = discover(replace(trace.take(own), classes=(), label=np.full(own.sum(), UNLABELLED)), 2)
    if not parts.label.any():
        raise LociqError(f"the readings of {stem!r} are all alike, so it cannot be split")
    label[own] = np.where(parts.label, len(classes), index)
    classes[index], second = _numbered(stem, 2, [*classes, *taken])
    return replace(trace, label=label, classes=(*classes, second))


def renamed(trace: Trace, names: Mapping[str, str]) -> Trace:
    """States that get the same name are merged."""
    wanted = {class_key(old): new for old, new in names.items()}
    keys = [class_key(name) for name in trace.classes]
    if unknown := [old for old in names if class_key(old) not in keys]:
        raise LociqError(f"there is no state {unknown[0]!r}; there are {listed(trace.classes)}")
    trace = replace(trace, classes=tuple(map(wanted.get, keys, trace.classes)))
    classes = tuple({class_key(name): name for name in trace.classes}.values())
    return replace(trace, classes=classes, label=trace.labels_among(classes))


def _states(trace: Trace, stream: Ints, count: int | None) -> Ints:
    values, given, classes = carried_over(trace), trace.label, len(trace.classes)
    if (given != UNLABELLED).all():
        return given
    loads = load_states(trace)
    if loads is not None and count and count <= loads.max():  # the lowest levels are standby
        loads = (loads - loads.max() + count - 1).clip(0)
    elif loads is not None and count and count > loads.max() + 1:  # the phases of its runs
        loads[loads > 0] = 1 + cluster(embed(values[loads > 0], stream[loads > 0]), count - 1)
    if (states := _by_majority(loads, given, classes, count)) is not None:
        return states
    if not (count or classes):
        values = without_drifters(values)
    embedding, rhythms = embed(values, stream), rhythm_states(values, stream, None)
    if rhythms is not None or not count:
        most = min(MOST_STATES_UNASKED, max(len(given) // _ROWS_PER_STATE, 2))
        levels = merge_alike(embedding, cluster(embedding, most))
    if rhythms is not None and count:
        rhythms = rhythm_states(values, stream, count)
    tells_more = rhythms is not None and (
        _are_swings(levels, stream, usual_period_s(trace))
        or _divides(rhythms, levels, stream, count)
    )
    if tells_more and (states := _by_majority(rhythms, given, classes, count)) is not None:
        return states
    if not count:
        return _named(embedding, levels, given, classes)
    # Labels may tell apart what lies in one cluster, which leaves room for fewer clusters.
    attempts = (
        _named(embedding, cluster(embedding, n), given, classes) for n in range(count, 0, -1)
    )
    return next(states for states in attempts if len(np.union1d(states, range(classes))) <= count)


def _are_swings(levels: Ints, stream: Ints, period_s: float) -> bool:
    """Whether the levels take turns quickly or evenly, as the halves of a square wave do."""
    begins, lengths = runs(levels, stream)
    stays = lengths[np.argsort(levels[begins], kind="stable")]
    if len(stays) < _LEAST_SWINGS or np.median(stays) * period_s > LEAST_REST_S:
        return False
    is_even = np.median(np.abs(np.diff(np.log(stays)))) < _EVEN_STAYS
    return bool(is_even or np.median(stays) < _SHORT_STAY_READINGS)


def _divides(rhythms: Ints, levels: Ints, stream: Ints, count: int | None) -> bool:
    """Whether each rhythm lies within one level, and the rhythms tell more than the levels do."""
    table = crosstab(rhythms, levels, levels.max() + 1)
    if table.max(axis=1).sum() < _WITHIN_SHARE * len(levels):
        return False
    if count:
        return bool(count > levels.max() + 1)
    if (table.max(axis=1) < _WITHIN_SHARE * table.sum(axis=1)).any():
        return False  # one of them is only the change from one level to another
    changes, level_changes = (
        np.count_nonzero(np.diff(each)[np.diff(stream) == 0]) for each in (rhythms, levels)
    )
    return bool(not levels.any() or changes > 1.5 * level_changes)


def _by_majority(
    clusters: Ints | None, given: Ints, classes: int, count: int | None
) -> Ints | None:
    """Each cluster takes its commonest label. None unless that agrees with the labels and count."""
    if clusters is None:
        return None
    labelled = given != UNLABELLED
    table = crosstab(clusters[labelled], given[labelled], classes + 1, clusters.max() + 1)
    names = np.where(table.any(axis=1), table.argmax(axis=1), classes + np.arange(len(table)))
    states = names[clusters]
    agrees = all((states[given == c] == c).mean() > 0.5 for c in np.unique(given[labelled]))
    return (
        states if agrees and len(np.union1d(states, range(classes))) <= (count or np.inf) else None
    )


def _named(embedding: Embedding, clusters: Ints, given: Ints, classes: int) -> Ints:
    """From clusters to states: the given classes, and then the clusters that have no label."""
    labelled, sizes = given != UNLABELLED, np.bincount(clusters)
    states = classes + clusters
    if labelled.any():
        table = crosstab(clusters[labelled], given[labelled], classes, len(sizes))
        enough = _NAMING_SHARE * np.minimum(table.sum(axis=0), sizes[:, None])
        names = (table > 0) & ((table >= enough) | (table == table.max(axis=0)))
        # Each pair of a cluster and a name for it is refined as a cluster of its own.
        parent, state = np.nonzero(np.column_stack([names, ~names.any(axis=1)]))
        state = np.where(state < classes, state, classes + parent)
        allowed = ~labelled[:, None] | (given[:, None] == state)
        fits = allowed & (clusters[:, None] == parent)
        start = np.where(fits.sum(axis=1) == 1, fits.argmax(axis=1), -1)
        states = state[refine(embedding, start, allowed)]
    return states


def _commonest_first(states: Ints, classes: int) -> Ints:
    new, counts = np.unique(states[states >= classes], return_counts=True)
    renumbered = np.arange(states.max() + 1)
    renumbered[new[np.argsort(-counts, kind="stable")]] = classes + np.arange(len(new))
    return np.asarray(renumbered[states])


def _numbered(stem: str, count: int, taken: Collection[str]) -> tuple[str, ...]:
    keys = {class_key(name) for name in taken}
    free = (name for n in numbers(1) if class_key(name := f"{stem} {n}") not in keys)
    return tuple(next(free) for _ in range(count))
