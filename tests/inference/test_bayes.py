"""The progressive classifier and value selection, against brute force."""

import itertools
import math
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from sklearn.naive_bayes import CategoricalNB

from lociq.inference import selection
from lociq.inference.bayes import Classifier, posterior_of
from lociq.inference.tables import ODDS
from lociq.protocol.codebook import IMPOSSIBLE
from lociq.protocol.reference import Reference
from tests.inference.oracle import Oracle
from tests.protocol.books import in_steps, random_codebook

ROUNDING = 0.02
"""Each table entry is within 1/128 nat of the truth, and a score adds up to nine of them."""


@pytest.fixture(params=[(1, 2), (3, 3), (4, 6)], ids=str)
def book(request):
    value_bits, classes = request.param
    return random_codebook(1, components=8, value_bits=value_bits, classes=classes, weighted=True)


def some_knowledge(book, count=40):
    """Of the first few components: values and negative knowledge alike."""
    rng = np.random.default_rng(2)
    for _ in range(count):
        yield rng.integers(0, 2 << book.value_bits, rng.integers(1, 8)).tolist()


def test_with_every_value_it_is_scikit_learn_s_naive_bayes():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.6, 0.3, 0.1])
    bins = rng.binomial(7, rng.uniform(0.3, 0.7, (3, 7))[labels])
    peer = CategoricalNB(min_categories=8).fit(bins, labels)
    book = replace(
        random_codebook(0),
        log_likelihood=in_steps(np.exp(peer.feature_log_prob_)).transpose(0, 2, 1),
        log_prior=in_steps(np.exp(peer.class_log_prior_)),
    )
    ours = posterior_of(np.array(list(map(Classifier(book).score, bins))))
    assert ours == pytest.approx(peer.predict_proba(bins), abs=ROUNDING)


def test_partial_knowledge_is_the_sum_over_every_vector_that_fits_it():
    book = random_codebook(3, components=4, value_bits=2)
    classifier, oracle = Classifier(book), Oracle(book)
    for knowledge in itertools.product(range(8), repeat=3):
        joint = sum(
            oracle.prior * oracle.likelihood[range(4), vector].prod(axis=0)
            for vector in itertools.product(*oracle.sets(knowledge), range(4))
        )
        ours = posterior_of(classifier.score(list(knowledge)))
        assert ours == pytest.approx(joint / joint.sum(), abs=ROUNDING)


def test_the_decision_is_the_class_that_is_dearest_to_miss(book):
    classifier, oracle = Classifier(book), Oracle(book)
    for knowledge in some_knowledge(book):
        state, confidence = classifier.decide(classifier.score(knowledge))
        posterior = oracle.posterior(oracle.sets(knowledge))
        worth = posterior * book.class_weight
        assert worth[state] > worth.max() - ROUNDING
        assert confidence == pytest.approx(posterior[state], abs=ROUNDING)


def test_ruling_out_a_certain_bin_rules_out_the_class():
    table = np.array([[[0, -44], [IMPOSSIBLE, -44]]], np.int16)
    book = replace(random_codebook(0, components=1, value_bits=1, classes=2), log_likelihood=table)
    classifier = Classifier(book)
    assert classifier.decide(classifier.score([2 + 0])) == (1, 1.0)
    assert classifier.information == pytest.approx(np.zeros((1, 2)), abs=1e-6)


def test_alpha_gamma_b_and_gamma_c(book):
    classifier, oracle, bins = Classifier(book), Oracle(book), 1 << book.value_bits
    reference = np.random.default_rng(3).integers(0, bins, 8).astype(np.uint8)
    for knowledge in some_knowledge(book):
        score, known = classifier.score(knowledge), oracle.sets(knowledge)
        span = range(len(knowledge), min(len(knowledge) + book.value_bits, 8))
        negative = [j for j, entry in enumerate(knowledge) if entry >= bins]
        ours = [
            selection.margin(score),
            selection.boolean_vector_benefit(classifier, score, reference, span),
            *(selection.value_benefit(classifier, score, j, knowledge[j] - bins) for j in negative),
        ]
        expected = [
            oracle.alpha(known),
            oracle.gamma_b(known, reference[span]),
            *(oracle.gamma_c(known, j) for j in negative),
        ]
        assert ours == pytest.approx(expected, abs=ROUNDING)


def test_unsent_values_are_ranked_by_h(book):
    classifier, oracle, bins = Classifier(book), Oracle(book), 1 << book.value_bits
    h = np.array(
        [[oracle.information(j, oracle.bins - {v}) for v in range(bins)] for j in range(8)]
    )
    assert classifier.information == pytest.approx(h, abs=1e-8)
    for knowledge in some_knowledge(book):
        negative = {j: h[j, entry - bins] for j, entry in enumerate(knowledge) if entry >= bins}
        ranked = sorted(negative, key=lambda j: -round(negative[j], 7))
        assert selection.unsent_values(classifier, knowledge) == ranked


def test_q_rises_as_a_source_is_spent():
    """d = 8 and L = 4 give n_all = 10."""
    qualities = [selection.quality(0.3, 10 - sent) for sent in range(1, 11)]
    assert qualities[0] == pytest.approx(0.3 / math.log(10))
    assert qualities[-2:] == pytest.approx([0.3 / math.log(2), math.inf])
    assert qualities == sorted(qualities)


def test_what_is_worth_sending_brings_the_central_to_the_device_s_conclusion(book):
    classifier, rng, saved = Classifier(book), np.random.default_rng(4), 0
    device, central = (Reference([0] * 8, book.value_bits) for _ in range(2))
    for bins in rng.integers(0, 1 << book.value_bits, (200, 8)).astype(np.uint8):
        changed = bins != device.bins
        vectors, components = selection.worth_sending(classifier, bins, device)
        knowledge = central.decode(device.encode(bins, np.packbits(changed), vectors, components))
        told, full = classifier.score(knowledge), classifier.score(bins)
        assert classifier.decide(told)[0] == classifier.decide(full)[0]
        distance = abs(posterior_of(told) - posterior_of(full)).sum() / 2
        assert distance <= selection.CONFIDENCE_TOLERANCE
        saved += changed.sum() - len(components)
    assert saved > 100


def test_the_table_of_odds_is_the_same_with_any_libm():
    exact = [(Decimal(-gap) / 64).exp() * 2**20 for gap in range(len(ODDS))]
    assert ODDS.tolist() == [round(odds) for odds in exact]
    assert min(abs(odds % 1 - Decimal("0.5")) for odds in exact) > 1e-5
    assert ODDS[-1] == 0
