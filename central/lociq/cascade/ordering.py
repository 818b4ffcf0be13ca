"""Choosing the layout at fixed operating points. It bears only on time, never on errors."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from lociq.cascade.layout import SOURCE, Layout, NodeCosts, Step
from lociq.common.arrays import Floats

MAX_EXACT_STAGES = 18
_QUICK_EXACT_STAGES = 12

Rule = Callable[[Floats, Floats], Floats]
"""From the remaining stages' times α and conditional selectivities ψ; the lowest goes next."""


def time_per_rejection(times: Floats, selectivities: Floats) -> Floats:
    """α/(1 − ψ): optimal for independent stages, and within 4 times the optimum for any."""
    return times / np.maximum(1 - selectivities, 1e-12)


def selectivity_per_next_time(times: Floats, selectivities: Floats) -> Floats:
    """The published ψ/μ. As the next stage is not chosen yet, μ is the others' mean time."""
    return np.asarray(selectivities / np.maximum(times.sum() - times, 1e-12))


class LayoutSearch:
    def __init__(self, costs: NodeCosts, weights: Floats, passes: Floats) -> None:
        self._costs, self._weights, self._passes = costs, weights, passes
        self._reach = cache(self._share_passing)

    def rank(self, layout: Layout) -> tuple[float, float]:
        """The work past the nodes' limits, then the delay."""
        costs = self._costs
        loads_ms = [0.0] * len(costs.limit_ms)
        delay_ms = costs.exit_ms[layout[-1].node] * self._reach((1 << len(layout)) - 1)
        passed = {SOURCE: 0}
        for (stage, node, _), parent, link_ms in costs.walk(layout):
            stage_ms = costs.stage_ms[stage][node]
            if link_ms + stage_ms == np.inf:
                return np.inf, np.inf
            reach = self._reach(passed[parent])
            passed[stage] = passed[parent] | 1 << stage
            loads_ms[node] += reach * stage_ms
            delay_ms += reach * (link_ms + stage_ms)
        return round(costs.overload_ms(loads_ms), 12), delay_ms

    def best(self) -> Layout:
        """The best that is quickly found, in one chain or several."""
        small = len(self._passes) <= _QUICK_EXACT_STAGES
        chain = self.exact() if small else self.greedy()
        if small and not self._costs.constrained:
            return chain
        layouts = [self.improved(chain, forks=False)]
        if any(0 < ms < np.inf for links in self._costs.link_ms for ms in links):
            starts = (layouts[0], self.chain_per_node(layouts[0]))
            layouts += [self.improved(start, forks=True) for start in starts]
        return min(layouts, key=self.rank)

    def greedy(self) -> Layout:
        rules = (time_per_rejection, selectivity_per_next_time)
        return min(map(self.by_rule, rules), key=self.rank)

    def by_rule(self, rule: Rule) -> Layout:
        times = np.min(self._costs.stage_ms, axis=1)
        left, order, flow = list(range(len(times))), [], self._weights
        while left:
            selectivities = (self._passes @ flow)[left] / max(flow.sum(), 1e-300)
            order.append(left.pop(rule(times[left], selectivities).argmin()))
            flow = flow * self._passes[order[-1]]
        return self._costs.placed(order)

    def exact(self) -> Layout:
        """The quickest single chain, with its placement, by a dynamic program over subsets.

        It knows the links but not the limits. `improved` mends an overload.
        """
        costs, count = self._costs, len(self._passes)
        stage_ms, link_ms = np.array(costs.stage_ms), np.array(costs.link_ms)
        # The floor keeps infinity times an empty stream from becoming NaN.
        reach = np.maximum(self._all_shares(), 1e-300)
        sets = np.arange(1 << count)
        sizes = sum((sets >> stage) & 1 for stage in range(count))
        # The least time in which a set is done: with its last stage on a node, and then with
        # the survivors brought to a node.
        done = np.full((len(sets), len(link_ms)), np.inf)
        ready = done.copy()
        ready[0] = costs.entry_ms
        for size in range(1, count + 1):
            layer = sets[sizes == size]
            for stage in range(count):
                after = layer[layer >> stage & 1 == 1]
                before = after ^ 1 << stage
                through = ready[before] + reach[before, None] * stage_ms[stage]
                done[after] = np.minimum(done[after], through)
            ready[layer] = (done[layer, :, None] + reach[layer, None, None] * link_ms).min(axis=1)

        steps: list[Step] = []
        left, onward_ms = len(sets) - 1, np.array(costs.exit_ms)
        while left:
            node = int((done[left] + reach[left] * onward_ms).argmin())
            stages = np.array([stage for stage in reversed(range(count)) if left >> stage & 1])
            before = left ^ 1 << stages
            last = stages[(ready[before, node] + reach[before] * stage_ms[stages, node]).argmin()]
            steps.append(Step(int(last), node))
            left, onward_ms = left ^ 1 << int(last), link_ms[:, node]
        return tuple(reversed(steps))

    def improved(self, layout: Layout, forks: bool) -> Layout:
        """Move one stage at a time, to any place and node, for as long as that helps."""
        while True:
            before = layout
            for stage in range(len(layout)):
                layout = min([layout, *self._moves(layout, stage, forks)], key=self.rank)
            if layout == before:
                return layout

    def chain_per_node(self, layout: Layout) -> Layout:
        """The same placement, with no reading crossing a link between two stages."""
        steps = sorted(layout, key=lambda step: (self._costs.tiers[step.node], step.node))
        return tuple(
            step._replace(forks=index > 0 and step.node != steps[index - 1].node)
            for index, step in enumerate(steps)
        )

    def _moves(self, layout: Layout, stage: int, forks: bool) -> Iterator[Layout]:
        others = tuple(step for step in layout if step.stage != stage)
        nodes = [node for node, ms in enumerate(self._costs.stage_ms[stage]) if ms < np.inf]
        for index in range(len(layout)):
            head, tail = others[:index], others[index:]
            for node in nodes:
                yield (*head, Step(stage, node), *tail)
                if forks:
                    joined = (tail[0]._replace(forks=False), *tail[1:]) if tail else ()
                    yield (*head, Step(stage, node, forks=True), *joined)

    def _share_passing(self, stages: int) -> float:
        flow = self._weights.copy()
        for stage, passes in enumerate(self._passes):
            if stages >> stage & 1:
                flow *= passes
        return float(flow.sum())

    def _all_shares(self) -> Floats:
        """`_share_passing` of every set, as one product of the two halves' subsets."""

        def subsets(passes: Floats, flow: Floats) -> Floats:
            flows = flow[None]
            for row in passes:
                flows = np.vstack([flows, flows * row])
            return flows

        half = len(self._passes) // 2
        low = subsets(self._passes[:half], self._weights)
        high = subsets(self._passes[half:], np.ones_like(self._weights))
        return (high @ low.T).ravel()
