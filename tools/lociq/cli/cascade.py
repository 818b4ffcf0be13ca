"""`lociq cascade`"""

import argparse
import signal
from pathlib import Path
from threading import Event

from lociq.cascade.live import StageLink, serve
from lociq.cascade.measure import open_stage
from lociq.cascade.packing import pack
from lociq.cascade.plan import Plan
from lociq.cascade.worker import Worker
from lociq.cli import cascade_plan, cascade_run
from lociq.cli.broker_options import add_broker_arguments, broker_from
from lociq.cli.outputs import check_output
from lociq.common.errors import LociqError
from lociq.protocol.topics import Topics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    verbs = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary, add, action in (
        ("plan", "choose order, thresholds, nodes", cascade_plan.add_arguments, cascade_plan.run),
        ("run", "apply a plan to a trace", cascade_run.add_arguments, cascade_run.run),
        ("pack", "make a plan into a model for `central --policy cascade`", _add_pack, _pack),
        ("worker", "run one stage of a plan, over a broker", _add_worker, _work),
    ):  # fmt: skip
        verb = verbs.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add(verb)
        verb.set_defaults(action=action)


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _add_pack(parser: argparse.ArgumentParser) -> None:
    cascade_run.add_plan_argument(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="MODEL", required=True, help="the file to write"
    )


def _pack(args: argparse.Namespace) -> None:
    plan = Plan.load(args.plan)
    check_output(args.output, "-o", cascade_plan.files_of(plan.query, args.plan))
    model = pack(plan, [plan.model(stage, args.plan.parent) for stage in range(len(plan.layout))])
    model.save(args.output)
    size = len(model.roles[0].part.blob)
    print(f"Wrote {args.output} (plan {plan.id}). Each device will download {size:,} bytes.")


def _add_worker(parser: argparse.ArgumentParser) -> None:
    cascade_run.add_plan_argument(parser)
    parser.add_argument("--stage", metavar="NAME", required=True, help="the stage to run")
    add_broker_arguments(parser)


def _work(args: argparse.Namespace) -> None:
    plan, broker, stop = Plan.load(args.plan), broker_from(args), Event()
    if args.stage not in plan.query.names:
        raise LociqError(
            f"the plan has no stage {args.stage!r}; name one of {', '.join(plan.query.names)}"
        )
    stage = plan.query.names.index(args.stage)
    blob = plan.model(stage, args.plan.parent)
    worker = Worker(plan, stage, open_stage(plan.query.stages[stage], blob, len(plan.features)))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    print(f"Running stage {args.stage} of plan {plan.id}.", flush=True)
    serve(worker, StageLink(plan, stage, broker, Topics(args.prefix)), stop.is_set)
    print(f"Judged {worker.judged} readings.")
