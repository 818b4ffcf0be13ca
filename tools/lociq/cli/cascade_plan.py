"""`lociq cascade plan`"""

import argparse
import json
import math
from pathlib import Path

from lociq.cascade.drawing import draw
from lociq.cascade.measure import measure, open_stage
from lociq.cascade.methods import METHODS, Effort
from lociq.cascade.plan import Plan, digest
from lociq.cascade.planner import find_plan
from lociq.cascade.query import Query, read_query
from lociq.cascade.search import PartialSearch
from lociq.cascade.summary import describe, figures
from lociq.cli.flags import flags_of
from lociq.cli.outputs import check_output
from lociq.cli.trace_options import add_trace_arguments, read_trace_arguments
from lociq.common.errors import LociqError
from lociq.common.files import write_atomically
from lociq.model.features import usual_period_s


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("query QUERY.toml", "the stages, and what errors and time cost", type=Path)
    add("-o --output PLAN.json", "the file to write; a drawing goes to PLAN.svg", required=True)
    add("--method", "how to search (default: auto)", choices=METHODS, default="auto")
    add(
        "--effort TIME",
        "`auto` tries further starts for this much processor time (default: 4s)",
        default=4.0,
    )
    add("--search P,XI,BETA", "the parameters of `parametric`", type=_search)
    add("--json", "print the plan as one JSON object, and nothing else")
    add_trace_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from lociq.model.onnx_check import read_onnx  # slow to import, and needed by no other verb

    if args.search and args.method != "parametric":
        raise LociqError("--search belongs to one method; add --method parametric")
    query, folder = read_query(args.query), args.query.parent
    inputs = [*files_of(query, args.query), *args.traces, args.labels]
    check_output(args.output, "-o", inputs, is_replaced=True)
    if (picture := args.output.with_suffix(".svg")) == args.output:
        raise LociqError(f"{picture} is where the drawing goes; end the plan's name in .json")
    check_output(picture, "-o", inputs, is_replaced=True)
    blobs = [read_onnx(folder / stage.model) for stage in query.stages]
    trace = read_trace_arguments(args, keep=[*dict.fromkeys(s.label for s in query.stages)])
    scorers = [
        open_stage(stage, blob, len(trace.features))
        for stage, blob in zip(query.stages, blobs, strict=True)
    ]
    query, sample = measure(query, scorers, trace)
    result = find_plan(query, sample, args.method, Effort(args.effort, args.search))
    plan = Plan(
        query,
        result.solution.layout,
        result.thresholds,
        tuple(map(digest, blobs)),
        trace.features,
        usual_period_s(trace),
        trace.columns,
        figures(result, args.method),
    ).moved(folder, args.output.parent)
    plan.save(args.output)
    write_atomically(picture, draw(result))
    if args.json:
        print(json.dumps(plan.to_json()))
        return
    print(f"{len(sample):,} labelled readings, of which the query wants {sample.wanted.sum():,}.\n")
    print(describe(plan.to_json()))
    print(f"\nWrote {args.output} (plan {plan.id}) and {picture}.")


def files_of(query: Query, path: Path) -> list[Path]:
    """The query's or the plan's own file, and the models that it names."""
    return [path, *(path.parent / stage.model for stage in query.stages)]


def _search(text: str) -> PartialSearch:
    try:
        p, xi, beta = map(float, text.split(","))
        if 1e-3 <= p <= 1 and xi >= 0.1 and 0 <= beta < math.inf:
            return PartialSearch(p, xi, beta)
    except ValueError:
        pass
    raise LociqError(
        f"{text!r} is not like 0.1,2,1: P from 0.001 to 1, XI from 0.1 to inf, BETA from 0"
    )
