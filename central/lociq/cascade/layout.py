"""Where the stages stand: their order, their nodes, and where a parallel chain branches off."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lociq.cascade.query import CENTRAL, DEVICE, Query
from lociq.common.arrays import Floats

SOURCE = -1
_TIERS = {DEVICE: 0, CENTRAL: 1}


class Step(NamedTuple):
    stage: int
    node: int = 0
    forks: bool = False
    """It starts a chain of its own, fed by the device's last stage or else by the source."""


Layout = tuple[Step, ...]


class NodeCosts:
    """The milliseconds that a query's stages and links take. A forbidden placement is infinite."""

    def __init__(self, query: Query) -> None:
        nodes = query.nodes
        self.device = next((n for n, node in enumerate(nodes) if node.name == DEVICE), None)
        self.stage_ms = [
            [
                (stage.cost_ms or 0.0) * node.slowdown
                if stage.node in (None, node.name)
                else math.inf
                for node in nodes
            ]
            for stage in query.stages
        ]
        self.tiers = [_TIERS.get(node.name, len(_TIERS)) for node in nodes]
        """Readings travel from the device to the central to the workers, and never back."""
        self.link_ms = [
            [
                0.0 if to == start else math.inf if self.tiers[to] < tier else nodes[start].link_ms
                for to in range(len(nodes))
            ]
            for start, tier in enumerate(self.tiers)
        ]
        self.entry_ms = [0.0] * len(nodes) if self.device is None else self.link_ms[self.device]
        self.exit_ms = [node.link_ms * (node.name == DEVICE) for node in nodes]
        self.limit_ms = [math.inf if node.limit_ms is None else node.limit_ms for node in nodes]

    @property
    def constrained(self) -> bool:
        return len(self.limit_ms) > 1 or self.limit_ms[0] < math.inf

    def placed(self, order: Iterable[int]) -> Layout:
        """One chain that can run: each stage on its fastest node, tier by tier."""
        steps = [Step(stage, int(np.argmin(self.stage_ms[stage]))) for stage in order]
        return tuple(sorted(steps, key=lambda step: self.tiers[step.node]))

    def walk(self, layout: Layout) -> Iterator[tuple[Step, int, float]]:
        """Each step, the stage that feeds it, and the milliseconds of the link between the two."""
        parent = trunk = SOURCE
        links = self.entry_ms
        for step in layout:
            if step.forks and parent != trunk:
                # A reading leaves the device once, however many chains take it.
                yield step, trunk, math.inf if step.node == self.device else 0.0
            else:
                yield step, parent, links[step.node]
            parent, links = step.stage, self.link_ms[step.node]
            if step.node == self.device:
                trunk = parent

    def reach_ms(self, layout: Layout) -> Floats:
        """Per stage, the time that a reading costs by reaching it."""
        reach_costs = np.zeros(len(layout))
        for step, _, link_ms in self.walk(layout):
            reach_costs[step.stage] = link_ms + self.stage_ms[step.stage][step.node]
        return reach_costs

    def work_ms(self, layout: Layout) -> Floats:
        """The location matrix, weighted: per node and stage, the time spent on a reading."""
        work = np.zeros((len(self.limit_ms), len(layout)))
        for step in layout:
            work[step.node, step.stage] = self.stage_ms[step.stage][step.node]
        return work

    def overload_ms(self, loads_ms: Iterable[float]) -> float:
        pairs = zip(loads_ms, self.limit_ms, strict=True)
        return sum(load - limit for load, limit in pairs if load > limit * (1 + 1e-9))
