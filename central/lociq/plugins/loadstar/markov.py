"""A Markov chain over the bins of each of a device's components, which predicts it while unseen.

P[i, j] = (n[i, j] + PRIOR_COUNT · guess[i, j]) / (n[i] + PRIOR_COUNT), where n counts the moves
between the last WINDOW pairs of consecutive observations. A pair that lies g ticks apart counts as
g − 1 stays and one move, so with no tick missed n is the usual count. The guess, which is all there
is for a bin not seen lately, leaves as often as the component has, for the bins it has been in.
"""

from collections import deque

import numpy as np

from lociq.common.arrays import Floats, Ints

WINDOW = 32
PRIOR_COUNT = 1.0
PRIOR_TICKS = 4.0
"""Before any observation, a component is taken to move once in this many ticks."""


class Chains:
    belief: Floats
    """p(bin) by component, at the present tick."""

    def __init__(self, bins: Ints, usual: Floats) -> None:
        """`usual` is p(bin) by component, over all devices and classes."""
        self._usual = usual
        self._row_starts = np.arange(len(usual)) * usual.shape[1]
        self._cells: deque[Ints] = deque([self._row_starts + bins], maxlen=WINDOW + 1)
        self._gaps: deque[int] = deque(maxlen=WINDOW)
        self._estimate()

    def observe(self, bins: Ints, ticks_since: int) -> None:
        """With no tick since the last observation, this one takes its place."""
        if ticks_since:
            self._gaps.append(ticks_since)
        else:
            self._cells.pop()
        self._cells.append(self._row_starts + bins)
        self._estimate()

    def step(self) -> None:
        """belief ← belief · P. P is kept as its counted moves, as most of its cells have none."""
        belief = self.belief
        moved = self._sum(self._to, belief.take(self._from) * self._move)
        strayed = (belief * self._stray).sum(axis=1, keepdims=True)
        self.belief = belief * self._stay + moved + strayed * self._visited

    def draw(self, count: int, rng: np.random.Generator) -> Ints:
        """Vectors of bins from the belief, each component on its own: (count, components)."""
        components, bins = self.belief.shape
        # Each row sums to 1, so one search over the running total serves all the components.
        spots = np.arange(components) + rng.random((count, components))
        drawn: Ints = self.belief.cumsum().searchsorted(spots) - self._row_starts
        return np.asarray(np.minimum(np.maximum(drawn, 0), bins - 1))

    def _estimate(self) -> None:
        cells, gaps = np.array(self._cells), np.array(self._gaps, np.float64)
        self._from, self._to = cells[:-1], cells[1:]
        waits = gaps.repeat(cells.shape[1])
        ticks = self._sum(self._from, waits) + PRIOR_COUNT
        moves = (self._from != self._to).sum(axis=0)[:, None]
        leaves = (moves + 1) / (gaps.sum() + PRIOR_TICKS)
        self._move = 1 / ticks.take(self._from)
        self._stay = (self._sum(self._from, waits - 1) + PRIOR_COUNT * (1 - leaves)) / ticks
        self._stray = PRIOR_COUNT * leaves / ticks
        self._visited = (self._sum(cells, np.ones(cells.shape)) + self._usual) / (len(cells) + 1)
        self.belief = self._sum(cells[-1], np.ones(len(self._usual)))

    def _sum(self, cells: Ints, weights: Floats) -> Floats:
        sums = np.bincount(cells.ravel(), weights.ravel(), self._usual.size)
        return sums.astype(np.float64, copy=False).reshape(self._usual.shape)
