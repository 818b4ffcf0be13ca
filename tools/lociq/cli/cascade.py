"""`lociq cascade`"""

import argparse
import signal
from threading import Event

from lociq.cascade.live import StageLink, serve
from lociq.cascade.measure import open_stage
from lociq.cascade.packing import pack
from lociq.cascade.plan import Plan
from lociq.cascade.worker import Worker
from lociq.cli import cascade_plan, cascade_run
from lociq.cli.broker_options import add_broker_arguments, broker_from
from lociq.cli.flags import actions_of, flags_of
from lociq.cli.outputs import check_output
from lociq.common.errors import LociqError
from lociq.protocol.topics import Topics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = actions_of(parser)
    cascade_plan.add_arguments(action("plan", "choose order, thresholds, nodes", cascade_plan.run))
    cascade_run.add_arguments(action("run", "apply a plan to a trace", cascade_run.run))
    add = flags_of(action("pack", "make a plan into a model for `central --policy cascade`", _pack))
    add("plan PLAN.json", "from `lociq cascade plan`")
    add("-o --output MODEL", "the file to write", required=True)
    add = flags_of(worker := action("worker", "run one stage of a plan, over a broker", _work))
    add("plan PLAN.json", "from `lociq cascade plan`")
    add("--stage NAME", "the stage to run", required=True)
    add_broker_arguments(worker)


def run(args: argparse.Namespace) -> None:
    args.act(args)


def _pack(args: argparse.Namespace) -> None:
    plan = Plan.load(args.plan)
    check_output(args.output, "-o", cascade_plan.files_of(plan.query, args.plan), is_replaced=True)
    model = pack(plan, [plan.model(stage, args.plan.parent) for stage in range(len(plan.layout))])
    model.save(args.output)
    size = len(model.roles[0].part.blob)
    print(f"Wrote {args.output} (plan {plan.id}). Each device will download {size:,} bytes.")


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
