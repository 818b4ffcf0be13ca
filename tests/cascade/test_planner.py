"""Plans are judged on readings that the planner never saw."""

from dataclasses import replace

import numpy as np
import pytest

from lociq.cascade.flows import Flows
from lociq.cascade.methods import Effort
from lociq.cascade.planner import find_plan
from lociq.cascade.query import Node
from lociq.cascade.sample import ScoredSample
from lociq.common.errors import LociqError
from tests.support.cascades import instance

QUICK = Effort(seconds=0)


def split(seed, readings, stages=3):
    query, sample = instance(seed, stages, readings + 20_000)
    first = np.arange(len(sample)) < readings
    return query, sample.take(first), Flows(query, sample.take(~first))


def cost_on(flows, layout, thresholds):
    return flows.performance(layout, flows.sample.passes(thresholds)).cost


def hugging(flows, layout):
    """The best corners of the raw ROC curves, stage by stage."""
    thresholds = np.zeros(len(layout))
    for stage in 2 * list(range(len(layout))):
        corners = flows.sample.scores[stage]
        trials = [np.where(np.arange(len(layout)) == stage, at, thresholds) for at in corners]
        thresholds = min(trials, key=lambda trial: cost_on(flows, layout, trial))
    return thresholds


def test_on_few_readings_smoothing_beats_the_raw_curves_best_corners():
    ratios = []
    for seed in range(8):
        query, seen, later = split(seed, 80)
        found = find_plan(query, seen, "auto", QUICK)
        layout = found.solution.layout
        raw = cost_on(later, layout, hugging(Flows(query, seen), layout))
        ratios.append(cost_on(later, layout, found.thresholds) / raw)
    assert np.mean(ratios) < 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_estimates_hold_on_later_readings(seed):
    query, seen, later = split(seed, 4000)
    found = find_plan(query, seen, "auto", QUICK)
    real = later.performance(found.solution.layout, later.sample.passes(found.thresholds))
    assert real.cost < found.untuned.cost
    assert found.held_out.cost == pytest.approx(real.cost, rel=0.1)
    assert found.predicted.throughput == pytest.approx(real.throughput, rel=0.05)


def test_scores_that_never_reach_a_half_still_get_good_thresholds():
    query, seen, _ = split(0, 1500)
    usual = find_plan(query, seen, "auto", QUICK)
    timid = find_plan(query, replace(seen, scores=seen.scores / 20), "auto", QUICK)
    assert timid.measured.cost < 1.1 * usual.measured.cost


def test_drift_is_told_from_independent_noise():
    _, sample, _ = split(0, 1500)
    wander = 0.2 * np.sin(np.arange(len(sample)) / 100)
    assert not sample.drifts
    assert replace(sample, scores=np.clip(sample.scores + wander, 0, 1)).drifts


@pytest.mark.parametrize("score", [0.0, 0.5, 1.0])
def test_a_stage_with_one_score_for_everything_lets_everything_pass(score):
    query, seen, _ = split(1, 600)
    seen.scores[1] = score
    found = find_plan(query, seen, "auto", QUICK)
    assert found.thresholds[1] <= score
    assert found.solution.layout[-1].stage == 1


def test_a_limit_holds_at_the_real_thresholds_or_is_refused():
    query, seen, _ = split(2, 1000)
    free = find_plan(query, seen, "auto", QUICK)
    limit_ms = 0.8 * free.measured.loads_ms[0]
    shed = find_plan(replace(query, nodes=(Node("n", limit_ms=limit_ms),)), seen, "auto", QUICK)
    assert 0.8 * limit_ms < shed.measured.loads_ms[0] <= limit_ms
    assert shed.measured.misses > free.measured.misses
    with pytest.raises(LociqError, match="raise its limit_ms"):
        find_plan(replace(query, nodes=(Node("n", limit_ms=0.01),)), seen, "auto", QUICK)


def test_too_few_wanted_readings_are_refused():
    query, seen, _ = split(0, 100)
    truth = np.broadcast_to(np.arange(100) < 3, (3, 100))
    with pytest.raises(LociqError, match="3 of 100 labelled readings"):
        find_plan(query, ScoredSample.of(seen.scores, truth), "auto", QUICK)
