"""Every label that stands: what each subject's state really was, and when."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter

from lociq.fleet.events import Label

MAX_LABELS = 20_000
"""Past this, the tenth that lie furthest in the past are forgotten."""
_start_of, _end_of = attrgetter("start"), attrgetter("end")


class LabelStore:
    """A later label overrides what it overlaps, so each subject's labels lie one after another."""

    def __init__(self) -> None:
        self._labels: dict[str, list[Label]] = {}
        self._count = 0

    def __iter__(self) -> Iterator[Label]:
        return (label for labels in self._labels.values() for label in labels)

    def between(self, subject: str, start: float, end: float) -> list[Label]:
        labels = self._labels.get(subject, [])
        return labels[_touching(labels, start, end)]

    def put(self, label: Label) -> None:
        """A label without a state only withdraws."""
        labels = self._labels.setdefault(label.subject, [])
        touched = _touching(labels, label.start, label.end)
        old = labels[touched]
        if any(
            each.state == label.state and each.start <= label.start and label.end <= each.end
            for each in old
        ):
            return
        new = [each._replace(end=label.start) for each in old if each.start < label.start]
        new += [label] if label.state is not None else []
        new += [each._replace(start=label.end) for each in old if each.end > label.end]
        labels[touched] = new
        self._count += len(new) - len(old)
        if self._count > MAX_LABELS:
            kept = sorted(self, key=lambda each: (each.end, each.start))[MAX_LABELS // 10 :]
            self.restore(kept)

    def restore(self, labels: list[Label]) -> None:
        """Each subject's must be in the order of their times."""
        self._labels, self._count = {}, len(labels)
        for label in labels:
            self._labels.setdefault(label.subject, []).append(label)


def _touching(labels: list[Label], start: float, end: float) -> slice:
    return slice(bisect_left(labels, start, key=_end_of), bisect_right(labels, end, key=_start_of))
