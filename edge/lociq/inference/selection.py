"""LOCI's value selection: which source, and which of its values, is worth the next unit."""

import math

import numpy as np

from lociq.common.arrays import Bins, Floats, Ints
from lociq.inference.bayes import Classifier, posterior_of
from lociq.protocol.reference import Knowledge, Reference

CONFIDENCE_TOLERANCE = 0.05
"""How far the central's posterior may be from the device's, in total variation."""
CORRECTED_SHARE = 0.8
"""A correction goes on until the central is this share as sure as the device. At 1 it would
cost several times the values, and the same class would be shown."""


def margin(scores: Ints) -> Floats:
    """α: the best posterior less the second best, along the last axis."""
    ordered = np.sort(posterior_of(scores), axis=-1)
    lead: Floats = ordered[..., -1] - ordered[..., -2:-1].sum(axis=-1)  # one class has no second
    return lead


def quality(alpha: float, unsent_units: int) -> float:
    """Q = α/β, with β = log(n_all − n_sent + 1). Low means "ask this source next"."""
    return alpha / math.log(unsent_units + 1) if unsent_units else math.inf


def boolean_vector_benefit(classifier: Classifier, score: Ints, bins: Bins, span: range) -> float:
    """γ_b: the margin if the components in `span` turned out to have their reference `bins`."""
    components = np.asarray(span)
    return float(margin(score + classifier.evidence[components, bins[components]].sum(axis=0)))


def value_benefit(classifier: Classifier, score: Ints, component: int, old_bin: int) -> float:
    """γ_c: the margin to expect from learning a value that is known not to be `old_bin`."""
    evidence = classifier.evidence[component]
    probability = classifier.bin_probability[component].copy()
    probability[old_bin] = 0.0
    scores = score - evidence[classifier.bins + old_bin] + evidence[: classifier.bins]
    return float(margin(scores) @ probability / probability.sum())


def unsent_values(classifier: Classifier, knowledge: Knowledge) -> list[int]:
    """The components known only by what they are not, in falling order of H(j)."""
    bins, information = classifier.bins, classifier.information
    unsent = [j for j, entry in enumerate(knowledge) if entry >= bins]
    return sorted(unsent, key=lambda j: -information[j, knowledge[j] - bins])


def worth_sending(
    classifier: Classifier, bins: Bins, reference: Reference
) -> tuple[int, list[int]]:
    """The boolean vectors and changed values that bring the central to the device's conclusion.

    As few vectors as will do, and then as few values. The central has to rank values by H(j), their
    expected benefit; the device knows them, and ranks them by the benefit itself.
    """
    evidence, weight = classifier.evidence, classifier.codebook.class_weight
    told = evidence[np.arange(len(bins)), bins]
    scores: Ints = told.cumsum(axis=0) + classifier.codebook.log_prior
    width = classifier.codebook.value_bits
    by_vectors = posterior_of(scores[[*range(width - 1, len(bins) - 1, width), -1]])
    full = by_vectors[-1]
    state = (full * weight).argmax()

    def first_good_enough(posteriors: Floats) -> int:
        close = np.abs(posteriors - full).sum(axis=1) <= 2 * CONFIDENCE_TOLERANCE
        return int((close & ((posteriors * weight).argmax(axis=1) == state)).argmax())

    vectors = first_good_enough(by_vectors) + 1
    covered, old = reference.covered(vectors), reference.bins.astype(np.int64)
    changed = np.flatnonzero(bins[:covered] != old[:covered])
    gains = told[changed] - evidence[changed, classifier.bins + old[changed]]
    start = scores[covered - 1] - gains.sum(axis=0)
    # In whole numbers, so that every platform sorts alike.
    shortfall = np.rint((full - posterior_of(start)) * 1024).astype(np.int64)
    order = (gains @ -shortfall).argsort(kind="stable")
    count = first_good_enough(
        posterior_of(np.concatenate([start[None], gains[order]]).cumsum(axis=0))
    )
    return vectors, changed[order[:count]].tolist()


def correction(classifier: Classifier, bins: Bins, reference: Reference) -> tuple[int, list[int]]:
    """The boolean vectors and values that bring the reference's class to that of `bins`.

    There are none if the two agree. Each value is the one that adds most to that class.
    """
    evidence, old = classifier.evidence, reference.bins
    state, confidence = classifier.decide_vector(bins)
    if classifier.decide_vector(old)[0] == state:
        return 0, []
    score = classifier.score(old)
    unsent, chosen = np.flatnonzero(bins != old).tolist(), []
    while unsent:
        scores = score + evidence[unsent, bins[unsent]] - evidence[unsent, old[unsent]]
        # In whole numbers, so that every platform chooses alike.
        best = int((scores[:, state] - np.delete(scores, state, axis=1).max(axis=1)).argmax())
        score = scores[best]
        chosen.append(unsent.pop(best))
        shown, shown_confidence = classifier.decide(score)
        if shown == state and shown_confidence >= CORRECTED_SHARE * confidence:
            break
    return max(chosen) // classifier.codebook.value_bits + 1, chosen
