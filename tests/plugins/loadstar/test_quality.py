"""Each measure, as the central computes it, against a sum over every possible vector."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from lociq.plugins.loadstar import need
from lociq.plugins.loadstar.need import LEAST_RISK, Forecast, Measure, needs
from lociq.protocol.codebook import STEPS_PER_NAT

COMPONENTS, BINS, CLASSES = 2, 3, 3


class Tables:
    def __init__(self, rng, class_weight):
        likelihood = rng.dirichlet(np.ones(BINS) / 2, (COMPONENTS, CLASSES)).transpose(0, 2, 1)
        self.bin_probability = likelihood.mean(axis=2)
        self.codebook = SimpleNamespace(
            log_likelihood=STEPS_PER_NAT * np.log(likelihood),
            log_prior=STEPS_PER_NAT * np.log(rng.dirichlet(np.full(CLASSES, 9))),
            class_weight=class_weight,
        )


class Case:
    """A group, its members' predictions, and the definitions written out."""

    def __init__(self, seed, members):
        rng = np.random.default_rng(seed)
        self.miss_cost = np.array([1.0, 1.0, 1.0 + seed % 2])
        self.log_prior = np.log(rng.dirichlet(np.full(CLASSES, 9)))
        model = SimpleNamespace(fused=True, arrays={"fusion.log_prior": self.log_prior})
        self.members = []
        for _ in range(members):
            loaded_model = SimpleNamespace(
                model=model, role=SimpleNamespace(weight=rng.uniform(0.4, 1))
            )
            forecast = Forecast(
                loaded_model, Tables(rng, self.miss_cost), np.zeros(COMPONENTS, int)
            )
            forecast.chains.belief = rng.dirichlet(np.ones(BINS), COMPONENTS)
            self.members.append(forecast)

    def outcomes(self, member):
        book, belief = member.classifier.codebook, member.chains.belief
        for vector in product(range(BINS), repeat=COMPONENTS):
            score = book.log_prior + sum(book.log_likelihood[j, v] for j, v in enumerate(vector))
            evidence = member.loaded_model.role.weight * (score / STEPS_PER_NAT - self.log_prior)
            yield np.prod([belief[j, v] for j, v in enumerate(vector)]), evidence

    def scores(self, fixed=None):
        each = [list(self.outcomes(member)) for member in self.members]
        if fixed is not None:
            each[fixed] = [(1.0, sum(p * evidence for p, evidence in each[fixed]))]
        for joint in product(*each):
            yield np.prod([p for p, _ in joint]), self.log_prior + sum(e for _, e in joint)

    def observational_risk(self, fixed=None):
        loss = (1 - np.eye(CLASSES)) * self.miss_cost
        of_deciding, unavoidable = np.zeros(CLASSES), 0.0
        for chance, score in self.scores(fixed):
            risks = loss @ (np.exp(score) / np.exp(score).sum())
            of_deciding += chance * risks
            unavoidable += chance * risks.min()
        return of_deciding.min() - unavoidable

    def needs(self, measure):
        return needs(measure, self.members, np.random.default_rng(0))


@pytest.fixture(params=[(0, 1), (1, 1), (2, 2), (3, 3), (4, 3)], ids=str)
def case(request, monkeypatch):
    monkeypatch.setattr(need, "DRAWS", 60_000)
    return Case(*request.param)


def test_q1(case):
    discriminants = sum(
        chance * np.log(case.miss_cost * np.exp(score) / np.exp(score).sum())
        for chance, score in case.scores()
    )
    second, best = sorted(discriminants)[-2:]
    assert case.needs(Measure.Q1) == pytest.approx([(1 + best - second) ** -2] * len(case.members))


def test_q2(case):
    risk = case.observational_risk()
    assert risk > 0.03
    expected = [risk + LEAST_RISK] * len(case.members)
    assert case.needs(Measure.Q2) == pytest.approx(expected, abs=0.006)


def test_q_obs(case):
    before = case.observational_risk()
    gains = [before - case.observational_risk(fixed) for fixed in range(len(case.members))]
    assert max(gains) > 0.03
    expected = [max(gain, 0) + LEAST_RISK for gain in gains]
    assert case.needs(Measure.Q_OBS) == pytest.approx(expected, abs=0.006)
