"""Which rows are held out together.

Neighbouring readings are nearly alike, so rows held out at random would reward a model for
remembering them. Whole sources are held out where there are enough, or else whole recordings, or
else blocks of time.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.model.examples import class_shares, thin

FOLDS = 4
_LEAST_UNITS = 3
_MOST_OF_A_CLASS = 0.8
_MOST_STRANDED = 0.05
"""The share of rows that may be held out together with nearly all the rest of their class."""


@dataclass(frozen=True)
class LabelledRows:
    """The labelled rows, stream by stream and in time order."""

    values: Readings
    labels: Ints
    stream: Ints
    fold: Ints
    weight: Floats
    """How many rows of the trace each stands for."""
    class_weight: Floats

    @property
    def classes(self) -> int:
        return len(self.class_weight)

    @property
    def log_prior(self) -> Floats:
        return np.log(class_shares(self.labels, self.classes, self.weight))

    @property
    def worth(self) -> Floats:
        """What it costs to get each row wrong."""
        return self.weight * self.class_weight[self.labels]

    def take(self, rows: Ints | Mask) -> Self:
        fields = ("values", "labels", "stream", "fold", "weight")
        return replace(self, **{name: getattr(self, name)[rows] for name in fields})

    def only(self, features: Mask) -> Self:
        return self if features.all() else replace(self, values=self.values[:, features])

    def thinned(self, most: int) -> Self:
        rows, weight = thin(self.labels, most)
        return replace(self.take(rows), weight=weight * self.weight[rows])

    def held_out(self) -> list[Mask]:
        """The rows of each fold."""
        return [self.fold == fold for fold in np.unique(self.fold)]


def assign_folds(labels: Ints, source: Ints, stream: Ints, classes: int) -> tuple[Ints, str]:
    """Each row's fold, and what is held out. The rows stand stream by stream, in time order."""
    units = {"sources": source}
    # Many streams are one recording with dropouts, and to mix them would hide its drift.
    if len(np.unique(stream)) <= 2 * FOLDS:
        units["recordings"] = stream
    for name, unit in units.items():
        fold = _by_unit(labels, unit, classes)
        table = crosstab(fold, labels, classes)
        stranded = table[table > _MOST_OF_A_CLASS * table.sum(axis=0)].sum()
        if len(np.unique(unit)) >= _LEAST_UNITS and stranded <= _MOST_STRANDED * len(labels):
            return fold, name
    fold = _by_time(labels, stream, classes)
    # Where every class has one row, all of them fall in the first block.
    return (fold if fold.min() < fold.max() else np.arange(len(fold)) % FOLDS), "blocks of time"


def _by_unit(labels: Ints, unit: Ints, classes: int) -> Ints:
    """Largest first, each source or recording joins the fold that has the least of its classes."""
    table = crosstab(unit, labels, classes)
    shares = table / np.maximum(table.sum(axis=0), 1)
    load = np.zeros((FOLDS, classes))
    fold = np.zeros(len(table), np.int64)
    for index in np.argsort(-shares.sum(axis=1), kind="stable"):
        fold[index] = (load @ shares[index] + 1e-9 * load.sum(axis=1)).argmin()
        load[fold[index]] += shares[index]
    return fold[unit]


def _by_time(labels: Ints, stream: Ints, classes: int) -> Ints:
    """Each class's rows in consecutive blocks, so that every fold learns every class.

    An episode stays whole unless it is most of its class.
    """
    episode = episodes(labels, stream)
    length = np.bincount(episode)[episode]
    into = np.arange(len(labels)) - np.searchsorted(episode, episode)
    total = np.bincount(labels, minlength=classes)
    rank = np.argsort(np.argsort(labels, kind="stable")) - (np.cumsum(total) - total)[labels]
    place = np.where(length > total[labels] / 2, rank, rank - into + length // 2)
    return np.asarray(place * FOLDS // total[labels])


def episodes(labels: Ints | Mask, stream: Ints) -> Ints:
    """Number each unbroken run of one label in one stream."""
    begins = (labels[1:] != labels[:-1]) | (stream[1:] != stream[:-1])
    return np.append(0, np.cumsum(begins))


def crosstab(group: Ints, labels: Ints, classes: int, groups: int = 0) -> Ints:
    """How many rows each group has of each class."""
    cells = (groups or group.max() + 1) * classes
    return np.bincount(group * classes + labels, minlength=cells).reshape(-1, classes)
