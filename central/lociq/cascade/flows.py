"""The throughput and goodput model, and the cost that follows from it.

After Ducasse, Tekin and van der Schaar, "Finding It Now: Networked Classifiers in Real-Time Stream
Mining Systems". Their recursion carries two numbers down the chain; this carries one per sample
reading. The two agree for independent stages, and this one stays exact for dependent ones, so the
share that reaches a stage depends only on the set of stages before it.

`passes` is always (stages, readings): probabilities when predicting, and 0 or 1 when measuring.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lociq.cascade.layout import SOURCE, Layout, NodeCosts
from lociq.cascade.query import Query
from lociq.cascade.roc import RocCurve, Smoothing
from lociq.cascade.sample import ScoredSample
from lociq.common.arrays import Floats


@dataclass(frozen=True, eq=False)
class Performance:
    """All figures are per reading that enters the cascade."""

    reach: Floats
    """Per stage, the share of readings that it judges."""
    onward: Floats
    """Per stage, the share that it passes on: its throughput t."""
    loads_ms: Floats
    throughput: float
    goodput: float
    misses: float
    false_alarms: float
    delay_ms: float
    cost: float

    @classmethod
    def mean(cls, performances: list[Self]) -> Self:
        return cls(
            *(np.mean(values, axis=0) for values in zip(*map(astuple, performances), strict=True))
        )


class Flows:
    def __init__(self, query: Query, sample: ScoredSample) -> None:
        self.query, self.sample, self.costs = query, sample, NodeCosts(query)
        self.pass_cost: Floats = np.where(sample.wanted, -query.miss_cost, query.false_alarm_cost)
        """What each reading adds to the cost by passing every stage."""

    def performance(self, layout: Layout, passes: NDArray[Any]) -> Performance:
        query, weights, wanted = self.query, self.sample.weights, self.sample.wanted
        reach, onward = np.zeros((2, len(layout)))
        leaving = {SOURCE: weights}
        for (stage, _, _), parent, _ in self.costs.walk(layout):
            leaving[stage] = leaving[parent] * passes[stage]
            reach[stage] = 1.0 if parent == SOURCE else onward[parent]
            onward[stage] = leaving[stage].sum()
        through = passes.prod(axis=0)
        passed = weights * through
        throughput, goodput = float(passed.sum()), float(passed @ wanted)
        misses, false_alarms = float((weights - passed) @ wanted), float(passed @ ~wanted)
        delay_ms = float(reach @ self.costs.reach_ms(layout))
        delay_ms += throughput * self.costs.exit_ms[layout[-1].node]
        cost = query.miss_cost * misses + query.false_alarm_cost * false_alarms
        return Performance(
            reach,
            onward,
            self.costs.work_ms(layout) @ reach,
            throughput,
            goodput,
            misses,
            false_alarms,
            delay_ms,
            cost + query.delay_cost * delay_ms,
        )

    def prices(self, layout: Layout) -> tuple[Floats, Floats]:
        """The cost of reaching each stage, and each reading's cost of passing them all."""
        per_ms = self.query.delay_cost
        exit_cost = per_ms * self.costs.exit_ms[layout[-1].node]
        return per_ms * self.costs.reach_ms(layout), self.pass_cost + exit_cost

    def gradients(
        self, layout: Layout, passes: Floats, reach_costs: Floats, pass_cost: Floats | float
    ) -> Iterator[tuple[int, Floats]]:
        """Stage by stage, the cost's derivative by each reading's probability of passing it.

        The cost is linear in any one stage's probabilities. The caller may change that stage's
        row of `passes` before asking for the next.
        """
        parents = {step.stage: parent for step, parent, _ in self.costs.walk(layout)}
        reach_costs_after: dict[int, Floats | float] = dict.fromkeys([SOURCE, *parents], 0.0)
        cost_after = {}
        for stage, parent in reversed(parents.items()):
            reach_costs_after[parent] += (
                reach_costs[stage] + passes[stage] * reach_costs_after[stage]
            )
            cost_after[stage] = pass_cost
            pass_cost = pass_cost * passes[stage]
        unrejected = self.sample.weights
        leaving = {SOURCE: unrejected}
        for stage, parent in parents.items():
            yield stage, leaving[parent] * reach_costs_after[stage] + unrejected * cost_after[stage]
            leaving[stage] = leaving[parent] * passes[stage]
            unrejected = unrejected * passes[stage]


class Solution(NamedTuple):
    layout: Layout
    points: Floats


class PlanningProblem(Flows):
    """The flows on smoothed curves: what the methods minimise over layouts and operating points."""

    def __init__(self, query: Query, sample: ScoredSample, smoothing: Smoothing) -> None:
        super().__init__(query, sample)
        self.caution = smoothing.caution
        self.curves = [
            RocCurve(scores, truth, sample.weights, smoothing)
            for scores, truth in zip(sample.scores, sample.truth, strict=True)
        ]

    def passes(self, points: Floats) -> Floats:
        return np.array([c.passes(point) for c, point in zip(self.curves, points, strict=True)])

    def thresholds(self, points: Floats) -> Floats:
        return np.array([c.threshold(point) for c, point in zip(self.curves, points, strict=True)])

    def points(self, threshold: float) -> Floats:
        return np.array([curve.point(threshold) for curve in self.curves])

    def rank(self, layout: Layout, points: Floats) -> tuple[float, float]:
        """Lower is better: first by the work past the nodes' limits, then by cost."""
        performance = self.performance(layout, self.passes(points))
        return self.costs.overload_ms(performance.loads_ms), performance.cost
