"""Cascades: the planner against exhaustive search, and a real query on dsa."""

import contextlib
import csv
import io
import json
import tempfile
import time
import warnings
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.scoring import cpu_seconds, report, trace_path
from lociq.cascade import ordering
from lociq.cascade.flows import PlanningProblem
from lociq.cascade.measure import open_stage, run_plan
from lociq.cascade.methods import Effort, solve
from lociq.cascade.plan import Plan
from lociq.cascade.planner import find_plan
from lociq.cascade.roc import Smoothing
from lociq.cascade.rounds import rounds
from lociq.cascade.search import PartialSearch, SafeExperimentation, usual_p
from lociq.cascade.thresholds import fewest_errors
from lociq.cli.main import main
from lociq.inference.gate import conclude
from lociq.traces.read import read_traces
from tests.support import cascades
from tests.support.onnx_models import export

INSTANCES = 100
MAX_ROUNDS = 1000
PLAN, HALF = "test cost of the plan", "test cost of the best order at thresholds of 0.5"

# Together these leave two of dsa's 19 activities: walking outdoors, and on a flat treadmill.
STILL = {"sitting", "standing", "lying_back", "lying_right", "elevator_still", "elevator_moving"}
LOW = {"sitting", "lying_back", "lying_right", "cycling_horizontal", "cycling_vertical", "rowing"}
HARD = {"running", "jumping", "basketball", "cross_trainer", "rowing"}
CLIMBING = {"stairs_up", "stairs_down", "treadmill_incline", "stepper"}
CONCEPTS = {
    "moving": (STILL, make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))),
    "upright": (LOW, make_pipeline(StandardScaler(), MLPClassifier((256, 64), random_state=0))),
    "gentle": (HARD, RandomForestClassifier(50, min_samples_leaf=2, random_state=0)),
    "level": (CLIMBING, ExtraTreesClassifier(200, min_samples_leaf=2, random_state=0)),
}


def run():
    against_exhaustive_search()
    searches_against_each_other()
    query, sample = cascades.instance(0, stages=20, readings=10_000, commonest=1.0)
    seconds = cpu_seconds(lambda: find_plan(query, sample, "auto", Effort(4)), repeats=1)
    report("20 stages, 10,000 readings: CPU seconds to plan", seconds, at_most=10)
    with tempfile.TemporaryDirectory() as folder:
        real_queries(Path(folder))


def against_exhaustive_search():
    excess = {method: [] for method in ("auto", "sqp-greedy", "partial", "parametric", "exact")}
    for seed in range(INSTANCES):
        problem = PlanningProblem(
            *cascades.instance(seed, readings=1000), Smoothing(0.2, pooling=1)
        )
        least = cascades.least_cost(problem)
        for method, found in excess.items():
            found.append(100 * (problem.rank(*solve(problem, method, Effort()))[1] / least - 1))
    for method, found in excess.items():
        name = f"7 stages, {method}: % over all 5,040 orders, each with its thresholds"
        report(name, np.mean(found), at_most=1 if method == "auto" else None)
    report("7 stages, auto: the same, on its worst instance", max(excess["auto"]))


def searches_against_each_other():
    """At fixed thresholds, and on the delay alone, which is all that the order changes."""
    searches = {f"safe, ε = {e}": SafeExperimentation(e) for e in (0.1, 0.2, 0.3, 0.5)}
    searches["partial"] = PartialSearch(usual_p(7))
    searches["parametric"] = PartialSearch(usual_p(7), xi=2, beta=1)
    rules = {"α/(1 − ψ)": ordering.time_per_rejection, "ψ/μ": ordering.selectivity_per_next_time}
    effort, excess = {name: [] for name in searches}, {name: [] for name in rules}
    for seed in range(INSTANCES):
        problem = PlanningProblem(
            *cascades.instance(seed, readings=1000), Smoothing(0.18, pooling=0)
        )
        points = fewest_errors(problem)
        layout_search = ordering.LayoutSearch(
            problem.costs, problem.sample.weights, problem.passes(points)
        )
        least_ms = layout_search.rank(layout_search.exact())[1]
        for name, rule in rules.items():
            excess[name].append(
                100 * (layout_search.rank(layout_search.by_rule(rule))[1] / least_ms - 1)
            )
        for name, search in searches.items():
            played = islice(rounds(problem, points, search, False, seed), MAX_ROUNDS)
            for number, now in enumerate(played, 1):
                if (
                    layout_search.rank(now.solution.layout)[1] <= 1.01 * least_ms
                    or number == MAX_ROUNDS
                ):
                    effort[name].append((number, now.messages))
                    break
    for name, found in excess.items():
        report(f"greedy by {name}: % over the least delay", np.mean(found))
    means = {name: np.mean(found, axis=0) for name, found in effort.items()}
    safe = min((name for name in means if "safe" in name), key=lambda name: means[name][0])
    for name in (safe, "partial", "parametric"):
        target = means[safe][0] if name == "partial" else None
        report(f"{name}: rounds to come within 1%", means[name][0], at_most=target)
        report(f"{name}: messages by then", means[name][1])


def real_queries(folder):
    """Each turn, three subjects teach the stages and two make the plan. Three others test it."""
    train, test = (read_traces([trace_path("dsa", name)]) for name in ("train", "test"))
    write_table(test, folder / "test.csv")
    turns = []
    for turn in range(len(train.sources)):
        teaches = (train.source + turn) % len(train.sources) < 3
        write_query(train.take(teaches), folder)
        write_table(train.take(~teaches), folder / "plan.csv")
        command("plan", folder / "query.toml", folder / "plan.csv", "-o", folder / "plan.json")
        turns.append(tested(folder, test))
        print(f"  turn {turn}: plan {turns[-1][PLAN]:.4f}, thresholds at 0.5 {turns[-1][HALF]:.4f}")
    means = {name: np.mean([turn[name] for turn in turns]) for name in turns[0]}
    for name, mean in means.items():
        report(f"dsa: {name}", mean, at_most=means[HALF] if name == PLAN else None)

    plan, scorers = opened(folder)
    rows = np.tile(test.values, (8, 1))
    added = overhead(lambda: conclude(run_plan(plan, scorers, rows), plan.thresholds))
    report("dsa: time that running adds to onnxruntime's, %", added, at_most=15)
    whole_s = cpu_seconds(lambda: command("run", folder / "plan.json", folder / "test.csv"))
    running_s = cpu_seconds(lambda: run_plan(plan, scorers, test.values))
    report("dsa: CPU seconds to run 5,700 readings", running_s)
    report("dsa: CPU seconds to load the models and parse their CSV", whole_s - running_s)


def write_query(taught, folder):
    lines = ["miss_cost = 10", "false_alarm_cost = 1", "delay_cost = 0.1"]
    for name, (_, estimator) in CONCEPTS.items():
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(taught.values, truth(taught, name))
        (folder / f"{name}.onnx").write_bytes(export(estimator, taught.values))
        lines += ["[[stage]]", f'name = "{name}"', f'model = "{name}.onnx"', f'label = "is_{name}"']
    (folder / "query.toml").write_text("\n".join(lines))


def opened(folder):
    plan = Plan.load(folder / "plan.json")
    stages = enumerate(plan.query.stages)
    return plan, [open_stage(s, plan.model(n, folder), len(plan.features)) for n, s in stages]


def tested(folder, test):
    plan, scorers = opened(folder)
    measured = command("run", folder / "plan.json", folder / "test.csv")
    labels = np.array([truth(test, name) for name in plan.query.names])
    halves = np.array([scorer(test.values) >= 0.5 for scorer in scorers])
    passed, wanted = halves.all(axis=0), labels.all(axis=0)
    times_ms, weights = [s.cost_ms for s in plan.query.stages], np.full(len(test), 1 / len(test))
    delay_ms = cascades.delays_ms(cascades.all_orders(4), halves, weights, times_ms).min()
    predicted, planned = plan.figures["predicted"], plan.figures["stages"]
    gaps = [abs(planned[name]["predicted_reach"] - at) for name, at in measured["reach"].items()]

    def throughput_error(real):
        return 100 * abs(predicted["throughput"] / real["throughput"] - 1)

    return {
        HALF: 10 * np.mean(wanted & ~passed) + np.mean(passed & ~wanted) + 0.1 * delay_ms,
        PLAN: measured["cost"],
        "predicted cost": predicted["cost"],
        "cross-validated cost": plan.figures["held_out"]["cost"],
        "error of the predicted throughput on the plan's rows, %": throughput_error(
            plan.figures["measured"]
        ),
        "error of the predicted throughput on test, %": throughput_error(measured),
        "largest error in a stage's predicted reach on test, in points": 100 * max(gaps),
    }


def truth(trace, concept):
    return np.array([name not in CONCEPTS[concept][0] for name in trace.classes], int)[trace.label]


def write_table(trace, path):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["time", "source", *trace.features, *(f"is_{name}" for name in CONCEPTS)])
        labels = np.array([truth(trace, name) for name in CONCEPTS]).T
        for at, source, row, own in zip(
            trace.times_s, trace.source, trace.values, labels, strict=True
        ):
            table.writerow([at, trace.sources[source], *row, *own])


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["cascade", *map(str, words), "--json"]) == 0
    return json.loads(printed.getvalue())


def overhead(work):
    """The median of several runs, in percent of the time inside `InferenceSession.run`."""
    from onnxruntime import InferenceSession

    inside, original, shares = [], InferenceSession.run, []

    def timed(*arguments):
        start = time.process_time()
        outputs = original(*arguments)
        inside.append(time.process_time() - start)
        return outputs

    with mock.patch.object(InferenceSession, "run", timed):
        for _ in range(5):
            inside.clear()
            shares.append(100 * (cpu_seconds(work, repeats=1) / sum(inside) - 1))
    return np.median(shares)
