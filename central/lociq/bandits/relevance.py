"""The relevance test: does any expert's accuracy in a cell depend on a context, and on which?

A context is relevant where the accuracies vary along it by more than chance explains. The measure
is the Bayes factor of a cut, with a uniform prior on each accuracy, less the price of having
looked in many places. Where no context passes alone, pairs are tried, as two may matter only
together. Cuts lie at the quantiles of the cell's own labels, so units and ranges never matter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lociq.bandits.contexts import MISSING
from lociq.common.arrays import Floats, Mask

CUT_NATS = -1.0
"""The log Bayes factor that a cut needs. It is low, as a needless cut costs less than a missed."""
NAMED_NATS = 4.0
"""The one that a context needs to be named as relevant."""
MIN_CELL_LABELS = 4
_QUANTILES = 128
_FINELY_PAIRED = 12
"""With more contexts, pairs are cut at medians and not quartiles, as their number is squared."""


@dataclass(frozen=True)
class Cut:
    """Sets apart a context's `values` if it has any, and otherwise everything up to `at`."""

    context: int
    at: float = MISSING
    values: frozenset[float] = frozenset()
    nats: float = 0.0

    def takes(self, value: float) -> bool:
        return value in self.values if self.values else value <= self.at

    def rows(self, points: Floats) -> Mask:
        column = points[:, self.context]
        return np.isin(column, list(self.values)) if self.values else column <= self.at


def relevant_cut(points: Floats, marks: Floats, unordered: Sequence[bool]) -> Cut | None:
    """`marks` is (labels, 2, experts): 1 where the expert was right, then where it was wrong."""
    if len(points) < 2 * MIN_CELL_LABELS or not unordered:
        return None
    factor = _BayesFactor(marks)
    nats, cut = max(
        (
            (_by_value if text else _by_rank)(context, points[:, context], factor)
            for context, text in enumerate(unordered)
        ),
        key=lambda found: found[0],
    )
    nats -= math.log(len(unordered))
    if nats <= CUT_NATS:
        nats, cut = _by_pair(points, unordered, factor)
    return replace(cut, nats=nats) if cut and nats > CUT_NATS else None


class _BayesFactor:
    def __init__(self, marks: Floats) -> None:
        self.marks = marks
        self.total = marks.sum(0)
        tried = marks.sum(1)
        self.accuracy = self.total[0] / np.maximum(self.total.sum(0), 1)
        # Experts that err on the same readings do not give independent evidence.
        residuals = marks[:, 0] - tried * self.accuracy
        self._redundancy = max(1.0, (residuals.sum(1) ** 2).sum() / max((residuals**2).sum(), 1e-9))

    def nats(self, *parts: Floats) -> Floats:
        """For accuracies of their own in each of `parts` and the rest, against one for all."""
        apart = sum(map(_likelihood, (*parts, self.total - sum(parts))))
        return np.asarray((apart - _likelihood(self.total)) / self._redundancy)


def _likelihood(counts: Floats) -> Floats:
    from scipy.special import betaln  # a command without experts is spared the import

    return np.asarray(betaln(counts[..., 0, :] + 1, counts[..., 1, :] + 1).sum(-1))


def _log_mean(nats: Floats) -> float:
    """The Bayes factor of "one of these cuts", each being as likely beforehand."""
    return float(np.logaddexp.reduce(nats)) - math.log(len(nats))


def _by_rank(context: int, column: Floats, factor: _BayesFactor) -> tuple[float, Cut | None]:
    order = column.argsort()
    ranked = column[order]
    quantiles = ranked[:: math.ceil(len(ranked) / _QUANTILES)]
    ends = np.unique(np.searchsorted(ranked, quantiles, "right"))
    ends = ends[np.minimum(ends, len(ranked) - ends) >= MIN_CELL_LABELS]
    if not len(ends):
        return -math.inf, None
    nats = factor.nats(factor.marks[order].cumsum(0)[ends - 1])
    end = ends[nats.argmax()]
    below, above = ranked[end - 1 : end + 1].tolist()
    middle = below / 2 + above / 2
    return _log_mean(nats), Cut(context, middle if middle < above else below)


def _by_value(context: int, column: Floats, factor: _BayesFactor) -> tuple[float, Cut | None]:
    """Rank the values by how well one expert does on them, and cut that ranking."""
    values, index = np.unique(column, return_inverse=True)
    count, experts = len(values), len(factor.accuracy)
    if count < 2:
        return -math.inf, None
    marks = np.zeros((count, 2, experts))
    np.add.at(marks, index, factor.marks)
    residuals = (marks[:, 0] - marks.sum(1) * factor.accuracy) / (marks.sum(1) + 2)
    # One expert's gain is often another's loss, which the leading direction adds up.
    direction = np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
    order = (residuals @ direction).argsort(kind="stable")
    sizes = np.arange(1, count)
    subsets = np.log((count - sizes + 1) / sizes).cumsum()  # log C(count, size)
    nats = factor.nats(marks[order].cumsum(0)[:-1]) - subsets - math.log((count - 1) / 2)
    size = int(nats.argmax()) + 1
    # Values that no label has covered yet go with the majority.
    fewer = min(order[:size], order[size:], key=len)
    return float(nats.max()), Cut(context, values=frozenset(values[fewer].tolist()))


def _by_pair(
    points: Floats, unordered: Sequence[bool], factor: _BayesFactor
) -> tuple[float, Cut | None]:
    """Try the four quarters that every two coarse cuts make, and return one of the best two."""
    each = 3 if len(unordered) <= _FINELY_PAIRED else 1
    cuts = [
        cut
        for context, text in enumerate(unordered)
        for cut in _coarse_cuts(context, points[:, context], text, each)
    ]
    if len(cuts) < 2:
        return -math.inf, None
    sides = np.array([cut.rows(points) for cut in cuts], np.float64)
    flat = factor.marks.reshape(len(points), -1)
    shared = np.stack([(sides * mark) @ sides.T for mark in flat.T], -1)
    shared = shared.reshape(len(cuts), len(cuts), *factor.total.shape)
    first, second = np.triu_indices(len(cuts), 1)
    both = shared[first, second]
    nats = factor.nats(both, shared[first, first] - both, shared[second, second] - both)
    return _log_mean(nats), cuts[first[nats.argmax()]]


def _coarse_cuts(context: int, column: Floats, text: bool, count: int) -> list[Cut]:
    """At a number's quantiles, or around each of a text's commonest values."""
    if text:
        values, counts = np.unique(column, return_counts=True)
        commonest = values[(-counts).argsort(kind="stable")][: min(count, len(values) - 1)]
        return [Cut(context, values=frozenset([value])) for value in commonest.tolist()]
    ranked = np.sort(column)
    quantiles = np.unique(ranked[len(ranked) * np.arange(1, count + 1) // (count + 1)])
    return [Cut(context, at) for at in quantiles.tolist() if at < ranked[-1]]
