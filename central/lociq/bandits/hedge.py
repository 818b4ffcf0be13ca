"""An anytime Hedge over local learners that watch one event (the chapter's section 5.2.3)."""

import math
from collections import Counter, deque
from collections.abc import Container, Sequence

import numpy as np

from lociq.bandits.bandit import MAX_LABELS
from lociq.bandits.draws import draw
from lociq.common.bundle import Arrays


class Hedge:
    """Follows one adviser, drawn with weight exp(−η · its mistakes), where η = 2 √(ln N / t).

    The advisers are the local learners and, last, their vote. A vote is often better than any
    voter, but has no guarantee; as an adviser it is followed only where it has earned that.
    On any stream, the expected mistakes exceed the best adviser's by at most √(t ln N).
    """

    def __init__(self, learners: int, classes: int) -> None:
        self.mistakes = [0] * (learners + 1)
        self.labels = 0
        self._classes = classes
        self._recent: deque[tuple[int, list[bool]]] = deque(maxlen=MAX_LABELS)

    @property
    def weights(self) -> list[float]:
        rate = 2 * math.sqrt(math.log(len(self.mistakes)) / (self.labels + 1))
        least = min(self.mistakes)
        weights = [math.exp(rate * (least - count)) for count in self.mistakes]
        total = sum(weights)
        return [weight / total for weight in weights]

    @property
    def doubt(self) -> float:
        """The accuracy lost by following other advisers than the best, or by too few labels."""
        least = min(self.mistakes)
        excess = sum(
            w * (count - least) for w, count in zip(self.weights, self.mistakes, strict=True)
        )
        return (excess + 1) / (self.labels + 1)

    def advice(self, states: Sequence[int]) -> list[int]:
        """The learners' states, then their vote, in which each counts by its log-odds."""
        votes: Counter[int] = Counter()
        for state, wrong in zip(states, self.mistakes, strict=False):
            odds = (self._classes - 1) * (self.labels - wrong + 2) / (wrong + 1)
            votes[state] += max(0, round(1000 * math.log(odds)))
        return [*states, votes.most_common(1)[0][0]]

    def follow(self) -> int:
        """The adviser to trust. It changes only with a label, so that states do not flicker."""
        left = draw(self.labels)
        for adviser, weight in reversed(list(enumerate(self.weights))):
            left -= weight
            if left < 0:
                return adviser
        return 0

    def learn(self, tag: int, advice: Sequence[int], label: int) -> None:
        wrong = [state != label for state in advice]
        self._count(wrong, 1)
        self._recent.append((tag, wrong))

    def withdraw(self, tags: Container[int]) -> None:
        for entry in [entry for entry in self._recent if entry[0] in tags]:
            self._count(entry[1], -1)
        self._recent = deque((e for e in self._recent if e[0] not in tags), MAX_LABELS)

    def to_arrays(self) -> Arrays:
        return {
            "counts": np.array([self.labels, *self.mistakes]),
            "tags": np.array([tag for tag, _ in self._recent], np.int64),
            "wrong": np.array([wrong for _, wrong in self._recent], bool),
        }

    def restore(self, arrays: Arrays) -> None:
        self.labels, *self.mistakes = arrays["counts"].tolist()
        self._recent.extend(zip(arrays["tags"].tolist(), arrays["wrong"].tolist(), strict=True))

    def _count(self, wrong: Sequence[bool], step: int) -> None:
        self.labels += step
        self.mistakes = [count + step * w for count, w in zip(self.mistakes, wrong, strict=True)]
