"""Every method against brute force."""

from dataclasses import replace
from itertools import islice, permutations, product

import numpy as np
import pytest

from lociq.cascade.flows import PlanningProblem
from lociq.cascade.layout import Step
from lociq.cascade.methods import METHODS, Effort, solve
from lociq.cascade.ordering import LayoutSearch
from lociq.cascade.query import Node
from lociq.cascade.roc import Smoothing
from lociq.cascade.rounds import rounds
from lociq.cascade.search import PartialSearch, SafeExperimentation, usual_p
from lociq.cascade.thresholds import fewest_errors
from lociq.common.errors import LociqError
from tests.support.cascades import all_orders, delays_ms, instance, least_cost

SEEDS = range(4)
NODES = (Node("device", slowdown=3, link_ms=4), Node("central", 1.5, link_ms=1), Node("rack"))


def problem_of(seed, stages=5, pooling=0.0, caution=0.0, nodes=NODES[2:]):
    query, sample = instance(seed, stages, readings=500)
    return PlanningProblem(replace(query, nodes=nodes), sample, Smoothing(0.2, pooling, caution))


def excess_delay(problem, solution):
    """Over the best order at the same operating points, as a share."""
    passes, times_ms = problem.passes(solution.points), [s.cost_ms for s in problem.query.stages]
    orders = np.vstack([[step.stage for step in solution.layout], all_orders(len(passes))])
    delays = delays_ms(orders, passes, problem.sample.weights, times_ms)
    return delays[0] / delays.min() - 1


def first_load_ms(problem, method):
    layout, points = solve(problem, method, Effort())
    return problem.performance(layout, problem.passes(points)).loads_ms[0]


@pytest.mark.parametrize("caution", [0, 0.35])
@pytest.mark.parametrize(
    ("method", "allowed"),
    [
        ("auto", 1e-3),
        ("exact", 1e-9),
        ("exhaustive", 1e-9),
        ("greedy", 0.02),
        ("sqp-greedy", 0.02),
        ("safe", 0.05),
        ("partial", 0.02),
        ("parametric", 0.02),
    ],
)
def test_the_order_is_near_the_best_of_all_orders(method, allowed, caution):
    problems = [problem_of(seed, caution=caution) for seed in SEEDS]
    assert np.mean([excess_delay(p, solve(p, method, Effort())) for p in problems]) <= allowed


def test_order_and_thresholds_together_are_near_the_best_of_all():
    allowed = {"auto": 0.005, "sqp-greedy": 0.03, "partial": 0.03, "parametric": 0.03}
    problems = [problem_of(seed, pooling=1) for seed in SEEDS]
    least = np.array([least_cost(problem) for problem in problems])
    for method, share in allowed.items():
        costs = np.array([p.rank(*solve(p, method, Effort()))[1] for p in problems])
        assert -0.005 < np.mean(costs / least - 1) < share, method


@pytest.mark.parametrize("limit_share", [None, 0.9])
@pytest.mark.parametrize("seed", SEEDS)
def test_sqp_is_as_good_as_the_best_point_of_a_grid(seed, limit_share):
    problem = problem_of(seed, stages=2)
    if limit_share:
        first_ms = problem.query.stages[0].cost_ms
        load_ms = first_load_ms(problem, "sqp")
        limit_ms = first_ms + limit_share * (load_ms - first_ms)
        problem = problem_of(seed, stages=2, nodes=(Node("central", limit_ms=limit_ms),))
    layout, points = solve(problem, "sqp", Effort())
    grid = product(np.linspace(0, 1, 25), repeat=2)
    _, least = min(problem.rank(layout, np.array(points)) for points in grid)
    overload_ms, cost = problem.rank(layout, points)
    assert overload_ms == 0
    assert cost <= 1.005 * least


def every_layout(stages, forks):
    for order, nodes in product(permutations(range(stages)), product(range(3), repeat=stages)):
        for forking in product((False, True)[: 1 + forks], repeat=stages - 1):
            yield tuple(map(Step, order, nodes, (False, *forking)))


@pytest.mark.parametrize("seed", SEEDS)
def test_placement_is_that_of_trying_every_order_on_every_node(seed):
    problem = problem_of(seed, stages=4, nodes=NODES)
    passes = problem.passes(fewest_errors(problem))
    layout_search = LayoutSearch(problem.costs, problem.sample.weights, passes)
    exact = layout_search.exact()
    assert layout_search.rank(exact) == pytest.approx(
        min(map(layout_search.rank, every_layout(4, False)))
    )
    assert layout_search.rank(exact)[1] == pytest.approx(
        problem.performance(exact, passes).delay_ms
    )


@pytest.mark.parametrize("method", ["auto", "parallel"])
def test_chains_run_in_parallel_where_the_link_between_them_is_dear(method):
    problem = problem_of(0, stages=3, nodes=tuple(Node(name, link_ms=50) for name in "xyz"))
    stages = tuple(replace(s, node=n) for s, n in zip(problem.query.stages, "xxy", strict=True))
    problem = PlanningProblem(
        replace(problem.query, stages=stages), problem.sample, Smoothing(0.2, 0)
    )
    layout, points = solve(problem, method, Effort())
    layout_search = LayoutSearch(problem.costs, problem.sample.weights, problem.passes(points))
    assert sum(step.forks for step in layout) == 1
    assert layout_search.rank(layout) == pytest.approx(
        min(map(layout_search.rank, every_layout(3, True)))
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_within_a_limit_that_binds(method):
    nodes = (Node("central"), Node("rack", slowdown=4))
    limit_ms = 0.8 * first_load_ms(problem_of(1, stages=4, nodes=nodes), "exact")
    nodes = (Node("central", limit_ms=limit_ms), nodes[1])
    assert first_load_ms(problem_of(1, stages=4, caution=0.35, nodes=nodes), method) <= limit_ms


@pytest.mark.parametrize("tuning", [False, True])
def test_the_feedback_that_reaches_the_source_is_the_true_cost(tuning):
    problem = problem_of(2, pooling=0.3)
    for now in islice(rounds(problem, problem.points(0.5), PartialSearch(0.3), tuning), 6):
        assert now.cost == pytest.approx(problem.rank(*now.solution)[1])


def test_partial_search_needs_fewer_rounds_than_safe_experimentation():
    def rounds_needed(screening, seed):
        problem = problem_of(seed, stages=6)
        points = fewest_errors(problem)
        layout_search = LayoutSearch(problem.costs, problem.sample.weights, problem.passes(points))
        goal_ms = 1.01 * layout_search.rank(layout_search.exact())[1]
        played = enumerate(islice(rounds(problem, points, screening, False, seed), 300))
        return next(
            (n for n, now in played if layout_search.rank(now.solution.layout)[1] <= goal_ms), 300
        )

    partial, safe = (
        sum(rounds_needed(screening, seed) for seed in SEEDS)
        for screening in (PartialSearch(usual_p(6)), SafeExperimentation(0.3))
    )
    assert partial < safe / 2


def test_xi_moves_the_search_to_the_end_of_the_chain_and_beta_to_good_children():
    probabilities = [PartialSearch(0.3, xi=1).probability(depth, 7) for depth in range(7)]
    assert probabilities == sorted(set(probabilities))
    assert np.mean(probabilities) == pytest.approx(0.3)
    rng, worth = np.random.default_rng(0), np.array([0, -1, -0.1, -1])
    picks = [PartialSearch(0.3, beta=3).children(0, worth, rng) for _ in range(300)]
    trusted, poor, good, _ = np.bincount(np.concatenate(picks))
    assert trusted == 300
    assert good > 5 * poor


@pytest.mark.parametrize(("method", "stages"), [("exact", 19), ("exhaustive", 10), ("parallel", 2)])
def test_a_method_refuses_what_it_cannot_do(method, stages):
    with pytest.raises(LociqError, match=r"--method|\[\[node\]\]"):
        solve(problem_of(0, stages), method, Effort())
