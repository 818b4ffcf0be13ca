"""Labelled rows made ready for fitting, with the statistics that several recipes share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Bins, Floats, Ints, Readings
from lociq.model.hyperparameters import Scaling
from lociq.model.scaling import Scaler, fit_scaler, in_spreads

MAX_COLUMNS = 384
"""Rotations cost the cube of this. Of a wider trace, the columns with the highest J are used."""


@dataclass(frozen=True)
class Examples:
    scaler: Scaler
    scaled: Floats
    labels: Ints
    weight: Floats
    """Of each row. The mean is 1."""
    classes: int
    quantised: dict[bytes, tuple[NDArray[np.float32], Bins]] = field(default_factory=dict)
    """By axis, for the trees: its cuts, and each row's level among them."""

    @cached_property
    def standard(self) -> Floats:
        return in_spreads(self.scaled)

    @cached_property
    def membership(self) -> Floats:
        """(rows, classes): each row's weight, under its class."""
        return np.asarray(np.eye(self.classes)[self.labels] * self.weight[:, None])

    @cached_property
    def mass(self) -> Floats:
        return np.bincount(self.labels, self.weight, self.classes).astype(np.float64)

    @cached_property
    def prior(self) -> Floats:
        return class_shares(self.labels, self.classes, self.weight)

    def class_means(self, columns: Floats) -> Floats:
        """A class without rows gets the mean of all."""
        overall = self.weight @ columns / len(columns)
        sums = self.membership.T @ columns + 1e-9 * overall
        return np.asarray(sums / (self.mass[:, None] + 1e-9))

    @cached_property
    def scatter(self) -> tuple[Floats, Floats]:
        """S_w and S_b."""
        means = self.class_means(self.standard)
        inside = (self.standard - means[self.labels]) * np.sqrt(self.weight)[:, None]
        apart = means - self.prior @ means
        return inside.T @ inside / len(inside), (apart.T * self.prior) @ apart

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats]:
        """The eigenvalues λ and eigenvectors U of S_w."""
        variances, vectors = np.linalg.eigh(self.scatter[0])
        return np.maximum(variances, 0.0), vectors


def prepare(
    values: Readings, labels: Ints, weight: Floats, classes: int, scaling: Scaling
) -> Examples:
    scaler, weight = fit_scaler(values, scaling), weight / weight.mean()
    examples = Examples(scaler, scaler.apply(values), labels, weight, classes)
    if len(scaler.used) <= MAX_COLUMNS:
        return examples
    means = examples.class_means(examples.standard)
    between = examples.prior @ (means - examples.prior @ means) ** 2
    kept = np.sort(np.argsort(-between, kind="stable")[:MAX_COLUMNS])
    return Examples(scaler.only(kept), examples.scaled[:, kept], labels, weight, classes)


def class_shares(labels: Ints, classes: int, weight: Floats | None = None) -> Floats:
    """Above 0 even for a class without rows."""
    mass = np.bincount(labels, weight, classes)
    mass = mass + 1e-3 * mass.sum() / len(labels)
    return np.asarray(mass / mass.sum())


def thin(labels: Ints, most: int) -> tuple[Ints, Floats]:
    """At most `most` rows, in order and evenly spread, and how many rows each stands for.

    Half of the room is shared equally among the classes, so that a rare one keeps its rows.
    """
    if len(labels) <= most:
        return np.arange(len(labels)), np.ones(len(labels))
    total = np.bincount(labels)
    kept = np.minimum(total, max(most // (2 * int(np.count_nonzero(total))), 1))
    kept += (total - kept) * max(most - kept.sum(), 0) // (total - kept).sum().clip(1)
    by_class, starts = np.argsort(labels, kind="stable"), np.cumsum(total) - total
    # One row at random from each equal stretch: a fixed stride could lock on to a cycle.
    random = np.random.default_rng(0)
    places = []
    for start, size, count in zip(starts, total, kept, strict=True):
        edges = start + np.arange(count + 1) * size // max(count, 1)
        places.append(random.integers(edges[:-1], edges[1:]))
    rows = np.sort(by_class[np.concatenate(places)])
    return rows, (total / np.maximum(kept, 1))[labels[rows]]
