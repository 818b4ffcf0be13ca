"""From a measured sample to a plan, with an estimate of its cost on readings not yet seen."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lociq.cascade.flows import Flows, Performance, PlanningProblem, Solution
from lociq.cascade.layout import Layout
from lociq.cascade.methods import Effort, solve
from lociq.cascade.ordering import LayoutSearch
from lociq.cascade.query import Query
from lociq.cascade.roc import Smoothing
from lociq.cascade.sample import ScoredSample
from lociq.cascade.thresholds import cautious, fewest_errors, scan
from lociq.common.arrays import Floats
from lociq.common.errors import LociqError

FOLDS = 4
_FITTED_READINGS = 3000
_LIMIT_RETRIES = 3
_SMOOTHINGS = (
    Smoothing(0.25, pooling=0.3, caution=0.35),
    Smoothing(0.18, pooling=0, caution=0.7),
    Smoothing(0.25, pooling=0.3),
    Smoothing(0.18, pooling=0),
    Smoothing(0.06, pooling=0),
    Smoothing(0.25, pooling=1),
)
"""The first is kept unless another does clearly better on held-out readings."""
_DOUBT_UNDER_DRIFT = 1.5
"""In standard errors. A trace that drifts within itself will drift further after its end."""


@dataclass(frozen=True, eq=False)
class PlanResult:
    problem: PlanningProblem
    solution: Solution
    thresholds: Floats
    predicted: Performance
    measured: Performance
    """At the real thresholds, on all the readings that the plan was made from."""
    held_out: Performance
    """The mean over the folds, each judged by a plan made without it."""
    untuned: Performance
    """The best layout with every threshold at 0.5."""


class _Fold(NamedTuple):
    fitted: ScoredSample
    held: Flows


def find_plan(query: Query, sample: ScoredSample, method: str, effort: Effort) -> PlanResult:
    if (wanted := int(sample.wanted.sum())) < FOLDS or len(sample) - wanted < FOLDS:
        raise LociqError(
            f"{wanted} of {len(sample)} labelled readings have every stage's label at 1; "
            f"record at least {FOLDS} that do, and {FOLDS} that do not"
        )
    _check_room(query, sample)
    fold_of = sample.folds(FOLDS)
    folds = [
        _Fold(
            sample.take(fold_of != fold).thinned(_FITTED_READINGS),
            Flows(query, sample.take(fold_of == fold)),
        )
        for fold in range(FOLDS)
    ]
    whole, fitted = Flows(query, sample), sample.thinned(_FITTED_READINGS)
    smoothings = [each for each in _SMOOTHINGS if method != "model" or each.pooling == 1]
    layout = solve(PlanningProblem(query, fitted, smoothings[0]), "greedy", effort).layout
    costs = np.array([[_quick_cost(fold, each, layout) for each in smoothings] for fold in folds])
    choose = partial(
        _clear_winner,
        least_gain=query.miss_cost / len(sample),
        doubt=_DOUBT_UNDER_DRIFT * sample.drifts,
    )
    effort = replace(effort, seconds=effort.seconds / (FOLDS + 1))

    problem, solution = _solve_within_limits(
        whole, fitted, smoothings[choose(costs)], method, effort
    )
    held_out = []
    for index, fold in enumerate(folds):
        # A fold has no say in the smoothing that it is to judge.
        smoothing = smoothings[choose(np.delete(costs, index, axis=0))]
        trial = PlanningProblem(query, fold.fitted, smoothing)
        held_out.append(_measure(fold.held, trial, solve(trial, method, effort)))

    halves = np.full(len(layout), 0.5)
    layout_search = LayoutSearch(
        whole.costs, fitted.weights, fitted.passes(halves).astype(np.float64)
    )
    return PlanResult(
        problem,
        solution,
        problem.thresholds(solution.points),
        predicted=problem.performance(solution.layout, problem.passes(solution.points)),
        measured=_measure(whole, problem, solution),
        held_out=Performance.mean(held_out),
        untuned=whole.performance(layout_search.best(), sample.passes(halves)),
    )


def _check_room(query: Query, sample: ScoredSample) -> None:
    """However strict the thresholds, the first stage sees every reading."""
    flows, nothing = Flows(query, sample), np.zeros_like(sample.scores)
    if flows.costs.constrained:
        layout = LayoutSearch(flows.costs, sample.weights, nothing).best()
        if flows.costs.overload_ms(loads_ms := flows.performance(layout, nothing).loads_ms):
            raise _overloaded(flows, loads_ms)


def _overloaded(flows: Flows, loads_ms: Floats) -> LociqError:
    worst = int((loads_ms - flows.costs.limit_ms).argmax())
    return LociqError(
        f"no plan was found that fits node {flows.query.nodes[worst].name!r}: it would need "
        f"{loads_ms[worst]:.3g} ms per reading; raise its limit_ms, or add a node"
    )


def _solve_within_limits(
    whole: Flows, fitted: ScoredSample, smoothing: Smoothing, method: str, effort: Effort
) -> tuple[PlanningProblem, Solution]:
    """Smoothed loads are not quite the real ones, so a limit is tightened until it really holds."""
    problem = PlanningProblem(whole.query, fitted, smoothing)
    limits_ms = np.array(whole.costs.limit_ms)
    for _ in range(_LIMIT_RETRIES):
        solution = solve(problem, method, effort)
        loads_ms = _measure(whole, problem, solution).loads_ms
        if not whole.costs.overload_ms(loads_ms):
            return problem, solution
        excess_ms = np.maximum(loads_ms - limits_ms, 0)
        problem.costs.limit_ms = (problem.costs.limit_ms - 1.5 * excess_ms).tolist()
    raise _overloaded(whole, loads_ms)


def _quick_cost(fold: _Fold, smoothing: Smoothing, layout: Layout) -> float:
    problem = PlanningProblem(fold.held.query, fold.fitted, smoothing)
    points = cautious(problem, layout, scan(problem, layout, fewest_errors(problem)))
    return _measure(fold.held, problem, Solution(layout, points)).cost


def _clear_winner(costs: Floats, least_gain: float, doubt: float) -> int:
    """The column of (folds, smoothings) that beats the first by most, beyond chance.

    Where errors are few, the folds agree on a tiny gain that a single miss would undo.
    """
    gains = costs[:, :1] - costs
    standard_errors = gains.std(axis=0, ddof=1) / np.sqrt(len(costs))
    sure_gains = gains.mean(axis=0) - doubt * standard_errors
    return int(sure_gains.argmax()) if sure_gains.max() > least_gain else 0


def _measure(flows: Flows, problem: PlanningProblem, solution: Solution) -> Performance:
    return flows.performance(
        solution.layout, flows.sample.passes(problem.thresholds(solution.points))
    )
