"""One learner's choice among its experts (Ducasse, Tekin and van der Schaar, section 5.1).

It exploits on every reading: the expert that is best in the reading's cell decides. It explores
on labelled readings, by trying the other experts there too. So exploring never shows a wrong
state, and none of it is wasted on readings whose label does not come.
"""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from lociq.bandits.contexts import Contexts, Point
from lociq.bandits.draws import draw
from lociq.bandits.partition import Cell, grow
from lociq.common.arrays import Floats
from lociq.common.bundle import Arrays

MAX_LABELS = 10_000
TRIAL_RATE = 6.0
"""An expert with n trials in a cell gets a label there with probability TRIAL_RATE / √n. Its
trials then grow as the labels to the power 2/3, the order of the chapter's control function."""
_REGROW_SHARE = 0.1


class Feedback(NamedTuple):
    tag: int
    """Names the labelled reading, so that its label can be withdrawn."""
    point: Point
    results: dict[int, bool]
    """For each expert that was tried, whether it was right."""


class ContextualBandit:
    """`costs` has one entry per expert: what a use of it costs, in wrong decisions."""

    def __init__(
        self, contexts: Contexts, costs: Sequence[float], window: int = MAX_LABELS
    ) -> None:
        self.contexts = contexts
        self.costs = costs
        self.window: list[Feedback] = []
        """The latest labels."""
        self._window_size = window
        self.labels = 0
        self.regrow()

    def cell(self, point: Point) -> Cell:
        return self.root.locate(point)

    def trials(self, point: Point) -> list[int]:
        """The experts to try on a reading whose label has come unasked."""
        drawn = draw(self.labels)
        tried = self.cell(point).tried
        return [e for e, count in enumerate(tried) if drawn * math.sqrt(count) < TRIAL_RATE]

    def learn(self, feedback: Feedback, asked: bool = False) -> None:
        """Labels that were asked for are few and costly, so they regrow the partition sooner."""
        self.labels += 1
        self.window.append(feedback)
        cell = self.cell(feedback.point)
        cell.labels += 1
        cell.mark(feedback.results)
        share = _REGROW_SHARE / 4 if asked else _REGROW_SHARE
        if len(self.window) > self.root_labels * (1 + share) + 1:
            self.regrow()

    def amend(self, feedback: Feedback, expert: int, right: bool) -> None:
        """Add a result that has come after the others, as a peer's does."""
        feedback.results[expert] = right
        self.cell(feedback.point).mark({expert: right})

    def withdraw(self, tags: Container[int]) -> None:
        before, self.window = self.window, [each for each in self.window if each.tag not in tags]
        if len(self.window) < len(before):
            self.regrow()

    def to_arrays(self) -> Arrays:
        points, marks = self._tables()
        tags = np.array([feedback.tag for feedback in self.window], np.int64)
        counts = np.array([self.labels, self.root_labels])
        return {"tags": tags, "points": points, "marks": marks.astype(bool), "counts": counts}

    def restore(self, arrays: Arrays, moved: dict[int, int]) -> None:
        """Grow from the labels that the stored partition grew from, and count in the later ones.

        `moved` gives today's number for each stored expert that is still there.
        """
        labels, root_labels = arrays["counts"].tolist()
        entries, columns = [], (arrays[name].tolist() for name in ("tags", "points", "marks"))
        for tag, point, (right, wrong) in zip(*columns, strict=True):
            results = {now: right[then] for then, now in moved.items() if right[then] | wrong[then]}
            entries.append(Feedback(tag, tuple(point), results))
        self.window = entries[:root_labels]
        self.regrow()
        for feedback in entries[root_labels:]:
            self.learn(feedback)
        self.labels = labels

    def regrow(self) -> None:
        """Start from the window, so that cuts move as labels come, and go when their cause does."""
        del self.window[: -self._window_size]
        self.root_labels = len(self.window)
        self.root = grow(*self._tables(), self.contexts.unordered, self.costs)

    def _tables(self) -> tuple[Floats, Floats]:
        """The window's points, and its marks as the relevance test takes them."""
        points = np.zeros((len(self.window), len(self.contexts.names)))
        marks = np.zeros((len(self.window), 2, len(self.costs)))
        for row, feedback in enumerate(self.window):
            points[row] = feedback.point
            for expert, right in feedback.results.items():
                marks[row, 1 - right, expert] = 1
        return points, marks


def worth_asking(doubt: float, reading: int, label_cost: float) -> bool:
    """Ask at the rate at which labels cost as much as the doubt that they remove.

    Doubt falls as 1/√labels at the slowest, so labels grow as readings to the power 2/3 at most.
    """
    return draw(reading) * label_cost < doubt
