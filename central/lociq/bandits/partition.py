"""The adaptive partition of the context space, and what is known of the experts in each cell."""

import math
from collections import deque
from collections.abc import Container, Iterator, Sequence

import numpy as np

from lociq.bandits.contexts import Point
from lociq.bandits.relevance import Cut, relevant_cut
from lociq.common.arrays import Floats

MAX_CELLS = 128
PRIOR_LABELS = 2.0
"""A cell starts from the accuracies of the cell that it was cut from, at this weight."""
HIDDEN_LOSS = 0.5
"""Over labels^(2/3): what a difference inside a cell, not yet found, may be costing."""
DRIFT_NATS = 20.0
"""The log Bayes factor at which a cell forgets the labels from before a change."""

Path = tuple[tuple[Cut, bool], ...]


class Cell:
    """A leaf, or once it has a `cut` the parent of two `halves`: the rest, then what it takes."""

    def __init__(
        self, marks: Floats, prior: Sequence[float], costs: Sequence[float], forgotten: int = 0
    ) -> None:
        self.cut: Cut | None = None
        self.halves: tuple[Cell, ...] = ()
        self._prior = prior
        self._costs = costs
        self.restart(marks, forgotten)

    def restart(self, marks: Floats, forgotten: int) -> None:
        """The window's oldest labels, as many as `forgotten`, no longer count here."""
        self.forgotten = forgotten
        self.labels = len(marks)
        # The labels from before a change that is only suspected. More are asked for, to settle it.
        self.unconfirmed = 0
        self.right: list[float] = marks[:, 0].sum(0).tolist()
        self.tried: list[float] = marks.sum((0, 1)).tolist()
        self._review()

    def mark(self, results: dict[int, bool]) -> None:
        for expert, right in results.items():
            self.right[expert] += right
            self.tried[expert] += 1
        self._review()

    def doubt(self, absent: Container[int] = ()) -> float:
        """The accuracy that trusting the best may be losing, if no label can try the `absent`."""
        losses = [loss for expert, loss in self._losses if expert not in absent]
        hidden = HIDDEN_LOSS / (self.labels - self.unconfirmed + 1) ** (2 / 3)
        return max(losses) + hidden if losses else 0.0

    def locate(self, point: Point) -> "Cell":
        cell = self
        while cell.cut:
            cell = cell.halves[cell.cut.takes(point[cell.cut.context])]
        return cell

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, "Cell"]]:
        if self.cut is None:
            yield path, self
        else:
            for taken in (True, False):
                yield from self.halves[taken].leaves((*path, (self.cut, taken)))

    def _review(self) -> None:
        self.accuracy = [
            (right + PRIOR_LABELS * prior) / (tried + PRIOR_LABELS)
            for right, tried, prior in zip(self.right, self.tried, self._prior, strict=True)
        ]
        self.worth = [a - cost for a, cost in zip(self.accuracy, self._costs, strict=True)]
        # Best first. An expert that no label has tried comes last, whatever the others score.
        self.ranking = sorted(
            range(len(self.worth)), key=lambda e: (not self.tried[e], -self.worth[e])
        )
        best, *others = self.ranking
        self._losses = [(other, self._expected_loss(best, other)) for other in others]

    def _expected_loss(self, best: int, other: int) -> float:
        """E max(0, other's worth − best's), the difference being normal."""
        spread = math.sqrt(self._variance(best) + self._variance(other))
        z = abs(self.worth[best] - self.worth[other]) / spread
        density = math.exp(-z * z / 2) / math.sqrt(math.tau)
        return spread * (density - z * math.erfc(z / math.sqrt(2)) / 2)

    def _variance(self, expert: int) -> float:
        tried = self.tried[expert]
        accuracy = (self.right[expert] + 1) / (tried + 2)
        return accuracy * (1 - accuracy) / (tried + 3)


def grow(points: Floats, marks: Floats, unordered: Sequence[bool], costs: Sequence[float]) -> Cell:
    """Cut the space, broadest cells first, for as long as a context is relevant in one."""
    dated = np.c_[points, np.arange(len(points))]
    root = Cell(marks, [0.5] * len(costs), costs)
    waiting = deque([(root, np.arange(len(points)))])
    cells = 1
    while waiting and cells < MAX_CELLS:
        cell, rows = waiting.popleft()
        cut = relevant_cut(dated[rows], marks[rows], [*unordered, False])
        if cut and cut.context == len(unordered):
            # The order of the labels explains more than any context does: accuracies have drifted.
            if cut.nats > DRIFT_NATS:
                rows = rows[rows > cut.at]
                cell.restart(marks[rows], forgotten=math.ceil(cut.at))
                waiting.appendleft((cell, rows))
                continue
            if cut.nats > 0:
                cell.unconfirmed = int((rows < cut.at).sum())
            cut = relevant_cut(points[rows], marks[rows], unordered)
        if cut:
            taken = cut.rows(points[rows])
            sides = rows[~taken], rows[taken]
            cell.cut = cut
            cell.halves = tuple(
                Cell(marks[side], cell.accuracy, costs, cell.forgotten) for side in sides
            )
            waiting.extend(zip(cell.halves, sides, strict=True))
            cells += 1
    return root
