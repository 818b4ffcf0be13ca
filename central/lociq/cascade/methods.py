"""The ways to solve a problem, by the names that `--method` takes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lociq.cascade.flows import PlanningProblem, Solution
from lociq.cascade.layout import Layout
from lociq.cascade.ordering import MAX_EXACT_STAGES, LayoutSearch
from lociq.cascade.rounds import converged
from lociq.cascade.search import PartialSearch, SafeExperimentation, Screening, usual_p
from lociq.cascade.thresholds import cautious, fewest_errors, scan, sqp
from lociq.common.arrays import Floats
from lociq.common.errors import LociqError

_MAX_ALTERNATIONS = 8
_STARTS = (0.5, 0.1, 0.01, 0.9)


@dataclass(frozen=True)
class Effort:
    seconds: float = np.inf
    """`auto` tries no further start once it has used this much processor time."""
    search: PartialSearch | None = None
    """The p, ξ and β of `parametric`."""


Arrange = Callable[[PlanningProblem, Solution], Layout]


class Method(NamedTuple):
    search: Callable[[PlanningProblem, Effort], Solution]
    arrange: Arrange
    """Its way to order the stages once their operating points are settled."""
    places: bool = False
    """Whether it knows of nodes and links. If not, `solve` places its chain."""


def solve(problem: PlanningProblem, name: str, effort: Effort) -> Solution:
    method = METHODS[name]

    def placed(layout: Layout, points: Floats) -> Solution:
        if not method.places:
            layout = _as_placed(problem, Solution(layout, points))
        return _within_limits(problem, Solution(layout, points))

    layout, points = placed(*method.search(problem, effort))
    if not problem.caution:
        return Solution(layout, points)
    settled = Solution(layout, cautious(problem, layout, points))
    return _best(problem, [settled, placed(method.arrange(problem, settled), settled.points)])


def _auto(problem: PlanningProblem, effort: Effort) -> Solution:
    deadline = time.process_time() + effort.seconds
    found = []
    for start in _starts(problem):
        found.append(_alternate(problem, start, _best_layout, _best_points))
        if time.process_time() > deadline:
            break
    layout, points = _best(problem, found)
    return Solution(layout, sqp(problem, layout, points))


def _starts(problem: PlanningProblem) -> Iterator[Solution]:
    """A stage earns the first place only at a strict threshold, and gets that only there."""
    layout, points = _untimed(_greedy)(problem, Effort())
    yield Solution(layout, points)
    for first in layout[1:]:
        led = problem.costs.placed([first.stage, *(s.stage for s in layout if s != first)])
        yield Solution(led, scan(problem, led, points))
    for threshold in _STARTS:
        yield Solution(layout, problem.points(threshold))


def _best_layout(problem: PlanningProblem, solution: Solution) -> Layout:
    return _arranger(problem, solution.points).best()


def _best_points(problem: PlanningProblem, solution: Solution) -> Floats:
    free = Solution(solution.layout, scan(problem, *solution))
    return _within_limits(problem, free).points


def _within_limits(problem: PlanningProblem, solution: Solution) -> Solution:
    """Raise thresholds, and so shed readings, if a node is overloaded."""
    layout, points = solution
    for start in (points, problem.points(0.5), problem.points(0.9)):
        if not problem.rank(*solution)[0]:
            break
        solution = _best(problem, [solution, Solution(layout, sqp(problem, layout, start))])
    return solution


def _alternate(
    problem: PlanningProblem,
    solution: Solution,
    arrange: Arrange,
    tune: Callable[[PlanningProblem, Solution], Floats],
) -> Solution:
    seen = [solution]
    for _ in range(_MAX_ALTERNATIONS):
        layout = arrange(problem, seen[-1])
        if any(layout == earlier.layout for earlier in seen[1:]):
            break
        seen.append(Solution(layout, tune(problem, Solution(layout, seen[-1].points))))
    return _best(problem, seen)


def _untimed(arrange: Arrange) -> Callable[[PlanningProblem, Effort], Solution]:
    """A search that only orders: it takes the thresholds that make the fewest errors."""

    def search(problem: PlanningProblem, _: Effort) -> Solution:
        given = Solution(problem.costs.placed(range(len(problem.curves))), fewest_errors(problem))
        return given._replace(layout=arrange(problem, given))

    return search


def _exact(problem: PlanningProblem, solution: Solution) -> Layout:
    if len(problem.curves) > MAX_EXACT_STAGES:
        raise LociqError(f"exact ordering takes up to {MAX_EXACT_STAGES} stages; use --method auto")
    return _arranger(problem, solution.points).exact()


def _greedy(problem: PlanningProblem, solution: Solution) -> Layout:
    layout = _arranger(problem, solution.points).greedy()
    return _as_placed(problem, solution._replace(layout=layout))


def _as_placed(problem: PlanningProblem, solution: Solution) -> Layout:
    if not problem.costs.constrained:
        return solution.layout
    return _arranger(problem, solution.points).improved(solution.layout, forks=False)


def _sqp(problem: PlanningProblem, effort: Effort) -> Solution:
    """Thresholds for the query's own order, unless nodes or limits call for another."""
    layout, points = _untimed(_as_placed)(problem, effort)
    starts = [points, *map(problem.points, _STARTS)]
    return _best(problem, [Solution(layout, sqp(problem, layout, start)) for start in starts])


def _sqp_greedy(problem: PlanningProblem, effort: Effort) -> Solution:
    return _alternate(problem, _sqp(problem, effort), _greedy, lambda p, found: sqp(p, *found))


def _parallel(problem: PlanningProblem, effort: Effort) -> Solution:
    if len(problem.query.nodes) < 2:
        raise LociqError("parallel chains need two nodes or more; add [[node]] tables to the query")
    start = _untimed(_chain_per_node)(problem, effort)
    return _alternate(problem, start, _chain_per_node, _best_points)


def _chain_per_node(problem: PlanningProblem, solution: Solution) -> Layout:
    layout_search = _arranger(problem, solution.points)
    return layout_search.chain_per_node(layout_search.best())


def _searched(screening: Callable[[int], Screening]) -> Arrange:
    """The order on which a decentralised search ends. `screening` is told the number of stages."""
    return lambda problem, found: (
        converged(problem, found.points, screening(len(problem.curves)), tuning=False).layout
    )


_exhaustive = _searched(lambda _: PartialSearch(1.0))
_safe = _searched(lambda stages: SafeExperimentation(2 / (stages + 1)))
_partial_order = _searched(lambda stages: PartialSearch(usual_p(stages)))


def _partial(
    problem: PlanningProblem, effort: Effort, xi: float = np.inf, beta: float = 0
) -> Solution:
    screening = effort.search or PartialSearch(usual_p(len(problem.curves)), xi, beta)
    return converged(problem, fewest_errors(problem), screening, tuning=True)


def _arranger(problem: PlanningProblem, points: Floats) -> LayoutSearch:
    return LayoutSearch(problem.costs, problem.sample.weights, problem.passes(points))


def _best(problem: PlanningProblem, solutions: list[Solution]) -> Solution:
    return min(solutions, key=lambda solution: problem.rank(*solution))


METHODS = {
    "auto": Method(_auto, _best_layout, places=True),
    # The planner gives this one the published model's curves.
    "model": Method(_auto, _best_layout, places=True),
    "exact": Method(_untimed(_exact), _exact),
    "greedy": Method(_untimed(_greedy), _greedy),
    "sqp": Method(_sqp, _as_placed, places=True),
    "sqp-greedy": Method(_sqp_greedy, _greedy, places=True),
    "parallel": Method(_parallel, _chain_per_node, places=True),
    "exhaustive": Method(_untimed(_exhaustive), _exhaustive),
    "safe": Method(_untimed(_safe), _safe),
    "partial": Method(_partial, _partial_order),
    "parametric": Method(partial(_partial, xi=2.0, beta=1.0), _partial_order),
}
