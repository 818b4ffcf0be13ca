"""The cost model and the smoothed curves, against references that are worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from lociq.cascade.flows import Flows, PlanningProblem
from lociq.cascade.layout import Step
from lociq.cascade.query import Node
from lociq.cascade.roc import GRID, RocCurve, Smoothing
from lociq.cascade.sample import ScoredSample
from tests.support.cascades import instance, published_flows


def test_the_cost_is_that_of_following_each_reading_down_the_chain():
    query, sample = instance(1, stages=4, readings=300)
    order, thresholds = (2, 0, 3, 1), np.array([0.3, 0.5, 0.1, 0.8])
    total = 0.0
    for scores, truth in zip(sample.scores.T, sample.truth.T, strict=True):
        for stage in order:
            total += 0.1 * query.stages[stage].cost_ms
            if scores[stage] < thresholds[stage]:
                total += 10 * truth.all()
                break
        else:
            total += not truth.all()
    performance = Flows(query, sample).performance(
        tuple(map(Step, order)), sample.passes(thresholds)
    )
    assert performance.cost == pytest.approx(total / 300)


def test_parallel_chains_share_the_uplink_and_each_take_all_that_the_device_passes():
    query, _ = instance(0, stages=3)
    nodes = (Node("device", slowdown=10, link_ms=5), Node("a", link_ms=7), Node("b"))
    query = replace(query, stages=tuple(replace(s, cost_ms=1) for s in query.stages), nodes=nodes)
    passes = np.array([[1, 1, 0, 0], [1, 0, 1, 1], [1, 1, 1, 0]], bool)
    flows = Flows(query, ScoredSample.of(passes.astype(float), passes))
    serial = flows.performance((Step(0, 0), Step(1, 1), Step(2, 2)), passes)
    forked = flows.performance((Step(0, 0), Step(1, 1), Step(2, 2, forks=True)), passes)
    assert serial.delay_ms == 10 + (5 + 1) / 2 + (7 + 1) / 4
    assert forked.delay_ms == 10 + (5 + 1 + 1) / 2
    assert forked.loads_ms.tolist() == [10, 0.5, 0.5]
    assert forked.throughput == serial.throughput == 0.25


def test_for_independent_concepts_pooled_curves_give_the_published_recursion():
    query, _ = instance(2, stages=3)
    truth = np.tile(np.indices((4, 4, 4)).reshape(3, -1) > 0, 25)
    scores = expit(3 * truth - 1.5 + np.random.default_rng(0).standard_normal(truth.shape))
    problem = PlanningProblem(query, ScoredSample.of(scores, truth), Smoothing(0.2, pooling=1))
    order, points = [1, 2, 0], problem.points(0.4)
    rates = [curve.rates(point) for curve, point in zip(problem.curves, points, strict=True)]
    performance = problem.performance(tuple(map(Step, order)), problem.passes(points))
    expected = published_flows(order, rates, truth)
    assert performance.onward[order] == pytest.approx(expected[:, 0])
    assert performance.goodput == pytest.approx(expected[-1, 1])


@pytest.mark.parametrize("forks", [False, True])
def test_the_gradient_agrees_with_finite_differences(forks):
    query, sample = instance(3, stages=4, readings=400)
    query = replace(query, nodes=(Node("device", link_ms=2), Node("a", link_ms=1), Node("b")))
    problem = PlanningProblem(query, sample, Smoothing(0.2, pooling=0.3))
    layout = (Step(3, 0), Step(1, 1), Step(0, 2, forks), Step(2, 2))
    points = problem.points(0.4)
    for stage, gradients in problem.gradients(
        layout, problem.passes(points), *problem.prices(layout)
    ):
        nudge = 1e-6 * np.eye(4)[stage]
        rise = problem.rank(layout, points + nudge)[1] - problem.rank(layout, points - nudge)[1]
        slope = problem.curves[stage].slope(points[stage], gradients)
        assert slope == pytest.approx(rise / 2e-6, rel=1e-4)


def test_a_lightly_smoothed_curve_has_the_area_of_the_real_one():
    _, sample = instance(4, stages=1, readings=3000, commonest=0.8)
    scores, truth = sample.scores[0], sample.truth[0]
    curve = RocCurve(scores, truth, sample.weights, Smoothing(0.06, pooling=0))
    false_alarms, detections = curve.rates(GRID[::-1]).T
    assert (np.diff(false_alarms) >= 0).all()
    area = np.diff(false_alarms) @ (detections[1:] + detections[:-1]) / 2
    assert area == pytest.approx(roc_auc_score(truth, scores), abs=0.005)
    assert curve.threshold(curve.point(0.37)) == pytest.approx(0.37)


def test_a_thinned_sample_stands_for_the_whole():
    query, sample = instance(5, stages=4, readings=30_000, commonest=0.8)
    layout, thresholds = tuple(map(Step, range(4))), np.full(4, 0.3)
    whole, thin = (
        Flows(query, each).performance(layout, each.passes(thresholds))
        for each in (sample, sample.thinned(3000))
    )
    assert len(sample.thinned(3000)) <= 3000
    assert thin.cost == pytest.approx(whole.cost, rel=0.1)
    assert thin.throughput == pytest.approx(whole.throughput, rel=0.1)
