"""Seeded cascade problems, and references that share no code with the planner."""

import csv
import json
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.special import expit, ndtri

from lociq.cascade.layout import Step
from lociq.cascade.plan import Plan
from lociq.cascade.query import Node, Query, Stage
from lociq.cascade.sample import ScoredSample
from tests.support.onnx_models import linear

NAMES = ("a", "b", "c")


def readings(seed, count, means=(0, 0, 0)):
    """Columns `a`, `b` and `c`: noisy views of three quantities, whose signs are the concepts."""
    rng = np.random.default_rng(seed)
    hidden = rng.standard_normal((count, len(NAMES))) + means
    return (hidden + 0.3 * rng.standard_normal(hidden.shape)).astype(np.float32), hidden > 0


def write_trace(path, seed=0, count=1200, means=(0.8, 0.3, -0.3)):
    rows, truth = readings(seed, count, means)
    head = ",".join(["time", *NAMES, *(f"is_{name}" for name in NAMES)])
    np.savetxt(path, np.c_[np.arange(count), rows, truth], "%.9g", ",", header=head, comments="")
    return rows, truth


def write_query(folder, nodes=(None, None, None), more=""):
    """Each stage's score is `expit(4 * its column)`."""
    lines = ["miss_cost = 10", "false_alarm_cost = 1", "delay_cost = 0.1"]
    for name, weights, node in zip(NAMES, 4 * np.eye(len(NAMES)), nodes, strict=True):
        (folder / f"{name}.onnx").write_bytes(linear(weights[:, None], then="Sigmoid"))
        lines += ["", "[[stage]]", f'name = "{name}"', f'model = "{name}.onnx"']
        lines += [f'label = "is_{name}"', "cost_ms = 0.4", *[f'node = "{node}"'] * bool(node)]
    for node in dict.fromkeys(filter(None, nodes)):
        lines += ["", "[[node]]", f'name = "{node}"']
    (folder / "query.toml").write_text("\n".join(lines) + f"\n{more}")
    return folder / "query.toml"


def expected_states(plan, rows):
    thresholds = json.loads(Path(plan).read_text())["thresholds"]
    passed = (expit(4 * rows) >= [thresholds[name] for name in NAMES]).all(axis=1)
    return passed.astype(int).astype(str).tolist()


def states_in(decisions):
    return [row["state"] for row in csv.DictReader(Path(decisions).read_text().splitlines())]


def worker_plan(stages, forks=()):
    """Stages in their own order, all on workers, with thresholds of 0.5 and no model files."""
    named = tuple(Stage(f"s{n}", f"s{n}.onnx", f"is_{n}", 10) for n in range(stages))
    return Plan(
        Query(10, 1, 0.1, named, (Node("rack"),)),
        tuple(Step(n, forks=n in forks) for n in range(stages)),
        np.full(stages, 0.5),
        digests=("",) * stages,
        features=("number", *(stage.name for stage in named)),
        period_s=1.0,
    )


def instance(seed, stages=7, readings=2000, commonest=0.95):
    """Concepts that go together, and scores whose errors do too, at the chapter's costs."""
    rng = np.random.default_rng(seed)

    def related():
        loading = rng.uniform(-0.3, 0.8, (stages, 1))
        own = rng.standard_normal((stages, readings))
        return loading * rng.standard_normal(readings) + np.sqrt(1 - loading**2) * own

    truth = related() < ndtri(rng.uniform(2 * commonest - 1.5, commonest, (stages, 1)))
    separation = rng.uniform(2, 5, (stages, 1))
    scores = expit(separation * (separation * (truth - 0.5) + related()))
    times_ms = np.exp(rng.uniform(np.log(0.1), np.log(5), stages))
    named = tuple(Stage(f"s{n}", f"s{n}.onnx", f"is_{n}", ms) for n, ms in enumerate(times_ms))
    return Query(10, 1, 0.1, named), ScoredSample.of(scores, truth)


def all_orders(stages):
    return np.array(list(permutations(range(stages))))


def delays_ms(orders, passes, weights, times_ms):
    """Each order's delay, by walking down it."""
    flow, delays = np.tile(weights, (len(orders), 1)), np.zeros(len(orders))
    for stages in orders.T:
        delays += flow.sum(axis=1) * np.asarray(times_ms)[stages]
        flow *= passes[stages]
    return delays


def published_flows(order, rates, truth):
    """The chapter's recursion, from each stage's (p^F, p^D): [t g] after every stage."""
    flows, good = [np.ones(2)], np.ones(truth.shape[1], bool)
    for stage in order:
        false_alarm, detection = rates[stage]
        phi = truth[stage][good].mean()
        phi_bar = phi if good.all() else truth[stage][~good].mean()
        gain = detection - false_alarm
        matrix = [[false_alarm + gain * phi_bar, gain * (phi - phi_bar)], [0, detection * phi]]
        flows.append(matrix @ flows[-1])
        good = good & truth[stage]
    return np.array(flows[1:])


def least_cost(problem):
    """Try every order, and tune each one's thresholds from a lenient and from a strict start.

    For pooled curves, where a reading's chances depend only on its labels.
    """
    query, sample = problem.query, problem.sample
    patterns, group = np.unique(sample.truth.T, axis=0, return_inverse=True)
    shares, wanted = np.bincount(group.ravel(), sample.weights), patterns.all(axis=1)
    rates = np.array([curve.rates(np.linspace(0, 1, 201)) for curve in problem.curves])
    reach_costs = query.delay_cost * np.array([stage.cost_ms for stage in query.stages])
    orders, costs = all_orders(len(reach_costs)), []
    positive = patterns.T[orders.T]

    def probabilities(depth, points):
        false_alarm, detection = rates[orders[:, depth], points[depth]].T
        return np.where(positive[depth], detection[:, None], false_alarm[:, None])

    for start in (60, 120):
        points = np.full(orders.T.shape, start)
        for sweep in range(6):
            to_go = [np.where(wanted, -query.miss_cost, query.false_alarm_cost)]
            for depth in reversed(range(len(reach_costs))):
                to_go.insert(
                    0, reach_costs[orders[:, depth], None] + probabilities(depth, points) * to_go[0]
                )
            costs.append((to_go[0] @ shares).min() + query.miss_cost * shares @ wanted)
            flow = shares
            for depth in range(len(reach_costs) if sweep < 5 else 0):
                stake = flow * to_go[depth + 1]
                on_positives = (stake * positive[depth]).sum(axis=1)
                stakes = np.c_[stake.sum(axis=1) - on_positives, on_positives]
                for stage, own in enumerate(rates):
                    here = orders[:, depth] == stage
                    points[depth, here] = (stakes[here] @ own.T).argmin(axis=1)
                flow = flow * probabilities(depth, points)
    return min(costs)
