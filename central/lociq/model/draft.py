"""A classifier as tables of logits, and how that becomes a naive Bayes codebook.

Every recipe ends as evidence[c] = bias[c] + Σ_j logits[j, bin j, c], to which the log prior is
added. A codebook needs distributions p(bin | c) instead, because negative knowledge is
log(1 − p(bin | c)). Adding any a[j, bin] to all classes changes no posterior, and neither does
moving a normaliser into the prior. So p(bin | c) ∝ exp(logits + a) is the same classifier, and
`a` is free to make Σ_c p(c) p(bin | c) match the share of rows that really fall in each bin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from lociq.common.arrays import Floats, Ints
from lociq.model.axes import Projection
from lociq.model.scaling import Scaler
from lociq.protocol.codebook import IMPOSSIBLE, STEPS_PER_NAT, Codebook

_BALANCING_ROUNDS = 8


@dataclass(frozen=True)
class Component:
    """A row's bin is the sum of `step` over the cuts where its value on `axis` exceeds `at`."""

    axis: Ints
    at: NDArray[np.float32]
    step: Ints
    logits: Floats  # (bins, classes)
    rows: Floats  # (bins,): how many training rows fell in each

    def bins(self, rotated: Floats) -> Ints:
        if self.step.max() == 1:
            return np.searchsorted(self.at, rotated[:, self.axis[0]]).astype(np.int64)
        return np.asarray((rotated[:, self.axis] > self.at) @ self.step)


@dataclass(frozen=True)
class Draft:
    projection: Projection
    components: tuple[Component, ...]
    bias: Floats

    def evidence(self, scaled: Floats, sizes: Sequence[int]) -> list[NDArray[np.float32]]:
        """Each row's evidence from the first n components, for each n of the rising `sizes`."""
        rotated = np.asfortranarray(scaled @ self.projection)
        total = np.tile(self.bias.astype(np.float32), (len(scaled), 1))
        stages = []
        for start, stop in zip([0, *sizes], sizes, strict=False):
            for component in self.components[start:stop]:
                total += component.logits.astype(np.float32).take(component.bins(rotated), axis=0)
            stages.append(total.copy())
        return stages

    def times(self, factor: float) -> Self:
        components = tuple(replace(c, logits=c.logits * factor) for c in self.components)
        return replace(self, components=components, bias=self.bias * factor)


def blend(drafts: Sequence[Draft]) -> Draft:
    """The sum of the drafts' evidence. Their components take turns, so the best stay in front."""
    offsets = np.cumsum([0] + [draft.projection.shape[1] for draft in drafts])
    ranked = [
        (rank, replace(component, axis=component.axis + offset))
        for draft, offset in zip(drafts, offsets, strict=False)
        for rank, component in enumerate(draft.components)
    ]
    return Draft(
        np.hstack([draft.projection for draft in drafts]),
        tuple(component for _, component in sorted(ranked, key=lambda pair: pair[0])),
        np.sum([draft.bias for draft in drafts], axis=0),
    )


def to_codebook(draft: Draft, scaler: Scaler, prior: Floats, class_weight: Floats) -> Codebook:
    components, classes = draft.components, len(prior)
    bins = 1 << (max(len(c.rows) for c in components) - 1).bit_length()
    tables = np.full((len(components), bins, classes), -np.inf)
    log_prior = draft.bias + np.log(prior)
    for table, component in zip(tables, components, strict=True):
        table[: len(component.rows)], normaliser = _distributions(component, prior)
        log_prior += normaliser
    cut_axes = np.concatenate([c.axis for c in components])
    needed, renumbered = np.unique(cut_axes, return_inverse=True)
    projection = np.zeros((len(scaler.gain), len(needed)), np.int16)
    projection[scaler.used] = draft.projection[:, needed]
    return Codebook(
        roots=scaler.roots,
        center=scaler.center,
        gain=scaler.gain,
        projection=projection,
        cut_count=np.array([len(c.at) for c in components], np.uint8),
        cut_axis=renumbered.astype(np.uint16),
        cut_at=np.concatenate([c.at for c in components]),
        cut_step=np.concatenate([c.step for c in components]).astype(np.uint8),
        log_likelihood=_in_steps(tables, IMPOSSIBLE),
        log_prior=_in_steps(log_prior - logsumexp(log_prior), np.iinfo(np.int16).min),
        class_weight=class_weight.astype(np.float32),
    )


def _distributions(component: Component, prior: Floats) -> tuple[Floats, Floats]:
    """log p(bin | class), and what normalising took from each class's score."""
    share = (component.rows + 0.5) / (component.rows + 0.5).sum()
    logits = component.logits - component.logits.max(axis=1, keepdims=True)
    odds = np.exp(np.maximum(logits, IMPOSSIBLE / STEPS_PER_NAT))
    lift = share
    for _ in range(_BALANCING_ROUNDS):
        lift = share / (odds @ (prior / (lift @ odds)))
    normaliser = lift @ odds
    return np.log(odds * lift[:, None] / normaliser), np.log(normaliser)


def _in_steps(nats: Floats, least: int) -> NDArray[np.int16]:
    return np.asarray(np.clip(np.rint(nats * STEPS_PER_NAT), least, 0), np.int16)
