"""`lociq cascade run`"""

import argparse
import json
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from lociq.cascade.flows import Flows
from lociq.cascade.layout import SOURCE
from lociq.cascade.live import StageLink, run_on_workers
from lociq.cascade.measure import open_stage, run_plan, truth_of
from lociq.cascade.plan import Plan
from lociq.cascade.query import DEVICE
from lociq.cascade.sample import ScoredSample
from lociq.cascade.summary import cost_table, costs, table
from lociq.cli.broker_options import add_broker_arguments, broker_from
from lociq.cli.cascade_plan import files_of
from lociq.cli.flags import flags_of
from lociq.cli.outputs import check_output
from lociq.cli.trace_options import add_trace_arguments, read_trace_arguments
from lociq.common.arrays import Floats, Ints
from lociq.common.errors import LociqError
from lociq.inference.gate import STATES, UNSCORED, Verdict, conclude
from lociq.protocol.topics import Topics
from lociq.sim.tables import write_decisions
from lociq.traces.trace import Trace

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("plan PLAN.json", "from `lociq cascade plan`")
    add("--decisions FILE.csv", "write each row's verdict")
    add("--json", "print one JSON object, and nothing else")
    add_trace_arguments(parser)
    add_broker_arguments(parser, required=False)


def run(args: argparse.Namespace) -> None:
    plan = Plan.load(args.plan)
    if args.decisions:
        inputs = [*files_of(plan.query, args.plan), *args.traces, args.labels]
        check_output(args.decisions, "--decisions", inputs)
    here = {
        n: open_stage(stage, plan.model(n, args.plan.parent), len(plan.features))
        for n, stage in enumerate(plan.query.stages)
        if not args.broker or n in plan.stages_on(DEVICE)
    }
    trace = _read(args, plan)
    if args.broker:
        stage_link = StageLink(plan, SOURCE, broker_from(args), Topics(args.prefix))
        scores = run_on_workers(plan, here, trace.values, stage_link)
    else:
        scores = run_plan(plan, list(here.values()), trace.values)
    verdicts, confidences = conclude(scores, plan.thresholds)
    if args.decisions:
        write_decisions(trace, STATES, verdicts, confidences, args.decisions)
    found = _figures(plan, trace, scores, verdicts)
    print(json.dumps(found) if args.json else _describe(plan, found))
    if np.isnan(scores[:, verdicts == Verdict.UNCHECKED]).any():
        raise LociqError("some readings never reached every stage; keep all the workers running")
    if (scores == UNSCORED).any():
        log.warning("some readings have missing values that a stage cannot score")


def _read(args: argparse.Namespace, plan: Plan) -> Trace:
    """With the stages' labels, if the trace has them."""
    wanted = {"features": plan.features, "keep_time_texts": bool(args.decisions)}
    labels = [*dict.fromkeys(stage.label for stage in plan.query.stages)]
    remembered = replace(plan.columns, label=None)
    try:
        return read_trace_arguments(args, remembered, keep=labels, **wanted)
    except LociqError:
        return read_trace_arguments(args, remembered, **wanted)


def _figures(plan: Plan, trace: Trace, scores: Floats, verdicts: Ints) -> dict[str, Any]:
    found: dict[str, Any] = {
        "readings": len(trace),
        **{verdict.name.lower(): int((verdicts == verdict).sum()) for verdict in Verdict},
        "reach": {
            plan.query.names[step.stage]: float(1 - np.isnan(scores[step.stage]).mean())
            for step in plan.layout
        },
    }
    if trace.extras:
        truth = truth_of(plan.query, trace)
        if (labelled := np.asarray(~np.isnan(truth).any(axis=0))).any():
            sample = ScoredSample.of(scores, truth == 1).take(labelled)
            found |= costs(
                Flows(plan.query, sample).performance(plan.layout, sample.passes(plan.thresholds))
            )
    return found


def _describe(plan: Plan, found: dict[str, Any]) -> str:
    planned = plan.figures.get("stages", {})
    rows = [
        [name, f"{planned[name]['predicted_reach']:.1%}" if name in planned else "", f"{reach:.1%}"]
        for name, reach in found["reach"].items()
    ]
    blocks = [
        "Of {readings:,} readings, {passed:,} passed, {rejected:,} were rejected and "
        "{unchecked:,} went unchecked.".format(**found),
        table(["stage", "predicted reach", "reach"], rows),
    ]
    if "cost" in found:
        predicted = {name: plan.figures[name] for name in ("predicted",) if name in plan.figures}
        blocks.append(cost_table(predicted | {"measured": found}))
    return "\n\n".join(blocks)
