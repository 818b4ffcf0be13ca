"""Running a decentralised search within one process, for a plan."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lociq.cascade.flows import PlanningProblem, Solution
from lociq.cascade.layout import SOURCE
from lociq.cascade.search import (
    SOURCE_PROFILE,
    Offer,
    PartialSearch,
    Probe,
    Screening,
    StageProfile,
    StageSearch,
)
from lociq.common.arrays import Floats
from lociq.common.errors import LociqError

_MAX_PROBES = 120_000


class SearchRound(NamedTuple):
    """Where a decentralised search stands: the best chain so far, and the messages sent."""

    solution: Solution
    cost: float
    messages: int


def converged(
    problem: PlanningProblem, points: Floats, screening: Screening, tuning: bool
) -> Solution:
    """Search until so many rounds have gained nothing that every near order has had its turn."""
    idle_rounds = 10 * len(points)
    if isinstance(screening, PartialSearch):
        idle_rounds = int(10 + 2 / screening.p) if tuning or screening.p < 1 else 0
        probes = screening.probes_per_round(len(problem.curves))
        if probes > _MAX_PROBES:
            raise LociqError(
                f"a round of this search takes {probes:.2g} probes, and the limit is "
                f"{_MAX_PROBES}; use --method partial"
            )
    search = rounds(problem, points, screening, tuning)
    goal, last_gain = np.inf, 0
    for number, best in enumerate(search):
        if best.cost < goal:
            goal, last_gain = best.cost * (1 - 1e-4), number
        if number - last_gain >= idle_rounds or best.messages > 2 * _MAX_PROBES:
            break
    return best.solution


def rounds(
    problem: PlanningProblem, points: Floats, screening: Screening, tuning: bool, seed: int = 0
) -> Iterator[SearchRound]:
    """Carry the stages' messages, round after round, starting from the query's order."""
    query, sample = problem.query, problem.sample
    final = (-query.false_alarm_cost, query.false_alarm_cost + query.miss_cost)
    searches = {SOURCE: StageSearch(SOURCE, screening, seed=seed)}
    profile = {SOURCE: SOURCE_PROFILE}
    for stage, curve in enumerate(problem.curves):
        searches[stage] = StageSearch(stage, screening, final, points[stage], seed=seed)
        reach_cost = query.delay_cost * min(problem.costs.stage_ms[stage])
        best_point = curve.best_point if tuning else None
        profile[stage] = StageProfile(reach_cost, sample.truth[stage], curve.passes, best_point)

    trusted = Offer(0, (), (SOURCE, *range(len(points))), (), -np.inf, 0.0)
    all_missed = query.miss_cost * float(sample.weights @ sample.wanted)
    messages = 0
    while True:
        opening = Probe(messages, (), trusted.order[1:], sample.weights, np.ones(len(sample), bool))
        outbox = searches[SOURCE].on_probe(opening, SOURCE_PROFILE)
        while outbox[-1][1].before:
            to, message = outbox.pop()
            messages += 1
            if isinstance(message, Probe):
                outbox += searches[to].on_probe(message, profile[to])
            else:
                outbox += searches[to].on_offer(message)
        offer = outbox[0][1]
        if isinstance(offer, Offer) and offer.v + offer.w > trusted.v + trusted.w:
            trusted = offer
        order = trusted.order[1:]
        chosen = np.array(trusted.points[1:])[np.argsort(order)]
        solution = Solution(problem.costs.placed(order), chosen)
        yield SearchRound(solution, all_missed - trusted.v - trusted.w, messages)
