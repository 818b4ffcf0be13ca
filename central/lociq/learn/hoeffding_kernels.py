"""The compiled part of the Hoeffding trees. An empty window makes VFDT, and any other CVFDT."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Bins, Floats, Ints, Mask
from lociq.inference.jit import inline, kernel

NONE, FREE = -1, -2
DELTA = 1e-4
TIE = 0.1
"""τ: once ε is below it, two splits that are still close count as equally good."""
GRACE_ROWS = 50
"""n_min: the rows that a node sees between two looks at its splits."""
TRIAL_ROWS, TRIAL_LEAD, TRIALS = 200, 10, 10
"""An alternate takes over by being right 10 more times in 200 rows. It has 10 tries."""
_NOISE_GAIN = 5.0  # over n: about the most that a useless feature gains by luck

Whole = int | np.int64
"""A constant is passed as np.int64, or Numba would compile the callee again for that value."""


class Nodes(NamedTuple):
    feature: Ints  # NONE for a leaf
    cut: Ints  # bins above it go to the second child
    children: Ints  # (nodes, 2)
    alternate: Ints
    slot: Ints  # NONE for a leaf that is deactivated
    born: Ints  # the number of the first row that it counted
    visits: Ints
    lead: Ints  # of an alternate over its original, in the current trial
    votes: Floats  # (nodes, classes)
    inherited: Floats  # (nodes, classes): the votes that it starts from


class Slots(NamedTuple):
    owner: Ints
    counts: NDArray[np.int32]  # (slots, features, bins, classes)
    dropped: Mask  # (slots, features)


class SlidingWindow(NamedTuple):
    bins: Bins
    labels: Ints
    seen: Ints  # (1,)


@kernel
def run(bins: Bins, labels: Ints, nodes: Nodes, slots: Slots, window: SlidingWindow) -> Floats:
    """Predict each row, then learn it unless its label is negative."""
    classes, size = nodes.votes.shape[1], len(window.labels)
    predicted = np.empty((len(bins), classes))
    path = np.empty(len(nodes.feature), np.int64)
    for index in range(len(bins)):
        row, label, now = bins[index], labels[index], window.seen[0]
        leaf, total = _leaf(nodes, 0, row), 0.0
        for c in range(classes):
            predicted[index, c] = nodes.votes[leaf, c] + nodes.inherited[leaf, c]
            total += predicted[index, c]
        for c in range(classes):
            predicted[index, c] /= total
        if label < 0:
            continue
        window.seen[0] += 1
        if not size:
            _count(nodes, slots, leaf, row, label, 1)
            nodes.visits[leaf] += 1
            if nodes.visits[leaf] % GRACE_ROWS == 0:
                _review_leaf(nodes, slots, leaf, now + 1, size)
            continue
        if now >= size:
            old = window.bins[now % size]
            for step in range(_trace(nodes, old, path)):
                if nodes.born[path[step]] <= now - size:
                    _count(nodes, slots, path[step], old, window.labels[now % size], -1)
        for f in range(len(row)):
            window.bins[now % size, f] = row[f]
        window.labels[now % size] = label
        _adapt(nodes, slots, row, label, now + 1, size, path)
    return predicted


@inline
def _leaf(nodes: Nodes, node: int, row: Bins) -> int:
    while nodes.feature[node] >= 0:
        node = nodes.children[node, int(row[nodes.feature[node]] > nodes.cut[node])]
    return node


@inline
def _count(nodes: Nodes, slots: Slots, node: int, row: Bins, label: int, change: int) -> None:
    nodes.votes[node, label] += change
    slot = nodes.slot[node]
    if slot != NONE:
        for f in range(len(row)):
            if not slots.dropped[slot, f]:
                slots.counts[slot, f, row[f], label] += change


@kernel
def _trace(nodes: Nodes, row: Bins, path: Ints) -> int:
    """Fill `path` with every node that the row reaches, in alternates too, parents first."""
    path[0], step, length = 0, 0, 1
    while step < length:
        node = path[step]
        step += 1
        if nodes.alternate[node] != NONE:
            path[length] = nodes.alternate[node]
            length += 1
        if nodes.feature[node] >= 0:
            path[length] = nodes.children[node, int(row[nodes.feature[node]] > nodes.cut[node])]
            length += 1
    return length


@inline
def _adapt(
    nodes: Nodes, slots: Slots, row: Bins, label: int, now: int, size: int, path: Ints
) -> None:
    # Children first: a node may replace its subtree, and so free those further along the path.
    for step in range(_trace(nodes, row, path) - 1, -1, -1):
        node = path[step]
        if nodes.alternate[node] != NONE:
            _try_alternate(nodes, slots, node, row, label)
        _count(nodes, slots, node, row, label, 1)
        nodes.visits[node] += 1
        if nodes.visits[node] % GRACE_ROWS == 0 and nodes.slot[node] != NONE:
            if nodes.feature[node] == NONE:
                _review_leaf(nodes, slots, node, now, size)
            elif nodes.alternate[node] == NONE:
                _review_split(nodes, slots, node, now)


@kernel
def _gain(counts: NDArray[np.int32], first: Whole, last: Whole) -> tuple[float, int, float]:
    """Of one feature's cuts from `first` to `last`: the best Gini gain, its cut, and n."""
    bins, classes = counts.shape
    left, whole = np.zeros(classes), np.zeros(classes)
    n, n_left, best, best_cut = 0.0, 0.0, 0.0, 0
    for b in range(bins):
        for c in range(classes):
            whole[c] += counts[b, c]
            n += counts[b, c]
    for cut in range(last + 1):
        for c in range(classes):
            left[c] += counts[cut, c]
            n_left += counts[cut, c]
        if cut >= first and 0 < n_left < n:
            gain = 0.0
            for c in range(classes):
                gain += (left[c] - whole[c] * n_left / n) ** 2
            gain /= n_left * (n - n_left)
            if gain > best:
                best, best_cut = gain, cut
    return best, best_cut, n


@kernel
def _best_split(slots: Slots, slot: int, gains: Floats) -> tuple[int, int, float]:
    """Fill in each feature's gain. Return the best feature, its cut, and n."""
    best, best_cut, n = 0, 0, 0.0
    for f in range(len(gains)):
        if not slots.dropped[slot, f]:
            gains[f], cut, n = _gain(slots.counts[slot, f], np.int64(0), slots.counts.shape[2] - 2)
            if gains[f] >= gains[best]:
                best, best_cut = f, cut
    return best, best_cut, n


@inline
def _epsilon(n: float) -> float:
    return float(np.sqrt(np.log(1 / DELTA) / (2 * n)))


@kernel
def _review_leaf(nodes: Nodes, slots: Slots, leaf: int, now: int, size: int) -> None:
    slot = nodes.slot[leaf]
    if slot == NONE:
        _reactivate(nodes, slots, leaf, now)
        return
    gains = np.zeros(slots.dropped.shape[1])
    best, cut, n = _best_split(slots, slot, gains)
    epsilon, second = _epsilon(n), 0.0
    for f in range(len(gains)):
        if f != best:
            second = max(second, gains[f])
        if not size and gains[best] - gains[f] > epsilon:
            slots.dropped[slot, f] = True
    sure = gains[best] - second > epsilon or epsilon < TIE
    if sure and gains[best] * n > _NOISE_GAIN and _has_room(nodes, slots, 2 if size else 0):
        _split(nodes, slots, leaf, slot, best, cut, now)
        if not size:
            slots.owner[slot] = nodes.slot[leaf] = NONE


@kernel
def _review_split(nodes: Nodes, slots: Slots, node: int, now: int) -> None:
    """Start an alternate if another split now beats the node's own."""
    slot, gains = nodes.slot[node], np.zeros(slots.dropped.shape[1])
    best, cut, n = _best_split(slots, slot, gains)
    own = _gain(slots.counts[slot, nodes.feature[node]], nodes.cut[node], nodes.cut[node])[0]
    if gains[best] - own > min(_epsilon(n), TIE / 2) and _has_room(nodes, slots, np.int64(2)):
        nodes.alternate[node] = _new_node(nodes, now)
        _split(nodes, slots, nodes.alternate[node], slot, best, cut, now)


@kernel
def _try_alternate(nodes: Nodes, slots: Slots, node: int, row: Bins, label: int) -> None:
    rival = nodes.alternate[node]
    nodes.lead[rival] += _is_right(nodes, rival, row, label) - _is_right(nodes, node, row, label)
    if nodes.visits[rival] % TRIAL_ROWS:
        return
    wins = nodes.lead[rival] >= TRIAL_LEAD
    nodes.lead[rival] = 0
    if wins:
        nodes.feature[node], nodes.cut[node] = nodes.feature[rival], nodes.cut[rival]
        for side in range(2):
            loser = nodes.children[node, side]
            nodes.children[node, side] = nodes.children[rival, side]
            nodes.children[rival, side] = loser
    if wins or nodes.visits[rival] >= TRIALS * TRIAL_ROWS:
        nodes.alternate[node] = NONE
        _free(nodes, slots, rival)


@kernel
def _is_right(nodes: Nodes, node: int, row: Bins, label: int) -> int:
    """For a row that the leaf has counted already: its own vote is taken off again."""
    leaf = _leaf(nodes, node, row)
    own = nodes.votes[leaf, label] + nodes.inherited[leaf, label] - 1
    for c in range(nodes.votes.shape[1]):
        if c != label and nodes.votes[leaf, c] + nodes.inherited[leaf, c] >= own:
            return 0
    return 1


@kernel
def _split(
    nodes: Nodes, slots: Slots, node: int, slot: int, feature: int, cut: int, now: int
) -> None:
    nodes.feature[node], nodes.cut[node] = feature, cut
    counts = slots.counts[slot, feature]
    for side in range(2):
        child = nodes.children[node, side] = _new_node(nodes, now)
        first, end, n = (cut + 1) * side, len(counts) if side else cut + 1, 1.0
        for b in range(first, end):
            for c in range(counts.shape[1]):
                nodes.inherited[child, c] += counts[b, c]
                n += counts[b, c]
        for c in range(counts.shape[1]):  # never forgotten, so it must not weigh much
            nodes.inherited[child, c] *= min(1.0, 20 / n)
        _reactivate(nodes, slots, child, now)


@kernel
def _reactivate(nodes: Nodes, slots: Slots, leaf: int, now: int) -> None:
    """Give the leaf a free slot, or that of a leaf which promises less than half as much."""
    chosen, least = NONE, _promise(nodes, leaf, now) / 2
    for slot in range(len(slots.owner)):
        if slots.owner[slot] == NONE:
            chosen = slot
            break
        promise = _promise(nodes, slots.owner[slot], now)
        if promise < least and nodes.visits[slots.owner[slot]] >= GRACE_ROWS:
            chosen, least = slot, promise
    if chosen != NONE:
        if slots.owner[chosen] != NONE:
            nodes.slot[slots.owner[chosen]] = NONE
        slots.owner[chosen], nodes.slot[leaf] = leaf, chosen
        slots.counts[chosen] = 0
        slots.dropped[chosen] = False


@kernel
def _promise(nodes: Nodes, leaf: int, now: int) -> float:
    """The leaf's errors per row of the stream, which bound what splitting it can gain."""
    total, most = 0.0, 0.0
    for votes in nodes.votes[leaf]:
        total, most = total + votes, max(most, votes)
    return float((total - most) / (now + 1 - nodes.born[leaf]))


@kernel
def _has_room(nodes: Nodes, slots: Slots, slots_wanted: Whole) -> bool:
    free_nodes = free_slots = 0
    for feature in nodes.feature:
        free_nodes += feature == FREE
    for owner in slots.owner:
        free_slots += owner == NONE
    return bool(free_nodes >= 3 and free_slots >= slots_wanted)


@kernel
def _new_node(nodes: Nodes, now: int) -> int:
    node = 0
    while nodes.feature[node] != FREE:
        node += 1
    nodes.feature[node] = nodes.alternate[node] = nodes.slot[node] = NONE
    nodes.born[node], nodes.visits[node], nodes.lead[node] = now, 0, 0
    for c in range(nodes.votes.shape[1]):
        nodes.votes[node, c], nodes.inherited[node, c] = 0.0, 0.5
    return node


@kernel
def _free(nodes: Nodes, slots: Slots, root: int) -> None:
    stack = np.empty(len(nodes.feature), np.int64)
    stack[0], height = root, 1
    while height:
        height -= 1
        node = stack[height]
        if nodes.feature[node] >= 0:
            stack[height], stack[height + 1] = nodes.children[node, 0], nodes.children[node, 1]
            height += 2
        if nodes.alternate[node] != NONE:
            stack[height] = nodes.alternate[node]
            height += 1
        if nodes.slot[node] != NONE:
            slots.owner[nodes.slot[node]] = NONE
        nodes.feature[node] = FREE
