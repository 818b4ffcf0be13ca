"""`lociq replay`"""

import argparse
import json
import logging
import sys
from contextlib import ExitStack
from pathlib import Path

from lociq.agent.settings import AgentSettings
from lociq.cli.broker_options import add_broker_arguments, broker_from
from lociq.cli.central_options import add_central_arguments, plugins_from, settings_from
from lociq.cli.device_options import add_device_arguments
from lociq.cli.flags import flags_of
from lociq.cli.outputs import check_output
from lociq.cli.plugins.replays import further_columns, prepare
from lociq.cli.trace_options import add_trace_arguments, read_trace_arguments
from lociq.cli.values import fraction, positive_number, whole_number
from lociq.common.errors import LociqError
from lociq.inference.backend import expect_rows, load_backend
from lociq.inference.compiled import replay_backend
from lociq.model.model import Model
from lociq.sim import cautions
from lociq.sim.brokered import BrokerNetwork
from lociq.sim.options import LINK_KINDS, ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.plans import broken_cap
from lociq.sim.playlist import Playlist, as_fleet
from lociq.sim.points import Point
from lociq.sim.progress import counting, progress_bar
from lociq.sim.replay import Replay
from lociq.sim.rivals.catalogue import RIVALS
from lociq.sim.rivals.inputs import RivalInputs
from lociq.sim.sleeping import with_sleep_advice
from lociq.sim.summary import describe
from lociq.sim.tables import write_changes, write_decisions
from lociq.traces.trace import Trace

log = logging.getLogger(__name__)

MAX_NOTICES = 10
LEAST_IDLE_LIMIT_S = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_central_arguments(parser, live=False, rivals=RIVALS)
    flags_of(parser, "rivals")(
        "--setting N",
        "a rival's batch, period, band or debounce (default: its best within the budget)",
        type=positive_number,
    )
    add_trace_arguments(parser)
    add = flags_of(parser, "output")
    add("--json", "print one JSON object, and nothing else")
    add("--decisions FILE.csv", "write what was believed at each row")
    add("--changes FILE.csv", "write the history that a central stores")
    add("--report FILE.html", "write a page that compares all policies")
    add = flags_of(parser, "the simulated fleet")
    add("--fleet N", "make N sources of the trace", type=whole_number(1, 100_000))
    add("--site", "put all the sources behind one link")
    add("--dead ROLE...", "leave a group's member out")
    add("--loss SHARE", "lose this share of the messages", type=fraction)
    add("--link", "the devices' link (default: mqtt)", choices=LINK_KINDS, default="mqtt")
    add("--tls", "count the cost of TLS on MQTT")
    add("--idle-limit TIME", "the silence after which a carrier's NAT drops a connection")
    add("--label-every N", "label every Nth row", type=whole_number(1, 10**9))
    rows = whole_number(0, 10**9)
    add("--label-delay ROWS", "the rows that pass before a label arrives", type=rows, default=0)
    add_device_arguments(parser)
    add_broker_arguments(parser, required=False)
    parser.set_defaults(prefix="lr")  # a replay must not disturb the fleet on the same broker


def run(args: argparse.Namespace) -> None:
    _check_outputs(args)
    model = Model.load(args.model)
    options = options_from(args, model)
    _check_policy(args, model)
    trace = _read(args, model)
    print(*trace.describe(), sep="\n", file=sys.stderr if args.json else sys.stdout)
    warned = list(cautions.about_trace(model, trace))
    for caution in warned:
        log.warning("%s", caution)
    trace = as_fleet(trace, args.fleet) if args.fleet else trace
    if args.backend == "auto":
        expect_rows(len(trace), replay_backend(len(trace), trace.values.size))
    else:
        expect_rows(len(trace), load_backend(args.backend))
    outcome = (_play_rival if args.policy in RIVALS else play)(args, model, trace)
    doubts = list(cautions.about_outcome(outcome, args.loss or 0))
    if args.policy not in RIVALS:
        doubts += cautions.about_pace(outcome, options.central)
    outcome = outcome.with_extras(link=args.link, cautions=[*warned, *doubts])
    if args.decisions:
        beliefs = outcome.states, outcome.confidences
        write_decisions(outcome.trace, model.classes, *beliefs, args.decisions)
    if args.changes:
        origins_s = outcome.playlist.origins_s
        write_changes(outcome.history, trace, model.classes, origins_s, args.changes)
    if args.report:
        outcome = _report(args, options, outcome)
    print(json.dumps(outcome.summary()) if args.json else "\n".join([describe(outcome), *doubts]))


def options_from(args: argparse.Namespace, model: Model) -> ReplayOptions:
    roles = [role.name for role in model.roles if role.name]
    if args.dead and not set(args.dead) < set(roles):
        known = (
            f"some of {', '.join(roles)}" if roles else "a role of a model trained with --device"
        )
        raise LociqError(f"--dead {' '.join(args.dead)} cannot be played; name {known}")
    if args.site and roles:
        raise LociqError("--site plays devices that decide alone, and this model is a group's")
    if args.idle_limit is not None and args.idle_limit < LEAST_IDLE_LIMIT_S:
        raise LociqError(
            f"no agent keeps up with that --idle-limit; give {LEAST_IDLE_LIMIT_S}s or more"
        )
    return ReplayOptions(
        central=settings_from(args),
        device=AgentSettings(
            "d0",
            heartbeat_s=args.heartbeat,
            keepalive_s=args.keepalive,
            sleeps=args.sleep,
            max_delay_s=args.max_delay,
        ),
        backend=args.backend,
        dead_roles=tuple(args.dead),
        link=args.link,
        tls=args.tls or (args.broker is not None and broker_from(args).tls),
        idle_limit_s=args.idle_limit,
        site=args.site,
        loss=args.loss or 0.0,
    )


def play(args: argparse.Namespace, model: Model, trace: Trace) -> Outcome:
    options = options_from(args, model)
    with ExitStack() as stack:
        network = None
        if args.broker:
            network = stack.enter_context(BrokerNetwork(broker_from(args), options.central.topics))
        replay = Replay(model, trace, options, plugins_from(args, model, live=False), network)
        if args.label_every:
            replay.feed_labels(args.label_every, args.label_delay)
        finish = prepare(args, replay, play)
        outcome = replay.run(stack.enter_context(progress_bar(replay.rows_to_play, " rows")))
    for notice in replay.notices[:MAX_NOTICES]:
        log.warning("%s", notice.text)
    return with_sleep_advice(outcome.with_extras(**finish(outcome)), options)


def _play_rival(args: argparse.Namespace, model: Model, trace: Trace) -> Outcome:
    rival, options = RIVALS[args.policy], options_from(args, model)
    inputs = RivalInputs(Playlist(model, trace), options.dead_roles)
    settings = [args.setting] if args.setting else rival.settings
    outcomes = (rival.play(inputs, step, options)[0] for step in counting(settings, " settings"))
    outcome = max(outcomes, key=lambda each: Point.of("", "", each, options).merit)
    if cap := broken_cap(outcome, options.central):
        log.warning("--policy %s cannot keep within %s", args.policy, cap)
    return outcome


def _report(args: argparse.Namespace, options: ReplayOptions, played: Outcome) -> Outcome:
    """The page judges lociq, so a rival's replay is set beside one of `push`."""
    from lociq.sim.report import page, verdict  # Jinja is slow to import
    from lociq.sim.report.comparison import Comparison

    ours, title = played, f"lociq {args.policy}"
    if args.policy in RIVALS:
        model, trace = played.playlist.model, played.playlist.trace
        ours, title = Replay(model, trace, options).run(), "lociq push"
    comparison = Comparison(options, ours, title)
    judged = verdict.judge(comparison, played)
    files = [path.name for path in (args.model, *args.traces)]
    html = page.render(comparison, judged, played, files)
    args.report.write_text(html, encoding="utf-8", errors="replace")
    return played.with_extras(verdict=judged._asdict())


def _check_outputs(args: argparse.Namespace) -> None:
    experts = [Path(name) for name in args.expert]
    outputs = {"--decisions": args.decisions, "--changes": args.changes, "--report": args.report}
    flags: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path:
            check_output(path, flag, [args.model, *args.traces, args.labels, *experts])
            if (first := flags.setdefault(path.resolve(), flag)) != flag:
                raise LociqError(f"{first} and {flag} both name {path}; change one")


def _check_policy(args: argparse.Namespace, model: Model) -> None:
    if args.broker and args.link == "coap":
        raise LociqError("--link coap works on the simulated network only; leave out --broker")
    if args.broker and args.loss:
        raise LociqError("--loss works on the simulated network only; leave out --broker")
    if args.label_delay and not (args.label_every or args.expert or args.borrow_from or args.hedge):
        raise LociqError("--label-delay has no labels to delay; add --label-every")
    if args.policy not in RIVALS:
        if args.setting:
            raise LociqError(f"--setting is a rival's; add a --policy among {', '.join(RIVALS)}")
        return
    RIVALS[args.policy].check(model, args.setting)
    plugins_from(args, model, live=False)  # each refuses the flags that this policy cannot serve
    for flag in ("broker", "loss", "price", "label_every"):
        if getattr(args, flag):
            raise LociqError(
                f"--policy {args.policy} is a rival, and plays without --{flag.replace('_', '-')}; "
                "leave one of them out"
            )


def _read(args: argparse.Namespace, model: Model) -> Trace:
    watched = [name for name, _ in settings_from(args).values if name not in model.inputs]
    return read_trace_arguments(
        args,
        model.columns,
        features=model.inputs,
        keep=[*further_columns(args, model), *watched],
        keep_time_texts=bool(args.decisions),
    )
