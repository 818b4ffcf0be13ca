"""Choosing the operating points for a fixed layout."""

import math

import numpy as np
import scipy  # it loads its parts on first use, which `cascade run` is spared

from lociq.cascade.flows import PlanningProblem
from lociq.cascade.layout import Layout
from lociq.common.arrays import Floats

_MAX_SWEEPS = 12
_MAX_PREMIUM = 0.25
"""The share of the predicted cost that caution may add."""
_HEADROOM = 0.99999  # SQP ends on a constraint, a rounding error to either side


def scan(problem: PlanningProblem, layout: Layout, points: Floats, timed: bool = True) -> Floats:
    """Give each stage in turn the best point on its whole curve, until none moves.

    Unlike a gradient this steps over bumps, but it knows nothing of the nodes' limits.
    """
    points, passes = points.copy(), problem.passes(points)
    prices = problem.prices(layout) if timed else (np.zeros(len(points)), problem.pass_cost)
    for _ in range(_MAX_SWEEPS):
        moved = False
        for stage, gradients in problem.gradients(layout, passes, *prices):
            best = problem.curves[stage].best_point(gradients, points[stage])
            if best != points[stage]:
                points[stage], passes[stage], moved = best, problem.curves[stage].passes(best), True
        if not moved:
            break
    return points


def fewest_errors(problem: PlanningProblem) -> Floats:
    """The points that would be best if time were free, which holds for every layout."""
    layout = problem.costs.placed(range(len(problem.curves)))
    found = [scan(problem, layout, problem.points(start), timed=False) for start in (0.0, 0.5)]
    return min(found, key=lambda points: problem.rank(layout, points)[1])


def cautious(problem: PlanningProblem, layout: Layout, points: Floats) -> Floats:
    """Points drawn towards 0.5; less far if that overloads a node or is plainly a bad threshold."""
    overload_ms, cost = problem.rank(layout, points)
    for share in (problem.caution, problem.caution / 2, problem.caution / 4):
        drawn = points + share * (problem.points(0.5) - points)
        new_overload_ms, new_cost = problem.rank(layout, drawn)
        if new_overload_ms <= overload_ms and new_cost <= cost * (1 + _MAX_PREMIUM):
            return drawn
    return points


def sqp(problem: PlanningProblem, layout: Layout, start: Floats) -> Floats:
    """A local optimum within the nodes' limits, or `start` if SQP finds nothing better."""

    def gradient(
        passes: Floats, points: Floats, reach_costs: Floats, last: Floats | float
    ) -> Floats:
        slopes = np.empty(len(points))
        for stage, gradients in problem.gradients(layout, passes, reach_costs, last):
            slopes[stage] = problem.curves[stage].slope(points[stage], gradients)
        return slopes

    def cost(points: Floats) -> tuple[float, Floats]:
        passes = problem.passes(points)
        slopes = gradient(passes, points, *prices)
        return problem.performance(layout, passes).cost / scale, slopes / scale

    def within(node: int, limit_ms: float) -> scipy.optimize.NonlinearConstraint:
        work = problem.costs.work_ms(layout)[node] / limit_ms
        return scipy.optimize.NonlinearConstraint(
            lambda points: work @ problem.performance(layout, problem.passes(points)).reach,
            -math.inf,
            _HEADROOM,
            lambda points: gradient(problem.passes(points), points, work, 0.0)[None],
        )

    # SLSQP's first step is as long as the gradient. A long one lands where nothing passes, and
    # there every slope is zero.
    prices, scale = problem.prices(layout), 50 * max(problem.rank(layout, start)[1], 1e-12)
    limits = [within(n, ms) for n, ms in enumerate(problem.costs.limit_ms) if 0 < ms < math.inf]
    found = scipy.optimize.minimize(
        cost,
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints=limits,
        options={"maxiter": 60, "ftol": 1e-7},
    )
    return min(start, np.clip(found.x, 0, 1), key=lambda points: problem.rank(layout, points))
