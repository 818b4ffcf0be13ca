"""The decentralised searches. Each stage is a state machine that knows only itself.

The source probes some stages for the first place, each of them probes some for the second, and so
on. Offers come back up the tree: an offer's [v w] is what the rest of its chain is worth per unit
of throughput t and goodput g, and each stage keeps its best child's. The searches differ only in
which children a stage probes. Planning and the live workers run this same code.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from lociq.cascade.layout import SOURCE
from lociq.common.arrays import Floats, Mask

_MAX_STATES = 4096


class Probe(NamedTuple):
    round: int
    before: tuple[int, ...]
    """The stages that the stream would have passed. The last one is asking."""
    after: tuple[int, ...]
    """The stages still to come, in the order now trusted."""
    flow: Floats
    """How much of each sample reading would arrive."""
    good: Mask
    """The readings that truly belong to every concept so far."""


class Offer(NamedTuple):
    round: int
    before: tuple[int, ...]
    order: tuple[int, ...]
    points: tuple[float, ...]
    v: float
    w: float


Envelope = tuple[int, Probe | Offer]
"""A message, and the stage that it is for."""


class StageProfile(NamedTuple):
    """What a stage knows of itself on the sample readings."""

    reach_cost: float
    truth: Mask | bool
    passes: Callable[[float], Floats | float]
    best_point: Callable[[Floats, float], float] | None = None
    """None keeps the operating point fixed."""


SOURCE_PROFILE = StageProfile(0.0, True, lambda _: 1.0)
"""The source judges nothing, and otherwise searches as a stage does."""


class Screening(Protocol):
    def children(self, depth: int, worth: Floats, rng: np.random.Generator) -> list[int]:
        """Which children to probe, given their last known worth. Child 0 is the trusted one."""


@dataclass(frozen=True)
class SafeExperimentation:
    """Try one order a round, straying from the trusted child with probability ε."""

    epsilon: float

    def children(self, depth: int, worth: Floats, rng: np.random.Generator) -> list[int]:
        return [int(rng.integers(len(worth))) if rng.random() < self.epsilon else 0]


@dataclass(frozen=True)
class PartialSearch:
    """Probe the trusted child, and each other with mean probability p. At p = 1 it probes all.

    A finite ξ moves the search towards the end of the chain, and β towards the children that
    have done well before.
    """

    p: float
    xi: float = math.inf
    beta: float = 0.0

    def children(self, depth: int, worth: Floats, rng: np.random.Generator) -> list[int]:
        probability: Floats | float = self.probability(depth, depth + len(worth))
        if self.beta and len(worth) > 1:
            preference = np.exp(self.beta * (worth[1:] - worth[1:].max()))
            probability *= preference / preference.mean()
        return [0, *(np.flatnonzero(rng.random(len(worth) - 1) < probability) + 1).tolist()]

    def probability(self, depth: int, stages: int) -> float:
        if self.xi == math.inf:
            return self.p
        ramp = 1 + np.tanh((np.arange(1, stages + 1) - int(stages * self.p)) / self.xi / 2)
        return float(min(1, self.p * ramp[depth] / ramp.mean()))

    def probes_per_round(self, stages: int) -> float:
        widths = [
            1 + self.probability(depth, stages) * (stages - depth - 1) for depth in range(stages)
        ]
        return float(np.cumprod(widths).sum())


def usual_p(stages: int) -> float:
    """About ten orders a round, whatever the length of the chain."""
    return min(0.5, 5 / stages**2)


@dataclass
class _State:
    """What a stage remembers of having a given set of stages before it."""

    point: float
    shortfall: dict[int, float] = field(default_factory=dict)
    """By what share each child's last offer fell short of the best."""


@dataclass
class _OpenProbe:
    probe: Probe
    profile: StageProfile
    state: _State
    point: float
    leaving: Floats
    good: Mask
    offers: dict[int, Offer | None] = field(default_factory=dict)


class StageSearch:
    """`final` is the [v w] of readings that leave the chain. Another child must beat the trusted
    one by the share `margin`."""

    def __init__(
        self,
        stage: int,
        screening: Screening,
        final: tuple[float, float] = (0.0, 0.0),
        point: float = 0.0,
        margin: float = 1e-12,
        seed: int = 0,
    ) -> None:
        self._stage, self._screening, self._final = stage, screening, final
        self._point, self._margin = point, margin
        self._rng = np.random.default_rng([seed, stage - SOURCE])
        self._states: dict[frozenset[int], _State] = {}
        self._open: dict[tuple[int, ...], _OpenProbe] = {}
        self._round = 0

    def on_probe(self, probe: Probe, profile: StageProfile) -> list[Envelope]:
        if probe.round != self._round or len(self._open) >= _MAX_STATES:
            self._round = probe.round
            self._open.clear()
        if len(self._states) >= _MAX_STATES:
            self._states.clear()
        state = self._states.setdefault(frozenset(probe.before), _State(self._point))
        leaving, good = probe.flow * profile.passes(state.point), probe.good & profile.truth
        question = _OpenProbe(probe, profile, state, state.point, leaving, good)
        if not probe.after:
            return self._answer(question, Offer(probe.round, (), (), (), *self._final))

        path = (*probe.before, self._stage)
        self._open[path] = question
        worth = -np.array([state.shortfall.get(child, 0.0) for child in probe.after])
        outbox: list[Envelope] = []
        for index in self._screening.children(len(probe.before), worth, self._rng):
            rest = probe.after[:index] + probe.after[index + 1 :]
            question.offers[probe.after[index]] = None
            outbox.append((probe.after[index], Probe(probe.round, path, rest, leaving, good)))
        return outbox

    def on_offer(self, offer: Offer) -> list[Envelope]:
        question = self._open.get(offer.before)
        if offer.round != self._round or not question or offer.order[0] not in question.offers:
            return []
        question.offers[offer.order[0]] = offer
        offers = [offer for offer in question.offers.values() if offer]
        if len(offers) < len(question.offers):
            return []
        del self._open[offer.before]

        t, g = question.leaving.sum(), question.leaving @ question.good
        worth = np.array([offer.v * t + offer.w * g for offer in offers])
        best = int(worth.argmax())
        if worth[best] - worth[0] <= self._margin * abs(worth[0]):
            best = 0
        shortfall = (worth.max() - worth) / max(np.ptp(worth), 1e-300)
        question.state.shortfall.update(zip(question.offers, shortfall.tolist(), strict=True))
        return self._answer(question, offers[best])

    def _answer(self, question: _OpenProbe, child: Offer) -> list[Envelope]:
        probe, profile, state = question.probe, question.profile, question.state
        (a, b), (_, c) = transfer(probe.flow, probe.good, question.leaving, question.good)
        v, w = child.v * a - profile.reach_cost, child.v * b + child.w * c
        if profile.best_point:
            # For the next round: this offer was made at the old point, and must stay exact.
            gradients = -probe.flow * (child.v + child.w * question.good)
            state.point = self._point = profile.best_point(gradients, state.point)
        order, points = (self._stage, *child.order), (question.point, *child.points)
        asker = probe.before[-1] if probe.before else SOURCE
        return [(asker, Offer(probe.round, probe.before, order, points, v, w))]


def transfer(
    arriving: Floats, good_before: Mask, leaving: Floats, good_after: Mask
) -> tuple[tuple[float, float], tuple[float, float]]:
    """The matrix [[a, b], [0, c]] that takes a stage's input [t g] to its output."""

    def share(kept: Mask, among: Mask, otherwise: float) -> float:
        whole = arriving @ among
        return float(leaving @ kept / whole) if whole > 0 else otherwise

    among_good = share(good_before, good_before, 1.0)
    a = share(~good_before, ~good_before, among_good)
    return (a, among_good - a), (0.0, share(good_after, good_before, 0.0))
