"""The recent window: where the latest labels fell, and which experts were right."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from lociq.bandits.contexts import Point
from lociq.common.arrays import Floats
from lociq.common.bundle import Arrays

MAX_LABELS = 10_000


class Feedback(NamedTuple):
    tag: int
    """Names the labelled reading, so that its label can be withdrawn."""
    point: Point
    results: dict[int, bool]
    """For each expert that was tried, whether it was right."""


class RewardWindow:
    def __init__(self, size: int, contexts: int, experts: int) -> None:
        self.size = size
        self.entries: list[Feedback] = []
        self._contexts = contexts
        self._experts = experts

    def trim(self) -> None:
        del self.entries[: -self.size]

    def drop(self, tags: Container[int]) -> bool:
        before = len(self.entries)
        self.entries = [feedback for feedback in self.entries if feedback.tag not in tags]
        return len(self.entries) < before

    def tables(self) -> tuple[Floats, Floats]:
        """The points, and the marks as the relevance test takes them."""
        count = len(self.entries)
        points = np.array([feedback.point for feedback in self.entries]).reshape(
            count, self._contexts
        )
        marks = np.zeros((count, 2, self._experts))
        for row, feedback in enumerate(self.entries):
            for expert, right in feedback.results.items():
                marks[row, 1 - right, expert] = 1
        return points, marks

    def to_arrays(self) -> Arrays:
        points, marks = self.tables()
        tags = np.array([feedback.tag for feedback in self.entries], np.int64)
        return {"tags": tags, "points": points, "marks": marks.astype(bool)}


def stored_feedback(arrays: Arrays, moved: dict[int, int]) -> list[Feedback]:
    """`moved` gives today's number for each stored expert that is still there."""
    columns = (arrays[name].tolist() for name in ("tags", "points", "marks"))
    return [
        Feedback(tag, tuple(point), {n: right[e] for e, n in moved.items() if right[e] | wrong[e]})
        for tag, point, (right, wrong) in zip(*columns, strict=True)
    ]
